"""Contraction of products and sums, which NVIDIA's compiler does by default.

    int(a * b - c)      =>      int(fma(a, b, -c))

Arithmetic that is left free to fuse may round one way in the forward sweep and another when it is computed again. So
the tape's plan forbids fusing on the way to a comparison or an index. The plain kernel does fuse there, and the
derivative has to take the same path, which is why those sums are fused here, once and explicitly.
"""

from ..analysis.cfg import reverse_postorder
from ..ir.operations import FLOAT_ARITHMETIC, PURE
from ..ir.ops import Op, Region, definition
from ..ir.rewrite import Rewriter


def allow_contraction(body: Region) -> None:
    def inputs(op: Op) -> list[Op]:
        return [source for arg in op.args if (source := definition(arg, *PURE))]

    ops = body.walk()
    for op in ops:
        if op.opcode in FLOAT_ARITHMETIC:
            op.flags = op.flags or "contract"
    decisions = [op for op in ops if op.opcode in ("fcmp", "fptosi", "fptoui") and not op.is_seam]
    deciding = set(reverse_postorder(decisions, inputs))
    with Rewriter(body) as rewriter:
        for op in ops:
            if op in deciding and op.opcode in ("fadd", "fsub"):
                _fuse(op, rewriter)


def _fuse(total: Op, rewriter: Rewriter) -> None:
    """Of two products, the first is fused."""
    builder, subtracts = rewriter.before(total), total.opcode == "fsub"
    if product := definition(total.left, "fmul"):
        operands = [*product.args, builder.value("fneg", [total.right]) if subtracts else total.right]
    elif product := definition(total.right, "fmul"):
        operands = [builder.value("fneg", [product.left]) if subtracts else product.left, product.right, total.left]
    else:
        return
    total.become("math", operands, function="fma")

"""Which floats have to be rounded as in a plain call, so that none crosses a pole, a kink, a cut or a domain's edge.

Most such places lie at zero. An operand stays on its side of zero if its relative error is small, and that is a weaker
demand than exactness:

    a product, quotient or root          passes it on to its operands
    a sum of terms that are not negative passes it on too, in any order of summation
    `exp`, or such a sum with a floor    meets it, since any small error before them is a small relative one after
    anything else                        may cancel, so it has to be exact

So `log(sum(exp(x)))` and `sqrt(sum(x * x))` still vectorise, while `sqrt(a * b - c * d)` is never fused.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from ..calculus.partials import STRONG_PRODUCT, STRONG_RATIO
from ..ir.memory import Memory
from ..ir.ops import Op, Var
from ..ir.values import number_of
from ..program import Program
from .cfg import reverse_postorder
from .signs import Sign, Signs, copies

_EXPONENTIALS = frozenset({"exp", "exp2", "exp10", "cosh"})
_SMOOTH = _EXPONENTIALS | {
    *("expm1", "sin", "cos", "sinh", "tanh", "atan", "asinh", "erf", "erfc"),
    *("fma", "ldexp", "stop", "proxy", "inversepower", "sech2", STRONG_PRODUCT),
}
_HOMOGENEOUS = frozenset({"sqrt", "cbrt", "hypot"})
_SINGULAR_AT_ZERO = _HOMOGENEOUS | {"log", "log2", "log10", "atan2", "direction"}


@dataclass(frozen=True)
class Sensitive:
    exact: frozenset[Hashable]
    """These, and all that they are computed from, have to match bit for bit."""
    signed: frozenset[Hashable]
    """These may come from rounded operands, but have to keep the sign of a zero."""


def sensitive_values(program: Program, observed: frozenset[Memory]) -> Sensitive:
    sources = copies(program)
    signs = Signs(program, sources, observed)
    exact: set[Hashable] = set()
    relative: list[Hashable] = []
    for op in program.walk():
        at_zero, elsewhere = _singular_operands(op, signs)
        relative += at_zero
        exact.update(elsewhere)

    def passed_on(node: Hashable) -> list[Hashable]:
        if signs(node) is Sign.FLOORED:
            return []
        if node in sources or not isinstance(node, Var) or node.op is None:
            return sources.get(node, [])
        op = node.op
        function = op.function if op.opcode == "math" else op.opcode
        if function in _EXPONENTIALS:
            return []
        if function == "pow":
            return [op.value]
        if function in ("fmul", "fdiv", "fneg", *_HOMOGENEOUS) or (function == "fadd" and signs(node) is not Sign.ANY):
            return [*op.args]
        exact.add(node)
        return []

    reached = reverse_postorder(relative, passed_on)
    return Sensitive(frozenset(exact), frozenset(node for node in reached if signs(node) is Sign.ANY))


def _singular_operands(op: Op, signs: Signs) -> tuple[Iterable[Hashable], Iterable[Hashable]]:
    """Those in which an operation is singular only at zero, and those in which it may be so elsewhere."""
    if op.opcode == "fdiv" or (op.opcode == "math" and op.function == STRONG_RATIO):
        *_, divisor = op.args
        return [divisor], []
    if op.opcode == "fcmp" and op.is_zero_check:
        return op.args, []
    if op.opcode == "pure_call":
        return [], [arg for arg in op.args if arg.type.is_float]
    if op.opcode != "math" or op.function in _SMOOTH:
        return [], []
    if op.function in _SINGULAR_AT_ZERO:
        return op.args, []
    if op.function == "log1p" and signs(op.value) is not Sign.ANY:
        return [], []
    if op.function == "pow":
        base, exponent = op.args
        count = number_of(exponent)
        is_polynomial = count is not None and count >= 0 and count % 1 == 0
        return ([], []) if is_polynomial or signs(base) is Sign.FLOORED else ([base], [exponent])
    return [], op.args

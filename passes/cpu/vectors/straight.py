"""Which innermost loops are worth preparing for LLVM's vectoriser."""

from ...analysis.plan import recomputation_cost
from ...ir.operations import PURE, WRITES
from ...ir.ops import Op
from ...loops.inner_loops import InnerLoop
from .vector_math import FORMULAS

ACCESSES = ("load", "store", "accumulate", "tape.load", "tape.store")
_DEAREST_INSTRUCTION = 50


def is_straight(loop: InnerLoop) -> bool:
    """Whether it has no branch or exit, and only operations with a vector form."""
    return all(map(is_vectorizable, loop.inside))


def is_vectorizable(op: Op) -> bool:
    if op.opcode in ACCESSES:
        return op.is_plain
    if op.opcode == "math" and op.function in FORMULAS:
        return "contract" in op.flags
    return op.opcode in PURE and recomputation_cost(op) <= _DEAREST_INSTRUCTION


def is_contiguous(loop: InnerLoop, access: Op) -> bool:
    """A load may also stay in place. A store that did could be a sum."""
    stride = loop.stride(access)
    return stride == access.accessed_type.size or (stride == 0 and access.opcode not in WRITES)

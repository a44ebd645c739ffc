"""What operations do beside giving their results."""

from ..ir.memory import Memory, Origin, Space
from ..ir.ops import Op
from ..program import Program
from .points_to import OPAQUE_EFFECTS, PointsTo


def is_repeatable(program: Program, points_to: PointsTo) -> bool:
    """Whether nobody could tell that it ran twice."""
    for op in program.walk():
        if op.opcode in OPAQUE_EFFECTS and op.callee not in program.request.runtime.bookkeeping:
            return False
        for memory in points_to.written(op):
            if memory.origin in (Origin.ARGUMENT, Origin.FOREIGN) and memory not in points_to.parameters[:2]:
                return False
    return True


def touched(op: Op, space: Space = Space.PRIMAL) -> frozenset[Memory]:
    """The memories that an access may reach in one space."""
    return op.access.memories if op.access and op.access.space is space else frozenset()


def counts_references(op: Op, program: Program) -> bool:
    return op.callee in (program.request.runtime.retain, program.request.runtime.release)

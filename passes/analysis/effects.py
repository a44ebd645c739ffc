"""What operations do beside giving their results."""

from ..interface import Effect, ReplayPolicy, Split
from ..ir.memory import Memory, Origin, Space
from ..ir.ops import Op
from ..program import Program
from .points_to import OPAQUE_EFFECTS, PointsTo


def is_repeatable(program: Program, points_to: PointsTo) -> bool:
    """Whether nobody could tell that it ran twice."""
    for op in program.walk():
        if op.opcode in OPAQUE_EFFECTS and not leaves_no_trace(op, program):
            return False
        for memory in points_to.written(op):
            if memory.origin in (Origin.ARGUMENT, Origin.FOREIGN) and memory not in points_to.parameters[:2]:
                return False
    return True


def leaves_no_trace(call: Op, program: Program) -> bool:
    """Beyond the memory that it is known to write. The front end shuts such code away in functions, as it does BLAS."""
    if call.callee in program.request.runtime.bookkeeping:
        return True
    external = program.external(call) if call.callee in program.module.graphs else None
    return external is not None and external.effect is Effect.INERT and external.replay_policy is ReplayPolicy.RUNS


def lent_arguments(program: Program, points_to: PointsTo) -> frozenset[Memory]:
    """The arrays that a split derivative finds unchanged in its reverse sweep, as its caller has promised."""
    mode = program.request.mode
    if not (isinstance(mode, Split) and mode.lends_arguments):
        return frozenset()
    changed = {memory for op in program.walk() for memory in points_to.changed(op)}
    return frozenset(memory for memory in points_to.arguments if not (memory.transient or memory.mixed)) - changed


def touched(op: Op, space: Space = Space.PRIMAL) -> frozenset[Memory]:
    """The memories that an access may reach in one space."""
    return op.access.memories if op.access and op.access.space is space else frozenset()


def counts_references(op: Op, program: Program) -> bool:
    return op.callee in (program.request.runtime.retain, program.request.runtime.release)

"""Memory that the adjoint of an external reads in place, since its extent is unknown, or too large to copy."""

from ..errors import Refusal
from ..ir.memory import Memory, Origin
from ..ir.ops import Op
from ..program import Program
from .effects import lent_arguments
from .order import Order
from .points_to import PointsTo

_ADVICE = "Pass the array itself, or let a forward= function save the numbers that the rule needs."


def reread_by(op: Op, program: Program, points_to: PointsTo) -> frozenset[Memory]:
    external = program.external(op)
    if external is None or program.request.forward:
        return frozenset()
    cells = frozenset(memory for position in external.rereads for memory in points_to(op.arguments[position]))
    return points_to.reachable(cells) - cells


def refuse_changes(op: Op, program: Program, points_to: PointsTo, order: Order) -> None:
    """What foreign code does to the caller's memory is checked as the program runs. Its own memory is its affair."""
    memories = {memory for memory in reread_by(op, program, points_to) if memory.origin is not Origin.CONSTANT}
    is_a_handle = bool(points_to.foreign_calls)
    if points_to.foreign in memories and not is_a_handle:  # it may be the address of an argument
        memories |= {*points_to.arguments}
    callers = points_to.escaping() - {points_to.foreign} if is_a_handle else points_to.escaping()
    if program.request.split and not callers.isdisjoint(memories - lent_arguments(program, points_to)):
        problem = "the rule for this call reads through a pointer, whose memory could change before a pullback runs"
        raise Refusal(problem, _ADVICE, op.location)
    for write in program.walk() if memories else ():
        written = points_to.written(write) | points_to.unseen(write) - points_to.callers
        if write in points_to.foreign_calls:
            written -= {points_to.foreign}
        if not written.isdisjoint(memories) and order.may_follow(write, op):
            problem = "this line may change memory that the rule for an earlier call reads through a pointer"
            raise Refusal(problem, _ADVICE, write.location or op.location)

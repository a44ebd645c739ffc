"""Loop-invariant code motion for loads. LLVM could not do it, as it does not know which arrays cannot alias.

    for j in range(n):                  a = x[i]
        y[j] += x[i] * w[j]     =>      for j in range(n):
                                            y[j] += a * w[j]

The reverse sweep gains twice: the value is saved or reloaded once, and its cotangent is summed in a register.

A loop runs at least once, so a load outside its branches is made in any case, and it finds the same value if nothing
in the loop may write its memory. It stays behind any exit that may be what keeps it from a bad address.
"""

from ..analysis.addresses import sources
from ..analysis.exactness import is_zero_check
from ..analysis.points_to import PointsTo
from ..ir.memory import Memory, Origin
from ..ir.operations import LOOPS, PURE
from ..ir.ops import Op, Region
from ..ir.values import Value
from ..scalar.simplify import may_run_early


def hoist_loads(body: Region, points_to: PointsTo) -> None:
    for region in reversed(body.regions()):  # inner ones first, so that a load may leave several loops
        for op in region.detach():
            if op.opcode in LOOPS:
                region.ops += _take_invariants(op, points_to)
            region.ops.append(op)


def _take_invariants(loop: Op, points_to: PointsTo) -> list[Op]:
    inside = loop.body.walk()
    if any(op.opcode == "invoke" for op in inside):
        return []
    written = {memory for op in inside for memory in points_to.changed(op)}
    varying: set[Value] = {*loop.body.params}
    hoisted: list[Op] = []
    exits: list[Op] = []  # those ahead of the operation at hand
    for op in loop.body.detach():
        if varying.isdisjoint(op.args) and _may_move(op, written, exits):
            hoisted.append(op)
        else:
            loop.body.ops.append(op)
            varying.update(op.results)
            exits += [each for each in Region([], [op]).walk() if each.opcode == "exit"]
    return hoisted


def _may_move(op: Op, written: set[Memory], exits: list[Op]) -> bool:
    if op.opcode != "load":
        return op.opcode in PURE and may_run_early(op)
    if not op.is_plain or op.access is None or not op.access.memories or op.access.includes(Origin.FOREIGN):
        return False
    if not written.isdisjoint(op.access.memories) or not all(is_zero_check(each.condition) for each in exits):
        return False
    # An index that comes from a float may be the quotient which a check for a zero divisor guards.
    return not exits or not any(value.type.is_float for value in sources(op.address))

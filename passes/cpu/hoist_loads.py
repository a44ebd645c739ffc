"""Moves loads out of the loops that cannot change them. LLVM could not, as it does not know which arrays are apart.

The reverse sweep gains twice: the value is saved or reloaded once, and its cotangent is summed in a register.
"""

from ..analysis.exactness import is_zero_check
from ..analysis.points_to import PointsTo
from ..ir.memory import Origin
from ..ir.operations import LOOPS, PURE
from ..ir.ops import Op, Region, definition
from ..ir.values import Value
from ..scalar.simplify import may_run_early


def hoist_loads(body: Region, points_to: PointsTo) -> None:
    for region in reversed(body.regions()):  # inner ones first
        ops, region.ops = region.ops, []
        for op in ops:
            region.ops += _take_invariants(op, points_to) if op.opcode in LOOPS else []
            region.ops.append(op)


def _take_invariants(loop: Op, points_to: PointsTo) -> list[Op]:
    inside = loop.body.walk()
    if any(op.opcode == "invoke" for op in inside):
        return []
    written = {memory for op in inside for memory in points_to.changed(op)}
    varying: set[Value] = {*loop.body.params}
    hoisted, kept, is_certain, divides = [], [], True, False
    for op in loop.body.ops:
        if op.opcode == "load" and op.access and op.is_plain:
            known = bool(op.access.memories) and not op.access.includes(Origin.FOREIGN)
            movable = is_certain and known and written.isdisjoint(op.access.memories)
            movable = movable and not (divides and _comes_from_float(op.args[0], set()))
        else:
            movable = op.opcode in PURE and may_run_early(op)
        if movable and varying.isdisjoint(op.args):
            hoisted.append(op)
        else:
            kept.append(op)
            varying.update(op.results)
            # A check of bounds may be all that keeps a later load from a bad address.
            exits = [each for each in (op, *(o for r in op.regions for o in r.walk())) if each.opcode == "exit"]
            is_certain = is_certain and all(is_zero_check(each.args[0]) for each in exits)
            divides = divides or bool(exits)
    loop.body.ops = kept
    return hoisted


def _comes_from_float(value: Value, seen: set[Value]) -> bool:
    """An index that does may be the quotient which a check for a zero divisor guards."""
    op = definition(value, *PURE) if value not in seen else None
    seen.add(value)
    return value.type.is_float or (op is not None and any(_comes_from_float(arg, seen) for arg in op.args))

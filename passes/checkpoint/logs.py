"""Finds the lists of numbers that a loop only adds to, such as a history. Replays leave out all work on them."""

from collections import defaultdict
from dataclasses import dataclass, field

from ..analysis.flow import moves
from ..ir.memory import Memory
from ..ir.operations import LOOPS, MARKERS, PURE
from ..ir.ops import Op
from ..ir.values import Value
from .effects import ReplayEffects, moves_pointer

_HARMLESS = PURE | MARKERS | {"if", "exit"}


@dataclass(frozen=True)
class Logs:
    memories: frozenset[Memory] = frozenset()
    ops: set[Op] = field(default_factory=set)


def find_logs(loop: Op, effects: ReplayEffects, memories: frozenset[Memory]) -> Logs:
    """All of `memories`, if nothing else in the loop depends on them, and otherwise none."""
    inside = loop.body.walk()
    ops = {op for op in inside if not memories.isdisjoint(effects.reads(op) | effects.writes(op) | effects.behind(op))}
    users: dict[Value, list[Op]] = defaultdict(list)
    targets: dict[Value, list[Value]] = defaultdict(list)
    for op in (loop, *inside):
        for source, target in moves(op):
            targets[source].append(target)
        for arg in (op.count, op.body.yields[0]) if op.opcode in LOOPS else op.args:
            users[arg].append(op)
    dependent: list[Value] = [result for op in ops for result in op.results]
    for value in dependent:
        following = [*targets[value]]
        for op in set(users[value]) - ops:
            controlled = [op, *(inner for region in op.regions for inner in region.walk())]
            if not all(each.opcode in _HARMLESS or each in ops for each in controlled):
                return Logs()
            following += op.results
        dependent += [each for each in dict.fromkeys(following) if each not in dependent]
    writes_more = any(not effects.writes(op) <= memories for op in ops)
    holds_arrays = any(op.opcode == "store" and moves_pointer(op) for op in ops)  # which the pool must see in use
    return Logs() if writes_more or holds_arrays or any(v.type.holds_floats for v in dependent) else Logs(memories, ops)

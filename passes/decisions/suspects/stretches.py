"""The code around a comparison, as far as anything but floats depends on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ...analysis.effects import touched
from ...ir.memory import Origin
from ...ir.operations import PURE
from ...ir.ops import Op, Region, Var, definition
from ...ir.rewrite import uses
from ...ir.values import FALSE, Value
from ..speculation import adopted_by
from .dependences import Dependences


@dataclass(frozen=True, eq=False)
class Stretch:
    region: Region
    ops: list[Op]
    """Some of the region's, which follow each other."""

    @classmethod
    def around(cls, starts: list[Op], dependences: Dependences) -> "Stretch | None":
        """None if it would reach into another function."""
        tree, members = dependences.tree(starts[0]), starts
        while all(op in tree.region for op in members):
            region = reduce(tree.common, (tree.region[op] for op in members))
            places = [region.ops.index(tree.ancestor_in(region, op)) for op in members]
            ops = region.ops[min(places) : max(places) + 1]
            if not (more := _further(ops, starts, dependences)):
                return cls(region, ops)
            members = [*members, *more]
        return None

    @property
    def later(self) -> Sequence[Op]:
        return self.region.ops[self.region.ops.index(self.ops[-1]) + 1 :]

    def results(self, dependences: Dependences) -> list[Var]:
        """The floats that it hands on towards the derivative."""
        used = {*self.region.yields, *(value for op in self.later for value in uses(op))}
        floats = (each for op in self.ops for each in op.results if each.type.is_float)
        return [each for each in floats if each in used and each in dependences.useful]


def _further(stretch: list[Op], starts: list[Op], dependences: Dependences) -> list[Op]:
    """What a stretch has to take in: the makers of the memory that it writes, and the users of what is no float."""
    tree = dependences.tree(stretch[0])
    region, inside = tree.region[stretch[0]], set(Region(ops=stretch).walk())
    written = {memory for op in inside for memory in dependences.points_to.changed(op)}
    makers = [memory.site for memory in written if memory.origin is Origin.HEAP and memory.site not in inside]
    slots = [load for op in inside if (load := definition(adopted_by(op) or FALSE, "load"))]
    makers += [op for load in slots for each in touched(load) for op in dependences.writers[each] if op not in inside]

    affected: set[Value] = set()
    for op in stretch:
        if op in starts or op.opcode not in PURE or not affected.isdisjoint(op.args):
            affected.update(each for each in op.results if not each.type.is_float)
    later = region.ops[region.ops.index(stretch[-1]) + 1 :]
    users = [op for op in later if not affected.isdisjoint(uses(op))]
    if region in tree.owner:
        return [*makers, *users, *([] if affected.isdisjoint(region.yields) else [tree.owner[region]])]
    outputs = [op for op in later if any(each.opcode == "output" for each in Region(ops=[op]).walk())]
    end = tree.end[outputs[-1]] if outputs else math.inf  # what the root then hands its caller has no derivative
    return [*makers, *(op for op in users if tree.start[op] < end)]

"""Finds pointers that lie in different allocations although they may point to the same ones, as swapped buffers do."""

from collections import defaultdict
from dataclasses import replace

from ..ir.memory import Origin
from ..ir.operations import LOOPS
from ..ir.ops import Op, Region, Var
from ..ir.values import Value
from .overwrites import base_of
from .points_to import PointsTo
from .tree import Tree


def note_bases_apart(body: Region, points_to: PointsTo) -> None:
    """Gives each access in a loop its base, if that is fixed there, and the bases of others that it cannot meet."""
    tree = Tree(body)
    proof = _Proof(tree, points_to)
    by_loop: dict[Op, list[tuple[Op, Value]]] = defaultdict(list)
    for op in body.walk():
        loops = tree.loops_around(tree.region[op])
        if op.opcode in ("load", "store") and loops and not tree.contains(loops[0], base := base_of(op.args[-1])):
            by_loop[loops[0]].append((op, base))
    for accesses in by_loop.values():
        bases = {base for _, base in accesses}
        apart = {base: frozenset(other for other in bases if proof.holds(base, other, set())) for base in bases}
        for op, base in accesses:
            assert op.access is not None
            op.access = replace(op.access, base=base, noalias=apart[base])


class _Proof:
    def __init__(self, tree: Tree, points_to: PointsTo) -> None:
        self.tree, self.points_to = tree, points_to

    def holds(self, left: Value, right: Value, assumed: set[frozenset[Value]]) -> bool:
        """By induction over the rounds of a loop, for two of its variables."""
        left, right = base_of(left), base_of(right)
        mine, theirs = self.points_to(left), self.points_to(right)
        if left is right or not mine or not theirs or any(m.origin is Origin.FOREIGN for m in mine | theirs):
            return False
        if mine.isdisjoint(theirs) or frozenset((left, right)) in assumed:
            return True
        if not isinstance(left, Var) or not isinstance(right, Var):
            return False
        older, newer = sorted((left, right), key=self.tree.start.__getitem__)
        if any(memory.origin is Origin.HEAP and memory.site is newer.op for memory in mine | theirs):
            return True
        op = newer.op or self.tree.owner.get(self.tree.region[newer])
        members = [] if op is None or not op.regions else op.results if newer.op else op.body.params
        if op is None or older not in members:
            return False
        first, second = members.index(older), members.index(newer)
        rows = [region.yields for region in op.regions] + [op.args] * (op.opcode in LOOPS and newer.op is None)
        assumed.add(frozenset((left, right)))
        return all(self.holds(row[first], row[second], assumed) for row in rows)

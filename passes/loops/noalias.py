"""Finds pointers that lie in different instances of allocations, although points-to analysis cannot tell them apart.

Swapped buffers are the usual case: `u` and `v` may each be either array, but never the same one. The proof is by
induction over the iterations: the pair starts as two arrays, and each iteration that gets two hands on two.
"""

from collections import defaultdict
from dataclasses import dataclass

from ..analysis.overwrites import base_of
from ..analysis.points_to import PointsTo
from ..analysis.tree import Tree
from ..ir.memory import Origin
from ..ir.operations import LOOPS
from ..ir.ops import Op, Region, Var
from ..ir.values import Value


@dataclass(frozen=True)
class NoAlias:
    base: Value
    """The instance that an access goes to, which is fixed in its innermost loop."""
    others: frozenset[Value]
    """The bases of that loop's accesses which are surely other instances."""


def may_alias(left: Op, right: Op) -> bool:
    return left.access is None or right.access is None or left.access.may_alias(right.access)


def find_noalias(body: Region, points_to: PointsTo) -> dict[Op, NoAlias]:
    tree = Tree(body)
    bases_by_loop: dict[Op, dict[Op, Value]] = defaultdict(dict)
    for op in body.walk():
        if op.opcode in ("load", "store") and (loops := tree.loops_around(tree.region[op])):
            base = base_of(op.address)
            if not tree.contains(loops[0], base):
                bases_by_loop[loops[0]][op] = base
    proof = _Proof(tree, points_to)
    found: dict[Op, NoAlias] = {}
    for accesses in bases_by_loop.values():
        bases = set(accesses.values())
        others = {base: frozenset(other for other in bases if proof.holds(base, other, set())) for base in bases}
        found |= {op: NoAlias(base, others[base]) for op, base in accesses.items()}
    return found


@dataclass(frozen=True)
class _Proof:
    tree: Tree
    points_to: PointsTo

    def holds(self, left: Value, right: Value, assumed: set[frozenset[Value]]) -> bool:
        left, right = base_of(left), base_of(right)
        mine, theirs = self.points_to(left), self.points_to(right)
        if left is right or not mine or not theirs or any(memory.origin is Origin.FOREIGN for memory in mine | theirs):
            return False
        if mine.isdisjoint(theirs) or frozenset((left, right)) in assumed:
            return True
        if not isinstance(left, Var) or not isinstance(right, Var):
            return False
        older, newer = sorted((left, right), key=self.tree.start.__getitem__)
        if any(memory.origin is Origin.HEAP and memory.site is newer.op for memory in mine | theirs):
            return True
        if (pairs := self._incoming(older, newer)) is None:
            return False
        assumed.add(frozenset((left, right)))
        return all(self.holds(*pair, assumed) for pair in pairs)

    def _incoming(self, older: Var, newer: Var) -> list[tuple[Value, Value]] | None:
        """The values that two results, or two parameters, of one operation take together."""
        op = newer.op or self.tree.owner.get(self.tree.region[newer])
        if op is None or not op.regions:
            return None
        members = op.results if newer.op else op.body.params
        if older not in members:
            return None
        rows = [region.yields for region in op.regions]
        if op.opcode in LOOPS and newer.op is None:
            rows.append(op.args)
        return [(row[members.index(older)], row[members.index(newer)]) for row in rows]

"""Loop reversal for the outer loops of a nest: takes the rows of an adjoint upwards, as the entries in them go.

    for i in reversed(range(m)):                    for i in range(m):
        for j in range(n):                              for j in range(n):
            dx[i + 1, j] += dy[i, j]        =>              dx[i + 1, j] += dy[i, j]
            dy[i, j] = 0                                    dy[i, j] = 0

Shadows and tape are then read in one stream each, which the processor fetches ahead.

The order does not matter if the loop carries only sums that may be reassociated, and any two accesses that may alias
commute, cover disjoint ranges, or go to the same entries of rows that do not overlap. Whether rows do is found at run
time, and the index counts one way or the other by that, so the nest needs no second version.
"""

from dataclasses import replace
from itertools import combinations_with_replacement

from ...analysis.addresses import AccessPattern
from ...analysis.overwrites import base_of
from ...analysis.polynomials import Polynomials
from ...analysis.tree import Tree
from ...ir.builder import Builder
from ...ir.ops import Op, Region
from ...ir.rewrite import Rewriter
from ...ir.values import TRUE, Value, i64
from ...loops.bodies import is_innermost, remap_index
from ..direction import ACCESSES, UNORDERED, carries_only_sums

_MOST_ACCESSES = 128


def ascend_rows(body: Region) -> None:
    tree, polynomials = Tree(body), Polynomials()
    nests = [_Nest(op, tree, polynomials) for op in body.walk() if op.opcode == "for" and not is_innermost(op)]
    chosen = [(nest.loop, rows) for nest in nests if (rows := nest.rows_to_test()) is not None]
    with Rewriter(body) as rewriter:
        tests = {loop: _all_lie_apart(rewriter.before(loop), rows) for loop, rows in chosen}
    for loop, may_turn in tests.items():
        _turn(loop, may_turn)


class _Nest:
    def __init__(self, loop: Op, tree: Tree, polynomials: Polynomials) -> None:
        self.loop = loop
        self.tree = tree
        self.polynomials = polynomials

    def rows_to_test(self) -> list[AccessPattern] | None:
        """None if the loop is to keep its order."""
        inside = self.loop.body.walk()
        accesses = [op for op in inside if op.opcode in ACCESSES]
        if self.loop.is_cold or len(accesses) > _MOST_ACCESSES or any(op.opcode not in UNORDERED for op in inside):
            return None
        if sum(map(self._direction, accesses)) >= 0 or not carries_only_sums(self.loop):
            return None
        rows: dict[AccessPattern, None] = {}
        for left, right in combinations_with_replacement(accesses, 2):
            if left.opcode == right.opcode != "store" or not self._may_alias(left, right):
                continue
            one, other = self._pattern(left), self._pattern(right)
            if one is None or other is None or (one != other and not one.is_disjoint_from(other)):
                return None
            if one == other and not one.is_injective():
                rows[one] = None
        return list(rows) if all(row.axes[0].stride for row in rows) else None

    def _direction(self, access: Op) -> int:
        parts = self.polynomials(access.address).linear_in(self.loop.loop_index)
        scale = parts[1].leading[1] if parts else 0
        return (scale > 0) - (scale < 0)

    def _may_alias(self, left: Op, right: Op) -> bool:
        """That two buffers differ is only known for as long as both stay the same."""
        if left.access is None or right.access is None or not (left.is_plain and right.is_plain):
            return True
        move = any(self.tree.contains(self.loop, base_of(op.address)) for op in (left, right))
        return left.access.may_alias(replace(right.access, base=None) if move else right.access)

    def _pattern(self, access: Op) -> AccessPattern | None:
        nest = self.tree.loops_around(self.tree.region[access], self.tree.region[self.loop])[::-1]
        pattern = AccessPattern.of(
            access, nest, self.polynomials, lambda value: not self.tree.contains(self.loop, value)
        )
        return pattern if pattern and all(axis.count for axis in pattern.axes) else None


def _turn(loop: Op, may_turn: Value) -> None:
    def upward_index(top: Builder, index: Value) -> Value:
        return top.select(may_turn, top.sub(top.sub(loop.count, 1), index), index)

    remap_index(loop, upward_index)
    loop.is_turned = True


def _all_lie_apart(builder: Builder, rows: list[AccessPattern]) -> Value:
    outcome: Value = TRUE
    for pattern in rows:
        outcome = builder.value("and", [outcome, _lie_apart(builder, pattern)])
    return outcome


def _lie_apart(builder: Builder, pattern: AccessPattern) -> Value:
    """Whether the outermost stride is no shorter than what the inner loops span."""

    def magnitude(number: Value) -> Value:
        return builder.select(builder.compare("slt", number, 0), builder.sub(i64(0), number), number)

    outermost, *inner = pattern.axes
    span: Value = i64(pattern.width)
    for axis in inner:
        assert axis.count is not None
        span = builder.add(span, magnitude((axis.stride * (axis.count - 1)).build(builder)))
    return builder.compare("uge", magnitude(outermost.stride.build(builder)), span)

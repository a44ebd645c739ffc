"""Unroll-and-jam: a contraction takes four rows of its matrix in each pass of the inner loop.

    for i in range(m):                          for i in range(0, m, 4):
        for j in range(n):                          for j in range(n):
            da[i, j] += dy[i] * x[j]    =>              da[i : i + 4, j] += dy[i : i + 4] * x[j]
            dx[j] += dy[i] * a[i, j]                    dx[j] += dy[i : i + 4] @ a[i : i + 4, j]

The vector is then loaded and updated a quarter as often, and four sums along the rows overlap their latencies.

Within a row nothing changes its order, so each sum along one is rounded as before. Between rows, two accesses that
may alias have to commute, or to move together: either never meeting, or meeting only in one pass of the inner loop,
where the rows still take their turns. Where a stride is unknown, the new loop runs only if it is that of a dense row.
"""

from itertools import combinations_with_replacement

from ...analysis.addresses import AccessPattern, is_injective
from ...analysis.polynomials import Polynomial, Polynomials
from ...ir.builder import Builder
from ...ir.operations import PURE
from ...ir.ops import Op, Region
from ...ir.rewrite import Rewriter, uses
from ...ir.values import TRUE, Value, i64
from ..vectors.straight import ACCESSES
from .groups import count_groups, run_groups_first
from .nests import Nest, append_copies, may_conflict, only_inner_loop

_ROWS = 4
_MOST_ACCESSES = 5  # in the inner loop. With more, four rows run out of registers
_MULTIPLY_AND_ADD = frozenset({"fmul", "fadd", "fsub", "fneg", "fcmp", "select"})


def unroll_and_jam(body: Region) -> None:
    polynomials = Polynomials()
    with Rewriter(body) as rewriter:
        for op in body.walk():
            if (inner := only_inner_loop(op)) and (nest := _Nest(op, inner, polynomials)).may_be_jammed():
                nest.jam(rewriter.before(op))


class _Nest(Nest):
    def __init__(self, outer: Op, inner: Op, polynomials: Polynomials) -> None:
        super().__init__(outer, inner, polynomials)
        self.walks = [pattern for op in inner.body.ops if (pattern := self.patterns.get(op))]

    def may_be_jammed(self) -> bool:
        early = {value for op in (*self.ahead, self.inner) for value in uses(op)}
        if self.inner.count in self.varying or not early.isdisjoint(self.outer.body.params[1:]):
            return False
        pairs = combinations_with_replacement(self.patterns, 2)
        return self._is_contraction() and not any(self._may_clash(*pair) for pair in pairs)

    def _is_contraction(self) -> bool:
        """Whether it multiplies along rows, with a vector that all of them share."""
        ops = self.inner.body.ops
        arithmetic = {op.opcode for op in ops if op.opcode in PURE and op.result.type.holds_floats}
        if "fmul" not in arithmetic or not arithmetic <= _MULTIPLY_AND_ADD:
            return False
        if not len(self.walks) == sum(op.opcode in ACCESSES for op in ops) <= _MOST_ACCESSES:
            return False
        if not all(
            _unknown_stride(walk) or walk.axes[1].stride.number in (0, walk.width, -walk.width) for walk in self.walks
        ):
            return False
        return {bool(walk.axes[0].stride) for walk in self.walks if walk.axes[1].stride} == {False, True}

    def _may_clash(self, left: Op, right: Op) -> bool:
        """Whether it matters that one row's access now comes ahead of an earlier row's other."""
        if not may_conflict(left, right):
            return False
        pattern = self.patterns[left]
        if pattern is None or pattern != self.patterns[right]:
            return True
        rows, *along = pattern.axes
        return not is_injective(pattern.axes if rows.stride or not along else along, pattern.width, pattern.bounds)

    def jam(self, builder: Builder) -> None:
        dense = {stride: i64(walk.width) for walk in self.walks if (stride := _unknown_stride(walk))}
        is_dense: Value = TRUE
        for stride, width in dense.items():
            is_dense = builder.value("and", [is_dense, builder.compare("eq", stride, width)])
        groups = count_groups(self.outer, builder, _ROWS, is_dense)
        run_groups_first(self.outer, builder, groups, _ROWS, lambda: self._write(builder, groups, {**dense}))

    def _write(self, builder: Builder, groups: Value, known: dict[Value, Value]) -> list[Value]:
        outer = self.outer
        loop = builder.loop(groups)
        carried: list[Value] = [loop.carry(initial)[0] for initial in outer.rest]
        with builder.inside(loop.body):
            first = builder.mul(loop.loop_index, _ROWS, "nuw nsw")
            rows = [known | {outer.loop_index: builder.add(first, row, "nuw nsw")} for row in range(_ROWS)]
            for row in rows:
                append_copies(builder, self.ahead, row)
            self._write_inner(builder, rows)
            for row in rows:
                row.update(zip(outer.body.params[1:], carried, strict=True))
                append_copies(builder, self.behind, row)
                carried = [row.get(value, value) for value in outer.body.yields[1:]]
        loop.body.yields += carried
        return [*loop.results[1:]]

    def _write_inner(self, builder: Builder, rows: list[dict[Value, Value]]) -> None:
        inner = self.inner
        loop = builder.loop(inner.count)
        for row in rows:
            row[inner.loop_index], row[inner.result] = loop.loop_index, inner.count
            for variable in inner.carried():
                row[variable.param], row[variable.final] = loop.carry(row.get(variable.initial, variable.initial))
            with builder.inside(loop.body):
                append_copies(builder, inner.body.ops, row)
            loop.body.yields += [row.get(value, value) for value in inner.body.yields[1:]]


def _unknown_stride(walk: AccessPattern) -> Value | None:
    """That along a row, if it is just a variable, as for a slice."""
    stride = walk.axes[1].stride
    return next((atom for atom in stride.atoms if stride in (Polynomial.of(atom), -Polynomial.of(atom))), None)

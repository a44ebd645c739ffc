"""Loop interchange: a nest that walks down one column after the other takes a strip of columns row by row.

    for j in range(n):                          for each strip of columns:
        t = c[j]                                    for j in strip: t[j] = c[j]
        for k in range(m):              =>          for k in range(m):
            t += a[k] * b[k, j]                         for j in strip: t[j] += a[k] * b[k, j]
        c[j] = t                                    for j in strip: c[j] = t[j]

The inner loop then reads whole cache lines, and vectorises. What passes from one loop to the next waits on the stack.

Within a column nothing changes its order, so each sum down one is rounded as before. Between columns, two accesses
that may alias have to commute, to cover disjoint ranges, or to go to the same column of rows that do not overlap. That
is tested ahead of the nest, and the old one runs if it fails.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations_with_replacement

from ...analysis.addresses import AccessPattern
from ...analysis.polynomials import Polynomial, Polynomials
from ...ir.builder import Builder
from ...ir.memory import Access, Memory, Origin
from ...ir.operations import PURE
from ...ir.ops import Op, Region
from ...ir.rewrite import Rewriter, uses
from ...ir.types import array
from ...ir.values import Value, i64, integer_of
from ...loops.bodies import defined_in, version_loop
from ...program import Program
from ...scalar.simplify import simplify
from ..accumulators import merge_accumulations
from ..direction import carries_only_sums
from ..vectors.straight import is_vectorizable
from .nests import Nest, append_copies, may_conflict, only_inner_loop, range_of

_STRIP = 256
_FEWEST_COLUMNS = 8
_MOST_ACCESSES, _MOST_TESTS, _MOST_BUFFERS = 24, 8, 4
_Copies = dict[Value, Value]
_Pair = tuple[AccessPattern, AccessPattern]


def interchange_loops(program: Program) -> None:
    """Leaves out the callees that may be recursive, which would have the buffers in every frame."""
    for function in program.functions:
        ops, polynomials = function.body.walk(), Polynomials()
        if function is not program.root and any(op.opcode == "invoke" for op in ops):
            continue
        with Rewriter(function.body) as rewriter:
            for op in ops:
                nest = _Nest(op, inner, polynomials) if (inner := only_inner_loop(op)) else None
                if nest and nest.gains() and (pairs := nest.pairs_to_test()) is not None:
                    _version(nest, pairs, rewriter.before(op))


def _version(nest: "_Nest", pairs: list[_Pair], test: Builder) -> None:
    outer, fast = nest.outer, Region()
    is_allowed = test.compare("sge", outer.count, _FEWEST_COLUMNS)
    for pair in pairs:
        is_allowed = test.value("and", [is_allowed, _keep_to_their_columns(test, *pair)])
    fast.yields = [outer.count, *_Writer(nest, Builder(fast.ops, outer.location)).write()]
    simplify(fast)
    merge_accumulations(fast)
    version_loop(outer, is_allowed)
    outer.regions = (fast, outer.regions[1])


class _Nest(Nest):
    def __init__(self, outer: Op, inner: Op, polynomials: Polynomials) -> None:
        super().__init__(outer, inner, polynomials)
        self.walks = [self.patterns[op] for op in inner.body.ops if op in self.patterns]
        loaded = _computed_from(
            self.ahead, [value for op in self.ahead if op.opcode not in PURE for value in op.results]
        )
        self.repeated = [op for op in self.ahead if op.opcode in PURE and op.result not in loaded]
        later = [*(value for op in (inner, *self.behind) for value in uses(op)), *outer.body.yields]
        self.kept = [value for value in dict.fromkeys(later) if value in loaded]

    def gains(self) -> bool:
        """Whether it can be written, and its inner loop would then go from entry to entry, as it does not now."""
        outer, inner = self.outer, self.inner
        early = {value for op in (*self.ahead, inner) for value in uses(op)}
        if inner.count in self.varying or not early.isdisjoint(outer.body.params[1:]):
            return False
        waiting = [*self.kept, *inner.rest]
        if len(waiting) > _MOST_BUFFERS or not all(value.type.is_float for value in waiting):
            return False
        if (integer_of(outer.count) or _STRIP) < _FEWEST_COLUMNS or len(self.patterns) > _MOST_ACCESSES:
            return False
        if not all(map(is_vectorizable, inner.body.ops)):
            return False
        if not all(op.accessed_type.is_float for op in inner.body.ops if op in self.patterns):
            return False
        if not all(walk and walk.axes[0].stride.number in (0, walk.width, -walk.width) for walk in self.walks):
            return False
        return any(walk and walk.axes[0].stride and walk.axes[1].stride.terms for walk in self.walks)

    def pairs_to_test(self) -> list[_Pair] | None:
        """None if the columns have to take turns."""
        pairs: dict[_Pair, None] = {}
        for left, right in combinations_with_replacement(self.patterns, 2):
            if not may_conflict(left, right):
                continue
            one, other = _moving(self.patterns[left]), _moving(self.patterns[right])
            if one is None or other is None or _are_neighbours(one, other):
                return None
            if one == other and not replace(one, axes=one.axes[:1]).is_injective():
                return None
            if (one != other or len(one.axes) > 1) and (other, one) not in pairs:
                pairs[one, other] = None
        return list(pairs) if len(pairs) <= _MOST_TESTS else None

    def is_better_turned(self) -> bool:
        steps = [walk.axes[0].stride.constant for walk in self.walks if walk]
        return sum(steps) < 0 and carries_only_sums(self.outer)


def _computed_from(ops: list[Op], values: Iterable[Value]) -> set[Value]:
    found = set(values)
    for op in ops:
        if not found.isdisjoint(op.args):
            found.update(op.results)
    return found


def _moving(pattern: AccessPattern | None) -> AccessPattern | None:
    """Without the inner loop, if it stays in place there."""
    if pattern is None or pattern.axes[-1].stride:
        return pattern
    return replace(pattern, axes=pattern.axes[:1])


def _shift_along_rows(one: AccessPattern, other: AccessPattern) -> Polynomial | None:
    """The bytes between two accesses beyond a whole number of rows, if they go through one matrix alike."""
    strides = {axis.stride for pattern in (one, other) for axis in pattern.axes[1:]}
    if len(strides) != 1 or (one.base, one.axes[0], one.width) != (other.base, other.axes[0], other.width):
        return None
    return divmod(other.start - one.start, strides.pop())[1]


def _are_neighbours(one: AccessPattern, other: AccessPattern) -> bool:
    """Whether one column visits another, so that a test would fail."""
    shift = _shift_along_rows(one, other)
    return shift is not None and bool(shift.number)


def _keep_to_their_columns(builder: Builder, one: AccessPattern, other: AccessPattern) -> Value:
    if _shift_along_rows(one, other) == Polynomial() and one.axes[0].stride:
        columns, rows = max(one.axes, other.axes, key=len)
        assert columns.count is not None
        length = (columns.count * one.width).build(builder)
        down, up = (builder.compare("sge", step.build(builder), length) for step in (rows.stride, -rows.stride))
        return builder.value("or", [down, up])
    (start, stop), (other_start, other_stop) = range_of(builder, one), range_of(builder, other)
    return builder.value("or", [builder.compare("ule", stop, other_start), builder.compare("ule", other_stop, start)])


class _Writer:
    def __init__(self, nest: _Nest, builder: Builder) -> None:
        self.nest = nest
        self.builder = builder
        self.is_turned = nest.is_better_turned()
        waiting = [*nest.kept, *nest.inner.body.params[1:]]
        self.buffers = {value: builder.alloca(array(value.type, _STRIP), 64) for value in waiting}
        self.accesses = {value: Access(frozenset({Memory("strip", Origin.STACK)})) for value in waiting}

    def write(self) -> list[Value]:
        """Gives the final variables of the outer loop."""
        builder, outer = self.builder, self.nest.outer
        strips = builder.loop(builder.value("udiv", [builder.add(outer.count, _STRIP - 1), i64(_STRIP)]))
        carried: list[Value] = [strips.carry(initial)[0] for initial in outer.rest]
        with builder.inside(strips.body):
            first = builder.mul(strips.loop_index, _STRIP, "nuw nsw")
            left = builder.sub(outer.count, first, "nuw nsw")
            width = builder.select(builder.compare("ult", left, _STRIP), left, i64(_STRIP))
            self._write_ahead(first, width)
            self._write_rows(first, width)
            strips.body.yields += self._write_behind(first, width, carried)
        return [*strips.results[1:]]

    def _write_ahead(self, first: Value, width: Value) -> None:
        loop = self.builder.loop(width)
        with self.builder.inside(loop.body):
            copies = self._column(first, loop)
            append_copies(self.builder, self.nest.ahead, copies)
            for value in self.nest.kept:
                self._put(value, loop, copies[value])
            for variable in self.nest.inner.carried():
                self._put(variable.param, loop, copies.get(variable.initial, variable.initial))

    def _write_rows(self, first: Value, width: Value) -> None:
        builder, nest, inner = self.builder, self.nest, self.nest.inner
        by_column = _computed_from(inner.body.ops, [*nest.varying - defined_in(inner), *self.buffers])
        shared = [op for op in inner.body.ops if op.results and op.result not in by_column]
        rows = builder.loop(inner.count)
        with builder.inside(rows.body):
            copies: _Copies = {inner.loop_index: rows.loop_index}
            append_copies(builder, shared, copies)
            loop = builder.loop(width)
            with builder.inside(loop.body):
                copies |= self._column(first, loop)
                append_copies(builder, nest.repeated, copies)
                copies |= {value: self._get(value, loop) for value in self.buffers}
                append_copies(builder, [op for op in inner.body.ops if op not in shared], copies)
                for variable in inner.carried():
                    self._put(variable.param, loop, copies.get(variable.following, variable.following))

    def _write_behind(self, first: Value, width: Value, carried: list[Value]) -> list[Value]:
        builder, nest, outer = self.builder, self.nest, self.nest.outer
        loop = builder.loop(width)
        with builder.inside(loop.body):
            copies = self._column(first, loop)
            append_copies(builder, nest.repeated, copies)
            copies |= {value: self._get(value, loop) for value in nest.kept}
            copies |= {variable.final: self._get(variable.param, loop) for variable in nest.inner.carried()}
            copies[nest.inner.result] = nest.inner.count
            for param, initial in zip(outer.body.params[1:], carried, strict=True):
                copies[param] = loop.carry(initial)[0]
            append_copies(builder, nest.behind, copies)
        loop.body.yields += [copies.get(value, value) for value in outer.body.yields[1:]]
        return [*loop.results[1:]]

    def _column(self, first: Value, loop: Op) -> _Copies:
        builder, outer = self.builder, self.nest.outer
        column = builder.add(first, loop.loop_index, "nuw nsw")
        return {outer.loop_index: builder.sub(builder.sub(outer.count, 1), column) if self.is_turned else column}

    def _place(self, value: Value, loop: Op) -> Value:
        return self.builder.offset(self.buffers[value], loop.loop_index, value.type.size)

    def _get(self, value: Value, loop: Op) -> Value:
        return self.builder.load(value.type, self._place(value, loop), access=self.accesses[value])

    def _put(self, value: Value, loop: Op, content: Value) -> None:
        self.builder.store(content, self._place(value, loop), access=self.accesses[value])

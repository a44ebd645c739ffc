"""Tapes the grid that a stencil reads, once, so that the reverse sweep finds every neighbour there.

    for i in range(1, n - 1):                   for i in range(1, n - 1):
        v[i] = f(u[i - 1], u[i], u[i + 1])  =>      v[i] = f(u[i - 1], copy[i] := u[i], u[i + 1])
    ...                                         copy[0], copy[n - 1] = u[0], u[n - 1]
    undo the stores to u, or save two           ...
    values a point                              f.reverse(copy[i - 1], copy[i], copy[i + 1])

The reverse sweep then stores nothing but cotangents. It works in the caller's arrays and for a pullback too, where no
store can be undone. The tape planner prices a copy against those ways.

A copy is indexed by iterations, so it is as large as the nest and a halo, whatever the array's strides. Each load is
the central one some iterations away, and finds the same value there since nothing in the nest writes what they read.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from ...analysis.addresses import AccessPattern
from ...analysis.overwrites import Overwrites, base_of
from ...analysis.plan import Plan, StandIn, plan_tape
from ...analysis.polynomials import Polynomial, Polynomials
from ...analysis.tree import Tree
from ...ir.builder import Builder
from ...ir.memory import Access, Memory, Origin, Space
from ...ir.operations import MARKERS, PURE
from ...ir.ops import Op, Region
from ...ir.rewrite import Rewriter, erase_all
from ...ir.types import I32, I64, PTR
from ...ir.values import FALSE, Value, i64, zero
from ...loops.bodies import is_innermost
from ...loops.comparisons import guards_of
from ...program import Program, Sweeps

_WRITE_NO_ARRAY = PURE | MARKERS | {"load", "for", "if", "exit", "data", "view", "reach"}
_FARTHEST, _MOST_ROWS = 8, 9
_Shift = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Stencil:
    """Loads in each iteration of a nest, and how many iterations of each loop they lie ahead of the central one."""

    nest: Sequence[Op]
    shifts: dict[Op, _Shift]
    centre: Op
    pattern: AccessPattern

    def rows(self) -> dict[_Shift, range]:
        """For each shift in the outer loops, the range of those in the innermost."""
        columns: dict[_Shift, list[int]] = defaultdict(list)
        for *row, column in self.shifts.values():
            columns[tuple(row)].append(column)
        return {row: range(min(each), max(each) + 1) for row, each in columns.items()}


@dataclass(frozen=True)
class Stencils:
    """Those that read what is overwritten later."""

    found: Sequence[Stencil] = ()


def find_stencils(program: Program, overwrites: Overwrites) -> Stencils:
    return Stencils([each for function in program.functions for each in _Finder(function.body, overwrites).find()])


class _Finder:
    def __init__(self, body: Region, overwrites: Overwrites) -> None:
        self.tree = Tree(body)
        self.overwrites = overwrites
        self.polynomials = Polynomials()

    def find(self) -> Iterator[Stencil]:
        for loop in self.tree.root.walk():
            loads = list(filter(self._may_be_copied, loop.body.ops)) if loop.opcode == "for" else []
            if len(loads) > 1 and is_innermost(loop):
                while loads:
                    nest, shifts = self._neighbours(loads, loop)
                    loads = [load for load in loads[1:] if load not in shifts]
                    if len(shifts) > 1 and (stencil := self._centred(nest, shifts)):
                        yield stencil

    def _may_be_copied(self, op: Op) -> bool:
        is_load = op.opcode == "load" and op.is_plain and op.result.type.is_float
        if not is_load or op.access is None or op.access.space is not Space.PRIMAL:
            return False
        return op not in self.overwrites.stable and not op.access.includes(Origin.FOREIGN)

    def _neighbours(self, loads: list[Op], innermost: Op) -> tuple[list[Op], dict[Op, _Shift]]:
        """Those of the first load, in the least nest that has most of them."""
        best: tuple[list[Op], dict[Op, _Shift]] = [], {}
        nest: list[Op] = []
        for loop in [innermost, *self.tree.loops_around(self.tree.region[innermost])]:
            nest = [loop, *nest]
            first = self._pattern(loads[0], nest)
            if first is None or not self._is_always_run(nest) or not self._is_left_alone(loads[0], nest):
                break
            shifts = {}
            for load in loads:
                other = self._pattern(load, nest) if load.result.type is loads[0].result.type else None
                shift = first.shift_to(other) if other else None
                if shift and max(map(abs, shift)) <= _FARTHEST and self._is_left_alone(load, nest):
                    shifts[load] = shift
            if len(shifts) > len(best[1]):
                best = nest, shifts
        return best

    def _pattern(self, access: Op, nest: list[Op]) -> AccessPattern | None:
        pattern = AccessPattern.of(access, nest, self.polynomials, lambda value: not self.tree.contains(nest[0], value))
        return pattern if pattern and all(axis.stride and axis.count for axis in pattern.axes) else None

    def _is_always_run(self, nest: list[Op]) -> bool:
        """Whether the innermost loop runs in all iterations of the others, or else in none."""
        guards = guards_of(nest[-1], self.tree, self.tree.region[nest[0]])
        return not any(self.tree.contains(nest[0], condition) for condition, _ in guards)

    def _is_left_alone(self, load: Op, nest: list[Op]) -> bool:
        def misses(store: Op) -> bool:
            assert load.access is not None and store.access is not None
            # That two buffers differ is only known for as long as both stay the same.
            moves = self.tree.contains(nest[0], base_of(store.address))
            if not load.access.may_alias(replace(store.access, base=None) if moves else store.access):
                return True
            mine, theirs = self._pattern(load, nest), self._pattern(store, nest)
            return mine is not None and theirs is not None and mine.is_disjoint_from(theirs)

        others = [op for op in nest[0].body.walk() if op.opcode not in _WRITE_NO_ARRAY]
        return all(op.opcode == "store" and op.is_plain and op.access and misses(op) for op in others)

    def _centred(self, nest: list[Op], shifts: dict[Op, _Shift]) -> Stencil | None:
        """The centre lies in a row that reaches as far as any other."""
        columns = [shift[-1] for shift in shifts.values()]
        ends = [{shift[:-1] for shift in shifts.values() if shift[-1] == end} for end in (min(columns), max(columns))]
        centre = next((load for load, shift in shifts.items() if all(shift[:-1] in rows for rows in ends)), None)
        if centre is None or len({shift[:-1] for shift in shifts.values()}) > _MOST_ROWS:
            return None
        pattern = self._pattern(centre, nest)
        assert pattern is not None
        relative = {
            load: tuple(own - central for own, central in zip(shift, shifts[centre], strict=True))
            for load, shift in shifts.items()
        }
        return Stencil(nest, relative, centre, pattern)


def plan_with_copies(
    sweeps: Sweeps,
    overwrites: Overwrites,
    stencils: Sequence[Stencil],
    is_allowed: Callable[[Plan, Sequence[Stencil]], bool] = lambda plan, copied: True,
) -> tuple[Plan, list[Stencil]]:
    """The cheaper of the plans with and without, and the stencils whose grids the forward sweep now copies for it."""
    body = sweeps.function.body
    plain = plan_tape(sweeps, overwrites)
    if not stencils:
        return plain, []
    tree = Tree(body)
    with Rewriter(body) as rewriter:
        copies = [_Copy(each, tree, rewriter) for each in stencils if _is_dear(each, plain, tree)]
    if not copies:
        return plain, []
    stand_ins = {load: stand_in for copy in copies for load, stand_in in copy.stand_ins.items()}
    plan = plan_tape(sweeps, overwrites, stand_ins=stand_ins)
    made = [copy for copy in copies if any(load.result in plan.stand_ins for load in copy.stand_ins)]
    if not made or plan.cost >= plain.cost or not is_allowed(plan, [copy.stencil for copy in made]):
        plan, made = plain, []
    erase_all(body, {op for copy in copies if copy not in made for op in copy.addressing}.__contains__)
    with Rewriter(body) as rewriter:
        for copy in made:
            copy.write(rewriter)
    return plan, [copy.stencil for copy in made]


def _is_dear(stencil: Stencil, plan: Plan, tree: Tree) -> bool:
    """Whether a plan undoes stores for it, or saves more than one value a point."""
    saved = sum(tree.contains(stencil.nest[-1], value) for value in plan.saved) if stencil.centre in tree.region else 0
    return saved > 1 or any(load.result in plan.recomputed for load in stencil.shifts)


class _Copy:
    """Making one puts its reservation and its addresses into the forward sweep, for the planner to see."""

    def __init__(self, stencil: Stencil, tree: Tree, rewriter: Rewriter) -> None:
        self.stencil = stencil
        self.type = stencil.centre.result.type
        self.access = Access(frozenset({Memory("grid", Origin.HEAP)}), Space.TAPE)
        nest = stencil.nest
        self.top, ahead, inside = (Builder([], stencil.centre.location) for _ in range(3))
        self.counts = [axis.count.build(self.top) for axis in stencil.pattern.axes if axis.count]
        self.lowest = [min(axis) for axis in zip(*stencil.shifts.values(), strict=True)]
        halos = [max(axis) - min(axis) for axis in zip(*stencil.shifts.values(), strict=True)]
        self.extents = [self.top.add(count, halo) for count, halo in zip(self.counts, halos, strict=True)]
        grid = self._reserve(tree)
        self.rows = {row: self._row(ahead, grid, row) for row in stencil.rows()}
        self.stand_ins: dict[Op, StandIn] = {}
        points = {row: inside.offset(start, nest[-1].loop_index, self.type.size) for row, start in self.rows.items()}
        for load, (*row, column) in stencil.shifts.items():
            address = inside.offset(points[tuple(row)], column, self.type.size)
            read = Op("tape.load", [address], [self.type], access=self.access, location=load.location)
            self.stand_ins[load] = StandIn(read, self)
        rewriter.before(nest[0]).ops += self.top.ops
        rewriter.before(nest[-1]).ops += ahead.ops
        rewriter.at_start(nest[-1].body).ops += inside.ops
        self.addressing = [*self.top.ops, *ahead.ops, *inside.ops]

    def _reserve(self, tree: Tree) -> Value:
        top, nest = self.top, self.stencil.nest

        def saturating_product(left: Value, right: Value) -> Value:
            return top.call("llvm.umul.fix.sat.i64", [left, right, zero(I32)], I64, pure=True).result

        size = reduce(saturating_product, self.extents)
        for condition, truth in guards_of(nest[-1], tree, tree.region[nest[0]]):
            size = top.select(condition if truth else top.negate(condition), size, i64(0))
        return top.value("tape.reserve", [size], PTR, record_bytes=self.type.size, is_frame=True)

    def _row(self, builder: Builder, grid: Value, row: _Shift) -> Value:
        """The address of its entry with no shift, in the first iteration of the innermost loop."""
        position: Value = i64(0)
        for loop, shift, lowest, extent in zip(self.stencil.nest, row, self.lowest, self.extents[1:], strict=False):
            position = builder.mul(builder.add(builder.add(loop.loop_index, shift - lowest), position), extent)
        return builder.offset(grid, builder.sub(position, self.lowest[-1]), self.type.size)

    def write(self, rewriter: Rewriter) -> None:
        """The halo is copied after each row, when the loads have shown that it is there."""
        centre, innermost = self.stencil.centre, self.stencil.nest[-1]
        place = self.stand_ins[centre].op.address
        rewriter.after(centre).op("tape.store", [centre.result, place], access=self.access)
        builder = rewriter.after(innermost)
        for row, columns in self.stencil.rows().items():
            copy_entry = partial(self._copy_entry, builder, row)
            if not any(row):
                last = Polynomial.of(innermost.count) - 1
                for column in filter(None, columns):
                    copy_entry(last + column if column > 0 else Polynomial(column))
                continue
            with builder.inside(builder.branch(self._is_beyond_nest(builder, row)).body):
                entries = builder.loop(builder.add(innermost.count, len(columns) - 1))
                with builder.inside(entries.body):
                    copy_entry(Polynomial.of(entries.loop_index) + columns.start)

    def _is_beyond_nest(self, builder: Builder, row: _Shift) -> Value:
        """Whether no iteration has this row as its central one."""
        is_beyond: Value = FALSE
        for loop, shift, count in zip(self.stencil.nest, row, self.counts, strict=False):
            is_outside = builder.compare("uge", builder.add(loop.loop_index, shift), count)
            is_beyond = builder.value("or", [is_beyond, is_outside])
        return is_beyond

    def _copy_entry(self, builder: Builder, row: _Shift, column: Polynomial) -> None:
        centre = self.stencil.centre
        indices = [Polynomial.of(loop.loop_index) + shift for loop, shift in zip(self.stencil.nest, row, strict=False)]
        source = self.stencil.pattern.address(*indices, column).build(builder)
        value = builder.load(self.type, source, alignment=centre.alignment, access=centre.access)
        target = builder.offset(self.rows[row], column.build(builder), self.type.size)
        builder.op("tape.store", [value, target], access=self.access)

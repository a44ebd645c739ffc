"""Gathers the entries that many threads update in a loop, by interchanging that loop with axes of the grid.

    thread i, j:                           first launch, thread i, k:
        for k in range(n):                     da[i, k] += sum(dc[i, j] * b[k, j] for j in grid)
            da[i, k] += dc[i, j] * b[k, j]  =>
        dc[i, j] = 0                       second launch, thread i, j:  dc[i, j] = 0

An update runs once for each value of its variables: the thread's coordinates, and the indices of the loops around it.
Those that its address holds are its digits. If the address tells them, as in `ownership`, then one thread for each
value of the digits owns its entries, and can loop over the other variables. Updates of one shadow that differ in more
than a constant have other owners, and go to different launches. `gather` has the rest of the argument.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import zip_longest

from ...analysis.addresses import Axis
from ...analysis.polynomials import Polynomial
from ...ir.builder import Builder
from ...ir.memory import Memory
from ...ir.ops import Op, Region
from ...ir.values import Value
from ..emit import position, when
from ..premises import Formula, Premise
from .coordinates import Register
from .gather import Collector, Entry, Gather, Scatter, Update, entries_of
from .ownership import are_told_apart
from .slices import Slice, are_cheap, build

_ENTRIES_AT_ONCE = 4  # each takes a register, and an unrolled loop gives a thread many
_MOST_LAUNCHES = 4
# With few entries, few threads would do the work of many. So there has to be an entry for every so many threads of the
# kernel, unless those are few anyway, or the entries are enough to fill a GPU.
_THREADS_FOR_ENTRY, _FEW_THREADS, _FULL_DEVICE = 16, 1024, 1 << 17


@dataclass(frozen=True)
class _Form:
    """Updates in the same loops, whose addresses differ by constants."""

    updates: list[Update]
    digits: list[Value]
    premises: list[Premise]


def gather_sums(scatter: Scatter, shadows: Mapping[Memory, list[Update]]) -> tuple[list[Gather], frozenset[Memory]]:
    """The launches, and the shadows in which each update that is left goes to an entry of the thread's own."""
    finder = _Finder(scatter)
    chosen: list[list[Gather]] = []
    owned = set()
    for memory, updates in shadows.items():
        gathers, left = list[Gather](), list[_Form | None]()
        for form in finder.forms(updates):
            if form and len(gathers) < _MOST_LAUNCHES and (gather := finder.gather(form)):
                gathers.append(gather)
            else:
                left.append(form)
        own = [form for form in left if form and not finder.summed_coordinates(form)]
        if gathers and len(own) == len(left) <= 1:
            owned.add(memory)
            gathers[0].premises.extend(premise for form in own for premise in form.premises)
        chosen.append(gathers)
    return [_together(list(filter(None, each))) for each in zip_longest(*chosen)], frozenset(owned)


def _together(gathers: list[Gather]) -> Gather:
    return Gather(
        Region(ops=[op for gather in gathers for op in gather.code.ops]),
        [update for gather in gathers for update in gather.updates],
        [premise for gather in gathers for premise in gather.premises],
    )


class _Finder:
    def __init__(self, scatter: Scatter) -> None:
        self.scatter, self.polynomials, self.formulas = scatter, scatter.polynomials, scatter.axes.formulas
        self.coordinates = self.polynomials.coordinates("tid", "ctaid")

    def forms(self, updates: list[Update]) -> Iterator[_Form | None]:
        """None for one whose address does not tell its digits."""
        tree = self.scatter.tree
        groups: dict[object, list[Update]] = defaultdict(list)
        for update in updates:
            loops = tuple(tree.loops_around(tree.region[update.op]))
            atoms = update.offset.atoms
            is_in_loop = any(self.scatter.slicer.loop_index(loop) in atoms for loop in loops)
            groups[update.op.accessed_type, update.form, is_in_loop and loops].append(update)
        return map(self._form, groups.values())

    def _form(self, updates: list[Update]) -> _Form | None:
        tree, first = self.scatter.tree, updates[0]
        indices = list(map(self.scatter.slicer.loop_index, tree.loops_around(tree.region[first.op])))
        digits = [variable for variable in (*self.coordinates, *indices) if variable in first.offset.atoms]
        for numbers in zip(*(update.indices for update in updates), strict=True):
            axes = self._axes(numbers[0], digits)
            constants = [number.constant for number in numbers]
            if axes is None or not are_told_apart(axes, max(constants) - min(constants) + 1):
                return None
        premises = self.scatter.within_axes(updates)
        return None if premises is None else _Form(updates, digits, premises)

    def _axes(self, index: Polynomial, digits: list[Value]) -> list[Axis] | None:
        """The stride and count of each digit in an index. These and the rest have to be fixed for the launch."""
        axes = []
        for digit in (digit for digit in digits if digit in index.atoms):
            if (parts := index.linear_in(digit)) is None:
                return None
            index, stride = parts
            count = self.polynomials.count(digit)
            if not (self.formulas(stride) and self.formulas(count)):
                return None
            axes.append(Axis(stride, count))
        return axes if self.formulas(index) else None

    def summed_coordinates(self, form: _Form) -> list[Value]:
        return [coordinate for coordinate in self.coordinates if coordinate not in form.digits]

    def _whole_axes(self, form: _Form) -> list[str]:
        """Those along which all threads of the grid add to the same entries."""
        positions = {axis: self.polynomials.position(axis) for axis in self.polynomials.axes}
        return [axis for axis, position in positions.items() if set(position.atoms).isdisjoint(form.digits)]

    def _positions(self, form: _Form) -> set[Value]:
        return {value for axis in self._whole_axes(form) for value in self.scatter.positions[axis]}

    def gather(self, form: _Form) -> Gather | None:
        if not self.summed_coordinates(form) or all(isinstance(digit, Register) for digit in form.digits):
            return None
        entry_of = entries_of((update, update.offset) for update in form.updates)
        distinct, builder = list(dict.fromkeys(entry_of.values())), Builder([])
        for start in range(0, len(distinct), _ENTRIES_AT_ONCE):
            entries = {op: entry for op, entry in entry_of.items() if entry in distinct[start:][:_ENTRIES_AT_ONCE]}
            wanted = self.scatter.slicer.slice(list(entries), self._positions(form))
            if wanted is None or not are_cheap([wanted]):
                return None
            self._write(builder, form, entries, wanted)
        premises = [*form.premises, *self._worth(form, len(distinct))]
        return Gather(Region(ops=builder.ops), [update.op for update in form.updates], premises)

    def _product_of_counts(self, variables: list[Value]) -> Polynomial:
        return math.prod(map(self.polynomials.count, variables), start=Polynomial(1))

    def _worth(self, form: _Form, entries_of_owner: int) -> Iterator[Premise]:
        """That the gather has enough threads at work, and that no count is that of a loop which is never reached."""
        entries = self._product_of_counts(form.digits) * entries_of_owner
        threads = self._formula(self._product_of_counts(self.coordinates))
        enough_for = self._formula(entries * _THREADS_FOR_ENTRY + _FEW_THREADS)
        yield Premise(enough_for, (threads, Formula.constant(_FULL_DEVICE)))
        size = Polynomial.of(self.scatter.body.params[form.updates[0].layout.count])
        for digit in form.digits:
            if not isinstance(digit, Register):
                yield Premise(self._formula(size + _FEW_THREADS), (self._formula(self.polynomials.count(digit)),))

    def _formula(self, number: Polynomial) -> Formula:
        formula = self.formulas(number)
        assert formula is not None
        return formula

    def _write(self, builder: Builder, form: _Form, entries: dict[Op, Entry], wanted: Slice) -> None:
        counts = {each: build(builder, self.polynomials.count(each)) for each in (*form.digits, *self.coordinates)}
        with _shared_out(builder, build(builder, self._product_of_counts(form.digits))) as number:
            known: dict[Value, Value] = {}
            for digit in form.digits:  # coordinates come first, so that a warp's accesses coalesce as the kernel's do
                known[digit] = builder.value("urem", [number, counts[digit]])
                number = builder.value("udiv", [number, counts[digit]])
            with ExitStack() as loops:

                def index_below(count: Value) -> Value:
                    return loops.enter_context(builder.inside(builder.loop(count).body)).params[0]

                for axis in reversed(self._whole_axes(form)):
                    threads, blocks = (build(builder, self.polynomials.register(n, axis)) for n in ("ntid", "nctaid"))
                    known |= self.scatter.thread_at(builder, axis, index_below(builder.mul(threads, blocks)), threads)
                known |= {each: index_below(counts[each]) for each in self.coordinates if each not in known}
                Collector(self.scatter, builder, wanted, known, entries).copy(self.scatter.body.ops)
            for entry in dict.fromkeys(entries.values()):
                offset = entry.model.offset
                atoms = {atom: Polynomial.of(build(builder, Polynomial.of(atom), known)) for atom in offset.atoms}
                entry.write_back(self.scatter, builder, offset.substituted(atoms))


@contextmanager
def _shared_out(builder: Builder, count: Value) -> Iterator[Value]:
    """A grid-stride loop over the numbers below `count`."""
    (thread, threads), (block, blocks) = position(builder, "tid", "ntid"), position(builder, "ctaid", "nctaid")
    first, step = builder.add(builder.mul(block, threads), thread), builder.mul(blocks, threads)
    with when(builder, builder.compare("slt", first, count)):
        loop = builder.loop(builder.add(builder.value("udiv", [builder.sub(builder.sub(count, first), 1), step]), 1))
        with builder.inside(loop.body):
            yield builder.add(builder.mul(loop.loop_index, step), first)

"""Gathers the shadows that threads update as a stencil does: at their own position in the grid, plus constants.

    thread i:                              first launch, thread i:
        w = k[i] * dv[i]                       du[i] += k[i + 1] * dv[i + 1] + k[i - 1] * dv[i - 1]
        dv[i] = 0                  =>      second launch, thread i:
        du[i - 1] += w                         dv[i] = 0
        du[i + 1] += w

On the premise that indices stay within their axes, different sums of position and shift lead to different addresses.
So each entry has one owner. `gather` has the rest of the argument.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from ...analysis.polynomials import Polynomial
from ...ir.builder import Builder
from ...ir.ops import Op, Region
from ...ir.values import Value
from ..emit import when
from ..premises import Premise
from .coordinates import special_register
from .gather import Collector, Gather, Scatter, Update, entries_of
from .slices import Slice, are_cheap, build

Shift = tuple[int, ...]


class _Tap(NamedTuple):
    """An update of the entry that lies `shift` after the thread's position, along each axis of the grid."""

    update: Update
    shift: Shift


def gather_stencils(scatter: Scatter, shadows: Iterable[list[Update]]) -> list[Gather]:
    """One launch for all of them, or none."""
    stencils = _Stencils(scatter)
    chosen: list[_Tap] = []
    premises: list[Premise] = []
    slices: dict[Shift, Slice] = {}
    for updates in shadows:
        taps = stencils.match(updates)
        needed = scatter.within_axes(updates) if taps else None
        if needed is not None and (with_these := stencils.slices([*chosen, *taps])):
            chosen += taps
            premises += needed
            slices = with_these
    if not chosen:
        return []
    margins = tuple(max(shifts) - min(shifts) for shifts in zip(*slices, strict=True))
    return [Gather(stencils.write(chosen, slices), [tap.update.op for tap in chosen], premises, margins)]


class _Stencils:
    def __init__(self, scatter: Scatter) -> None:
        self.scatter, self.polynomials = scatter, scatter.polynomials
        self.positions = [self.polynomials.position(axis) for axis in self.polynomials.axes]

    def match(self, updates: list[Update]) -> list[_Tap]:
        """Empty unless they are a stencil."""
        taps = [_Tap(update, shift) for update in updates if (shift := self._shift(update))]
        forms = {update.form for update in updates}
        is_stencil = len(taps) == len(updates) and len(forms) == 1 and len({tap.shift for tap in taps}) > 1
        return taps if is_stencil else []

    def _shift(self, update: Update) -> Shift | None:
        """Each axis of the grid has to move one index, and the others be constants."""
        tree, indices = self.scatter.tree, update.indices
        moving = {index.symbolic: index.constant for index in indices if index.terms}
        if moving.keys() != set(self.positions) or len(moving) < sum(bool(index.terms) for index in indices):
            return None
        return None if tree.loops_around(tree.region[update.op]) else tuple(map(moving.__getitem__, self.positions))

    def slices(self, taps: list[_Tap]) -> dict[Shift, Slice] | None:
        """For each neighbour, all that is behind its updates, if computing that again is right and cheap."""
        updates: dict[Shift, list[Op]] = defaultdict(list)
        for tap in taps:
            updates[tap.shift].append(tap.update.op)
        slicer, ends = self.scatter.slicer, set[Value]().union(*self.scatter.positions.values())
        slices = {shift: found for shift, ops in updates.items() if (found := slicer.slice(ops, ends))}
        return slices if len(slices) == len(updates) and are_cheap(slices.values()) else None

    def write(self, taps: list[_Tap], slices: dict[Shift, Slice]) -> Region:
        builder, polynomials = Builder([]), self.polynomials
        place: list[Value] = []  # of the thread's entry, which may lie outside the user's grid
        sizes: list[tuple[Value, Value]] = []  # the threads in a block, and the blocks in the user's grid
        for axis, shifts in zip(polynomials.axes, zip(*slices, strict=True), strict=True):
            threads, blocks = (build(builder, polynomials.register(kind, axis)) for kind in ("ntid", "nctaid"))
            extra = builder.value("udiv", [builder.add(threads, max(shifts) - min(shifts) - 1), threads])
            place.append(build(builder, polynomials.position(axis) + min(shifts)))
            sizes.append((threads, builder.sub(blocks, extra)))
        entries = entries_of((tap.update, self._offset(tap, self.positions)) for tap in taps)
        for shift, wanted in slices.items():
            neighbour = [builder.sub(here, step) for here, step in zip(place, shift, strict=True)]
            ends = [builder.mul(threads, blocks) for threads, blocks in sizes]
            exists = [builder.compare("ult", here, end) for here, end in zip(neighbour, ends, strict=True)]
            with when(builder, reduce(lambda left, right: builder.value("and", [left, right]), exists)):
                known = self._thread_at(builder, neighbour, sizes)
                Collector(self.scatter, builder, wanted, known, entries).copy(self.scatter.body.ops)
        for entry, tap in {entries[tap.update.op]: tap for tap in taps}.items():
            entry.write_back(self.scatter, builder, self._offset(tap, map(Polynomial.of, place)))
        return Region(ops=builder.ops)

    def _thread_at(self, builder: Builder, place: list[Value], sizes: list[tuple[Value, Value]]) -> dict[Value, Value]:
        known: dict[Value, Value] = {}
        for axis, here, (threads, blocks) in zip(self.polynomials.axes, place, sizes, strict=True):
            known |= self.scatter.thread_at(builder, axis, here, threads)
            known[special_register("nctaid", axis)] = blocks
        return known

    def _offset(self, tap: _Tap, place: Iterable[Polynomial]) -> Polynomial:
        """That of the entry at a place of the grid."""
        offset = tap.update.offset
        for position, shift, coordinate in zip(self.positions, tap.shift, place, strict=True):
            stride, rest = divmod(offset, position)
            offset = rest + stride * (coordinate - shift)
        return offset

"""Finds the shadows that threads update as a stencil does: at their own position in the grid, plus constants."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ...analysis.effects import touched
from ...analysis.polynomials import Polynomial
from ...analysis.tree import Tree
from ...ir.memory import Memory, Space
from ...ir.ops import Op, Region
from ...ir.values import Value
from ..interface import ArrayLayout, DeviceRequest, Premise
from .axes import Axes
from .coordinates import ThreadPolynomials


@dataclass(frozen=True)
class Tap:
    """An update of the entry that lies `shift` after the thread's position, along each axis of the grid."""

    update: Op
    shift: tuple[int, ...]
    offset: Polynomial
    """In bytes from the start of the array, for a thread at `Stencils.positions`."""
    base: Value


@dataclass(frozen=True)
class Stencil:
    """On its premises, taps with different sums of position and shift lead to different addresses."""

    taps: list[Tap]
    premises: list[Premise]


class Stencils:
    def __init__(self, body: Region, request: DeviceRequest, starts: Mapping[Memory, Op]) -> None:
        """`starts` has the marker of each memory that is reached through only one argument."""
        self.body, self.tree, self.starts = body, Tree(body), starts
        self.polynomials = ThreadPolynomials(body, request.geometry)
        self.axes = Axes(body, self.tree, self.polynomials)
        self.layouts: dict[Value, ArrayLayout] = {body.params[layout.data]: layout for layout in request.layouts}
        self.positions = [self.polynomials.position(axis) for axis in self.polynomials.axes]

    def find(self, excluded: Collection[Memory]) -> Iterator[Stencil]:
        accesses: dict[Memory, list[Op]] = defaultdict(list)
        for op in self.body.walk():
            for memory in touched(op, Space.SHADOW):
                accesses[memory].append(op)
        for memory, ops in accesses.items():
            if memory in self.starts and memory not in excluded and (stencil := self._match(memory, ops)):
                yield stencil

    def _match(self, memory: Memory, ops: list[Op]) -> Stencil | None:
        layout = self.layouts.get(self.starts[memory].base)
        if layout is None or any(op.opcode != "accumulate" or touched(op, Space.SHADOW) != {memory} for op in ops):
            return None
        taps, premises, forms = [], list[Premise](), set()
        for op in ops:
            address = self.polynomials(op.address)
            if address.base is None or address.base not in self.body.params:
                return None
            offset = address - Polynomial.of(address.base)
            indices = self.axes.indices(offset, op.accessed_type.size, layout)
            shift = self._shift(indices) if indices else None
            if indices is None or shift is None or (needed := self._premises(op, indices, layout)) is None:
                return None
            taps.append(Tap(op, shift, offset, address.base))
            premises += needed
            forms.add((address.base, *(index.symbolic for index in indices)))
        is_stencil = len(forms) == 1 and len({tap.shift for tap in taps}) > 1
        return Stencil(taps, premises) if is_stencil else None

    def _shift(self, indices: list[Polynomial]) -> tuple[int, ...] | None:
        """Each axis of the grid has to move one index, and the others be constants."""
        moving = {index.symbolic: index.constant for index in indices if index.terms}
        if moving.keys() != set(self.positions) or len(moving) < sum(bool(index.terms) for index in indices):
            return None
        return tuple(moving[position] for position in self.positions)

    def _premises(self, op: Op, indices: list[Polynomial], layout: ArrayLayout) -> list[Premise] | None:
        """That no index runs into a neighbouring row."""
        found = []
        for index, extent in zip(indices, layout.extents, strict=True):
            if extent is not None:
                premise = self.axes.premise(op, index, extent)
                if premise is None:
                    return None
                found.append(premise)
        return found

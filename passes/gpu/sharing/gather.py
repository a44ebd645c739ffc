"""Turns updates that threads scatter with atomics into gathers, which need none. `stencils` and `sums` are the kinds.

A gather is a launch ahead of the adjoint, in which each thread owns some entries of a shadow. It computes again what
other threads would have added there: the backward slice of each update, with the conditions around it, at the other
thread's coordinates. It writes nothing else, so all its loads see what memory held before the kernel. So would the
other thread's, as long as none follows a write of its own there. A third thread's write would be a race, unless the
kernel has barriers or atomics, and then a slice may load nothing that is written at all. Nothing reads the gathered
shadow, so adding to it early only reorders additions.

This runs ahead of the tape's plan, so nothing is saved for the sake of a gathered update.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...analysis.effects import touched
from ...analysis.points_to import PointsTo
from ...analysis.polynomials import Polynomial, Polynomials
from ...analysis.tree import Tree
from ...codegen.instructions import SUM_FLAGS
from ...ir.builder import Builder
from ...ir.memory import Memory, Space
from ...ir.operations import LOOPS, MARKERS, PURE
from ...ir.ops import Cell, Op, Region
from ...ir.types import F16, F32
from ...ir.values import FALSE, TRUE, Const, Value, zero
from ...program import Sweeps
from ..bounds import Bounds
from ..emit import calls, when
from ..halves import unrounded
from ..interface import ATOMIC, BARRIER, ArrayLayout, DeviceRequest
from ..premises import Premise
from .axes import Axes
from .coordinates import ThreadPolynomials, special_register
from .hazards import order_dependent
from .slices import Copier, Slice, Slicer

_MARKS = MARKERS | {"input", "turn", "undo", "gpu.shared", "gpu.turn", "gpu.strayed"}
_UNDERSTOOD = LOOPS | _MARKS | {"load", "store", "accumulate", "if"}


class Update(NamedTuple):
    """An addition to the shadow of an argument."""

    op: Op
    base: Value
    offset: Polynomial
    """In bytes from `base`."""
    indices: list[Polynomial]
    """One for each axis of the array."""
    layout: ArrayLayout

    @property
    def form(self) -> tuple[object, ...]:
        """The same for updates whose indices differ by constants."""
        return self.base, *(index.symbolic for index in self.indices)


@dataclass(frozen=True)
class Gather:
    """One launch."""

    code: Region
    updates: list[Op]
    """Those that it stands for."""
    premises: list[Premise]
    margins: tuple[int, ...] = ()
    """It takes so many more threads along each axis than the kernel."""


def is_understood(op: Op) -> bool:
    return op.opcode in _UNDERSTOOD or op.opcode in PURE or calls(op, BARRIER, ATOMIC + "add")


class Scatter:
    """The updates of a reverse sweep, and what a gather may take for granted about it."""

    def __init__(
        self,
        sweeps: Sweeps,
        request: DeviceRequest,
        points_to: PointsTo,
        bounds: Bounds,
        starts: Mapping[Memory, Op],
        one_writer: Collection[Memory],
    ) -> None:
        """`starts` has the marker of each memory that is reached through only one argument."""
        self.body = body = sweeps.function.body
        self.bounds, self.starts, self.one_writer = bounds, starts, one_writer
        self.arguments = points_to.arguments
        self.tree, self.ops = Tree(body), body.walk()
        self.polynomials = ThreadPolynomials(body, request.geometry)
        self.axes = Axes(body, self.tree, self.polynomials)
        self.slicer = Slicer(self.tree, self._can_reload, sweeps.mirrors)
        self.layouts: dict[Value, ArrayLayout] = {body.params[layout.data]: layout for layout in request.layouts}
        self.writes = [op for op in self.ops if op.opcode in ("store", "accumulate")]
        self.has_barriers = any(op.callee == BARRIER for op in self.ops)
        self.summed = {memory for op in self.ops if calls(op, ATOMIC) for memory in points_to.written(op)}
        self.positions: dict[str, list[Value]] = {axis: [] for axis in self.polynomials.axes}
        """For each axis of the grid, the values that hold the thread's position along it."""
        axis_of = {self.polynomials.position(axis): axis for axis in self.polynomials.axes}
        for op in self.ops:
            if op.opcode in PURE and (number := self.polynomials.unsigned(op.result)) and number in axis_of:
                self.positions[axis_of[number]].append(op.result)

    def thread_at(self, builder: Builder, axis: str, position: Value, threads: Value) -> dict[Value, Value]:
        """What a slice has to know of the thread at a position along one axis, in blocks of so many `threads`."""
        known = {value: builder.resize(position, value.type) for value in self.positions[axis]}
        known[special_register("tid", axis)] = builder.value("urem", [position, threads])
        known[special_register("ctaid", axis)] = builder.value("udiv", [position, threads])
        return known

    def updates(self, excluded: Collection[Memory]) -> dict[Memory, list[Update]]:
        """Of each shadow that is only added to, at addresses that can be read as indices."""
        is_simple = all(map(is_understood, self.ops)) and all(isinstance(value, Const) for value in self.body.yields)
        if not is_simple or order_dependent(self.body):
            return {}
        accesses: dict[Memory, list[Op]] = defaultdict(list)
        for op in self.ops:
            for memory in touched(op, Space.SHADOW):
                accesses[memory].append(op)
        found = {}
        for memory, ops in accesses.items():
            layout = self.layouts.get(self.starts[memory].base) if memory in self.starts else None
            if layout and memory not in excluded:
                updates = [update for op in ops if (update := self._read(op, layout))]
                if len(updates) == len(ops):
                    found[memory] = updates
        return found

    def _read(self, op: Op, layout: ArrayLayout) -> Update | None:
        if op.opcode != "accumulate" or len(touched(op, Space.SHADOW)) > 1:
            return None
        address = self.polynomials(op.address)
        if address.base is None or address.base not in self.body.params:
            return None
        offset = address - Polynomial.of(address.base)
        indices = self.axes.indices(offset, op.accessed_type.size, layout)
        return Update(op, address.base, offset, indices, layout) if indices else None

    def within_axes(self, updates: list[Update]) -> list[Premise] | None:
        """That no index runs into a neighbouring row."""
        return self.axes.premises([(update.op, update.indices) for update in updates], updates[0].layout)

    def is_inside(self, builder: Builder, access: Op, offset: Polynomial) -> Value:
        """The adjoint reports an access that strays. A gather only has to keep it from the shadows."""
        (memory,) = touched(access, Space.SHADOW)
        return self.bounds.contains(builder, self.starts[memory], offset, access.accessed_type.size)

    def _can_reload(self, load: Op) -> bool:
        assert load.access is not None
        rivals = [write for write in self.writes if write.access and write.access.may_alias(load.access)]
        if load.access.space is Space.SHADOW:
            if not self._is_own_cotangent(load, rivals):
                return False
        elif (rivals and self.has_barriers) or not self.summed.isdisjoint(load.access.memories):
            return False
        return not any(self._may_precede(write, load) for write in rivals)

    def _is_own_cotangent(self, load: Op, rivals: list[Op]) -> bool:
        """Threads that store to one entry would share its cotangent, and each claim all of it here."""
        memory, *others = touched(load, Space.SHADOW)
        if others or memory not in self.starts or self.polynomials(load.address).base not in self.body.params:
            return False
        return not rivals if memory in self.summed else memory in self.one_writer

    def _may_precede(self, write: Op, load: Op) -> bool:
        tree = self.tree
        if tree.loops_around(tree.common(tree.region[write], tree.region[load])):
            return True
        distance = (self.polynomials(write.address) - self.polynomials(load.address)).number
        is_apart = distance is not None and not -write.accessed_type.size < distance < load.accessed_type.size
        return tree.may_follow(load, write) and not is_apart


@dataclass(eq=False)
class Entry:
    """The sum of the updates of one address."""

    model: Update
    total: Cell = field(init=False)
    is_reached: Cell = field(init=False)

    def __post_init__(self) -> None:
        type = self.model.op.accessed_type
        self.total, self.is_reached = Cell(zero(F32 if type is F16 else type)), Cell(FALSE)

    def write_back(self, scatter: Scatter, builder: Builder, offset: Polynomial) -> None:
        update = self.model.op
        builder.location = update.location
        with when(builder, builder.get(self.is_reached)), when(builder, scatter.is_inside(builder, update, offset)):
            address = builder.offset(self.model.base, offset.build(builder))
            old = builder.load(update.accessed_type, address, access=update.access)
            amount = builder.get(self.total)
            total = builder.value("fadd", [builder.resize(old, amount.type), amount], flags=SUM_FLAGS)
            builder.store(builder.resize(total, old.type), address, access=update.access)


def entries_of(updates: Iterable[tuple[Update, Polynomial]]) -> dict[Op, Entry]:
    """Of each update, given with the offset that it has for the entry's owner."""
    at: dict[object, Entry] = {}
    return {
        update.op: at.setdefault((update.base, update.op.accessed_type, offset), Entry(update))
        for update, offset in updates
    }


class Collector(Copier):
    """Adds another thread's updates to their entries."""

    def __init__(
        self, scatter: Scatter, builder: Builder, wanted: Slice, known: Mapping[Value, Value], entries: dict[Op, Entry]
    ) -> None:
        super().__init__(scatter.slicer, builder, wanted, known)
        self.scatter, self.entries = scatter, entries

    def write(self, op: Op, value: Value) -> None:
        builder, entry = self.builder, self.entries[op]
        value = unrounded(builder, value)
        builder.set(entry.total, builder.value("fadd", [builder.get(entry.total), value], flags=SUM_FLAGS))
        builder.set(entry.is_reached, TRUE)

    def load(self, copy: Op) -> Value:
        if not touched(copy, Space.SHADOW):
            return super().load(copy)
        builder, address, cotangent = self.builder, Polynomials()(copy.address), Cell(zero(copy.result.type))
        assert address.base is not None
        with when(builder, self.scatter.is_inside(builder, copy, address - Polynomial.of(address.base))):
            builder.set(cotangent, super().load(copy))
        return builder.get(cotangent)

"""Turns the scatter of a stencil's adjoint into a gather, which needs no atomics.

    thread i:                              first launch, thread i:
        w = k[i] * dv[i]                       du[i] += k[i + 1] * dv[i + 1] + k[i - 1] * dv[i - 1]
        dv[i] = 0                  =>      second launch, thread i:
        du[i - 1] += w                         dv[i] = 0
        du[i + 1] += w

A thread of the first launch computes again what each of its neighbours would have added to its entry: the backward
slice of that update, with the conditions around it, at the neighbour's coordinates. It writes nothing else, so all its
loads see what memory held before the kernel. So would the neighbour's, as long as none follows a write of its own
there: the kernel has no barrier or atomic, so another thread's write would be a race. Nothing reads the gathered
shadow, so adding to it early only reorders additions.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import reduce

from ...analysis.effects import touched
from ...analysis.plan import recomputation_cost
from ...analysis.polynomials import Polynomial, Polynomials
from ...codegen.instructions import SUM_FLAGS
from ...ir.builder import Builder
from ...ir.memory import Memory, Space
from ...ir.operations import LOOPS, MARKERS, PURE
from ...ir.ops import Cell, Op, Region, Var
from ...ir.rewrite import erase_all
from ...ir.types import I64
from ...ir.values import FALSE, TRUE, Const, Value, i64, zero
from ...scalar.promote import promote
from ..bounds import Bounds
from ..emit import register, when
from ..interface import LaunchOptions, Premise
from .coordinates import read_register
from .stencils import Stencil, Stencils, Tap

_BUDGET = 3000
"""For all that one thread computes again, in the units of the tape's plan. Beyond it, atomics are the lesser cost."""
_REPEATABLE = frozenset({"load", "if", "input"})
_UNDERSTOOD = _REPEATABLE | LOOPS | {"store", "accumulate", "gpu.turn", "gpu.strayed"}
Shift = tuple[int, ...]


@dataclass(frozen=True)
class Gather:
    ops: list[Op] = field(default_factory=list)
    premises: frozenset[Premise] = frozenset()
    margins: tuple[int, ...] = ()

    def attach(self, body: Region, options: Value) -> None:
        """Makes the kernel do this in place of all else, when a launch asks for it."""
        ops, builder = body.detach(), Builder(body.ops)
        branch = builder.branch(builder.compare("ne", builder.value("and", [options, i64(LaunchOptions.GATHER)]), 0))
        gathering, usual = branch.regions
        gathering.ops += self.ops
        usual.ops += ops
        promote(body)


def extract_gather(
    stencils: Stencils, bounds: Bounds, one_writer: Collection[Memory], excluded: Collection[Memory]
) -> Gather:
    """Takes the updates that it gathers out of the body."""
    body = stencils.body
    is_understood = all(op.opcode in _UNDERSTOOD or op.opcode in PURE or op.opcode in MARKERS for op in body.walk())
    if not is_understood or not all(isinstance(value, Const) for value in body.yields):
        return Gather()
    slicer = _Slicer(stencils, one_writer)
    chosen: list[Stencil] = []
    for stencil in stencils.find(excluded):
        if slicer.slices([*chosen, stencil]):
            chosen.append(stencil)
    if not chosen:
        return Gather()
    writer = _Writer(slicer, bounds, chosen)
    writer.write()
    erase_all(body, {tap.update for stencil in chosen for tap in stencil.taps}.__contains__)
    premises = frozenset(premise for stencil in chosen for premise in stencil.premises)
    return Gather(writer.builder.ops, premises, tuple(writer.margins))


class _Slicer:
    def __init__(self, stencils: Stencils, one_writer: Collection[Memory]) -> None:
        self.stencils, self.tree, self.one_writer = stencils, stencils.tree, one_writer
        ops = stencils.body.walk()
        self.writes = [op for op in ops if op.opcode in ("store", "accumulate")]
        self.coordinates: dict[Value, int] = {
            op.result: stencils.positions.index(number)
            for op in ops
            if op.opcode in PURE and (number := stencils.polynomials.unsigned(op.result)) in stencils.positions
        }
        """The values that hold the thread's position, with their axis. A slice ends there."""

    def slices(self, stencils: list[Stencil]) -> dict[Shift, set[Op | Value]] | None:
        """For each neighbour, all that is behind its updates, if computing that again is right and cheap."""
        updates: dict[Shift, list[Op]] = defaultdict(list)
        for tap in (tap for stencil in stencils for tap in stencil.taps):
            updates[tap.shift].append(tap.update)
        slices = {shift: self._slice(ops) for shift, ops in updates.items()}
        ops = [op for shift, items in slices.items() for op in items if isinstance(op, Op) and op not in updates[shift]]
        is_cheap = sum(map(recomputation_cost, ops)) <= _BUDGET
        return slices if is_cheap and all(map(self._can_repeat, ops)) else None

    def _slice(self, updates: list[Op]) -> set[Op | Value]:
        found: set[Op | Value] = set()
        pending: list[Op | Value] = [*updates]
        while pending:
            if (item := pending.pop()) in found:
                continue
            found.add(item)
            if isinstance(item, Op):
                pending += [item.value] if item.opcode == "accumulate" else item.args
                pending += self.tree.enclosing(self.tree.region[item])
            elif isinstance(item, Var) and item.op and item not in self.coordinates:
                pending.append(item.op)
                if item.op.opcode == "if":
                    pending += [arm.yields[item.op.results.index(item)] for arm in item.op.regions]
        return found

    def _can_repeat(self, op: Op) -> bool:
        if op.opcode != "load":
            is_foreign = op.opcode == "pure_call" and not (op.callee or "").startswith(("llvm.", "__nv_"))
            is_lane = "sreg.lane" in (op.callee or "")
            return not (is_foreign or is_lane) and (op.opcode in _REPEATABLE | PURE | MARKERS)
        if op.access is None or not op.is_plain:
            return False
        rivals = [write for write in self.writes if write.access and write.access.may_alias(op.access)]
        if op.access.space is Space.SHADOW:
            is_only_taken = all(write.opcode == "store" for write in rivals)
            if not is_only_taken or not self._is_own_argument(op):
                return False
        return not any(self._may_precede(write, op) for write in rivals)

    def _is_own_argument(self, load: Op) -> bool:
        """Threads that store to one entry would share its cotangent, and each claim all of it here."""
        memory, *others = touched(load, Space.SHADOW)
        is_direct = self.stencils.polynomials(load.address).base in self.stencils.body.params
        return not others and is_direct and memory in self.stencils.starts and memory in self.one_writer

    def _may_precede(self, write: Op, load: Op) -> bool:
        polynomials = self.stencils.polynomials
        distance = (polynomials(write.address) - polynomials(load.address)).number
        is_apart = distance is not None and not -write.accessed_type.size < distance < load.accessed_type.size
        return self.tree.may_follow(load, write) and not is_apart


@dataclass(frozen=True)
class _Sum:
    """Of the updates of one entry."""

    tap: Tap
    total: Cell
    is_reached: Cell


class _Writer:
    def __init__(self, slicer: _Slicer, bounds: Bounds, stencils: list[Stencil]) -> None:
        self.slicer, self.bounds, self.stencils = slicer, bounds, slicer.stencils
        self.slices = slicer.slices(stencils) or {}
        self.builder = builder = Builder([])
        self.place: list[Value] = []
        """Of the thread's entry. The entries reach past the user's grid, and so this launch has more blocks."""
        self.margins: list[int] = []
        self.threads: list[Value] = []
        self.blocks: list[Value] = []
        """In the user's grid."""
        for axis, shifts in zip(self.stencils.polynomials.axes, zip(*self.slices, strict=True), strict=True):
            thread, threads, block, blocks = (self._register(kind, axis) for kind in ("tid", "ntid", "ctaid", "nctaid"))
            self.place.append(builder.add(builder.add(builder.mul(block, threads), thread), min(shifts)))
            self.margins.append(margin := max(shifts) - min(shifts))
            self.threads.append(threads)
            self.blocks.append(builder.sub(blocks, builder.value("udiv", [builder.add(threads, margin - 1), threads])))
        by_entry: dict[object, _Sum] = {}
        self.sums: dict[Op, _Sum] = {}
        for tap in (tap for stencil in stencils for tap in stencil.taps):
            type = tap.update.accessed_type
            entry = tap.base, type, self._offset(tap, self.stencils.positions)
            self.sums[tap.update] = by_entry.setdefault(entry, _Sum(tap, Cell(zero(type)), Cell(FALSE)))

    def _register(self, kind: str, axis: str) -> Value:
        if (known := self.stencils.polynomials.register(kind, axis).number) is not None:
            return i64(known)
        return self.builder.resize(register(self.builder, f"{kind}.{axis}"), I64, signed=False)

    def _offset(self, tap: Tap, place: Iterable[Polynomial]) -> Polynomial:
        """That of the entry at a place of the grid."""
        offset = tap.offset
        for position, shift, coordinate in zip(self.stencils.positions, tap.shift, place, strict=True):
            stride, rest = divmod(offset, position)
            offset = rest + stride * (coordinate - shift)
        return offset

    def write(self) -> None:
        builder, place = self.builder, self.place
        extents = list(map(builder.mul, self.blocks, self.threads))
        for shift, wanted in self.slices.items():
            neighbour = [builder.sub(here, step) for here, step in zip(place, shift, strict=True)]
            exists = [builder.compare("ult", here, end) for here, end in zip(neighbour, extents, strict=True)]
            with when(builder, reduce(lambda left, right: builder.value("and", [left, right]), exists)):
                coordinates = self.slicer.coordinates.items()
                copies = {old: builder.resize(neighbour[axis], old.type) for old, axis in coordinates if old in wanted}
                self._copy(self.stencils.body, wanted, neighbour, copies)
        for each in dict.fromkeys(self.sums.values()):
            update, offset = each.tap.update, self._offset(each.tap, map(Polynomial.of, place))
            builder.location = update.location
            with when(builder, builder.get(each.is_reached)), when(builder, self._is_inside(update, offset)):
                address = builder.offset(each.tap.base, offset.build(builder))
                old = builder.load(update.accessed_type, address, access=update.access)
                total = builder.value("fadd", [old, builder.get(each.total)], flags=SUM_FLAGS)
                builder.store(total, address, access=update.access)

    def _is_inside(self, access: Op, offset: Polynomial) -> Value:
        """The second launch reports an access that strays. This one only has to keep it from the shadows."""
        (memory,) = touched(access, Space.SHADOW)
        return self.bounds.contains(self.builder, self.stencils.starts[memory], offset, access.accessed_type.size)

    def _copy(
        self, region: Region, wanted: set[Op | Value], neighbour: list[Value], copies: dict[Value, Value]
    ) -> None:
        builder = self.builder
        for op in (op for op in region.ops if op in wanted):
            builder.location = op.location
            args = [copies.get(arg, arg) for arg in op.args]
            if op.opcode == "accumulate":
                each, amount = self.sums[op], copies.get(op.value, op.value)
                builder.set(each.total, builder.value("fadd", [builder.get(each.total), amount], flags=SUM_FLAGS))
                builder.set(each.is_reached, TRUE)
            elif op.opcode == "if":
                places = [place for place, result in enumerate(op.results) if result in wanted]
                branch = builder.branch(*args)
                for arm, twin in zip(op.regions, branch.regions, strict=True):
                    with builder.inside(twin):
                        self._copy(arm, wanted, neighbour, copies)
                    twin.yields = [copies.get(arm.yields[place], arm.yields[place]) for place in places]
                copies |= {op.results[place]: branch.add_result(op.results[place].type) for place in places}
            else:
                copies[op.result] = self._value(op, args, neighbour)

    def _value(self, op: Op, args: list[Value], neighbour: list[Value]) -> Value:
        builder, axes = self.builder, self.stencils.polynomials.axes
        if (read := read_register(op)) and read.kind != "ntid" and read.axis in axes:
            axis = axes.index(read.axis)
            if read.kind == "nctaid":
                return builder.resize(self.blocks[axis], op.result.type)
            part = builder.value("urem" if read.kind == "tid" else "udiv", [neighbour[axis], self.threads[axis]])
            return builder.resize(part, op.result.type)
        copy = op.copy(args)
        if not touched(op, Space.SHADOW):
            builder.ops.append(copy)
            return copy.result
        address, cotangent = Polynomials()(copy.address), Cell(zero(op.result.type))
        assert address.base is not None
        with when(builder, self._is_inside(op, address - Polynomial.of(address.base))):
            builder.ops.append(copy)
            builder.set(cotangent, copy.result)
        return builder.get(cotangent)

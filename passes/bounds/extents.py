"""Finds for each access its position in its memory, and the size of that memory.

The memory is a whole allocation or a whole argument, as that is what has a shadow. Position and size follow a pointer
through branches, around loops and into calls, as two more integers. A pointer that is loaded from memory has lost
them, and takes those of the `view` that describes it. That is sound because each array that is stored has a `reach`.
"""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..analysis.points_to import PointsTo
from ..analysis.polynomials import Polynomial
from ..analysis.views import REACH, VIEW, span_of
from ..interface import Effect
from ..ir.builder import Builder
from ..ir.memory import Memory
from ..ir.operations import LOOPS
from ..ir.ops import Function, Op, Region, Var
from ..ir.types import I64
from ..ir.values import Const, Value, i64
from ..loops.comparisons import Guard
from ..program import Program
from .relevance import address_of


@dataclass(frozen=True)
class Extent:
    position: Polynomial
    size: Value

    def moved(self, distance: Polynomial) -> "Extent":
        return replace(self, position=self.position + distance)


@dataclass(frozen=True)
class Touch:
    """An access of `width` bytes."""

    op: Op
    extent: Extent
    width: Value
    guards: tuple[Guard, ...] = ()
    flag: Value | None = None
    """The extent counts only if the guards hold, and this integer is not zero."""


_UNKNOWN = Extent(Polynomial(2**62), i64(2**63 - 1))


def trace_extents(program: Program, points_to: PointsTo, accesses: set[Op]) -> dict[Function, list[Touch]]:
    """Leaves out the accesses to memory of unknown extent, and leaves dead code behind."""
    memories = frozenset(memory for op in accesses for memory in points_to(address_of(op)))
    tracer = _Tracer(program, points_to, accesses, memories)
    return {function: tracer.run(function) for function in program.functions}


class _Tracer:
    def __init__(self, program: Program, points_to: PointsTo, accesses: set[Op], memories: frozenset[Memory]) -> None:
        self.program = program
        self.points_to = points_to
        self.accesses = accesses
        self.memories = memories
        self.followed = {function: self._followed(function.body.params) for function in program.functions[1:]}
        self.known: ChainMap[Value, Extent] = ChainMap()
        self.merged: set[Value] = set()  # the sizes that may turn out to be unknown
        self.touches: list[Touch] = []

    def run(self, function: Function) -> list[Touch]:
        self.known = ChainMap()
        self.touches = []
        params = function.body.params
        for place in self.followed.get(function, ()):
            params += [Var(I64), Var(I64)]
            self._merge(params[place], params[-2:])
        self._visit(function.body, [])
        return self.touches

    def _followed(self, values: Sequence[Value]) -> list[int]:
        pointers = [(place, value) for place, value in enumerate(values) if value.type.is_pointer]
        return [place for place, pointer in pointers if not self.memories.isdisjoint(self.points_to(pointer))]

    def _extent(self, pointer: Value) -> Extent:
        entity = self.program.module.globals.get(pointer.symbol or "") if isinstance(pointer, Const) else None
        if entity and entity.constant and isinstance(pointer, Const) and pointer.text.startswith("@"):
            return Extent(Polynomial(), i64(entity.type.size))
        return self.known.get(pointer, _UNKNOWN)

    def _numbers(self, pointer: Value, builder: Builder) -> list[Value]:
        extent = self._extent(pointer)
        return [extent.position.build(builder), extent.size]

    def _merge(self, pointer: Value, numbers: Sequence[Value]) -> None:
        position, size = numbers
        self.known[pointer] = Extent(Polynomial.of(position), size)
        self.merged.add(size)

    def _visit(self, region: Region, yielded: list[int]) -> None:
        self.known = self.known.new_child()
        for op in region.detach():
            self._trace(op, Builder(region.ops, op.location))
            region.ops.append(op)
        for place in yielded:
            region.yields += self._numbers(region.yields[place], Builder(region.ops))
        self.known = self.known.parents

    def _trace(self, op: Op, before: Builder) -> None:
        if op in self.accesses:
            self._touch(op, before)
        if op.opcode == "if":
            self._branch(op)
        elif op.opcode in LOOPS:
            self._loop(op, before)
        elif op.opcode == "invoke":
            for place in self.followed[op.invoked]:
                op.args += self._numbers(op.args[place], before)
        elif op.opcode == VIEW:
            self._view(op, before)
        elif op.opcode == "select" and self._followed(op.results):
            choices = zip(*(self._numbers(arm, before) for arm in (op.chosen, op.otherwise)), strict=True)
            self._merge(op.result, [before.select(op.condition, *pair) for pair in choices])
        elif self._followed(op.results) and (extent := self._result(op, before)).size is not _UNKNOWN.size:
            self.known[op.result] = extent

    def _result(self, op: Op, before: Builder) -> Extent:
        """A handle has the extent of its data."""
        if op.opcode == "offset":
            return self._extent(op.base).moved(Polynomial.of(op.index) * op.stride)
        if op.opcode in ("pun", "freeze", "snapshot") or (op.opcode == "data" and len(op.args) == 1):
            pointer, *_ = op.args
            return self._extent(pointer)
        if op.opcode == "constant":
            return Extent(-Polynomial.of(op.low), op.size)
        if op.opcode == "alloca":
            return Extent(Polynomial(), before.mul(before.resize(op.count, I64), op.element.size))
        external = self.program.external(op)
        return Extent(Polynomial(), op.arguments[0]) if external and external.effect is Effect.ALLOCATES else _UNKNOWN

    def _touch(self, op: Op, before: Builder) -> None:
        extent = self._extent(address_of(op))
        if extent.size is _UNKNOWN.size:
            return
        if op.opcode == REACH:
            ahead, width = span_of(op, before)
            extent = extent.moved(-Polynomial.of(ahead))
        elif op.opcode in ("fill", "snapshot"):
            width = before.resize(op.size, I64, signed=False)
        elif op.opcode in ("long_sum", "tally"):  # which only ask where their pointer is
            width = i64(0)
        else:
            width = i64(op.accessed_type.size)
        self.touches.append(Touch(op, extent, width))

    def _view(self, op: Op, before: Builder) -> None:
        data = op.base
        size = self._extent(data).size
        if size is _UNKNOWN.size:
            ahead, size = span_of(op, before)
            self.known[data] = Extent(Polynomial.of(ahead), size)
        elif size in self.merged:
            is_unknown = before.compare("eq", size, _UNKNOWN.size)
            choices = zip(span_of(op, before), self._numbers(data, before), strict=True)
            ahead, size = (before.select(is_unknown, *pair) for pair in choices)
            self.known[data] = Extent(Polynomial.of(ahead), size)

    def _branch(self, op: Op) -> None:
        places = self._followed(op.results)
        for region in op.regions:
            self._visit(region, places)
        for place in places:
            self._merge(op.results[place], [op.add_result(I64), op.add_result(I64)])

    def _loop(self, op: Op, before: Builder) -> None:
        places = sorted({*self._followed(op.body.params), *self._followed(op.results)})
        for place in places:
            params, finals = zip(*map(op.carry, self._numbers(op.args[place], before)), strict=True)
            self._merge(op.body.params[place], params)
            self._merge(op.results[place], finals)
        self._visit(op.body, places)

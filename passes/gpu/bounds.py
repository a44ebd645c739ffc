"""Checks every access that has a shadow against the extent of its array.

A thread notes the number of an access that strays, in the forward sweep, and then skips its reverse sweep. So a read
out of bounds never becomes a write. This pass adds, at the end of the forward sweep:

    gpu.strayed  args [number]: that of such an access, counted from one, or zero
"""

from collections.abc import Iterator
from functools import reduce

from ..analysis.activity import Activity
from ..analysis.points_to import PointsTo
from ..analysis.polynomials import Polynomial, Polynomials
from ..ir.builder import Builder
from ..ir.memory import Origin
from ..ir.ops import Cell, Location, Op, Region
from ..ir.rewrite import Rewriter
from ..ir.types import I32, I64
from ..ir.values import Value, const, i64, zero
from ..scalar.promote import promote
from .emit import calls
from .interface import ATOMIC, ArrayLayout, DeviceRequest
from .shared import SharedMemory


class Bounds:
    def __init__(self, body: Region, request: DeviceRequest, shared: SharedMemory, points_to: PointsTo) -> None:
        self.body, self.shared, self.points_to = body, shared, points_to
        self.polynomials = Polynomials()
        self.layouts: dict[Value, ArrayLayout] = {body.params[layout.data]: layout for layout in request.layouts}
        self.starts = [op for op in body.ops if op.opcode in ("argument", "alloca")]

    def check(self, activity: Activity) -> list[Location | None]:
        """Returns the line of each access that it checks."""
        lines: list[Location | None] = []
        strayed = Cell(zero(I32))
        with Rewriter(self.body) as rewriter:
            for op in [op for region in self.body.regions() for op in region.ops]:
                builder = rewriter.before(op)
                if (access := self._shadowed(op, activity)) and (is_inside := self._is_inside(builder, *access)):
                    lines.append(op.location)
                    builder.set(strayed, builder.select(is_inside, builder.get(strayed), const(I32, len(lines))))
            if not lines:
                return lines
            turn = next((op for op in self.body.ops if op.opcode == "gpu.turn"), None)
            end = rewriter.before(turn) if turn else Builder(self.body.ops)
            end.op("gpu.strayed", [end.get(strayed)])
        promote(self.body)
        return lines

    def _shadowed(self, op: Op, activity: Activity) -> tuple[Value, int] | None:
        """The address and size of an access, if its shadow is used too."""
        if op.opcode == "load" and op.result in activity:
            return op.address, op.result.type.size
        if op.opcode == "store":
            value, address = op.args
        elif calls(op, ATOMIC):
            address, value = op.arguments[:2]
        else:
            return None
        return (address, value.type.size) if any(memory in activity for memory in self.points_to(address)) else None

    def _is_inside(self, builder: Builder, address: Value, size: int) -> Value | None:
        """Offsets are compared where the array is known, so that the answer follows from shapes and not addresses."""
        place, memories = self.polynomials(address), self.points_to(address)
        for start in self.starts:
            if place.base is start.result:
                return self.contains(builder, start, place - Polynomial.of(start.result), size)
        if not all(memory.origin in (Origin.ARGUMENT, Origin.STACK) for memory in memories):
            return None  # `atomics` refuses these
        tests = []
        for start in (each for each in self.starts if self.points_to(each.result) <= memories):
            here, first = (builder.value("ptrtoint", [pointer], I64) for pointer in (address, start.result))
            tests.append(self._covers(builder, start, builder.sub(here, first), size))
        return reduce(lambda left, right: builder.value("or", [left, right]), tests) if tests else None

    def contains(self, builder: Builder, start: Op, offset: Polynomial, size: int) -> Value:
        tests = [self._covers(builder, start, offset.build(builder), size), *self._within_axes(builder, start, offset)]
        return reduce(lambda left, right: builder.value("and", [left, right]), tests)

    def _covers(self, builder: Builder, start: Op, offset: Value, size: int) -> Value:
        low, length = self._span(builder, start)
        places = builder.sub(length, size - 1)
        places = builder.select(builder.compare("slt", places, 0), i64(0), places)
        return builder.compare("ult", builder.sub(offset, low), places)

    def _span(self, builder: Builder, start: Op) -> tuple[Value, Value]:
        """The offset of an array's lowest byte, and the length from there to its end."""
        if start.opcode == "alloca":
            return i64(0), builder.mul(builder.resize(start.count, I64), start.element.size)
        if (layout := self.layouts.get(start.base)) is None:
            return i64(0), self.shared.size_of(start.number)
        count = self.body.params[layout.count]
        if not layout.strided:
            return i64(0), builder.mul(count, layout.itemsize)
        low: Value = i64(0)
        length: Value = i64(layout.itemsize)
        for extent, stride in self._axes(layout):
            reach = builder.mul(builder.sub(extent, 1), stride)
            is_backwards = builder.compare("slt", reach, 0)
            low = builder.select(is_backwards, builder.add(low, reach), low)
            length = builder.select(is_backwards, builder.sub(length, reach), builder.add(length, reach))
        return low, builder.select(builder.compare("eq", count, 0), i64(0), length)

    def _axes(self, layout: ArrayLayout) -> list[tuple[Value, Value]]:
        return [(self.body.params[extent], self.body.params[stride]) for extent, stride in layout.strided]

    def _within_axes(self, builder: Builder, start: Op, offset: Polynomial) -> Iterator[Value]:
        """An index past the end of a strided array's row lands between its entries, where its span does not show."""
        layout = self.layouts.get(start.base) if start.opcode == "argument" else None
        if layout is None or len(layout.strided) < 2:
            return
        axes = self._axes(layout)
        rest = offset.symbolic
        indices = []
        for _, stride in axes:
            index, rest = divmod(rest, Polynomial.of(stride))
            indices.append(index)
        if rest or any(stride in index.atoms for index in indices for _, stride in axes):
            return
        for index, (extent, _) in zip(indices, axes, strict=True):
            yield builder.compare("ult", index.build(builder), extent)

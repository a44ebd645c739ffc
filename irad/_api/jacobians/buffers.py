"""Emits the flat buffers that the sweeps of a Jacobian take and give, with `lanes` numbers for each float."""

from typing import Any

from numba.core import cgutils

from ..._core.calls.flat_values import ToFlat, new_buffer
from ..._emit.markers import I64
from ..._emit.ownership import EmittedFrame
from ..._tree.emitted.arrays import clear_array, fields_of
from ..._tree.leaves import Typed


def zeros(frame: EmittedFrame, size: Any) -> Typed:
    buffer = frame.own(new_buffer(frame.context, frame.builder, size))
    clear_array(frame.context, frame.builder, buffer)
    return buffer


def size_of(frame: EmittedFrame, buffer: Typed) -> Any:
    return fields_of(frame.context, frame.builder, buffer).nitems


class UnitBatch:
    """Up to `lanes` of the `total` columns of an identity matrix."""

    def __init__(self, frame: EmittedFrame, number: Any, total: Any, lanes: int) -> None:
        builder = frame.builder
        self._frame = frame
        self._lanes = I64(lanes)
        self._first = builder.mul(number, self._lanes)
        left = builder.sub(total, self._first)
        self._width = builder.select(builder.icmp_signed("<", left, self._lanes), left, self._lanes)

    @staticmethod
    def count(builder: Any, total: Any, lanes: int) -> Any:
        return builder.udiv(builder.add(total, I64(lanes - 1)), I64(lanes))

    def set_units(self, seeds: Typed, value: float) -> None:
        builder, data = self._frame.builder, self._data(seeds)
        with cgutils.for_range(builder, self._width) as loop:
            place = self._place(builder.add(self._first, loop.index), loop.index)
            builder.store(data.type.pointee(value), builder.gep(data, [place]))

    def copy_to_columns(self, found: Typed, matrix: Typed) -> None:
        builder, (rows, columns) = self._frame.builder, self._shape(matrix)
        with cgutils.loop_nest(builder, [rows, self._width], I64) as (row, lane):
            target = builder.add(builder.mul(row, columns), builder.add(self._first, lane))
            self._copy(found, self._place(row, lane), matrix, target)

    def copy_to_rows(self, found: Typed, matrix: Typed) -> None:
        builder, (_, columns) = self._frame.builder, self._shape(matrix)
        with cgutils.loop_nest(builder, [columns, self._width], I64) as (column, lane):
            target = builder.add(builder.mul(builder.add(self._first, lane), columns), column)
            self._copy(found, self._place(column, lane), matrix, target)

    def _copy(self, source: Typed, start: Any, target: Typed, to: Any) -> None:
        builder = self._frame.builder
        builder.store(builder.load(builder.gep(self._data(source), [start])), builder.gep(self._data(target), [to]))

    def _place(self, number: Any, lane: Any) -> Any:
        return self._frame.builder.add(self._frame.builder.mul(number, self._lanes), lane)

    def _data(self, array: Typed) -> Any:
        return fields_of(self._frame.context, self._frame.builder, array).data

    def _shape(self, matrix: Typed) -> list[Any]:
        shape = fields_of(self._frame.context, self._frame.builder, matrix).shape
        return list(cgutils.unpack_tuple(self._frame.builder, shape, 2))


def floats_of(frame: EmittedFrame, value: Typed) -> Typed:
    count = ToFlat(frame.context, frame.builder)
    count.visit(*value)
    buffer = zeros(frame, count.position)
    ToFlat(frame.context, frame.builder, fields_of(frame.context, frame.builder, buffer).data).visit(*value)
    return buffer

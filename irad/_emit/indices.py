"""Marks each index with the length of its axis, for a derivative that may run on a copy of a strided array."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from numba.core import cgutils, types

from .markers import I64
from .views import mark_index


class MarkedIndices(IntEnum):
    NONE = 0
    STRIDED = 1
    """Those into arrays of no known layout, as is every view of a strided one."""
    ALL = 2
    """Where the function may turn such a view into a contiguous one without copying it."""

    def applies_to(self, type: Any) -> bool:
        return isinstance(type, types.Array) and self >= (self.STRIDED if type.layout == "A" else self.ALL)


def mark_indices(context: Any, builder: Any, operand_types: Sequence[Any], operands: Sequence[Any]) -> None:
    """For `array[index]`. Slices need no marker, as they are clipped."""
    (array_type, index_type), (array, index) = operand_types[:2], operands[:2]
    fields = context.make_array(array_type)(context, builder, array)
    parts = [(index_type, index)]
    if isinstance(index_type, types.BaseTuple):
        parts = list(zip(index_type, cgutils.unpack_tuple(builder, index), strict=True))
    lengths = cgutils.unpack_tuple(builder, fields.shape)
    spare = len(lengths) - sum(_axes_taken(type) for type, _ in parts)
    for type, value in parts:
        count = spare if isinstance(type, types.EllipsisType) else _axes_taken(type)
        own, lengths = lengths[:count], lengths[count:]
        if isinstance(type, types.Integer | types.IntEnumMember):
            _mark_number(context, builder, fields.data, getattr(type, "dtype", type), value, *own)
        elif isinstance(type, types.Array):
            _mark_entries(context, builder, fields.data, type, value, own)


def _axes_taken(type: Any) -> int:
    if isinstance(type, types.Array) and isinstance(type.dtype, types.Boolean):
        return int(type.ndim)
    return int(isinstance(type, types.Integer | types.IntEnumMember | types.SliceType | types.Array))


def _mark_number(context: Any, builder: Any, data: Any, type: Any, value: Any, length: Any) -> None:
    index = context.cast(builder, value, type, types.intp)
    if type.signed:
        index = builder.select(cgutils.is_neg_int(builder, index), builder.add(index, length), index)
    mark_index(builder, data, index, length)


def _mark_entries(context: Any, builder: Any, data: Any, type: Any, value: Any, lengths: Sequence[Any]) -> None:
    fields = context.make_array(type)(context, builder, value)
    with cgutils.loop_nest(builder, cgutils.unpack_tuple(builder, fields.shape), I64) as place:
        address = cgutils.get_item_pointer(context, builder, type, fields, place)
        entry = context.unpack_value(builder, type.dtype, address)
        if isinstance(type.dtype, types.Boolean):
            with builder.if_then(entry):
                for index, length in zip(place, lengths, strict=True):
                    mark_index(builder, data, index, length)
        else:
            _mark_number(context, builder, data, type.dtype, entry, *lengths)

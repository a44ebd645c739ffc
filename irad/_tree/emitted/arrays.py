"""Emits loops over arrays, and copies of them."""

from collections.abc import Iterator
from typing import Any

from numba.core import cgutils, types

from ..._compat.values import allocate_array, value_of
from ..._emit import markers
from ..leaves import Typed


def contiguous_type(type: Any) -> Any:
    return types.Array(type.dtype, type.ndim, "F" if type.layout == "F" else "C")


def fields_of(context: Any, builder: Any, array: Typed) -> Any:
    return context.make_array(array[0])(context, builder, array[1])


def shape_of(context: Any, builder: Any, array: Typed) -> list[Any]:
    return list(cgutils.unpack_tuple(builder, fields_of(context, builder, array).shape, array[0].ndim))


def element_pointers(context: Any, builder: Any, *arrays: Typed, order: str = "") -> Iterator[list[Any]]:
    """Emits a loop nest over arrays of one shape. The caller's loop body runs once, to write that of the nest."""
    views = [(array[0], fields_of(context, builder, array)) for array in arrays]
    order = order or contiguous_type(arrays[0][0]).layout
    with cgutils.loop_nest(builder, shape_of(context, builder, arrays[0]), cgutils.intp_t, order=order) as index:
        yield [cgutils.get_item_pointer(context, builder, type, view, index) for type, view in views]


def allocate_like(context: Any, builder: Any, model: Typed, type: Any = None) -> Typed:
    type = type or contiguous_type(model[0])
    return type, value_of(allocate_array(context, builder, type, shape_of(context, builder, model)))


def copy_into(context: Any, builder: Any, target: Typed, source: Typed) -> None:
    for to, start in element_pointers(context, builder, target, source):
        builder.store(builder.load(start, align=1), to, align=1)


def contiguous_copy(context: Any, builder: Any, source: Typed, type: Any = None) -> Typed:
    copy = allocate_like(context, builder, source, type)
    copy_into(context, builder, copy, source)
    return copy


def byte_count(context: Any, builder: Any, array: Typed) -> Any:
    fields = fields_of(context, builder, array)
    return builder.mul(fields.nitems, fields.itemsize)


def prefer_huge_pages(context: Any, builder: Any, array: Typed) -> None:
    """Only the outermost derivative's code is linked with the runtime."""
    if not getattr(context, "is_capturing", False):
        start = markers.raw(builder, fields_of(context, builder, array).data)
        markers.call(builder, "irad_prefer_huge_pages", [start, byte_count(context, builder, array)])


def clear_array(context: Any, builder: Any, array: Typed) -> None:
    """It has to be contiguous."""
    cgutils.memset(builder, fields_of(context, builder, array).data, byte_count(context, builder, array), 0)

"""One index along one axis of an array."""

from typing import Any

from numba.core import cgutils, types
from numba.np.arrayobj import populate_array

from ..._compat.values import value_of
from ..._emit import markers
from ..._tree.emitted.arrays import fields_of, shape_of
from ..._tree.leaves import Typed


def slice_type(array: Any, axis: int) -> Any:
    """That of a view, which has no axes if the array has one."""
    slowest_axis = {"C": 0, "F": array.ndim - 1}.get(array.layout)
    if array.ndim == 1 or (array.ndim == 2 and axis == slowest_axis):
        return array.copy(ndim=array.ndim - 1, layout="C")
    return array.copy(ndim=array.ndim - 1, layout=array.layout if axis == slowest_axis else "A")


def slice_of(context: Any, builder: Any, array: Typed, axis: int, index: Any) -> Typed:
    """A borrowed view."""
    type, whole, shape = (
        slice_type(array[0], axis),
        fields_of(context, builder, array),
        shape_of(context, builder, array),
    )
    indices = [index if each == axis else markers.I64(0) for each in range(len(shape))]
    start = cgutils.get_item_pointer(context, builder, array[0], whole, indices)
    strides = cgutils.unpack_tuple(builder, whole.strides, len(shape))
    del shape[axis], strides[axis]
    view = context.make_array(type)(context, builder)
    populate_array(view, start, shape, strides, whole.itemsize, whole.meminfo)
    return type, value_of(view)


def as_number(context: Any, builder: Any, view: Typed) -> Typed:
    """The one entry of an array without axes."""
    type = view[0]
    alignment = None if type.aligned else 1
    return type.dtype, context.unpack_value(builder, type.dtype, fields_of(context, builder, view).data, alignment)


def stacked_type(element: Any) -> Any:
    """That of a new array with one more axis, or None if no array holds such elements."""
    if isinstance(element, types.Array):
        return types.Array(element.dtype, element.ndim + 1, "C")
    entries = types.Number | types.Boolean | types.Record | types.NPDatetime | types.NPTimedelta
    return types.Array(types.unliteral(element), 1, "C") if isinstance(element, entries) else None

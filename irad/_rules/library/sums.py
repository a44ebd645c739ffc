"""Sums along an axis as plain nests of loops, which add in Numba's order.

Numba walks both arrays with pointers that it winds back after each loop. Those would be taped, and the reverse sweep
could not tell that an entry of the result stays in place.
"""

import operator
from collections.abc import Sequence
from typing import Any

from numba.core import cgutils, types

from ..._compat.values import allocate_array, value_of
from ..._compat.versions import sum_along_axes
from ..._emit.overrides import Lowering, overrides
from ..._tree.emitted.arrays import clear_array, fields_of, shape_of
from ..._tree.leaves import Typed


def _has_one_axis_of_floats(sig: Any) -> bool:
    array, axis, _ = sig.args
    is_plain = isinstance(array.dtype, types.Float | types.Complex) and array.aligned
    return is_plain and isinstance(axis, types.Integer) and array.dtype == sig.return_type.dtype


@overrides(sum_along_axes(), when=_has_one_axis_of_floats)
def _sum_along_axis(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Numba has checked the axis. It is nearly always a constant, and then only one of the nests stays."""
    array = sig.args[0], args[0]
    shape = shape_of(context, builder, array)
    axis = context.cast(builder, args[1], sig.args[1], types.intp)
    axis = builder.select(cgutils.is_neg_int(builder, axis), builder.add(axis, axis.type(len(shape))), axis)
    kept = [
        builder.select(builder.icmp_signed("<", axis.type(place), axis), shape[place], shape[place + 1])
        for place in range(len(shape) - 1)
    ]
    result = sig.return_type, value_of(allocate_array(context, builder, sig.return_type, kept))
    for place in range(len(shape)):
        with builder.if_then(builder.icmp_signed("==", axis, axis.type(place))):
            _add_along(context, builder, array, place, result)
    return result[1]


def _add_along(context: Any, builder: Any, array: Typed, axis: int, result: Typed) -> None:
    """The array is read in the order in which it lies."""
    type, shape = array[0], shape_of(context, builder, array)
    order = "F" if type.layout == "F" else "C"

    def address(whole: Typed, index: Sequence[Any]) -> Any:
        return cgutils.get_item_pointer(context, builder, whole[0], fields_of(context, builder, whole), index)

    def add_entry(total: Any, index: Sequence[Any]) -> None:
        add = context.get_function(operator.add, type.dtype(type.dtype, type.dtype))
        builder.store(add(builder, [builder.load(total), builder.load(address(array, index))]), total)

    if axis == (0 if order == "F" else type.ndim - 1):
        with cgutils.loop_nest(builder, shape[:axis] + shape[axis + 1 :], cgutils.intp_t, order=order) as index:
            total = cgutils.alloca_once_value(builder, context.get_constant_null(type.dtype))
            with cgutils.for_range(builder, shape[axis]) as loop:
                add_entry(total, [*index[:axis], loop.index, *index[axis:]])
            builder.store(builder.load(total), address(result, index))
    else:
        clear_array(context, builder, result)
        with cgutils.loop_nest(builder, shape, cgutils.intp_t, order=order) as index:
            add_entry(address(result, [*index[:axis], *index[axis + 1 :]]), index)

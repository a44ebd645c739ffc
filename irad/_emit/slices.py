"""Slices with step 1, in the form that shows the passes how their entries lie.

Numba clamps a slice's start to its axis, which hides that `u[2:]` lies two entries after `u[:-2]`. It also takes the
strides of a contiguous array from its record, which hides that neighbours are adjacent. Here neither happens. That
moves only an empty view, and changes only the stride of an axis with at most one entry. No loop over the view can tell.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from numba.core import cgutils, types
from numba.np.arrayobj import fix_integer_index, make_view

from .._compat.values import value_of
from .indices import mark_indices

Typed = tuple[Any, Any]
_FAR = 1 << 62  # beyond any axis, and near enough that a length cannot overflow


def parts_of(index: Any) -> list[Any]:
    return list(index) if isinstance(index, types.BaseTuple) else [index]


def is_simple_slicing(array: Any, index: Any) -> bool:
    """Integers and slices without a step, on an array of numbers, which leave at least one axis."""
    if type(array) is not types.Array or not array.aligned or not isinstance(array.dtype, types.Number):
        return False
    parts = parts_of(index)
    integers = sum(isinstance(part, types.Integer) for part in parts)
    slices = sum(isinstance(part, types.SliceType) and not part.has_step for part in parts)
    return 0 < slices == len(parts) - integers and len(parts) <= array.ndim


def slice_for_loops(context: Any, builder: Any, array: Typed, index: Typed, type: Any) -> Any:
    """A borrowed view of this type."""
    if context.marked_indices.applies_to(array[0]):
        mark_indices(context, builder, (array[0], index[0]), (array[1], index[1]))
    fields = context.make_array(array[0])(context, builder, array[1])
    sizes = cgutils.unpack_tuple(builder, fields.shape)
    strides = strides_by_type(context, builder, array[0], fields)
    values = cgutils.unpack_tuple(builder, index[1]) if isinstance(index[0], types.BaseTuple) else [index[1]]
    starts, axes = [], []
    for part, value, size, stride in zip(parts_of(index[0]), values, sizes, strides, strict=False):
        if isinstance(part, types.Integer):
            starts.append(fix_integer_index(context, builder, part, value, size))
        else:
            start, length = _range_of(builder, context.make_helper(builder, part, value), size)
            starts.append(start)
            axes.append((length, stride))
    axes += list(zip(sizes, strides, strict=True))[len(starts) :]
    offset = reduce(builder.add, map(builder.mul, starts, strides))
    data = builder.bitcast(builder.gep(builder.bitcast(fields.data, cgutils.voidptr_t), [offset]), fields.data.type)
    lengths, steps = map(list, zip(*axes, strict=True))
    return value_of(make_view(context, builder, array[0], fields, type, data, lengths, steps))


def strides_by_type(context: Any, builder: Any, type: Any, fields: Any) -> list[Any]:
    """Those of a contiguous array follow from its shape. Its record may differ for axes of one entry or none."""
    if not type.is_contig:
        return list(cgutils.unpack_tuple(builder, fields.strides))
    sizes = cgutils.unpack_tuple(builder, fields.shape)
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(type.dtype)))]
    for size in sizes[:-1] if type.layout == "F" else sizes[:0:-1]:
        strides.append(builder.mul(strides[-1], size))
    return strides if type.layout == "F" else strides[::-1]


def _range_of(builder: Any, bounds: Any, size: Any) -> tuple[Any, Any]:
    """The start, which may lie beyond the axis if the length is zero, and the length."""

    def pick(comparison: str, left: Any, right: Any) -> Any:
        return builder.select(builder.icmp_signed(comparison, left, right), left, right)

    zero, far = size.type(0), size.type(_FAR)
    start, stop = bounds.start, pick(">", bounds.stop, size.type(-_FAR))
    first = builder.select(cgutils.is_neg_int(builder, start), pick(">", builder.add(start, size), zero), start)
    last = builder.select(cgutils.is_neg_int(builder, stop), builder.add(stop, size), pick("<", stop, size))
    return first, pick(">", builder.sub(last, pick("<", first, far)), zero)


def assign_to_slice(
    context: Any, builder: Any, array: Typed, index: Typed, source: Typed, as_numba_does: Callable[[], None]
) -> None:
    """`array[index] = source`, for a source of as many axes that shares no memory with the array."""
    type = types.Array(array[0].dtype, source[0].ndim, "A")
    target = context.make_array(type)(context, builder, slice_for_loops(context, builder, array, index, type))
    given = context.make_array(source[0])(context, builder, source[1])
    shape, given_shape = (cgutils.unpack_tuple(builder, each.shape) for each in (target, given))
    is_walked = [builder.icmp_signed("==", *sizes) for sizes in zip(shape, given_shape, strict=True)]
    is_single = [builder.icmp_signed("==", size, size.type(1)) for size in given_shape]
    with cgutils.if_unlikely(builder, builder.not_(reduce(builder.and_, map(builder.or_, is_walked, is_single)))):
        as_numba_does()  # it raises, in words that differ between its versions
        context.call_conv.return_user_exc(builder, ValueError, ("cannot assign slice from input of different size",))
    with cgutils.loop_nest(builder, shape, cgutils.intp_t, order="F" if array[0].layout == "F" else "C") as place:
        within = [builder.select(walks, at, at.type(0)) for walks, at in zip(is_walked, place, strict=True)]
        entry = builder.load(cgutils.get_item_pointer(context, builder, source[0], given, within))
        entry = context.cast(builder, entry, source[0].dtype, type.dtype)
        builder.store(entry, cgutils.get_item_pointer(context, builder, type, target, place))

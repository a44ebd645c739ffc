"""Arguments that are strided views. A shadow has to have its array's strides, and so room for the gaps too.

A contiguous copy of the view is cheaper, but the function must not be able to tell it from the original.
"""

import operator
from functools import reduce
from typing import Any

from numba.core import cgutils, types
from numba.np.arrayobj import populate_array
from numpy.lib.stride_tricks import as_strided

from ..._compat.values import allocate_array, set_value, value_of
from ..._emit.markers import I64
from ..._emit.overlap import Layout
from ..leaves import Typed, parts_of
from .arrays import contiguous_copy, fields_of

LAYOUT_ATTRIBUTES = frozenset({"flags", "strides", "ctypes"})
LAYOUT_FUNCTIONS: dict[object, int] = {as_strided: 1, "array.view": 1, operator.is_: 2, operator.is_not: 2}
"""With the number of leading arguments whose layout or address decides the result."""


def is_strided(type: Any) -> bool:
    return isinstance(type, types.Array) and type.layout == "A"


def has_strided_rows(type: Any) -> bool:
    """Whether an index past a row may find something else in a copy."""
    return is_strided(type) and type.ndim > 1


def holds_strided_rows(type: Any) -> bool:
    return has_strided_rows(type) or any(map(holds_strided_rows, parts_of(type)))


def holds_strided(type: Any) -> bool:
    return is_strided(type) or any(map(holds_strided, parts_of(type)))


def allocate_with_gaps(context: Any, builder: Any, model: Typed) -> tuple[Typed, Typed]:
    """Uninitialised memory as a flat array, and a borrowed view of it with the shape and strides of `model`."""
    layout, flat = Layout.of(context, builder, *model), types.Array(model[0].dtype, 1, "C")
    (low, high), is_empty = layout.extent(builder), layout.is_empty(builder)
    size, ahead = (builder.select(is_empty, I64(0), builder.sub(end, low)) for end in (high, layout.address))
    count = builder.udiv(builder.add(size, builder.sub(layout.itemsize, I64(1))), layout.itemsize)
    memory = allocate_array(context, builder, flat, [count])
    type = flat.copy(ndim=model[0].ndim, layout="A")
    view = context.make_array(type)(context, builder)
    data = cgutils.pointer_add(builder, memory.data, ahead)
    populate_array(view, data, layout.shape, layout.strides, layout.itemsize, memory.meminfo)
    return (flat, value_of(memory)), (type, value_of(view))


def copy_if(context: Any, builder: Any, condition: Any, array: Typed) -> Typed:
    """A new reference to a contiguous copy, or else to the array itself."""
    chosen = fields_of(context, builder, array)
    with builder.if_else(condition) as (copied, kept):
        with copied:
            set_value(chosen, contiguous_copy(context, builder, array)[1])
        with kept:
            context.nrt.incref(builder, *array)
    return array[0], value_of(chosen)


def flag_if_copy(context: Any, builder: Any, array: Typed, original: Any) -> Any:
    """For the root of a derivative: the array, with its itemsize negated if it has other strides than the original."""
    fields = fields_of(context, builder, array)
    own, given = (Layout.of(context, builder, array[0], each).strides for each in (array[1], original))
    differs = reduce(builder.or_, (builder.icmp_signed("!=", *pair) for pair in zip(own, given, strict=True)))
    fields.itemsize = builder.select(differs, builder.neg(fields.itemsize), fields.itemsize)
    return value_of(fields)


def take_flag(context: Any, builder: Any, array: Typed) -> tuple[Any, Any]:
    """The array as it was before `flag_if_copy`, and whether it is a copy."""
    fields = fields_of(context, builder, array)
    is_copy = builder.icmp_signed("<", fields.itemsize, I64(0))
    fields.itemsize = I64(context.get_abi_sizeof(context.get_data_type(array[0].dtype)))
    return value_of(fields), is_copy

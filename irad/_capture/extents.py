"""Marks, in the root of a derivative with a limit, the caller's memory that a snapshot may have to copy."""

from typing import Any

import numpy as np
from numba.core import cgutils, types

from .._emit import markers
from .._emit.markers import I64, POINTER
from .._emit.overlap import Layout
from .._errors import IradError
from .._tree.leaves import Typed
from ..passes.interface import EXTENT, RANDOM_EXTENT, ReplayPolicy

_TYPE, _TYPE_NAME, _TYPE_SIZE = 8, 24, 32  # offsets in CPython's objects and types
_NUMPY_MODULE = np.random.__name__ + "."


def mark_array(context: Any, builder: Any, array: Typed, data: Any) -> None:
    """A read-only array may count as written if it shares a variable with another, but must never be."""
    layout = Layout.of(context, builder, *array)
    low, high = layout.extent(builder)
    size = builder.select(layout.is_empty(builder), I64(0), builder.sub(high, low)) if array[0].mutable else I64(0)
    markers.call(builder, EXTENT, [markers.raw(builder, data), builder.sub(low, layout.address), size])


def mark_object(builder: Any, data: Any, size: Any) -> None:
    markers.call(builder, EXTENT, [markers.raw(builder, data), I64(0), size])


def mark_generators(context: Any, builder: Any, whole: Typed, error: IradError) -> None:
    """NumPy's bit generators keep all their state in the Python object, from the address that they give on."""
    type, value = whole
    for position, member in enumerate(type if isinstance(type, types.BaseTuple) else ()):
        mark_generators(context, builder, (member, builder.extract_value(value, position)), error)
    if isinstance(type, types.NumPyRandomGeneratorType):
        bits = types.NumPyRandomBitGeneratorType("bit_generator")
        mark_generators(context, builder, (bits, context.make_helper(builder, type, value).bit_generator), error)
    elif isinstance(type, types.NumPyRandomBitGeneratorType):
        fields = context.make_helper(builder, type, value)

        def emit(inner: Any, values: list[Any]) -> Any:
            return state_size(context, inner, values[0], values[1], error)

        size = context.outline(builder, types.int64, [fields.parent, fields.state_address], emit, [], ReplayPolicy.RUNS)
        markers.call(builder, RANDOM_EXTENT, [builder.inttoptr(fields.state_address, POINTER), I64(0), size])


def state_size(context: Any, builder: Any, owner: Any, state: Any, error: IradError) -> Any:
    def read(address: Any, offset: int, type: Any) -> Any:
        return builder.load(cgutils.pointer_add(builder, address, offset, type.as_pointer()))

    kind = read(owner, _TYPE, POINTER)
    names = [read(kind, _TYPE_NAME, POINTER), context.insert_const_string(builder.module, _NUMPY_MODULE)]
    differs = markers.call(builder, "strncmp", [*names, I64(len(_NUMPY_MODULE))], markers.I32)
    start, size = builder.sub(state, builder.ptrtoint(owner, I64)), read(kind, _TYPE_SIZE, I64)
    is_unknown = builder.or_(cgutils.is_not_null(builder, differs), builder.icmp_unsigned(">=", start, size))
    markers.raise_if(context, builder, is_unknown, error)
    return builder.sub(size, start)

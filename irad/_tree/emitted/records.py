"""Where the floats lie in a record, which Numba lowers as plain bytes."""

from collections.abc import Iterable
from typing import Any

from numba.core import types

from ..leaves import parts_of

RecordLayouts = dict[int, set[tuple[tuple[int, Any], ...]]]


def float_fields(context: Any, type: Any, start: int = 0) -> list[tuple[int, Any]]:
    """The byte offset and LLVM type of every real number in a value of `type`."""
    if isinstance(type, types.Record):
        return [each for f in type.fields.values() for each in float_fields(context, f.type, start + f.offset)]
    if isinstance(type, types.NestedArray | types.Complex):
        part, count = (type.dtype, type.nitems) if isinstance(type, types.Array) else (type.underlying_float, 2)
        size = context.get_abi_sizeof(context.get_data_type(part))
        return [each for index in range(count) for each in float_fields(context, part, start + index * size)]
    return [(start, context.get_data_type(type))] if isinstance(type, types.Float) else []


def record_layouts(context: Any, used: Iterable[Any]) -> RecordLayouts:
    """The float fields of every record inside the `used` types, by the record's size."""
    layouts: RecordLayouts = {}
    pending = list(set(used))
    for type in pending:
        pending += parts_of(getattr(type, "array_type", type))
        if isinstance(type, types.Record):
            layouts.setdefault(type.size, set()).add(tuple(sorted(float_fields(context, type), key=lambda f: f[0])))
    return layouts

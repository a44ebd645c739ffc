"""`irad.leaves`, in Python and in compiled code."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.extending import intrinsic, overload
from numba.core.typing import signature
from numba.np.numpy_support import as_dtype

from .._compat.values import allocate_array, value_of
from .._emit import markers
from .device_arrays import flat_on_device, is_numba_array
from .emitted.arrays import element_pointers, fields_of
from .emitted.walk import Walk
from .float_arrays import real_parts
from .foreign_arrays import on_host
from .leaves import Path, has_floats, parts_of
from .values import float_leaves, refuse_hidden


def leaves(tree: Any) -> list[Any]:
    """The float leaves of a tree as flat, read-only arrays. In compiled code, mixed dtypes are promoted to one.

    numba-cuda's arrays stay on the device, unless they hold records.
    """
    refuse_hidden(tree)
    return [part for leaf in float_leaves(tree) for part in _flat_parts(leaf)]


def _flat_parts(leaf: Any) -> list[Any]:
    if is_numba_array(leaf) and not leaf.dtype.names:
        return [flat_on_device(leaf)]
    whole = on_host(leaf)
    flat = [part.ravel().view() for part in (real_parts(whole) if whole.dtype.names else [whole])]
    for array in flat:  # some are copies, so a write would reach the tree only in part
        array.flags.writeable = False
    return flat


@overload(leaves)
def _compiled_leaves(tree):  # type: ignore[no-untyped-def]
    dtype = np.result_type(*map(as_dtype, set(float_dtypes(tree)) or [types.float64]))
    return lambda tree: flat_leaves(tree, np.empty(0, dtype))


def float_dtypes(type: Any) -> list[Any]:
    if isinstance(type, types.Float | types.Complex):
        return [type]
    return [dtype for part in parts_of(type) for dtype in float_dtypes(part)]


@intrinsic
def flat_leaves(typing_context: Any, tree: Any, model: Any) -> Any:
    """A list of one-dimensional copies, of the type of `model`. They are read-only, as a write would be lost."""
    result = types.List(model.copy(readonly=True))

    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        found = context.build_list(builder, result, [])
        _Collect(context, builder, result, found).visit(tree, args[0])
        return found

    return result(tree, model), emit


def _append(items: Any, item: Any) -> None:
    items.append(item)


class _Collect(Walk):
    def __init__(self, context: Any, builder: Any, list_type: Any, items: Any) -> None:
        super().__init__(context, builder)
        self.list_type, self.items = list_type, items

    def visit(self, type: Any, value: Any, path: Path = ()) -> Any:
        context, builder = self.context, self.builder
        if isinstance(type, types.Float | types.Complex):
            self._add(markers.I64(1), lambda put: put(type, value))
        elif isinstance(type, types.Array) and isinstance(type.dtype, types.Float | types.Complex):

            def copy(put: Any) -> None:
                for (pointer,) in element_pointers(context, builder, (type, value), order="C"):
                    put(type.dtype, builder.load(pointer, align=1))

            self._add(fields_of(context, builder, (type, value)).nitems, copy)
        elif isinstance(type, types.Array | types.Record) and has_floats(type):
            raise TypeError("in compiled code, irad.leaves does not take records; read their fields by name")
        else:
            super().visit(type, value, path)
        return value

    def _slot(self, type: Any, source: Any, target: Any, path: Path) -> None:
        self.visit(type, self.context.unpack_value(self.builder, type, source), path)

    def _add(self, count: Any, fill: Any) -> None:
        context, builder, array_type = self.context, self.builder, self.list_type.dtype
        array = allocate_array(context, builder, array_type, [count])
        position = cgutils.alloca_once_value(builder, markers.I64(0))

        def put(type: Any, number: Any) -> None:
            index = builder.load(position)
            builder.store(context.cast(builder, number, type, array_type.dtype), builder.gep(array.data, [index]))
            builder.store(builder.add(index, markers.I64(1)), position)

        fill(put)
        sig = signature(types.none, self.list_type, array_type)
        context.compile_internal(builder, _append, sig, [self.items, value_of(array)])
        context.nrt.decref(builder, array_type, value_of(array))

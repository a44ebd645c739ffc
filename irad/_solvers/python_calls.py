"""Emits calls of Python functions from native code, on any thread.

Unlike an `objmode` block these compile nothing, and the code holds no address, so that the disk cache can keep it.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.np.numpy_support import as_dtype

from .._tree.emitted.arrays import fields_of, shape_of
from .._tree.leaves import Typed

HANDLE = types.MemInfoPointer(types.voidptr)
"""A Python object that native code counts references to."""


def call_python(context: Any, builder: Any, function: Callable[..., Any], args: Sequence[Typed], type: Any) -> Any:
    """Calls a function of a module, which returns an integer or, as a `HANDLE`, any object.

    It may be given numbers, handles and C-contiguous arrays, which it must not keep. An exception is passed on, but is
    lost on a thread that Python does not know. So a failure that is to be expected has to be returned.
    """
    api = context.get_python_api(builder)
    state = api.gil_ensure()
    receiver, callee = (api.unserialize(api.serialize_object(each)) for each in (_receive, function))
    objects = [callee, *(_boxed(context, builder, api, arg) for arg in args)]
    returned = api.call_function_objargs(receiver, objects)
    for each in (receiver, *objects):
        api.decref(each)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, returned)):
        api.gil_release(state)
        context.call_conv.return_exc(builder)
    if type == HANDLE:
        value = api.nrt_meminfo_new_from_pyobject(builder.bitcast(returned, cgutils.voidptr_t), returned)
    else:
        value = api.long_as_longlong(returned)
    api.decref(returned)
    api.gil_release(state)
    return value


def _boxed(context: Any, builder: Any, api: Any, arg: Typed) -> Any:
    """A new reference. An array becomes the tuple (dtype, address, *shape)."""
    type, value = arg
    if type == HANDLE:
        held = builder.bitcast(context.nrt.meminfo_data(builder, value), api.pyobj)
        api.incref(held)
        return held
    if isinstance(type, types.Float):
        return api.float_from_double(value)
    if isinstance(type, types.Boolean):
        return api.bool_from_bool(value)
    if not isinstance(type, types.Array):
        return api.long_from_longlong(context.cast(builder, value, type, types.int64))
    dtype = api.unserialize(api.serialize_object(as_dtype(type.dtype).str))
    address = builder.ptrtoint(fields_of(context, builder, arg).data, cgutils.intp_t)
    items = [dtype, *map(api.long_from_longlong, [address, *shape_of(context, builder, arg)])]
    description = api.tuple_pack(items)
    for item in items:
        api.decref(item)
    return description


def _receive(function: Callable[..., Any], *args: Any) -> Any:
    return function(*(_array_at(*arg) if type(arg) is tuple else arg for arg in args))


def _array_at(dtype: str, address: int, *shape: int) -> Any:
    interface = {"version": 3, "typestr": dtype, "shape": shape, "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))

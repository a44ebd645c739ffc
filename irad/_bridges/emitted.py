"""Numba functions of some arrays, whose bodies irad emits."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from numba import njit
from numba.core import types
from numba.core.extending import intrinsic

from .._compat.values import allocate_array, value_of
from .._core.dispatchers.forwarding import forwarder, model_with
from .._emit.ownership import EmittedFrame
from .._tree.emitted.arrays import allocate_like, element_pointers
from .._tree.emitted.mapping import members_of
from .._tree.leaves import Typed, pack

Body = Callable[[EmittedFrame, list[Typed]], Sequence[Typed]]
"""From the arguments to the results, which the frame owns or borrows."""


def taking(name: str, count: int) -> Any:
    """A model of a function's parameters."""
    model = model_with([inspect.Parameter(f"array{n}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in range(count)])
    model.__name__ = model.__qualname__ = name
    return model


def emit_body(body: Body, context: Any, builder: Any, arguments: Typed) -> Any:
    """A new reference to the tuple of results."""
    frame = EmittedFrame(context, builder)
    with frame.scope():
        return frame.retain(pack(context, builder, body(frame, members_of(context, builder, arguments))))


def emitted_function(name: str, count: int, result_type: Any, body: Body) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        return emit_body(body, context, builder, (sig.args[0], args[0]))

    function: Any = forwarder(taking(name, count), intrinsic(lambda _, arrays: (result_type(arrays), lower)))
    # As a part of irad's core, it stays out of the lines that a refusal shows.
    function.__code__ = function.__code__.replace(co_filename=inspect.getfile(forwarder))
    return njit(function, nogil=True, no_cfunc_wrapper=True)


def as_array(frame: EmittedFrame, value: Typed, type: Any) -> Typed:
    """A number or an array as an array of `type`, copied only if it has another."""
    context, builder = frame.context, frame.builder
    if isinstance(value[0], types.Array):
        return value if value[0] == type else converted(frame, value, type)
    array = allocate_array(context, builder, type, [])
    context.pack_value(builder, type.dtype, context.cast(builder, value[1], value[0], type.dtype), array.data)
    return frame.own((type, value_of(array)))


def converted(frame: EmittedFrame, array: Typed, type: Any) -> Typed:
    """A new array with the same entries."""
    context, builder = frame.context, frame.builder
    copy = frame.own(allocate_like(context, builder, array, type))
    for target, source in element_pointers(context, builder, copy, array):
        entry = context.unpack_value(builder, array[0].dtype, source, 1)
        context.pack_value(builder, type.dtype, context.cast(builder, entry, array[0].dtype, type.dtype), target)
    return copy

"""Runs the elements of a batch on Numba's threads, and brings back the exception of the first that fails.

The loop is a real `prange`, so that an outer derivative finds it and keeps it on threads.
"""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import njit, prange
from numba.core import cgutils, types
from numba.core.extending import intrinsic

from ..._compat.compiled import compiled_into
from ..._compat.functions import launch_threads
from ..._compat.values import status_of
from ..._emit import markers
from ..._emit.markers import I64
from ..._emit.ownership import EmittedFrame
from ..._functions.overloads import resolve_overload
from ..._tree.leaves import Typed
from .errors import fail_if

Body = Callable[[EmittedFrame, Typed, Any], None]
"""Emits the work for one index, on a value that all share."""

_FAILURE = types.CPointer(types.int64)
_INDEX, _STATUS, _EXCEPTION, _LOCK = range(4)  # the words that it points to
_LOST = "element %d of the batch has raised an exception on another thread, and none when it ran again to show it"


def may_nest(compiled: Any) -> bool:
    """Whether threads may call this overload. The `workqueue` layer ends the process if one launch starts another."""
    launch_threads()
    return numba.threading_layer() != "workqueue" or not any(f.is_parallel for f in compiled_into([compiled.library]))


class ParallelLoop:
    def __init__(self, shared_type: Any, body: Body) -> None:
        self._body = body
        self._shared_type = shared_type
        pointer = types.CPointer(shared_type)  # `prange` cannot pass on a nested tuple
        attempt = intrinsic(
            lambda _, shared, index, failure: (types.none(pointer, types.intp, _FAILURE), self._attempt)
        )

        def vmap(shared: Any, start: int, stop: int, failure: Any) -> None:
            for index in prange(start, stop):
                attempt(shared, index, failure)

        vmap.__qualname__ = f"loop_{uuid.uuid4().hex}.vmap"  # a later process may load its symbol from the disk cache
        self._dispatcher = njit(vmap, parallel=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
        self._compiled = resolve_overload(self._dispatcher, (pointer, types.intp, types.intp, _FAILURE))

    def emit(self, frame: EmittedFrame, shared: Typed, start: Any, stop: Any) -> None:
        context, builder = frame.context, frame.builder
        place = cgutils.alloca_once(builder, context.get_data_type(shared[0]))
        context.pack_value(builder, *shared, place)
        failure = cgutils.alloca_once(builder, I64, size=4)
        builder.store(stop, _word(builder, failure, _INDEX))
        builder.store(I64(0), _word(builder, failure, _LOCK))
        values = place, start, stop, failure
        frame.call(self._compiled, list(zip(self._compiled.signature.args, values, strict=True)))
        if frame.is_captured:
            return
        index = builder.load(_word(builder, failure, _INDEX))
        with cgutils.if_unlikely(builder, builder.icmp_signed("<", index, stop)):
            status = _load_status(context, builder, failure)
            with builder.if_then(builder.not_(status.is_python_exc)):
                frame.propagate(status)
            # Python's own exceptions, as from `objmode`, end with the thread's state. So this thread asks again.
            python = context.get_python_api(builder)
            lock = python.gil_ensure()
            python.err_clear()
            python.gil_release(lock)
            self._body(frame, shared, index)
            fail_if(frame, cgutils.true_bit, _LOST, index)

    def _attempt(self, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        place, index, failure = args
        frame = EmittedFrame(context, builder)
        if frame.is_captured:  # the threads of a derivative bring back their exceptions themselves
            self._run(frame, place, index)
            return context.get_dummy_value()
        first_failed = builder.load_atomic(_word(builder, failure, _INDEX), "monotonic", 8)
        with builder.if_then(builder.icmp_signed("<", index, first_failed), likely=True):
            element = self._as_function(context, builder.module, sig.args[:2])
            status, _ = context.call_conv.call_function(builder, element, types.none, sig.args[:2], [place, index])
            with cgutils.if_unlikely(builder, status.is_error):
                _record(builder, failure, index, status)
        return context.get_dummy_value()

    def _as_function(self, context: Any, module: Any, parameters: Sequence[Any]) -> Any:
        type = context.call_conv.get_function_type(types.none, parameters)
        function = ir.Function(module, type, module.get_unique_name("vmap.element"))
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        self._run(EmittedFrame(context, builder), *context.call_conv.decode_arguments(builder, parameters, function))
        context.call_conv.return_native_none(builder)
        return function

    def _run(self, frame: EmittedFrame, place: Any, index: Any) -> None:
        shared = frame.context.unpack_value(frame.builder, self._shared_type, place)
        self._body(frame, (self._shared_type, shared), index)


def _word(builder: Any, failure: Any, number: int) -> Any:
    return builder.gep(failure, [I64(number)])


def _record(builder: Any, failure: Any, index: Any, status: Any) -> None:
    """The lowest index wins, as in a serial loop."""
    lock, first = _word(builder, failure, _LOCK), _word(builder, failure, _INDEX)
    waiting, locked = builder.append_basic_block("waiting"), builder.append_basic_block("locked")
    builder.branch(waiting)
    builder.position_at_end(waiting)
    builder.cbranch(cgutils.is_null(builder, builder.atomic_rmw("xchg", lock, I64(1), "acquire")), locked, waiting)
    builder.position_at_end(locked)
    with builder.if_then(builder.icmp_signed("<", index, builder.load_atomic(first, "monotonic", 8))):
        builder.store_atomic(index, first, "monotonic", 8)
        builder.store(builder.sext(status.code, I64), _word(builder, failure, _STATUS))
        builder.store(builder.ptrtoint(status.excinfoptr, I64), _word(builder, failure, _EXCEPTION))
    builder.store_atomic(I64(0), lock, "release", 8)


def _load_status(context: Any, builder: Any, failure: Any) -> Any:
    code = builder.trunc(builder.load(_word(builder, failure, _STATUS)), markers.I32)
    _, exception_slot = context.call_conv.get_function_type(types.none, ()).args
    exception = builder.inttoptr(builder.load(_word(builder, failure, _EXCEPTION)), exception_slot.pointee)
    return status_of(context, builder, code, exception)

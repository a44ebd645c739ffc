"""Lets compiled code call `transfers` and `collectives`, and tells the passes what each call does.

Whatever is sent counts as an output, and whatever is received as an input. So every rank differentiates every message
of floats, whichever of its own data is active.
"""

import ctypes
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from mpi4py import MPI
from numba.core import cgutils, types
from numba.core.extending import intrinsic
from numba.np.numpy_support import as_dtype

from .._capture.context import CaptureContext
from .._emit import markers
from .._emit.markers import I64, POINTER
from .._errors import IradError
from .._tree.emitted.arrays import fields_of
from .._tree.leaves import has_floats
from ..passes.errors import Refusal
from ..passes.importer.protect import declare_pure
from ..passes.interface import Effect, External, Sweep
from ..passes.ir.ops import Op
from ..passes.ir.values import NULL, Value, i64
from . import PREFIX, collectives, transfers
from .buffers import Misuse, communicators

FAILED = -1
failure = ["", ""]
"""The problem and the advice, for the call that has just returned `FAILED`."""

_COUNT_PENDING = "irad_count_pending_transfers"
_callbacks: dict[str, Any] = {}


def _symbol(function: Callable[..., int], variant: str = "", may_fail: bool = True) -> str:
    """A C function whose parameters are all 64 bits wide. The reverse sweep cannot stop on one rank alone."""

    def guarded(*args: int) -> int:
        try:
            return function(*args)
        except BaseException as error:
            if not may_fail:
                print(f"irad stops all ranks, since a derivative's communication failed: {error!r}", file=sys.stderr)
                MPI.COMM_WORLD.Abort(1)
            failure[:] = error.args if isinstance(error, Misuse) else (f"this communication has failed: {error!r}", "")
            transfers.abandon_pending()
            return FAILED

    if (name := f"{PREFIX}{function.__name__}{variant}") not in _callbacks:
        parameters = [ctypes.c_int64] * len(inspect.signature(function).parameters)
        _callbacks[name] = ctypes.CFUNCTYPE(ctypes.c_int64, *parameters)(guarded)
        llvm.add_symbol(name, ctypes.cast(_callbacks[name], ctypes.c_void_p).value)
    return name


Hook = Callable[[Op, Sweep], None]


def _remote(adjoint: Hook, tangent: Hook, reads: tuple[int, ...] = (), writes: tuple[int, ...] = ()) -> External:
    def checked(hook: Hook) -> Hook:
        def run(call: Op, sweep: Sweep) -> None:
            _refuse_what_ranks_cannot_agree_on(call, sweep)
            hook(call, sweep)

        return run

    return External(Effect.DIFFERENTIABLE, writes, reads, checked(adjoint), checked(tangent), is_remote=True)


def _refuse_what_ranks_cannot_agree_on(call: Op, sweep: Sweep) -> None:
    request = sweep.request
    if request.traceable:
        problem = "a derivative that communicates cannot be differentiated again"
        raise Refusal(problem, "Take second derivatives of the parts between the MPI calls.", call.location)
    if request.structure:
        raise Refusal("a sparsity pattern cannot be found across ranks", "Use jvp or vjp.", call.location)


def _shadow(sweep: Sweep, pointer: Value) -> Value:
    return (sweep.shadow(pointer) or [NULL])[0]


def _emit(sweep: Sweep, function: Callable[..., int], *args: Value) -> None:
    sweep.builder.call(_symbol(function, may_fail=False), args)


def _lanes(sweep: Sweep) -> Value:
    return i64(sweep.request.lanes)


def _with_tangents(call: Op, sweep: Sweep) -> None:
    call.args[-2:] = _shadow(sweep, call.args[1]), _lanes(sweep)


def _mirror_start(call: Op, sweep: Sweep) -> None:
    call.args[-1] = i64(-sweep.request.lanes)
    _emit(sweep, transfers.finish_cotangent, _shadow(sweep, call.args[1]), call.result)


def _mirror_sent(call: Op, sweep: Sweep) -> None:
    _emit(sweep, transfers.expect_cotangent, *call.args[1:], _lanes(sweep))


def _mirror_deliver(call: Op, sweep: Sweep) -> None:
    _emit(sweep, transfers.return_cotangent, _shadow(sweep, call.args[1]), *call.args[2:-2], _lanes(sweep))


def _on_shadows(function: Callable[..., int]) -> Hook:
    def hook(call: Op, sweep: Sweep) -> None:
        shadows = [_shadow(sweep, pointer) for pointer in call.args[1:3]]
        _emit(sweep, function, *shadows, *call.args[3:-1], _lanes(sweep))

    return hook


def _primitive(function: Callable[..., int], external: External) -> Any:
    """Takes a model of what is communicated, which decides whether that has a derivative, then the arguments."""

    def typer(typing_context: Any, model: Any, arguments: Any) -> Any:
        is_inert = external.effect is Effect.INERT or not has_floats(model)

        def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
            communicators()
            values = [
                _word(context, builder, each)
                for each in zip(arguments, cgutils.unpack_tuple(builder, args[1]), strict=True)
            ]
            name = _symbol(function, ".inert" * is_inert)
            if isinstance(context, CaptureContext):
                known = External(Effect.INERT, external.writes) if is_inert else external
                context.active_code_library.externals[name] = known
                _count_for_real(context, builder.module)
            return markers.call(builder, name, values, I64)

        return types.int64(model, arguments), emit

    return intrinsic(typer)


def _word(context: Any, builder: Any, typed: tuple[Any, Any]) -> Any:
    type, value = typed
    if isinstance(type, types.Array):
        return markers.raw(builder, fields_of(context, builder, typed).data)
    if type in (types.none, types.voidptr):
        return POINTER(None) if type == types.none else value
    return context.cast(builder, value, type, types.int64)


start_send = _primitive(transfers.start_send, _remote(_mirror_start, _with_tangents, reads=(0,)))
start_receive = _primitive(transfers.start_receive, _remote(_mirror_start, _with_tangents))
is_complete = _primitive(transfers.is_complete, External(Effect.INERT))
complete = _primitive(transfers.complete, External(Effect.INERT, (1,)))
sent = _primitive(transfers.sent, _remote(_mirror_sent, lambda call, sweep: None))
deliver = _primitive(transfers.deliver, _remote(_mirror_deliver, _with_tangents, writes=(0,)))
communicate = _primitive(
    collectives.communicate,
    _remote(_on_shadows(collectives.pull_cotangents), _on_shadows(collectives.push_tangents), (0,), (1,)),
)
barrier = _primitive(collectives.barrier, External(Effect.INERT))
share_extremes = _primitive(collectives.share_extremes, External(Effect.INERT, (1, 2)))


@intrinsic
def describe(typing_context: Any, array: Any) -> Any:
    """The number of real numbers in an entry, and their kind."""
    real = getattr(array.dtype, "underlying_float", array.dtype)
    facts = 1 + (real != array.dtype), ord(as_dtype(real).char)
    type = types.UniTuple(types.int64, 2)
    return type(array), lambda context, builder, sig, args: context.make_tuple(builder, type, [*map(I64, facts)])


def _slot_address(context: Any, builder: Any, model: Any, slot: Any) -> Any:
    """In a table of pending receives' buffers, from which the passes see what a wait writes."""
    if not isinstance(context, CaptureContext):  # Numba compiles the same code for real, but never runs it
        return cgutils.alloca_once_value(builder, POINTER(None))
    name, size = f"irad.environment.{'floats' if has_floats(model) else 'integers'}", [I64(8 * transfers.SLOTS)]
    table = builder.call(declare_pure(builder.module, name, POINTER, size), size)
    return builder.gep(builder.bitcast(table, POINTER.as_pointer()), [slot])


@intrinsic
def note_buffer(typing_context: Any, array: Any, slot: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> None:
        builder.store(_word(context, builder, (array, args[0])), _slot_address(context, builder, array, args[1]))

    return types.none(array, types.int64), emit


@intrinsic
def noted_buffer(typing_context: Any, model: Any, slot: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        return builder.load(_slot_address(context, builder, model, args[1]))

    return types.voidptr(model, types.int64), emit


def _define_counter(module: Any, linkage: str) -> tuple[Any, Any]:
    function = ir.Function(module, ir.FunctionType(I64, []), _COUNT_PENDING)
    function.linkage = linkage
    return function, ir.IRBuilder(function.append_basic_block())


def _count_for_real(context: Any, module: Any) -> None:
    """The linker prefers this to the root's own definition, which stays in a program that does not communicate."""
    if _COUNT_PENDING not in module.globals:
        _, builder = _define_counter(module, "weak_odr")
        context.active_code_library.externals[name := _symbol(transfers.end_forward_sweep)] = External(Effect.INERT)
        builder.ret(markers.call(builder, name, [], I64))


def require_nothing_pending(context: Any, builder: Any) -> None:
    count, body = _define_counter(builder.module, "linkonce_odr")
    body.ret(I64(0))
    error = IradError(
        "the function has returned while an isend or irecv of it was pending, and the derivative cannot follow that\n\n"
        "Wait for every request inside the differentiated function."
    )
    markers.raise_if(context, builder, cgutils.is_not_null(builder, builder.call(count, [])), error)

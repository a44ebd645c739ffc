"""Emits functions and calls in Numba's calling convention, and calls back into Python."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from ..._errors import IradError
from ..._runtime.shortage import TapeMemoryError
from ..._tree.leaves import Typed
from ...passes.interface import OUT_OF_MEMORY, OUT_OF_STACK

Cleanup = Callable[[], object]
"""Emits what has to happen before an error is passed on."""
Body = Callable[..., Any]
"""Takes a builder and the typed operands, and returns a new reference to the result."""

_TOO_DEEP = (
    "this function recurses too deeply for the stack, of which its derivative needs more than it does. "
    "Write the recursion as a loop, or call the derivative in a thread started after threading.stack_size(2**30)."
)


def call_checked(context: Any, builder: Any, callee: Any, sig: Any, args: Sequence[Any], on_error: Cleanup) -> Any:
    """`callee` is a symbol or a pointer. The statuses of the passes become exceptions."""
    type = context.call_conv.get_function_type(sig.return_type, sig.args)
    if isinstance(callee, str):
        function = cgutils.get_or_insert_function(builder.module, type, callee)
    else:
        function = builder.bitcast(callee, type.as_pointer())
    status, result = context.call_conv.call_function(builder, function, sig.return_type, sig.args, args)
    with cgutils.if_unlikely(builder, status.is_error):
        on_error()
        with builder.if_then(builder.icmp_signed("==", status.code, status.code.type(OUT_OF_MEMORY))):
            context.call_conv.return_user_exc(builder, TapeMemoryError, ())
        with builder.if_then(builder.icmp_signed("==", status.code, status.code.type(OUT_OF_STACK))):
            context.call_conv.return_user_exc(builder, IradError, (_TOO_DEEP,))
        context.call_conv.return_status_propagate(builder, status)
    return result


def define(context: Any, module: Any, sig: Any, body: Body) -> Any:
    """An internal function, for `call_defined`. Its result travels in a tuple, since Numba has a status for None."""
    boxed = types.Tuple([sig.return_type])
    type = context.call_conv.get_function_type(boxed, sig.args)
    function = ir.Function(module, type, module.get_unique_name("irad_part"))
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    operands = zip(sig.args, context.call_conv.decode_arguments(builder, sig.args, function), strict=True)
    result = context.make_tuple(builder, boxed, [body(builder, *operands)])
    context.call_conv.return_value(builder, context.get_return_value(builder, boxed, result))
    return function


def call_defined(context: Any, builder: Any, callee: Any, sig: Any, args: Sequence[Any], on_error: Cleanup) -> Any:
    boxed = types.Tuple([sig.return_type])(*sig.args)
    return builder.extract_value(call_checked(context, builder, callee, boxed, args, on_error), 0)


def with_cleanup(
    context: Any, builder: Any, result_type: Any, operands: Sequence[Typed], body: Body, on_error: Cleanup | None
) -> Typed:
    """Emits `body`. With `on_error` it becomes a function of its own, so that all its errors pass through that."""
    if on_error is None:
        return result_type, body(builder, *operands)
    sig = result_type(*(type for type, _ in operands))
    function = define(context, builder.module, sig, body)
    return result_type, call_defined(context, builder, function.name, sig, [value for _, value in operands], on_error)


def refuse_if(context: Any, builder: Any, condition: Any, error: Exception, on_error: Cleanup) -> None:
    with cgutils.if_unlikely(builder, condition):
        on_error()
        context.call_conv.return_user_exc(builder, type(error), error.args)


def call_python(
    context: Any,
    builder: Any,
    address: Any,
    method: str,
    convert: Callable[[Any, Any], Any] = lambda python, result: None,
    on_error: Cleanup = lambda: None,
) -> Any:
    """Calls a method of the object at `address`, with or without the GIL. `convert` borrows what it returns."""
    python = context.get_python_api(builder)
    gil = python.gil_ensure()
    result = python.call_method(builder.inttoptr(address, python.pyobj), method)
    with builder.if_then(cgutils.is_null(builder, result)):
        python.gil_release(gil)
        on_error()
        context.call_conv.return_exc(builder)
    converted = convert(python, result)
    python.decref(result)
    python.gil_release(gil)
    return converted

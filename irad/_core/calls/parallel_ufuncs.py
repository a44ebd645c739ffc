"""Carries a derivative's errors out of the workers of a ufunc with `target="parallel"`.

Numba's loop sets the exception in a thread state that it makes for the purpose, and that ends at once. So a loop that
may call a derivative gets two more around it, which share a cell through NumPy's spare parameter:

    the caller's thread:  run the workers; raise what is in the cell
    each worker:          keep a thread state; run Numba's loop, without the GIL; move its exception to the cell
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from ..._compat.ufuncs import Loop, extend_parallel_target, threaded
from ..._runtime.link import calls_a_derivative

_POINTER = cgutils.voidptr_t
_LOOP = ir.FunctionType(ir.VoidType(), [_POINTER.as_pointer(), *[cgutils.intp_t.as_pointer()] * 2, _POINTER])
_CELL = ir.ArrayType(_POINTER, 3)  # an exception's type, value and traceback


def _fields(builder: Any, cell: Any) -> list[Any]:
    return [cgutils.gep_inbounds(builder, cell, 0, index) for index in range(_CELL.count)]


def _call(builder: Any, loop: int, data: Any) -> None:
    *operands, _ = builder.function.args
    builder.call(builder.inttoptr(cgutils.intp_t(loop), _LOOP.as_pointer()), [*operands, data])


def _work(serial: int, builder: Any, python: Any) -> None:
    gil = python.gil_ensure()
    state = python.save_thread()
    _call(builder, serial, _POINTER(None))
    python.restore_thread(state)
    fields = _fields(builder, builder.bitcast(builder.function.args[-1], _CELL.as_pointer()))
    with builder.if_then(cgutils.is_null(builder, builder.load(fields[0]))):  # the GIL guards the cell
        python.err_fetch(*fields)
    python.err_clear()
    python.gil_release(gil)


def _launch(workers: int, builder: Any, python: Any) -> None:
    cell = cgutils.alloca_once_value(builder, _CELL(None))
    _call(builder, workers, builder.bitcast(cell, _POINTER))
    kind, *rest = (builder.load(field) for field in _fields(builder, cell))
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, kind)):
        gil = python.gil_ensure()
        python.err_restore(kind, *rest)
        python.gil_release(gil)


def _define(kernel: Any, role: str, body: Callable[[Any, Any], None]) -> Any:
    context, name = kernel.target_context, f"irad.{role}.{kernel.fndesc.mangled_name}"
    library = context.codegen().create_library(name)
    module = library.create_ir_module(name)
    builder = ir.IRBuilder(ir.Function(module, _LOOP, name).append_basic_block())
    body(builder, context.get_python_api(builder))
    builder.ret_void()
    library.add_ir_module(module)
    return Loop(library, kernel.environment, name)


def _address(loop: Any) -> int:
    return int(loop.library.get_pointer_to_function(loop.name))


@global_compiler_lock
def _spread(kernel: Any, serial: int, dimensions: int) -> int:
    workers = threaded(kernel, _define(kernel, "worker", partial(_work, serial)), dimensions)
    return _address(_define(kernel, "launch", partial(_launch, _address(workers))))


extend_parallel_target(calls_a_derivative, _spread)

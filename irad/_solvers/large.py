"""Hands a large system to `linear`, with a C function by which that calls back for the products."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import callconv, cgutils, types

from .._emit import markers
from .._tree.arrays import fields_of
from .._tree.leaves import Typed
from .faults import Fault, SolveError
from .jacobian import product
from .linear import solve_linear
from .linear.system import Vector
from .python_calls import call_python
from .vectors import ARRAY, gather

_DOUBLES = ir.DoubleType().as_pointer()
# It keeps the GIL, and so sees an exception that `objmode` code in the residual has set.
_Product = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5)


class _ProductError(Exception):
    """The residual's derivative has raised, with this status of Numba's."""


def solve_in_python(context: Any, builder: Any, point: Sequence[Typed], vector: Typed) -> Any:
    """Overwrites a right-hand side with the solution. Returns a `Fault`."""
    jacobian = point[0][0]
    function = _write_product(context, builder.module, point)
    environment = cgutils.alloca_once_value(builder, cgutils.pack_struct(builder, [value for _, value in point]))
    _, error_type, *_ = function.function_type.args
    error = cgutils.alloca_once(builder, error_type.pointee, zfill=True)
    code = cgutils.alloca_once_value(builder, markers.I32(0))
    addresses = [(types.intp, builder.ptrtoint(each, cgutils.intp_t)) for each in (function, environment, error, code)]
    flags = jacobian.is_transposed, jacobian.equation.root.is_symmetric
    settings = [(types.boolean, cgutils.bool_t(flag)) for flag in flags]
    epsilon = types.float64, ir.DoubleType()(jacobian.equation.epsilon)
    fault = call_python(context, builder, _solve, [vector, *addresses, *settings, epsilon], types.intp)
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, builder.load(code))):
        status = dict.fromkeys(callconv.Status._fields) | {
            "code": builder.load(code),
            "excinfoptr": builder.load(error),
        }
        context.call_conv.return_status_propagate(builder, callconv.Status(**status))
    return fault


def _write_product(context: Any, module: Any, point: Sequence[Typed]) -> Any:
    """status (result, error, environment, vector, image), which starts as a function of Numba's does."""
    leading = context.call_conv.get_function_type(types.none, ()).args
    layout = ir.LiteralStructType([value.type for _, value in point])
    type = ir.FunctionType(markers.I32, [*leading, layout.as_pointer(), _DOUBLES, _DOUBLES])
    function = ir.Function(module, type, module.get_unique_name("root.product"))
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    *_, environment, source, target = function.args
    held = builder.load(environment)
    own = [(type, builder.extract_value(held, index)) for index, (type, _) in enumerate(point)]
    vector = fields_of(context, builder, own[-1])  # the unknowns have its size
    vector.data = source
    vector.meminfo = vector.meminfo.type(None)
    image = product(context, builder, own, (ARRAY, vector._getvalue()))
    gather(context, builder, [image], target)
    context.nrt.decref(builder, *image)
    builder.ret(markers.I32(0))
    return function


def _solve(
    vector: Vector,
    address: int,
    environment: int,
    error: int,
    code: int,
    is_transposed: int,
    is_symmetric: int,
    epsilon: float,
) -> int:
    native = _Product(address)

    def multiply(factor: Vector) -> Vector:
        factor = np.ascontiguousarray(factor)
        image = np.empty(vector.size)
        if status := native(None, error, environment, factor.ctypes.data, image.ctypes.data):
            raise _ProductError(status)
        return image

    try:
        options = {"is_transposed": bool(is_transposed), "is_symmetric": bool(is_symmetric)}
        vector[:] = solve_linear(multiply, vector, epsilon=epsilon, **options)
    except SolveError as failure:
        return failure.fault
    except _ProductError as failure:
        (ctypes.c_int32.from_address(code).value,) = failure.args
    return Fault.NONE

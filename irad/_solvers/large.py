"""Hands a large system to `linear`, with a C function by which that calls back for the products."""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import callconv, cgutils, types

from .._compat.values import value_of
from .._emit import markers
from .._tree.emitted.arrays import fields_of
from .._tree.leaves import Typed
from .faults import Fault, SolveError
from .linear import solve_linear
from .linear.system import Vector
from .products import Products
from .python_calls import call_python
from .vectors import ARRAY, gather

_DOUBLES = ir.DoubleType().as_pointer()
# It keeps the GIL, and so sees an exception that `objmode` code in the residual has set.
_Product = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5)


class _ProductError(Exception):
    """The residual's derivative has raised, with this status of Numba's."""


def solve_in_python(context: Any, builder: Any, products: Products, vector: Typed) -> Any:
    """Overwrites a right-hand side with the solution. Returns a `Fault`."""
    equation = products.jacobian.equation
    held = cgutils.pack_struct(builder, [value for _, value in (vector, *products.operands)])
    environment = cgutils.alloca_once_value(builder, held)
    function = _write_product(context, builder.module, products, environment.type)
    _, error_type, *_ = function.function_type.args
    error = cgutils.alloca_once(builder, error_type.pointee, zfill=True)
    code = cgutils.alloca_once_value(builder, markers.I32(0))
    addresses = [(types.intp, builder.ptrtoint(each, cgutils.intp_t)) for each in (function, environment, error, code)]
    settings = [
        (types.boolean, cgutils.bool_t(products.jacobian.is_transposed)),
        (types.boolean, cgutils.bool_t(bool(equation.root.is_symmetric))),
        (types.float64, ir.DoubleType()(equation.epsilon)),
    ]
    fault = call_python(context, builder, _solve, [vector, *addresses, *settings], types.intp)
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, builder.load(code))):
        status = dict.fromkeys(callconv.Status._fields)
        status.update(code=builder.load(code), excinfoptr=builder.load(error))
        context.call_conv.return_status_propagate(builder, callconv.Status(**status))
    return fault


def _write_product(context: Any, module: Any, products: Products, environment_type: Any) -> Any:
    """status (result, error, environment, vector, image), which starts as a function of Numba's does.

    The environment holds an array of the right size, and then the products' operands.
    """
    leading = context.call_conv.get_function_type(types.none, ()).args
    signature = ir.FunctionType(markers.I32, [*leading, environment_type, _DOUBLES, _DOUBLES])
    function = ir.Function(module, signature, module.get_unique_name("root.product"))
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    *_, environment, source, target = function.args
    model, *values = cgutils.unpack_tuple(builder, builder.load(environment))
    operands = [(type, value) for (type, _), value in zip(products.operands, values, strict=True)]
    vector = fields_of(context, builder, (ARRAY, model))
    vector.data = source
    vector.meminfo = vector.meminfo.type(None)
    image = Products(products.jacobian, operands).times(context, builder, (ARRAY, value_of(vector)))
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
    is_transposed: bool,
    is_symmetric: bool,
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
        vector[:] = solve_linear(
            multiply, vector, is_transposed=is_transposed, is_symmetric=is_symmetric, epsilon=epsilon
        )
    except SolveError as failure:
        return failure.fault
    except _ProductError as failure:
        (ctypes.c_int32.from_address(code).value,) = failure.args
    return Fault.NONE

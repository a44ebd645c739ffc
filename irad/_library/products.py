"""`dot`, `@`, `vdot` and vector norms. `matrix_power` and the other norms are traced down to these.

BLAS gives every value. Where an operand is a vector the derivative is that of a plain loop, whose adjoint needs no
temporary matrix; products of matrices, and those into a given array, have rules.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types
from numba.np.linalg import _oneD_norm_2

from .._numba.overrides import Lowering, call_dispatcher, overrides
from .._rules import defvjp
from .matrices import adjoint, columns, largest
from .routes import amended, amended_foreign, constant, jit, proxy


@jit
def pull_back(cotangent: Any, slopes: Any) -> Any:
    """The product of two matrices, in which a zero cotangent gives zero even where a slope is infinite or NaN."""
    product = cotangent @ slopes
    if not np.isfinite(largest(product[:1])):  # such a slope spoils a whole column
        product[:] = 0
        for i in range(cotangent.shape[0]):
            for k in range(cotangent.shape[1]):
                if cotangent[i, k] != 0:
                    for j in range(slopes.shape[1]):
                        product[i, j] += cotangent[i, k] * slopes[k, j]
    return product


@jit
def _product(a: Any, b: Any) -> Any:
    return np.dot(a, b)


@jit
def _product_into(a: Any, b: Any, out: Any) -> None:
    np.dot(a, b, out)


@defvjp(_product, wrt="a")
@jit
def _left(a: Any, b: Any, result: Any, cotangent: Any) -> Any:
    right = columns(b)
    return pull_back(cotangent.reshape(len(a) if a.ndim == 2 else 1, right.shape[1]), adjoint(right)).reshape(a.shape)


@defvjp(_product, wrt="b")
@jit
def _right(a: Any, b: Any, result: Any, cotangent: Any) -> Any:
    left = columns(a.T)
    weights = cotangent.reshape(left.shape[1], b.shape[1] if b.ndim == 2 else 1)
    product = adjoint(left).T @ weights
    if not np.isfinite(largest(product[:, :1])):
        product = pull_back(weights.T, adjoint(left)).T.copy()
    return product.reshape(b.shape)


defvjp(_product_into, out="out", wrt="a")(lambda a, b, out, result, cotangent: _left(a, b, result, cotangent))
defvjp(_product_into, out="out", wrt="b")(lambda a, b, out, result, cotangent: _right(a, b, result, cotangent))
defvjp(_product_into, out="out", wrt="out")(lambda a, b, out, result, cotangent: None)


@amended_foreign
def _inner_product(value: Any, a: Any, b: Any) -> Any:
    total = value
    for i in range(a.size):
        total += a[i] * b[i]
    return proxy(value, total)


@jit
def _trace_rows(value: Any, matrix: Any, vector: Any) -> Any:
    """`value` with the derivative of `matrix @ vector`, which then adds to both shadows in one pass."""
    result, vector = np.empty_like(value), vector.copy()  # or one that changes later would be taped for every row
    if matrix.strides[1] <= matrix.strides[0]:
        for i in range(matrix.shape[0]):
            total = value[i]
            for j in range(matrix.shape[1]):
                total += matrix[i, j] * vector[j]
            result[i] = proxy(value[i], total)
        return result
    totals = np.zeros_like(value)
    for j in range(matrix.shape[1]):
        for i in range(matrix.shape[0]):
            totals[i] += matrix[i, j] * vector[j]
    for i in range(result.size):
        result[i] = proxy(value[i], totals[i])
    return result


_TRACED = {
    (1, 1): _inner_product,
    (2, 1): amended_foreign(lambda value, a, b: _trace_rows(value, a, b)),
    (1, 2): amended_foreign(lambda value, a, b: _trace_rows(value, b.T, a)),
}


@overrides(np.dot, operator.matmul, when=lambda sig: all(isinstance(type, types.Array) for type in sig.args))
def _dot(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    if len(args) == 3:
        call_dispatcher(context, builder, _product_into, sig.replace(return_type=types.none), args)
        context.nrt.incref(builder, sig.return_type, args[2])
        return args[2]
    if traced := _TRACED.get((sig.args[0].ndim, sig.args[1].ndim)):
        return traced(original, context, builder, sig, args)
    return call_dispatcher(context, builder, _product, sig, args)


@overrides(np.vdot)
@amended_foreign
def _conjugate_inner_product(value: Any, a: Any, b: Any) -> Any:
    total = value
    for i in range(a.size):
        total += a[i].conjugate() * b[i]
    return proxy(value, total)


@overrides(_oneD_norm_2)
@amended_foreign
def _euclidean_norm(value: Any, a: Any) -> Any:
    """The scaled squares cannot overflow, and their sum is known, so only its adjoint ever runs."""
    if value == 0:
        return value
    scale, squares = 1 / max(value, 1e-300), 0.0
    for i in range(a.size):
        entry = a[i] * scale
        squares += entry.real * entry.real + entry.imag * entry.imag
    return proxy(value, np.sqrt(proxy(np.square(value * scale), squares)) / scale)


@overrides(np.linalg.norm, when=lambda sig: sig.args[0].ndim == 1 and isinstance(sig.args[-1], types.Float))
@amended
def _vector_norm(value: Any, a: Any, order: float) -> Any:
    """Numba's short cuts for the orders 1 and 2 lose the slope along the order."""
    if value == 0 or (order != 1 and order != 2):
        return value
    scale, powers = constant(value), 0.0
    for i in range(a.size):
        powers += (abs(a[i]) / scale) ** order
    return proxy(value, scale * powers ** (1 / order))

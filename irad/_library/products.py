"""`dot`, `@`, `vdot` and the Euclidean norm. `matrix_power` and the other norms are traced down to these."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types
from numba.np.linalg import _oneD_norm_2

from .._numba.overrides import Lowering, call_dispatcher, overrides
from .._rules import defvjp
from .matrices import adjoint, columns, has_nan
from .routes import by_surrogate, jit


@jit
def pull_back(cotangent: Any, slopes: Any) -> Any:
    """The product of two matrices, in which a zero cotangent gives zero even where a slope is infinite or NaN."""
    product = cotangent @ slopes
    if has_nan(product):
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
    if has_nan(product):
        product = pull_back(weights.T, adjoint(left)).T.copy()
    return product.reshape(b.shape)


defvjp(_product_into, out="out", wrt="a")(lambda a, b, out, result, cotangent: _left(a, b, result, cotangent))
defvjp(_product_into, out="out", wrt="b")(lambda a, b, out, result, cotangent: _right(a, b, result, cotangent))
defvjp(_product_into, out="out", wrt="out")(lambda a, b, out, result, cotangent: None)


@by_surrogate
def _inner_product(value: Any, a: Any, b: Any) -> Any:
    for i in range(a.size):
        value += a[i] * b[i]
    return value


@overrides(np.dot, operator.matmul, when=lambda sig: all(isinstance(type, types.Array) for type in sig.args))
def _dot(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    if len(args) == 3:
        call_dispatcher(context, builder, _product_into, sig.replace(return_type=types.none), args)
        context.nrt.incref(builder, sig.return_type, args[2])
        return args[2]
    if sig.args[0].ndim == sig.args[1].ndim == 1:
        return _inner_product(original, context, builder, sig, args)
    return call_dispatcher(context, builder, _product, sig, args)


@overrides(np.vdot)
@by_surrogate
def _conjugate_inner_product(value: Any, a: Any, b: Any) -> Any:
    for i in range(a.size):
        value += a[i].conjugate() * b[i]
    return value


@overrides(_oneD_norm_2)
@by_surrogate
def _euclidean_norm(value: Any, a: Any) -> Any:
    """The slope is a / |a|. Dividing first keeps the squares from overflowing."""
    total = value
    if value != 0:
        for i in range(a.size):
            total += (a[i].real * (a[i].real / value) + a[i].imag * (a[i].imag / value)) / 2
    return total

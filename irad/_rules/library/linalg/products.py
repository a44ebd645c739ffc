"""`dot`, `@`, `vdot` and vector norms. `matrix_power` and the other norms are traced down to these.

Products of matrices, and those into a given array, have rules, and BLAS gives their values.
`vector_products` has the rest.
"""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numba.core import types

from ...._compat.functions import vector_norm
from ...._emit.overrides import Lowering, call_dispatcher, overrides
from ...registry import pulls_in_place
from ..routes import (
    amended,
    amended_foreign,
    constant,
    constant_in,
    defjvp,
    defvjp,
    jit,
    jit_wrapper,
    proxy,
    weigh,
    zero_norm,
)
from .in_place import add_product
from .matrices import adjoint, as_column, columns, largest
from .vector_products import inner_product, product_with_vector


@jit
def seed_times(seed: Any, slopes: Any) -> Any:
    """The product of two matrices, in which a zero in the seed gives zero even where a slope is infinite or NaN."""
    product = seed @ slopes
    if not np.isfinite(largest(product[:1])):  # such a slope spoils a whole column
        _multiply_with_care(seed, slopes, product)
    return product


@jit
def times_seed(slopes: Any, seed: Any) -> Any:
    """The same with the seed on the right."""
    product = slopes @ seed
    if not np.isfinite(largest(product[:, :1])):
        _multiply_with_care(seed.T, slopes.T, product.T)
    return product


@jit
def _multiply_with_care(seed: Any, slopes: Any, product: Any) -> None:
    for i in range(product.shape[0]):
        for j in range(product.shape[1]):
            product[i, j] = 0
            for k in range(len(slopes)):
                product[i, j] += weigh(seed[i, k], slopes[k, j])


@jit_wrapper
def _product(a: Any, b: Any) -> Any:
    return np.dot(a, b)


@jit_wrapper
def _product_into(a: Any, b: Any, out: Any) -> None:
    np.dot(a, b, out)


@defvjp(_product, wrt="a")
@jit
def _pull_left(a: Any, b: Any, result: Any, cotangent: Any) -> Any:
    right = columns(b)
    return seed_times(cotangent.reshape(len(a) if a.ndim == 2 else 1, right.shape[1]), adjoint(right)).reshape(a.shape)


@defvjp(_product, wrt="b")
@jit
def _pull_right(a: Any, b: Any, result: Any, cotangent: Any) -> Any:
    left = columns(a.T)
    weights = cotangent.reshape(left.shape[1], b.shape[1] if b.ndim == 2 else 1)
    return times_seed(adjoint(left).T, weights).reshape(b.shape)


@defjvp(_product, wrt="a")
@jit
def _push_left(a: Any, b: Any, result: Any, da: Any) -> Any:
    return seed_times(columns(da.T).T, columns(b)).reshape(result.shape)


@defjvp(_product, wrt="b")
@jit
def _push_right(a: Any, b: Any, result: Any, db: Any) -> Any:
    return times_seed(columns(a.T).T, columns(db)).reshape(result.shape)


@pulls_in_place(_product)
@jit
def _(a: Any, b: Any, result: Any, cotangent: Any, da: Any, db: Any) -> None:
    if da is not None:
        add_product(da, 1.0, cotangent, adjoint(b))
    if db is not None:
        add_product(db.T, 1.0, cotangent.T, adjoint(a.T))


def _ignoring_out(rule: Any) -> Any:
    return jit(lambda a, b, out, result, seed: rule(a, b, result, seed))


for _operand, _pull, _push in (("a", _pull_left, _push_left), ("b", _pull_right, _push_right)):
    defvjp(_product_into, out="out", wrt=_operand)(_ignoring_out(_pull))
    defjvp(_product_into, out="out", wrt=_operand)(_ignoring_out(_push))
constant_in(_product_into, "out")


@pulls_in_place(_product_into)
@jit
def _(a: Any, b: Any, out: Any, result: Any, cotangent: Any, da: Any, db: Any) -> None:
    weights = as_column(cotangent).T if a.ndim == 1 else as_column(cotangent)
    if da is not None:
        add_product(as_column(da.T).T, 1.0, weights, adjoint(as_column(b)))
    if db is not None:
        add_product(as_column(db).T, 1.0, weights.T, adjoint(as_column(a.T)))


@overrides(np.dot, operator.matmul, when=lambda sig: all(isinstance(type, types.Array) for type in sig.args))
def _dot(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    if len(args) == 3:
        call_dispatcher(context, builder, _product_into, sig.replace(return_type=types.none), args)
        context.nrt.incref(builder, sig.return_type, args[2])
        return args[2]
    a, b = sig.args
    if a.ndim == b.ndim == 2:
        return call_dispatcher(context, builder, _product, sig, args)
    lower = inner_product if a.ndim == b.ndim else product_with_vector
    return lower(original, context, builder, sig, args)


overrides(np.vdot)(partial(inner_product, conjugates=True))


@overrides(vector_norm)
@amended_foreign
def _euclidean_norm(value: Any, a: Any) -> Any:
    """The scaled squares cannot overflow, and their sum is known, so only its adjoint ever runs."""
    squares = 0.0
    if value == 0:
        for i in range(a.size):
            squares += a[i].real * a[i].real + a[i].imag * a[i].imag
        return zero_norm(value, squares)
    scale = 1 / max(value, 1e-300)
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
    scale = constant(value)
    powers = 0.0
    for i in range(a.size):
        entry = a[i] / scale
        is_flat = entry == 0 and order == 2  # where `abs` would lose the curvature
        powers += (entry * np.conj(entry)).real if is_flat else abs(entry) ** order
    return proxy(value, scale * powers ** (1 / order))

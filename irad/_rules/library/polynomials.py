"""Polynomial functions. Numba drops coefficients that are zero, and their derivatives with them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types
from numba.core.typing import signature
from numpy.polynomial import polyutils

from ..._emit.overrides import Lowering, call_dispatcher, overrides
from .linalg.matrices import epsilon, like
from .routes import NoDerivativeError, constant_in, count_as_result, defjvp, defvjp, is_traced, jit, replaces, site_of


@replaces(np.roots)
def _roots(site: int, p: Any) -> Any:
    return np.roots(p)


@jit
def _from_factors(p: Any, roots: Any, i: int, slope: complex, rounding: float) -> complex:
    """p' at a root, as the product of its distances from the others, unless that is further off than rounding.

    The slopes of close roots are large, and cancel in a sum only if they are those of the same rounded polynomial.
    """
    product = complex(p[0])
    for j in range(roots.size):
        if j != i:
            product *= roots[i] - roots[j]
    return product if abs(product - slope) <= rounding else slope


@jit
def _root_slopes(site: int, p: Any, roots: Any, i: int) -> Any:
    """A simple root r of p moves by -r**k / p'(r) with the coefficient of x**k."""
    root = roots[i]
    value = 0j
    slope = 0j
    value_bound = 0.0
    slope_bound = 0.0
    for coefficient in p:
        value, slope = value * root + coefficient, slope * root + value
        value_bound, slope_bound = value_bound * abs(root) + abs(coefficient), slope_bound * abs(root) + value_bound
    noise = 4 * np.sqrt(epsilon(roots))
    if abs(slope) <= noise * slope_bound or abs(value) > noise * value_bound:
        raise NoDerivativeError(
            "roots has no derivative at a multiple root, or for the real part of a complex one",
            "Pass complex coefficients, use only the simple roots, and take a first derivative in reverse mode.",
            site,
        )
    slope = _from_factors(p, roots, i, slope, noise * noise * p.size * slope_bound)
    slopes = np.empty(p.size, np.complex128)
    term = -1 / slope
    for k in range(p.size):
        slopes[p.size - 1 - k], term = term, term * root
    return slopes


@defvjp(_roots, wrt="p")
@jit
def _(site: int, p: Any, roots: Any, cotangent: Any) -> Any:
    dp = np.zeros(p.size, np.complex128)
    for i in range(roots.size):
        if cotangent[i] != 0 or is_traced():
            dp += cotangent[i] * np.conj(_root_slopes(site, p, roots, i))
    return like(p, dp)


@defjvp(_roots, wrt="p")
@jit
def _(site: int, p: Any, roots: Any, dp: Any) -> Any:
    droots = np.empty(roots.size, np.complex128)
    for i in range(roots.size):
        droots[i] = (_root_slopes(site, p, roots, i) * dp).sum()
    return like(roots, droots)


@jit
def _trimming(site: int, whole: Any, kept: Any) -> float:
    return 0.0


@defvjp(_trimming, wrt="whole")
@defjvp(_trimming, wrt="whole")
@jit
def _(site: int, whole: Any, kept: Any, result: float, seed: Any) -> None:
    if len(kept) < len(whole):
        raise NoDerivativeError(
            "numpy.polynomial dropped a leading coefficient here because it is zero, and its derivative with it",
            "Use np.convolve and array arithmetic, which keep zeros.",
            site,
        )


@jit
def _trimmed_length(whole: Any) -> int:
    return len(polyutils.trimseq(whole))


@jit
def _trimmed(whole: Any) -> Any:
    """The test for zero stays out of sight, or it would be refused as the user's own special case."""
    return whole[: _trimmed_length(whole)]


constant_in(_trimming, "kept")
constant_in(_trimmed_length, "whole")


@overrides(polyutils.trimseq, when=lambda sig: isinstance(sig.args[0], types.Array))
def _trim(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    kept = call_dispatcher(context, builder, _trimmed, sig, args)
    check = signature(types.float64, types.intp, *sig.args, sig.return_type)
    count_as_result(
        context, builder, call_dispatcher(context, builder, _trimming, check, [site_of(builder), *args, kept])
    )
    return kept

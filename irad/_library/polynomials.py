"""Polynomial functions. Numba drops coefficients that are zero, and their derivatives with them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types
from numba.core.typing import signature
from numpy.polynomial import polyutils

from .._numba.overrides import Lowering, call_dispatcher, overrides
from .._rules import defvjp
from .matrices import epsilon, like
from .routes import NoDerivativeError, count_as_result, jit, replaces, site_of


@replaces(np.roots)
def _roots(site: int, p: Any) -> Any:
    return np.roots(p)


@defvjp(_roots)
@jit
def _(site: int, p: Any, roots: Any, cotangent: Any) -> Any:
    """A simple root r of p moves by -r**k / p'(r) with the coefficient of x**k."""
    dp = np.zeros(p.size, np.complex128)
    for root, weight in zip(roots, cotangent):  # noqa: B905 (Numba's zip has no `strict`)
        if weight == 0:
            continue
        value, slope, value_bound, slope_bound = 0j, 0j, 0.0, 0.0
        for coefficient in p:
            value, slope = value * root + coefficient, slope * root + value
            value_bound, slope_bound = value_bound * abs(root) + abs(coefficient), slope_bound * abs(root) + value_bound
        noise = 4 * np.sqrt(epsilon(roots))
        if abs(slope) <= noise * slope_bound or abs(value) > noise * value_bound:
            raise NoDerivativeError(
                "roots has no derivative at a multiple root, or for the real part of a complex one",
                "Pass complex coefficients, and use only the simple roots.",
                site,
            )
        term = -1 / slope
        for k in range(p.size):
            dp[p.size - 1 - k] += weight * np.conj(term)
            term *= root
    return None, like(p, dp)


@jit
def _trimming(site: int, whole: Any, kept: Any) -> float:
    return 0.0


@defvjp(_trimming, wrt="whole")
@jit
def _(site: int, whole: Any, kept: Any, result: float, cotangent: float) -> None:
    if len(kept) < len(whole):
        raise NoDerivativeError(
            "numpy.polynomial dropped a leading coefficient here because it is zero, and its derivative with it",
            "Use np.convolve and array arithmetic, which keep zeros.",
            site,
        )


defvjp(_trimming, wrt="kept")(lambda site, whole, kept, result, cotangent: None)


@overrides(polyutils.trimseq, when=lambda sig: isinstance(sig.args[0], types.Array))
def _trim(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    kept, check = (
        original(context, builder, sig, args),
        signature(types.float64, types.intp, *sig.args, sig.return_type),
    )
    count_as_result(builder, call_dispatcher(context, builder, _trimming, check, [site_of(builder), *args, kept]))
    return kept

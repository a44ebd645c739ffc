"""The partial derivatives of SciPy's distribution functions and their inverses."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..routes import constant, jit
from .cython_special import function
from .densities import (
    beta_density,
    gamma_density,
    log_beta_density,
    log_gamma_density,
    log_student_density,
    noncentral_density,
    times_exp,
)
from .quantiles import beta_drift, gamma_drift, student_drift

betaincinv, betainccinv = map(function, ("betaincinv", "betainccinv"))


@jit
def _along_gamma_shape(a: float, x: float) -> Any:
    """The slope of gammainc."""
    if x == 0 or x == math.inf:
        return 0.0
    shape = a + 1e-300  # at 0 the drift is infinite and the density zero
    return times_exp(-gamma_drift(shape, x), log_gamma_density(shape, x))


@jit
def _along_beta_shapes(a: float, b: float, x: float, da: float, db: float) -> Any:
    """The slope of betainc."""
    if x == 0 or x == 1:
        return 0.0
    return times_exp(-beta_drift(a, b, x, 1 - x, da, db), log_beta_density(a, b, x, 1 - x))


@jit
def _along_degrees(df: float, t: float) -> Any:
    """The slope of stdtr."""
    if abs(t) == math.inf:
        return 0.0
    scale = max(abs(constant(t)), 1.0)
    return times_exp(-student_drift(df, t) * (t / scale), log_student_density(df, t) + math.log(scale))


@jit
def _rest_of_lower(x: float, a: float, b: float, p: float) -> Any:
    """1 - x, for x = betaincinv(a, b, p), with the digits that x has lost near 1."""
    return 1 - x if x < 0.99 else betainccinv(b, a, p)


@jit
def _rest_of_upper(x: float, a: float, b: float, p: float) -> Any:
    """The same for betainccinv."""
    return 1 - x if x < 0.99 else betaincinv(b, a, p)


# One partial derivative per argument, from the result `r` and the arguments. None stands for one that is not known.
DISTRIBUTIONS: dict[str, tuple[Callable[..., Any] | None, ...]] = {
    "gammainc": (lambda r, a, x: _along_gamma_shape(a, x), lambda r, a, x: gamma_density(a, x)),
    "gammaincc": (lambda r, a, x: -_along_gamma_shape(a, x), lambda r, a, x: -gamma_density(a, x)),
    "gammaincinv": (lambda r, a, p: gamma_drift(a, r), lambda r, a, p: 1 / gamma_density(a, r)),
    "gammainccinv": (lambda r, a, p: gamma_drift(a, r), lambda r, a, p: -1 / gamma_density(a, r)),
    "chdtr": (
        lambda r, df, x: _along_gamma_shape(df / 2, x / 2) / 2,
        lambda r, df, x: gamma_density(df / 2, x / 2) / 2,
    ),
    "chdtrc": (
        lambda r, df, x: -_along_gamma_shape(df / 2, x / 2) / 2,
        lambda r, df, x: -gamma_density(df / 2, x / 2) / 2,
    ),
    "chdtri": (lambda r, df, p: gamma_drift(df / 2, r / 2), lambda r, df, p: -2 / gamma_density(df / 2, r / 2)),
    "gdtr": (
        lambda r, rate, a, x: x * gamma_density(a, rate * x) if 0 < x < math.inf else 0.0,
        lambda r, rate, a, x: _along_gamma_shape(a, rate * x),
        lambda r, rate, a, x: rate * gamma_density(a, rate * x),
    ),
    "gdtrc": (
        lambda r, rate, a, x: -x * gamma_density(a, rate * x) if 0 < x < math.inf else 0.0,
        lambda r, rate, a, x: -_along_gamma_shape(a, rate * x),
        lambda r, rate, a, x: -rate * gamma_density(a, rate * x),
    ),
    # SciPy rounds the count down.
    "pdtr": (lambda r, k, mean: 0.0, lambda r, k, mean: -gamma_density(np.floor(k) + 1, mean)),
    "pdtrc": (lambda r, k, mean: 0.0, lambda r, k, mean: gamma_density(np.floor(k) + 1, mean)),
    "betainc": (
        lambda r, a, b, x: _along_beta_shapes(a, b, x, 1.0, 0.0),
        lambda r, a, b, x: _along_beta_shapes(a, b, x, 0.0, 1.0),
        lambda r, a, b, x: beta_density(a, b, x, 1 - x),
    ),
    "betaincc": (
        lambda r, a, b, x: -_along_beta_shapes(a, b, x, 1.0, 0.0),
        lambda r, a, b, x: -_along_beta_shapes(a, b, x, 0.0, 1.0),
        lambda r, a, b, x: -beta_density(a, b, x, 1 - x),
    ),
    "betaincinv": (
        lambda r, a, b, p: beta_drift(a, b, r, _rest_of_lower(r, a, b, p), 1.0, 0.0),
        lambda r, a, b, p: beta_drift(a, b, r, _rest_of_lower(r, a, b, p), 0.0, 1.0),
        lambda r, a, b, p: 1 / beta_density(a, b, r, _rest_of_lower(r, a, b, p)),
    ),
    "betainccinv": (
        lambda r, a, b, p: beta_drift(a, b, r, _rest_of_upper(r, a, b, p), 1.0, 0.0),
        lambda r, a, b, p: beta_drift(a, b, r, _rest_of_upper(r, a, b, p), 0.0, 1.0),
        lambda r, a, b, p: -1 / beta_density(a, b, r, _rest_of_upper(r, a, b, p)),
    ),
    "stdtr": (lambda r, df, t: _along_degrees(df, t), lambda r, df, t: np.exp(log_student_density(df, t))),
    "stdtrit": (
        lambda r, df, p: r * student_drift(df, r) if abs(r) != math.inf else 0.0,
        lambda r, df, p: np.exp(-log_student_density(df, r)),
    ),
    "chndtr": (
        lambda r, x, df, nc: noncentral_density(x, df, nc),
        None,
        lambda r, x, df, nc: -noncentral_density(x, df + 2, nc),
    ),
    "chndtrix": (
        lambda r, p, df, nc: 1 / noncentral_density(r, df, nc),
        None,
        lambda r, p, df, nc: noncentral_density(r, df + 2, nc) / noncentral_density(r, df, nc),
    ),
}

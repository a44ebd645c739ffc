"""Slopes of the exponentially scaled Bessel functions, which far out are small differences of their neighbours."""

from typing import Any

import numpy as np

from ..routes import jit
from .cython_special import function

ive, kve = map(function, ("ive", "kve"))


@jit
def _is_far(v: float, x: Any) -> bool:
    return bool(abs(x) > 25 + v * v / 4)


@jit
def _far_log_slope(v: float, x: Any) -> Any:
    """That of kve, from Hankel's expansion. That of ive(v, x) is minus this at -x."""
    inverse = np.reciprocal(x)
    term = inverse * 0 + 1
    total = term
    weighted = term / 2
    for k in range(1, 31):
        term *= (v + (k - 0.5)) * inverse * (v - (k - 0.5)) / (2 * k)
        total, weighted = total + term, weighted + (k + 0.5) * term
    return -weighted / total * inverse


@jit
def ive_slope(r: float, v: float, x: float) -> Any:
    if _is_far(v, x):
        return -np.sign(x) * r * _far_log_slope(v, -abs(x))
    return (ive(v - 1, x) + ive(v + 1, x)) / 2 - np.sign(x) * r


@jit
def kve_slope(r: Any, v: float, x: Any) -> Any:
    if _is_far(v, x):
        return r * _far_log_slope(v, x)
    return r - (kve(v - 1, x) / 2 + kve(v + 1, x) / 2)

"""The log posterior of a Gaussian mixture, with a Wishart prior on its precision matrices."""

from math import exp, lgamma, log, pi, sqrt
from typing import Any

from numba import njit

import irad

from ..numba_versions import gmm
from ..workload import Array, Sizes
from .task import Json, Task, floats, sharing

_PARAMETERS = ("alpha", "mu", "q", "l")


@njit
def log_posterior(parameters: Array, points: Array, sizes: Sizes, m: int, gamma: float) -> float:
    """`gmm` is the likelihood without its constant, plus half the squares of the factors Q of the precisions."""
    d, k, n = sizes
    squares = log_determinants = 0.0
    for q in parameters[k + k * d : k + 2 * k * d]:
        squares += exp(2 * q)
        log_determinants += q
    for entry in parameters[k + 2 * k * d :]:
        squares += entry * entry
    likelihood = gmm(parameters, points, sizes) - squares / 2 - n * d / 2 * log(2 * pi)
    freedom = d + m + 1
    normaliser = freedom * d * log(gamma / sqrt(2)) - d * (d - 1) / 4 * log(pi)
    for j in range(d):
        normaliser -= lgamma((freedom - j) / 2)
    return float(likelihood + k * normaliser - gamma * gamma / 2 * squares + m * log_determinants)


_gradient = irad.grad(log_posterior)


def _flattened(given: Json) -> tuple[Any, Any]:
    return irad.ravel(tuple(floats(given[name]) for name in _PARAMETERS))


def _arguments(given: Json) -> tuple[Any, ...]:
    sizes = given["d"], given["k"], given["n"]
    return _flattened(given)[0], floats(given["x"]).ravel(), sizes, given["m"], float(given["gamma"])


def _jacobian(given: Json) -> Task:
    def report(gradient: Array) -> Json:
        return {name: part.tolist() for name, part in zip(_PARAMETERS, _flattened(given)[1](gradient), strict=True)}

    return Task(_gradient, _arguments(given), report)


FUNCTIONS = sharing(_arguments, objective=log_posterior) | {"jacobian": _jacobian}

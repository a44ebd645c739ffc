"""y[0]' = x[0] and y[i]' = x[i] y[i - 1], from y = 0 up to time 2, by the classical Runge-Kutta method."""

import numpy as np
from numba import njit

import irad

from ..workload import Array
from .task import floats, sharing


@njit
def rates_ahead(rates: Array, x: Array, y: Array, direction: Array, distance: float) -> None:
    rates[0] = x[0]
    for i in range(x.size - 1):
        rates[i + 1] = x[i + 1] * (y[i] + distance * direction[i])


@njit
def integrate(x: Array, steps: int) -> Array:
    y, h = np.zeros_like(x), 2 / steps
    a, b, c, d = np.empty_like(x), np.empty_like(x), np.empty_like(x), np.empty_like(x)
    for _ in range(steps):
        rates_ahead(a, x, y, y, 0.0)
        rates_ahead(b, x, y, a, h / 2)
        rates_ahead(c, x, y, b, h / 2)
        rates_ahead(d, x, y, c, h)
        for i in range(x.size):
            y[i] += h / 6 * (a[i] + d[i] + 2 * (b[i] + c[i]))
    return y


@njit
def last_component(x: Array, steps: int) -> float:
    return float(integrate(x, steps)[-1])


FUNCTIONS = sharing(
    lambda given: (floats(given["x"]), given["s"]), primal=integrate, gradient=irad.grad(last_component)
)

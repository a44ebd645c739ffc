"""The misfit of a polynomial to the sign function, on `n` even steps across [-1, 1]."""

import numpy as np
from numba import njit

import irad

from ..workload import Array
from .task import floats, sharing


@njit
def misfit(coefficients: Array, n: int) -> float:
    total = 0.0
    for i in range(n):
        t = 2 * i / (n - 1) - 1
        residual, power = np.sign(t), 1.0
        for k in range(coefficients.size):
            residual -= coefficients[k] * power
            power *= t
        total += residual * residual
    return total / 2


FUNCTIONS = sharing(lambda given: (floats(given["x"]), given["n"]), primal=misfit, gradient=irad.grad(misfit))

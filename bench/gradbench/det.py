"""A determinant by Laplace's expansion."""

from numba import njit

import irad

from ..workload import Array
from .task import floats, sharing


@njit
def minor(a: Array, n: int, row: int, taken: int) -> float:
    """Of the rows from `row` on, and the columns whose bits are clear in `taken`."""
    total, sign = 0.0, 1.0
    for column in range(n):
        if not taken >> column & 1:
            if row == n - 1:
                return float(a[row * n + column])
            total += sign * a[row * n + column] * minor(a, n, row + 1, taken | 1 << column)
            sign = -sign
    return total


@njit
def determinant(a: Array, n: int) -> float:
    return float(minor(a, n, 0, 0))


FUNCTIONS = sharing(
    lambda given: (floats(given["A"]), given["ell"]), primal=determinant, gradient=irad.grad(determinant)
)

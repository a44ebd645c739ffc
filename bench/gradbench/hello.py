"""A square and its slope."""

from numba import njit

import irad

from .task import sharing


@njit
def square(x: float) -> float:
    return x * x


FUNCTIONS = sharing(lambda x: (float(x),), square=square, double=irad.grad(square))

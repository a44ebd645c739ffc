"""Gradient descent in either mode, for `particle` and `saddle`. A point of the plane is a complex number."""

from typing import Any

from numba import njit

import irad

MODES = ("ff", "fr", "rf", "rr")
"""Forward or reverse, for the outer derivative and then the inner one."""
_TOLERANCE = 1e-5


def gradient(f: Any, mode: str, planar: bool = True) -> Any:
    """Of `f(point, parameter)` in its point."""
    if mode == "r":
        return irad.grad(f)
    along = irad.jvp(f)
    if planar:
        return njit(lambda z, parameter: complex(along(z, 1 + 0j, parameter)[1], along(z, 1j, parameter)[1]))
    return njit(lambda x, parameter: along(x, 1.0, parameter)[1])


def minimiser(f: Any, mode: str, planar: bool = True) -> Any:
    """The rate halves at each step that fails to descend, and doubles after ten in a row that succeed."""
    slope_of = gradient(f, mode, planar)

    @njit
    def minimise(x: Any, parameter: Any) -> Any:
        height, slope, rate, streak = f(x, parameter), slope_of(x, parameter), 1e-5, 0
        while min(1.0, rate) * abs(slope) > _TOLERANCE:
            trial = x - rate * slope
            trial_height = f(trial, parameter)
            if trial_height < height:
                x, height, slope, streak = trial, trial_height, slope_of(trial, parameter), streak + 1
            else:
                rate, streak = rate / 2, 0
            if streak == 10:
                rate, streak = rate * 2, 0
        return x

    return minimise

"""An outer forward sweep reuses the shadows of an inner derivative's short-lived arrays."""

from pathlib import Path

import numpy as np
import pytest
from numba import njit
from support import close, resident

import irad

P, V = np.array([1.3, 0.1]), np.array([0.7, -0.4])


@njit
def pendulum(y, p):
    return np.array([y[1], -p[0] * np.sin(y[0]) - p[1] * y[1]])


@njit
def swing(p, steps):
    y = np.array([1.0, 0.0]) * (1 + 0 * p[0])
    kept = y
    for step in range(steps):
        first = pendulum(y, p)
        y = y + 0.01 * pendulum(y + 0.005 * first, p)
        if step % 50 == 7:
            kept = first  # it outlives many arrays of its size
    return (y**2).sum() + (kept**3).sum()


hvp = irad.hvp(swing)


def test_reused_shadows_give_the_right_curvature():
    def slopes(p):
        return np.array([swing.py_func(p + 1e-30j * unit, 230).imag / 1e-30 for unit in np.eye(2)])

    close(hvp(P, V, 230), (slopes(P + 1e-5 * V) - slopes(P - 1e-5 * V)) / 2e-5, rtol=1e-7)


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's count of resident memory")
def test_memory_is_that_of_two_tapes_and_is_given_back():
    hvp(P, V, 1)
    irad.release_tapes()
    before = resident("VmRSS:")
    hvp(P, V, 300_000)
    assert resident("VmRSS:") - before < 300_000 * 450
    irad.release_tapes()
    assert resident("VmRSS:") - before < 10e6

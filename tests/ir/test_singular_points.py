"""Speed passes never move a value across a singularity, and still fire where none is near."""

import math

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose

import irad
from irad.passes.cpu import host

POSITIONS = np.tile([0.1, 0.4, 0.7, 1.3], 5)


def pair_sum(term):
    """Linear in `w`, so that plain calls on unit vectors give its gradient."""
    term = njit(term)

    @njit
    def total(w, x, scale):
        result = 0.0
        for i in range(x.size):
            for j in range(x.size):
                result += w[j] * term(scale * x[i] - scale * x[j])
        return result

    return total


TERMS = {
    "root": lambda d: d / (math.sqrt(d * d) + 1e-30),
    "guarded root": lambda d: d / math.sqrt(d * d + 1e-40),
    "divisor": lambda d: 1e-20 / (d + 1e-20),
    "logarithm": lambda d: math.log(1e-60 + d * d),
    "power": lambda d: (d * d) ** 0.01,
    "modulus": lambda d: math.hypot(d, d) ** 0.01,
    "branch cut": lambda d: math.atan2(-d * 2.0, -1.0),
}


@pytest.mark.parametrize("name", TERMS)
def test_an_exact_zero_stays_one(name):
    f = pair_sum(TERMS[name])
    want = [f(unit, POSITIONS, 3.3) for unit in np.eye(POSITIONS.size)]
    assert_allclose(irad.grad(f)(np.ones(POSITIONS.size), POSITIONS, 3.3), want, rtol=1e-12, atol=1e-12)


def test_a_tie_after_cancellation_is_split():
    def hinge(x, y, scale):
        total = 0.0
        for i in range(x.size):
            total += max(scale * x[i] - scale * y[i], 0.0)
        return total

    assert_allclose(irad.grad(hinge)(POSITIONS, POSITIONS.copy(), 3.3), 1.65)


def test_a_zero_that_passes_through_an_array():
    def spread(w, x, y):
        gaps, total = np.empty(x.size), 0.0
        for i in range(x.size):
            gaps[i] = math.sin(x[i]) * y[i] - y[i] * math.sin(x[i - 4])
        for i in range(x.size):
            total += w[i] * math.sqrt(math.sqrt(gaps[i] * gaps[i]))
        return total

    assert not irad.grad(spread)(np.ones(POSITIONS.size), POSITIONS, POSITIONS + 1).any()


def test_a_singular_determinant_still_raises():
    with pytest.raises(ZeroDivisionError):
        irad.grad(lambda m: 1 / (m[0] * m[1] - m[2] * m[3]) ** 3)(np.array([0.1, 0.7, 0.7, 0.1]))


def log_sum_exp(x):
    total = 0.0
    for value in x:
        total += math.exp(2 * value - 1)
    return math.log(total)


def norm(x):
    total = 0.0
    for value in x:
        total += value * value
    return math.sqrt(total)


def softened(x):
    total = 0.0
    for value in x:
        d = 2 * value - 1
        total += 1 / math.sqrt(d * d + 0.01)
    return total


@pytest.mark.parametrize("f", [log_sum_exp, norm, softened])
def test_arithmetic_that_cannot_cancel_is_relaxed(f, monkeypatch):
    flags, relax = [], host.relax_arithmetic

    def watched(program, *facts):
        relax(program, *facts)
        calls = [op for op in program.walk() if op.opcode == "math" and op.function == "exp"]
        flags.extend(op.flags for op in program.walk() if op.opcode in ("fadd", "fmul") or op in calls)

    monkeypatch.setattr(host, "relax_arithmetic", watched)
    gradient, step = irad.grad(f)(POSITIONS), 1e-6 * np.eye(POSITIONS.size)[0]
    assert_allclose(gradient[0], (f(POSITIONS + step) - f(POSITIONS - step)) / 2e-6, rtol=1e-6)
    assert all("contract" in each for each in flags)
    assert any("reassoc" in each for each in flags)

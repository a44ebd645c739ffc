"""Stopping tests on a logarithm, on rounded numbers, between two bounds, or in units of the tolerance."""

import math

import numpy as np
import pytest
from numba import njit
from support import close, refused

import irad

B = np.array([1.0, -2.0, 0.5])
REST = np.zeros(3)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


ON_NUMBERS = [
    lambda x, b: math.log10(abs(2 * x - b) + 1e-300) < -12,
    long(lambda x, b: -1e-12 < b - 2 * x < 1e-12),
    long(lambda x, b: round(2 * x, 12) == round(b, 12)),
    long(lambda x, b: not round(abs(2 * x - b), 12) > 0),
    long(lambda x, b: round(2 * x - b, 12) == 0),
    long(lambda x, b: abs(2 * x - b) / (1e-12 + 1e-12 * abs(x)) < 1),
]
ON_ARRAYS = [
    lambda r, u, digits: -np.log10(np.linalg.norm(r) + 1e-300) > digits,
    lambda r, u, digits: round(np.abs(r).max(), 12) == 0,
    lambda r, u, digits: np.max(np.abs(r) / (1e-12 + 1e-12 * np.abs(u))) < 1,
    lambda r, u, digits: np.sqrt(np.mean((r / (1e-12 + 10.0**-digits * np.abs(u))) ** 2)) <= 1,
    lambda r, u, digits: 10 * math.log(r @ r + 1e-300) <= -550,
]
BANDS = [
    lambda r, u, digits: (-r).max() < 1e-12 and (-r).min() > -1e-12,
    lambda r, u, digits: np.all((-r > -1e-12) & (-r < 1e-12)),
]


def on_numbers(is_done):
    def solve(b, x):
        while not is_done(x, b):
            x -= 0.4 * (2 * x - b)
        return x

    return solve


def on_arrays(is_done):
    def solve(b, start, digits):
        u = start.copy()
        for _ in range(200):
            r = 2 * u - b
            if is_done(r, u, digits):
                break
            u = u - 0.4 * r
        return u.sum()

    return solve


@pytest.mark.parametrize("is_done", ON_NUMBERS)
def test_a_loop_on_numbers(is_done):
    solve = njit(on_numbers(njit(is_done)))
    both = irad.value_and_grad(solve)
    for b, start in ((1.0, 0.0), (1.0, 0.5), (1.0, 0.5 + 1e-14), (0.0, 0.0)):
        value, slope = both(b, start)
        assert value == solve(b, start)
        close(slope, 0.5, 1e-6)


@pytest.mark.long
@pytest.mark.parametrize("is_done", ON_ARRAYS)
def test_a_loop_on_arrays(is_done):
    solve = njit(on_arrays(njit(is_done)))
    both = irad.value_and_grad(solve)
    for b, start in ((B, REST), (B, B / 2), (B, B / 2 + 1e-14), (REST, REST)):
        value, slopes = both(b, start, 12)
        close(value, solve(b, start, 12), 1e-15)
        close(slopes, np.full(3, 0.5), 1e-6)


@pytest.mark.long
@pytest.mark.parametrize("is_done", BANDS)
def test_two_bounds_on_an_array_refuse_a_warm_start(is_done):
    gradient = irad.grad(on_arrays(njit(is_done)))
    close(gradient(B, REST, 12), np.full(3, 0.5), 1e-9)
    with refused("has not converged"):
        gradient(B, B / 2, 12)


@pytest.mark.parametrize("is_done", ON_NUMBERS)
def test_a_driver_on_numbers(is_done):
    gradient = irad.grad(irad.driver(on_numbers(is_done)))
    close(gradient(1.0, 0.0), 0.5, 1e-9)
    for b, start in ((1.0, 0.5), (1.0, 0.5 + 1e-14), (0.0, 0.0)):
        with refused("met its tolerance"):
            gradient(b, start)


@pytest.mark.parametrize("is_done", [*ON_ARRAYS, *BANDS])
def test_a_driver_on_arrays(is_done):
    gradient = irad.grad(irad.driver(on_arrays(is_done)))
    close(gradient(B, REST, 12), np.full(3, 0.5), 1e-9)
    for b, start in ((B, B / 2), (B, B / 2 + 1e-14), (REST, REST)):
        with refused("met its tolerance"):
            gradient(b, start, 12)


@pytest.mark.long
@pytest.mark.parametrize("wrap", [njit, irad.driver])
@pytest.mark.parametrize(
    "is_done", [lambda x: math.log10(abs(x)) < 0, lambda x: round(x, 1) == 0.8, lambda x: abs(x) / 0.9 < 1]
)
def test_a_threshold_of_the_model_is_no_tolerance(is_done, wrap):
    is_done = njit(is_done) if wrap is njit else is_done

    def decay(a):
        x = 1e6 * a
        while not is_done(x):
            x = x - 0.5 * (x - 0.1) - 0.05
        return x

    gradient = irad.grad(wrap(decay))
    close([gradient(0.8e-6), gradient(3.2e-6)], [1e6, 0.25e6])


@pytest.mark.long
@pytest.mark.parametrize("wrap", [njit, irad.driver])
def test_a_rounded_number_from_the_last_iteration(wrap):
    def solve(b):
        x, last = 0.0, -1.0
        while round(x, 12) != last:
            last = round(x, 12)
            x -= 0.4 * (2 * x - b)
        return x

    close(irad.grad(wrap(solve))(1.0), 0.5, 1e-9)

"""Generated simulations, with the speed passes on and off, have the plain call's value and the gradient of duals."""

import math

import numpy as np
import pytest
from fuzz.program import Unsuitable
from numba import njit
from stencil_nests import GridWriter
from test_speed_passes import define, expected_gradient

import irad

SIZES = ((2, 0), (6, 2), (20, 3), (49, 6), (44, 1), (57, 18), (48, 7))


@njit
def energy(x):
    total = 0.0
    for i in range(len(x)):
        for j in range(i):
            r2 = (x[i, 0] - x[j, 0]) ** 2 + (x[i, 1] - x[j, 1]) ** 2 + (x[i, 2] - x[j, 2]) ** 2
            total += 1 / math.sqrt(1 + r2)
    return total


energy_and_forces = irad.value_and_grad(energy)


def check(seed, writer=GridWriter, sizes=SIZES):
    source, random = writer(seed).source(), np.random.default_rng(seed)
    f = njit(define(source, math=math, np=np))
    has_value = seed % 2
    derivative, checked = (irad.value_and_grad if has_value else irad.grad)(f, (0, 1)), 0
    for n, k in sizes:
        x, c = random.uniform(-1, 1, (2, n))
        try:
            want = expected_gradient(source, x, 0.7, c, k)
        except Unsuitable:
            continue
        got = derivative(x, 0.7, c, k)
        if has_value:
            value, got = got
            assert value == f(x, 0.7, c, k), source
        np.testing.assert_allclose(np.append(*got), want, rtol=0, atol=1e-9 * max(1, abs(want).max()), err_msg=source)
        checked += 1
    assert checked, source


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n >= 6)) for n in range(200)])
def test_a_simulation_with_every_pass(seed):
    check(seed)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n >= 1)) for n in range(20)])
def test_a_simulation_with_no_pass(seed, monkeypatch):
    monkeypatch.setenv("IRAD_DISABLE", "all")
    check(seed)


@pytest.mark.parametrize("columns", [3, 4])
def test_pairs_of_points_in_several_strips_and_rows_of_another_length(columns):
    x = np.random.default_rng(0).uniform(0, 5, (300, columns))
    value, gradient = energy_and_forces(x)
    gaps = x[:, None, :3] - x[None, :, :3]
    slopes = -gaps / (1 + (gaps**2).sum(axis=2, keepdims=True)) ** 1.5
    assert value == energy(x)
    np.testing.assert_allclose(gradient[:, :3], slopes.sum(axis=1), rtol=0, atol=1e-11)
    assert not gradient[:, 3:].any()


def test_an_exception_halfway_through_a_sum_leaves_nothing_for_the_next_call():
    @njit
    def ratios(x, divisors):
        squares, total = x * x, 0.0
        for i in range(len(x)):
            if divisors[i] == 0:
                raise ValueError("no divisor")
            for j in range(x.shape[1]):
                total += (squares[i, j] + x[i, j]) / divisors[i]
        return total

    gradient, x = irad.grad(ratios), np.arange(6.0).reshape(3, 2)
    with pytest.raises(ValueError, match="no divisor"):
        gradient(x, np.array([1.0, 2.0, 0.0]))
    np.testing.assert_allclose(gradient(x, np.full(3, 2.0)), x + 0.5)


def test_a_sum_over_a_temporary_whose_shadow_a_later_one_reuses():
    def f(x):
        first, total = np.sin(x), 0.0
        for i in range(x.size):
            for j in range(i + 1):
                total += first[j]
        second = np.cos(x)
        return total + second[0]

    x = np.linspace(0.1, 1, 5)
    np.testing.assert_allclose(irad.grad(f)(x), np.cos(x) * np.arange(5, 0, -1) - np.sin(x) * (np.arange(5) == 0))


@pytest.mark.parametrize(("place", "dtype"), [(17, np.float64), pytest.param(39, np.float32, marks=pytest.mark.long)])
def test_zero_times_infinity_is_found_anywhere_in_a_gradient_that_is_stored_once(place, dtype):
    @njit
    def roots(x, weights):
        total = 0.0
        for i in range(1, x.size):
            total += weights[i] * math.sqrt(x[i]) + x[i - 1]
        return total

    gradient, (x, weights) = irad.grad(roots), np.ones((2, 40), dtype)
    assert gradient(x[:0], weights).size == 0
    want = gradient(x, weights)
    assert want.tolist() == [1, *[1.5] * 38, 0.5]
    x[place] = weights[place] = 0
    want[place] -= 0.5
    assert gradient(x, weights).tolist() == want.tolist()


@pytest.mark.long
def test_under_a_limit_sums_of_sums_need_no_tape_and_a_long_recurrence_is_still_cut():
    @njit
    def both(x, steps):
        u, total = x.copy(), 0.0
        for _ in range(steps):
            for i in range(u.size):
                u[i] = math.sin(u[i])
        for i in range(u.size):
            for j in range(i):
                total += math.exp(-u[i] * x[j])
        for i in range(x.size):
            level = x[i]
            for _ in range(100 * steps * (i == 0)):
                level = math.sin(level)
            total += level
        return total

    x = np.linspace(0.5, 1.5, 200)
    value, gradient = irad.value_and_grad(both, tape_limit="200kB")(x, 500)
    assert value == both(x, 500)
    want = [np.imag(on_complex_numbers(x + 1e-30j * (np.arange(200) == n), 500)) * 1e30 for n in (0, 1, 199)]
    np.testing.assert_allclose(gradient[[0, 1, 199]], want, rtol=1e-9)


def on_complex_numbers(x, steps):
    u, level = x, x[0]
    for _ in range(steps):
        u = np.sin(u)
    for _ in range(100 * steps):
        level = np.sin(level)
    return np.tril(np.exp(-np.outer(u, x)), -1).sum() + level + x[1:].sum()

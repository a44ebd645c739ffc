"""Warm starts under tests that take no norm, and tests that lie in other functions."""

import math

import numpy as np
import pytest
from numba import njit
from support import close, refused

import irad
from irad.passes.importer import prepare

B = np.array([1.0, -2.0, 0.5])
STARTS = [np.zeros(3), B / 2, B / 2 + 1e-11, B / 2 - 1e-9, B / 2 + 1e-6]


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def keep_as_call(name, monkeypatch):
    """Gives the functions that this has kept from being inlined."""
    kept = set()

    def too_large(defined, root):
        kept.update(each for each in defined if f"{len(name)}{name}" in each and "3cpython" not in each)
        return kept

    monkeypatch.setattr(prepare, "_not_inlined", too_large)
    return kept


def running_extremes(r, tolerance):
    high, low = -np.inf, np.inf
    for each in r:
        high, low = max(high, each), min(low, each)
    return high < tolerance and low > -tolerance


@pytest.mark.parametrize(
    "is_small",
    [
        lambda r, tolerance: max(r.max(), -r.min()) < tolerance,
        long(lambda r, tolerance: r.max() < tolerance and r.min() > -tolerance),
        long(lambda r, tolerance: -1e-12 < r[0] < 1e-12),
        long(running_extremes),
    ],
)
def test_a_norm_without_abs(is_small):
    is_small = njit(is_small)

    def halve(b, start, tolerance):
        u = start.copy()
        for _ in range(200):
            r = 2 * u - b
            if is_small(r, tolerance):
                break
            u -= 0.4 * r
        return u.sum()

    both, plain = irad.value_and_grad(halve), njit(halve)
    for start in STARTS:
        value, slopes = both(B, start, 1e-12)
        assert value == plain(B, start, 1e-12)
        close(slopes, np.full(3, 0.5), 1e-5)


@pytest.mark.parametrize("goes_on", [lambda r, size: max(r, -r) > size, long(lambda r, size: r > size or r < -size)])
def test_a_number_between_two_bounds(goes_on):
    goes_on = njit(goes_on)

    def halve(b, x, tolerance):
        while goes_on(2 * x - b, tolerance):
            x -= 0.4 * (2 * x - b)
        return x

    gradient = irad.grad(halve)
    close([gradient(1.0, start[0], 1e-12) for start in STARTS], [0.5] * len(STARTS), 1e-9)


@pytest.mark.parametrize(("floor", "is_signed"), [(0.0, True), long(0.0, False), long(1.0, True), long(1.0, False)])
def test_the_change_of_a_cost(floor, is_signed):
    def on_arrays(b, start):
        u, last = start.copy(), np.inf
        for _ in range(500):
            r = 2 * u - b
            cost = (r * r).sum() + floor
            if (last - cost if is_signed else abs(last - cost)) < 1e-14:
                break
            last = cost
            u -= 0.2 * r
        return u.sum()

    def on_numbers(b, start):
        x, y, last = start[0], start[1], np.inf
        for _ in range(500):
            cost = (2 * x - b[0]) ** 2 + (2 * y - b[1]) ** 2 + floor
            if (last - cost if is_signed else abs(last - cost)) < 1e-14:
                break
            x, y, last = x - 0.2 * (2 * x - b[0]), y - 0.2 * (2 * y - b[1]), cost
        return x + y

    for descend, expected in ((on_arrays, [0.5, 0.5, 0.5]), (on_numbers, [0.5, 0.5, 0])):
        both, plain = irad.value_and_grad(descend), njit(descend)
        for start in STARTS:
            value, slopes = both(B, start)
            assert value == plain(B, start)
            np.testing.assert_allclose(slopes, expected, atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("is_array", [False, True])
def test_the_closest_approach_is_an_event_and_keeps_the_slope_of_its_path(is_array):
    def on_numbers(speed):
        x, last = -1.0, np.inf
        for _ in range(100_000):
            distance = x * x + 100
            if last - distance < 1e-6:
                break
            x, last = x + 1e-4 * speed, distance
        return x

    def on_arrays(speed):
        x, last = np.array([-1.0, 10.0]), np.inf
        for _ in range(100_000):
            distance = (x * x).sum()
            if last - distance < 1e-6:
                break
            x[0] += 1e-4 * speed
            last = distance
        return x[0]

    value, slope = irad.value_and_grad(on_arrays if is_array else on_numbers)(1.3)
    close(slope, (value + 1) / 1.3, 1e-9)


@pytest.mark.long
def test_a_tolerance_in_a_function_that_is_not_inlined(monkeypatch):
    @njit
    def sweep(b, u):
        r = 2 * u - b
        u -= 0.4 * r
        return np.abs(r).max() < 1e-12

    def halve(b, start):
        u = start.copy()
        for _ in range(200):
            if sweep(b, u):
                break
        return u.sum()

    kept, gradient = keep_as_call("sweep", monkeypatch), irad.grad(halve)
    for start in STARTS:
        close(gradient(B, start), np.full(3, 0.5), 1e-5)
    assert kept


@pytest.mark.parametrize("order", ["forward over reverse", long("reverse over reverse")])
def test_a_second_derivative_of_a_loop_whose_residual_is_not_inlined(order, monkeypatch):
    """The call gives the loop several exits, and only the one that is taken may count."""

    @njit
    def residual(x, a):
        return math.sinh(x) - a

    def newton(a, x):
        value = residual(x, a)
        while not abs(value) < 1e-13:
            x -= value / math.cosh(x)
            value = residual(x, a)
        return x

    kept = keep_as_call("residual", monkeypatch)
    product, twice = irad.hvp(newton), irad.grad(irad.grad(newton))
    for start in (3.0, math.asinh(0.7)):
        got = product(0.7, 1.0, start) if order == "forward over reverse" else twice(0.7, start)
        close(got, -0.7 / (1 + 0.7**2) ** 1.5)
    assert kept


@njit
def is_below(x, a, power):
    return a > 1.0 if power == 0 else is_below(x, a / x, power - 1)


@njit
def count_below(x, bound, start, stop):
    if stop - start == 1:
        return int(x[start] < bound)
    middle = (start + stop) // 2
    return count_below(x, bound, start, middle) + count_below(x, bound, middle, stop)


def cube_root(a):
    low, high = 0.0, 4.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if is_below(middle, a, 3) else (low, middle)
    return low


def median(x):
    low, high = -4.0, 4.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if 2 * count_below(x, middle, 0, x.size) < x.size else (low, middle)
    return low


@pytest.mark.parametrize(("search", "point", "line"), [(cube_root, 2.0, "a > 1.0"), long(median, B + 0.01, "< bound")])
def test_a_search_that_compares_in_a_recursive_function_is_refused(search, point, line):
    with refused("narrows a search", line):
        irad.grad(search)(point)


@pytest.mark.long
def test_such_a_search_that_ends_on_its_bound_is_not():
    assert irad.grad(cube_root)(100.0) == 0


def decay(y, duration):
    t, step = 0.0, 1e-3
    while t < duration:
        step = min(step, duration - t)
        first = -y
        second = -(y + step * first)
        error = np.sqrt(np.mean((0.5 * step * (second - first) / (1e-8 + 1e-6 * np.abs(y))) ** 2))
        if error <= 1:
            t, y = t + step, y + 0.5 * step * (first + second)
        step *= min(4.0, 0.9 / math.sqrt(error + 1e-300))
    return y


@pytest.mark.long
@pytest.mark.parametrize("is_inlined", [True, False])
def test_an_ode_solver_that_is_called_in_several_places(is_inlined, monkeypatch):
    solve, kept = njit(decay), is_inlined or keep_as_call("decay", monkeypatch)
    apart = irad.grad(lambda y: solve(y[:1].copy(), 2.0)[0] + solve(y[1:].copy(), 2.0)[0])
    close(apart(np.ones(2)), np.full(2, math.exp(-2)), 1e-4)
    for y in ([1.0, 1e-12], [1e-12, 1.0]):
        with refused("below the tolerance", "error <= 1"):
            apart(np.array(y))

    def in_turn(y):
        first = solve(y, 20.0)
        return y[0] + first[0] + solve(first, 2.0)[0]

    close(irad.grad(in_turn)(np.ones(1)), np.ones(1), 1e-5)
    assert kept

"""A search that hits its answer exactly, and a test with branches or loops of its own that skips a solver."""

import math
from contextlib import nullcontext

import numpy as np
import pytest
from numba import njit
from support import close, leaks, refused

import irad

SQUARES = (4.0, 1.0, 2.25, (1 + 2**-10) ** 2, 2.0)
"""A midpoint of [0, 4] is the root of all but the last."""
A = np.array([4.0, 2.0, 3.0])
ROOT = np.sqrt(A)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


STOPS = [
    lambda x, a, tolerance: abs(x * x - a) < tolerance,
    lambda x, a, tolerance: np.isclose(x * x, a, tolerance, 0.0),
    long(lambda x, a, tolerance: abs(x * x - a) < 1e-13 * (1 + abs(x))),
    long(lambda x, a, tolerance: tolerance * a > abs(x * x - a)),
    long(lambda x, a, tolerance: (x * x - a) ** 2 < tolerance**2),
    long(lambda x, a, tolerance: -tolerance < x * x - a < tolerance),
    long(lambda x, a, tolerance: x * x - a == 0),
]


def bisection(stops):
    def root(a, tolerance):
        low, high = 0.0, 4.0
        for _ in range(60):
            x = (low + high) / 2
            if stops(x, a, tolerance):
                break
            low, high = (x, high) if x * x - a < 0 else (low, x)
        return x

    return root


@pytest.mark.parametrize("stops", [*STOPS, lambda x, a, tolerance: x * a > 1e6])
def test_a_stopping_test_is_not_the_equation_of_a_search(stops):
    gradient = irad.grad(bisection(njit(stops)))
    close([gradient(a, 1e-12) for a in SQUARES], 0.5 / np.sqrt(SQUARES), 1e-9)


def test_a_size_is_the_equation_if_it_steers():
    def root(a):
        low, high = 0.0, 4.0
        for _ in range(60):
            x = (low + high) / 2
            if x * a > 1e6:
                break
            low, high = (x, high) if math.hypot(x, 1.0) < a else (low, x)
        return x

    close(irad.grad(root)(2.0), 2 / math.sqrt(3), 1e-9)


def test_a_target_is_not_the_equation_of_a_search_for_a_minimum():
    def lowest(a):
        low, high = 0.0, 4.0
        for _ in range(80):
            left, right = (2 * low + high) / 3, (low + 2 * high) / 3
            at_left, at_right = math.exp(left) - a * left, math.exp(right) - a * right
            if at_left < -1e6:
                break
            low, high = (low, right) if at_left < at_right else (left, high)
        return low

    close(irad.grad(lowest)(2.0), 0.5, 1e-6)


@pytest.mark.parametrize("stops", STOPS)
def test_a_recursive_search_that_hits_its_answer_is_refused(stops):
    stops = njit(stops)

    @njit("f8(f8, f8, f8, f8)")
    def halve(a, tolerance, low, high):
        x = (low + high) / 2
        if stops(x, a, tolerance) or high - low < 1e-14:
            return x
        if x * x < a:
            return halve(a, tolerance, x, high)
        return halve(a, tolerance, low, x)

    gradient = irad.grad(lambda a: halve(a, 1e-12, 0.0, 4.0))
    for a in SQUARES:
        with refused("defroot"):
            gradient(a)
    assert gradient(100.0) == 0  # on its bound


def test_a_loop_on_numbers_that_is_skipped():
    def newton(a, x):
        count = 0
        while not np.isclose(x * x, a, 1e-12, 0.0) and count < 100:
            x, count = (x + a / x) / 2, count + 1
        return x

    gradient = irad.grad(newton)
    close([gradient(4.0, start) for start in (2.0, 2 + 1e-13, 3.0)], [0.25] * 3, 1e-9)


def each_is_small(u, a):
    for i in range(u.size):  # noqa: SIM110
        if abs(u[i] * u[i] - a[i]) > 1e-11:
            return False
    return True


def all_close(u, a):
    return np.allclose(u * u, a, 1e-11, 1e-11)


def all_below(u, a):
    return np.all(np.abs(u * u - a) < 1e-11)


def none_above(u, a):
    return not (np.abs(u * u - a) > 1e-11).any()


def zero_above(u, a):
    return np.count_nonzero(np.abs(u * u - a) > 1e-11) == 0


def newton_on_arrays(is_done):
    @njit
    def solve(a, start):
        u = start.copy()
        while not is_done(u, a):
            u = (u + a / u) / 2
        return u

    return solve


@pytest.mark.parametrize("is_done", [all_below, long(none_above)])
def test_a_loop_on_arrays_that_is_skipped(is_done):
    solve = newton_on_arrays(njit(is_done))
    both = irad.value_and_grad(lambda a, start: solve(a, start).sum())
    for start in (ROOT, ROOT + 1e-13, ROOT + np.array([0, 0, 1]), ROOT + 1):
        value, slopes = both(A, start)
        assert value == solve(A, start).sum()
        close(slopes, 0.5 / ROOT, 1e-7)
    assert not leaks(lambda: both(A, ROOT))


@pytest.mark.parametrize("is_done", [long(all_close), long(zero_above)])
def test_one_that_cannot_be_entered_is_refused(is_done):
    solve = newton_on_arrays(njit(is_done))
    gradient = irad.grad(lambda a, start: solve(a, start).sum())
    close(gradient(A, ROOT + 1), 0.5 / ROOT, 1e-7)
    with refused("has not converged"):
        gradient(A, ROOT)
    twice = irad.grad(lambda a, start: solve(a, solve(a, start)).sum())  # the start brings its derivative along
    close(twice(A, ROOT + 1), 0.5 / ROOT, 1e-7)


@pytest.mark.parametrize("is_done", [each_is_small, long(all_close), long(all_below), long(zero_above)])
def test_an_early_return_is_refused(is_done):
    is_done = njit(is_done)

    def solve(a, start):
        u = start.copy()
        if is_done(u, a):
            return u.sum()
        for _ in range(100):
            u = (u + a / u) / 2
            if np.abs(u * u - a).max() < 1e-11:
                break
        return u.sum()

    gradient = irad.grad(solve)
    close(gradient(A, ROOT + 1), 0.5 / ROOT, 1e-7)
    with refused("has not converged"):
        gradient(A, ROOT)


@pytest.mark.long
def test_a_check_of_the_input_is_no_stopping_test():
    def solve(a, other):
        if not np.allclose(a, other):
            return a.sum()
        u = np.ones(a.size)
        while np.abs(u * u - a).max() > 1e-11:
            u = (u + a / u) / 2
        return u.sum()

    gradient = irad.grad(solve)
    close(gradient(A, A.copy()), 0.5 / ROOT, 1e-7)
    close(gradient(A, A + np.array([0, 0, 1])), np.ones(3))


@pytest.mark.parametrize("is_same", [lambda a, b: np.array_equal(a, b), long(lambda a, b: (a == b).all())])
def test_a_loop_that_ends_when_no_entry_changes(is_same):
    is_same = njit(is_same)

    def halve(b, u):
        for _ in range(200):
            new = u - 0.4 * (2 * u - b)
            if is_same(new, u):
                break
            u = new
        return u.sum()

    gradient = irad.grad(halve)
    for b, start in ((A, 0 * A), (0 * A, 0 * A), (A, A / 2), (A, A / 2 + 1e-14)):
        close(gradient(b, start), np.full(3, 0.5), 1e-6)


@pytest.mark.parametrize(("is_zero", "goes_on"), [(lambda b: not b.any(), True), long(lambda b: np.all(b == 0), False)])
def test_a_solver_that_is_skipped_for_a_right_side_of_zeros(is_zero, goes_on):
    is_zero = njit(is_zero)

    def halve(b):
        u = np.zeros(b.size)
        if is_zero(b):
            return 0.0
        while np.abs(2 * u - b).max() > 1e-12:
            u -= 0.4 * (2 * u - b)
        return u.sum()

    gradient = irad.grad(halve)
    close(gradient(np.array([0.0, 1.0, 0.0])), np.full(3, 0.5), 1e-9)
    with nullcontext() if goes_on else refused("has not converged"):
        close(gradient(np.zeros(3)), np.full(3, 0.5), 1e-9)

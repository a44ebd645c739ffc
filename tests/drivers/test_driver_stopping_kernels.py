"""Solvers whose loop is in Python, and whose test or norm is in a kernel."""

import math

import numpy as np
import pytest
from numba import njit, prange
from support import close, refused

import irad

B = np.array([1.0, -2.0, 0.5])
REST = np.zeros(3)
HALF = np.full(3, 0.5)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def largest(u, b):
    found = 0.0
    for i in range(u.size):
        r = 2 * u[i] - b[i]
        u[i] -= 0.4 * r
        found = max(found, abs(r))
    return found


def squares(u, b):
    found = 0.0
    for i in prange(u.size):
        r = 2 * u[i] - b[i]
        u[i] -= 0.4 * r
        found += r * r
    return found


def by_norm(u, b):
    r = 2 * u - b
    u -= 0.4 * r
    return np.linalg.norm(r)


def last_of_twenty(u, b):
    size = 0.0
    for _ in range(20):
        r = 2 * u - b
        u -= 0.4 * r
        size = np.abs(r).max()
    return size


def check(solve, **options):
    gradient = irad.grad(irad.driver(solve), **options)
    close(gradient(B, REST), HALF, 1e-9)
    for b, start in ((REST, REST), (B, B / 2)):
        with refused("met its tolerance"):
            gradient(b, start)
        with refused("met its tolerance"):
            irad.jvp(irad.driver(solve))(b, B, start)


@pytest.mark.parametrize(
    ("sweep", "parallel"), [(largest, False), long(squares, False), long(squares, True), long(by_norm, False)]
)
def test_a_norm_that_is_zero(sweep, parallel):
    is_square, sweep = sweep is squares, njit(sweep, parallel=parallel)

    def solve(b, start):
        u = start.copy()
        while (math.sqrt(sweep(u, b)) if is_square else sweep(u, b)) / 2 > 1e-12:
            pass
        return u.sum()

    check(solve)


@pytest.mark.parametrize(
    "is_done",
    [
        lambda u, b: np.abs(2 * u - b).max() < 1e-12,
        long(lambda u, b: np.allclose(2 * u, b, 1e-12, 1e-12)),
        long(lambda u, b: not np.any(np.abs(2 * u - b) > 1e-12)),
    ],
)
def test_a_verdict(is_done):
    is_done = njit(is_done)

    def solve(b, u):
        while not is_done(u, b):
            u = u - 0.4 * (2 * u - b)
        return u.sum()

    check(solve)


@pytest.mark.parametrize("tape_limit", [None, long("1MB")])
def test_a_verdict_among_other_results(tape_limit):
    @njit
    def step(u, b, tolerance=1e-12):
        r = 2 * u - b
        return u - 0.4 * r, np.abs(r).max() < tolerance

    def solve(b, u):
        for _ in range(100):
            u, is_done = step(u, b)
            if is_done:
                break
        return u.sum()

    check(solve, tape_limit=tape_limit)


@pytest.mark.long
def test_a_kernel_that_prints_its_residual(capsys):
    @njit
    def is_done(u, b):
        size = np.abs(2 * u - b).max()
        print("residual", size)
        return size < 1e-12

    def solve(b, u):
        while not is_done(u, b):
            u = u - 0.4 * (2 * u - b)
        return u.sum()

    check(solve)
    capsys.readouterr()
    solve(B, REST)
    plain = capsys.readouterr().out
    irad.grad(irad.driver(solve))(B, REST)
    assert capsys.readouterr().out == plain


@pytest.mark.long
def test_only_the_last_sweep_of_a_kernel_counts():
    sweeps = njit(last_of_twenty)
    is_done = njit(lambda u, b: sweeps(u, b) < 1e-12)

    def solve(b):
        u = np.zeros(3)
        while not is_done(u, b):
            u[0] += 0.0
        return u.sum()

    close(irad.grad(irad.driver(solve))(REST), HALF, 1e-9)


def test_a_residual_that_is_zero_without_a_slope():
    sweep = njit(largest)

    @irad.driver
    def total(b):
        u, found = np.zeros(3), 0.0
        for time in range(3):
            while sweep(u, time * b) > 1e-12:
                pass
            found += u.sum()
        return found

    close(irad.grad(total)(B), 3 * HALF, 1e-9)


@pytest.mark.long
def test_the_status_of_a_whole_solver_is_no_residual():
    @njit
    def advance(u, b):
        target, size = u + b, np.inf
        for _ in range(100):
            r = 2 * u - target
            u -= 0.4 * r
            size = np.abs(r).max()
            if size < 1e-12:
                break
        return size < 1e-12

    @irad.driver
    def total(b):
        u = np.zeros(3)
        for _ in range(2):
            if not advance(u, b):
                break
        return u.sum()

    close(irad.grad(total)(B), np.full(3, 0.75), 1e-9)


def test_events_keep_the_slope_of_their_path():
    has_passed, is_near = njit(lambda x: x < 0.1), njit(lambda x: abs(x - 0.5) < 1e-9)

    @irad.driver
    def decay(x):
        count = 0
        for _ in range(40):
            x = x / 2
            is_special = is_near(x)
            if is_special:
                count += 1
            count += has_passed(x)
        return x * count

    close(irad.grad(decay)(1.0), 38 / 2**40)


def test_a_search_that_compares_in_a_kernel():
    is_below = njit(lambda x, a: x * x < a)

    @irad.driver
    def root(a):
        low, high = 0.0, 4.0
        while high - low > 1e-9:
            x = (low + high) / 2
            low, high = (x, high) if is_below(x, a) else (low, x)
        return x

    for a in (2.0, 4.0, 2.25):
        with refused("narrows"):
            irad.grad(root)(a)
    assert irad.grad(root)(100.0) == 0  # on its bound


def test_a_kernel_with_a_verdict_as_the_whole_driver():
    slope, verdict = irad.grad(irad.driver(njit(lambda x: (x * x, abs(x) < 1e-9))), has_aux=True)(3.0)
    assert (slope, verdict) == (6.0, False)

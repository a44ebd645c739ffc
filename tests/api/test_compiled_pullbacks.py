"""`vjp` and its pullbacks in compiled code, and under another derivative."""

import math

import numpy as np
import pytest
from numba import njit, objmode, prange
from support import close, leaks, refused

import irad

long = pytest.mark.long
X, C = np.array([0.5, 2.0]), np.array([1.0, -2.0, 0.25])


@njit
def curve(x):
    return np.array([x[0] * x[1], math.sin(x[0]), x[1] ** 3])


def slopes(x):
    return np.array([[x[1], x[0]], [math.cos(x[0]), 0], [0, 3 * x[1] ** 2]])


def curvature(x, c):
    """The Hessian of `c @ curve(x)`."""
    return np.array([[-c[1] * math.sin(x[0]), c[0]], [c[0], 6 * c[2] * x[1]]])


record = irad.vjp(curve)


@njit
def pulled(x, c):
    """It spoils its point between the sweeps, and pulls twice."""
    point = x.copy()
    _, pullback = record(point)
    point[:] = 7.0
    return pullback(3 * c) - pullback(2 * c)


def test_many_pulls_after_the_argument_has_changed():
    close(pulled(X, C), C @ slopes(X))
    assert leaks(lambda: pulled(X, C)) == 0


def test_forward_over_a_pullback():
    dx, dc = np.array([1.0, 3.0]), np.array([0.5, 0.0, 2.0])
    push = irad.jvp(pulled, (0, 1))
    close(push(X, C, (dx, dc))[1], curvature(X, C) @ dx + dc @ slopes(X))
    assert leaks(lambda: push(X, C, (dx, dc))) == 0


def test_reverse_over_a_pullback():
    w = np.array([1.0, 3.0])
    gradient = irad.grad(njit(lambda x, c, w: (pulled(x, c) * w).sum()), (0, 1))
    dx, dc = gradient(X, C, w)
    close(dx, curvature(X, C) @ w)
    close(dc, slopes(X) @ w)
    assert leaks(lambda: gradient(X, C, w)) == 0


def test_pullbacks_cross_between_python_and_compiled_code():
    make, call = njit(lambda x: record(x)[1]), njit(lambda pullback, c: pullback(c))
    close(make(X)(list(C)), C @ slopes(X))
    close(call(record(X)[1], np.array([1, 0, 0])), slopes(X)[0])
    close(call(record(X)[1], 0), [0, 0])
    with refused("differs from the result in shape"):
        call(record(X)[1], np.ones(2, int))
    with refused("does not fit"):
        call(record(X)[1], 1)


def test_compiled_callers_follow_later_rules_and_old_pullbacks_are_refused():
    rounded = njit(lambda x: np.rint(x))
    forward = irad.vjp(rounded)
    make, slope = njit(lambda x: forward(x)[1]), njit(lambda x: forward(x)[1](1.0))
    old = make(0.3)
    assert slope(0.3) == old(1.0) == 0.0
    irad.defvjp(rounded)(lambda x, result, cotangent: 2 * cotangent)
    assert slope(0.3) == make(0.3)(1.0) == 2.0
    with refused("has been given a rule since"):
        old(1.0)


@long
def test_a_plain_function_with_outputs_and_a_changing_variable():
    gain = 2.0

    def step(u, k):
        u[0] = gain * k * u[0] * u[1]
        return k * k

    forward = irad.vjp(step, ("u", "k"), out="u")

    @njit
    def slope(u, k):
        _, pullback = forward(u.copy(), k)
        du, dk = pullback((0, np.array([1.0, 0.0])))
        return du[0] + dk

    assert slope(X, 3.0) == 2 * 3 * 2 + 2 * 1
    gain = 4.0
    assert slope(X, 3.0) == 4 * 3 * 2 + 4 * 1
    close(irad.grad(slope)(X, 3.0), [4 * 2, 4 * 3 + 4 * 0.5])


@long
def test_a_list_of_pullbacks_steps_back_through_time():
    step = irad.vjp(njit(lambda x: math.sin(x)))

    @njit
    def slope(x, count):
        pullbacks = []
        for _ in range(count):
            x, pullback = step(x)
            pullbacks.append(pullback)
        cotangent = 1.0
        for number in range(count - 1, -1, -1):
            cotangent = pullbacks[number](cotangent)
        return cotangent

    x = 0.7
    close(slope(x, 2), math.cos(math.sin(x)) * math.cos(x))
    want = -math.sin(math.sin(x)) * math.cos(x) ** 2 - math.cos(math.sin(x)) * math.sin(x)
    close(irad.grad(slope)(x, 2), want)
    close(irad.jvp(slope)(x, 1.0, 2)[1], want)
    assert leaks(lambda: slope(x, 5)) == 0


@long
def test_threads_share_one_pullback():
    @njit(parallel=True)
    def rows(x, seeds):
        _, pullback = record(x)
        found = np.empty((len(seeds), 2))
        for n in prange(len(seeds)):
            found[n] = pullback(seeds[n])
        return found

    seeds = np.random.default_rng(0).normal(size=(2000, 3))
    close(rows(X, seeds), seeds @ slopes(X))


@long
@pytest.mark.parametrize("limit", [None, "1MB"])
def test_draws_and_prints_happen_once(limit, capfd):
    @njit
    def noisy(x):
        print("ran")
        if limit is None:
            with objmode():
                print("once")
        return np.random.random() * x**3

    forward = irad.vjp(noisy, tape_limit=limit)

    @njit
    def slope(x):
        np.random.seed(1)
        _, pullback = forward(x)
        return pullback(1.0) + np.random.random() * x

    first, second = np.random.RandomState(1).random(2)
    close(slope(2.0), 12 * first + 2 * second)
    close(irad.grad(slope)(2.0), 12 * first + second)
    assert capfd.readouterr().out == ("ran\n" if limit else "ran\nonce\n") * 2


@long
def test_a_pullback_from_outside_is_refused_inside_a_derivative():
    with refused("pullback"):
        irad.grad(njit(lambda c, pullback: pullback(c).sum()))(C, record(X)[1])


@long
def test_a_rule_saves_a_pullback():
    f = njit(lambda x: curve(x))
    irad.defvjp(f, forward=lambda x: record(x))(lambda x, result, cotangent, saved: 2 * saved(cotangent))
    close(irad.grad(lambda x: (f(x) * C).sum())(X), 2 * C @ slopes(X))


@long
def test_the_transforms_of_one_function_capture_it_once(monkeypatch):
    from irad._capture import capture

    f, lowered, lower = njit(lambda x: x * x), [], capture.lower_again
    monkeypatch.setattr(capture, "lower_again", lambda *args: lowered.append(args[0].dispatcher) or lower(*args))
    assert (irad.grad(f)(3.0), irad.value_and_grad(f)(3.0), irad.vjp(f)(3.0)[1](1.0)) == (6, (9, 6), 6)
    assert lowered.count(f) == 1

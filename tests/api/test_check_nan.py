"""`check_nan=True` names the operation at which a derivative stopped being finite."""

import math
import re

import numpy as np
import pytest
from numba import njit
from support import close, leaks, refused

import irad

long = pytest.mark.long


def shown(*texts):
    return refused(*map(re.escape, texts))


@njit
def angle(c):
    return math.acos(c)


@njit
def energy(x):
    total = 0.0
    for value in x:
        total += (angle(value) - 1.0) ** 2
    return total


def test_an_infinite_slope_is_shown_with_its_operands_and_callers():
    checked = irad.grad(energy, check_nan=True)
    close(checked(np.array([0.0])), [2 - math.pi])
    with shown("slope of acos(-1.0)", "math.acos(c)", "(angle(value) - 1.0) ** 2"):
        checked(np.array([0.0, -1.0]))
    with shown("acos(2.0) is nan", "math.acos(c)"):
        checked(np.array([0.0, 2.0]))

    def fail():
        with shown("acos"):
            checked(np.array([1.0]))

    assert leaks(fail) == 0


@long
def test_a_dropped_nan_is_not_blamed():
    def f(x):
        dropped = np.where(x > 0, np.log(x), 0.0)
        return (dropped + np.sqrt(x + 1) * x).sum()

    x = np.array([-0.5, -3.0], np.float32)
    with shown("sqrt(-2.0)", "np.sqrt(x + 1)"):
        irad.value_and_grad(f, check_nan=True)(x)
    with shown("sqrt(-2.0)"):
        irad.jvp(f, check_nan=True)(x, np.ones_like(x))


@long
def test_the_search_leaves_arguments_draws_and_prints_as_one_call_does(capfd):
    @njit
    def f(x):
        print("ran")
        x[0] -= 1.0 + 0 * np.random.random()
        return math.sqrt(x[0])

    seed, draw = njit(lambda: np.random.seed(3)), njit(lambda: np.random.random())
    x = np.ones(1)
    seed()
    with shown("slope of sqrt(0.0)"):
        irad.grad(f, check_nan=True)(x)
    assert x[0] == 0 and draw() == np.random.RandomState(3).random(2)[1]
    assert capfd.readouterr().out == "ran\n"


@long
def test_a_pullback_searches_at_the_point_of_its_call():
    x = np.array([0.0, 4.0])
    _, pullback = irad.vjp(njit(lambda x: np.sqrt(x)), check_nan=True)(x)
    x[:] = 9.0
    with shown("slope of sqrt(0.0)"):
        pullback(np.ones(2))
    close(pullback(np.array([0.0, 1.0])), [0, 0.25])


@long
def test_an_overflow_and_a_rule_are_named():
    @njit
    def f(x):
        large = math.exp(x)
        return x * (large - large)

    with shown("inf - inf is nan", "exp(1000.0) is inf"):
        irad.grad(f, check_nan=True)(1000.0)
    broken = njit(lambda x: x)
    irad.defvjp(broken)(lambda x, result, cotangent: cotangent * np.inf)
    with shown("the rule of this call", "2 * broken(x)"):
        irad.grad(lambda x: 2 * broken(x), check_nan=True)(1.0)

"""Branches at exact values whose sides call SciPy's special functions, against the smooth function's series."""

import math

import numpy as np
from support import close, refused

import irad
from irad._rules.library.special.cython_special import function as special

erf, gamma, j1, xlogy = map(special, ("erf", "gamma", "j1", "xlogy"))


def test_a_short_cut_gets_the_slope_of_the_special_function():
    def error_function(x):
        return 0.0 if x == 0 else erf(x)

    close(irad.grad(error_function)(0.0), 2 / math.sqrt(math.pi))


def test_a_skipped_term_gets_it_in_both_modes():
    def total(w, x):
        result = 0.0
        for i in range(w.size):
            if w[i] != 0:
                result += erf(w[i] * x[i])
        return result

    w, x = np.array([0.0, 0.5, 0.0]), np.array([1.0, 2.0, 3.0])
    slopes = 2 / math.sqrt(math.pi) * x * np.exp(-((w * x) ** 2))
    close(irad.grad(total)(w, x), slopes)
    close(irad.jvp(total)(w, np.ones(3), x)[1], slopes.sum())


def test_a_limit_with_the_wrong_slope_is_refused():
    def factorial(x):
        return 1.0 if x == 0 else x * gamma(x)

    gradient = irad.grad(factorial)
    close(gradient(1.0), 1 - np.euler_gamma)
    with refused("x == 0", "series"):
        gradient(0.0)


def test_a_limit_with_the_right_slope_and_a_guard_keep_their_path():
    def guarded(x):
        pattern = 0.5 if x[0] == 0 else j1(x[0]) / x[0]
        entropy = 0.0 if x[1] == 0 else xlogy(x[1], x[1])
        return pattern + entropy + (0.0 if x[2] == 0 else gamma(x[2]))

    assert not irad.grad(guarded)(np.zeros(3)).any()

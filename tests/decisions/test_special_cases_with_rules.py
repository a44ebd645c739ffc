"""Branches at exact values whose sides call functions with rules, against the smooth function's series."""

import math

import masking
import numpy as np
import pytest
from numba import njit, objmode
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


def test_a_short_cut_through_a_special_function_has_its_curvature():
    def shifted(x):
        return erf(1.0) if x == 0 else erf(1 + x)

    close(irad.hessian(shifted)(0.0), -4 / math.sqrt(math.pi) / math.e)
    assert irad.hessian(lambda x: 0.0 if x == 0 else erf(x))(0.0) == 0


@pytest.mark.long
def test_a_short_cut_past_a_linear_system_and_a_guard_against_a_singular_one():
    def implicit_step(t, a, b):
        if t == 0:
            return b.sum()
        return np.linalg.solve(np.eye(2) + t * a, b).sum()

    def guarded(t, a, b):
        return t if t == 0 else np.linalg.solve(t * a, b).sum()

    a, b = np.array([[1.0, 2.0], [3.0, 5.0]]), np.array([1.0, 2.0])
    close(irad.grad(implicit_step)(0.0, a, b), -(a @ b).sum())
    assert irad.grad(guarded)(0.0, a, b) == 1


@pytest.mark.long
def test_a_rotation_by_no_angle_is_refused():
    with refused("if angle == 0:", "series"):
        irad.grad(masking.rotated)(np.zeros(3), np.ones(3))


def with_rule(function, slope):
    compiled, slope = njit(function), njit(slope)
    irad.defvjp(compiled)(lambda x, result, cotangent: cotangent * slope(x))
    return compiled


def test_special_cases_beside_the_users_own_rules():
    growth = with_rule(lambda x: math.expm1(x), lambda x: math.exp(x))
    wave = with_rule(lambda x: math.sin(x), lambda x: math.cos(x))
    inverse = with_rule(lambda x: 1 / x, lambda x: -1 / x**2)

    def cases(x):
        short_cut = 0.0 if x[0] == 0 else growth(2 * x[0])
        right_limit = 1.0 if x[1] == 0 else wave(x[1]) / x[1]
        pole = 0.0 if x[2] == 0 else inverse(x[2])
        wrong_limit = 1.0 if x[3] == 0 else growth(x[3]) / x[3]
        return short_cut + right_limit + pole + wrong_limit

    gradient = irad.grad(cases)
    close(gradient(np.array([0.0, 0.0, 0.0, 1.0])), [2, 0, 0, 1])
    with refused("wrong_limit = ", "series"):
        gradient(np.zeros(4))


def test_nested_special_cases_beside_a_rule():
    wave = with_rule(lambda x: math.sin(x), lambda x: math.cos(x))

    def product(x):
        return 0.0 if x[0] == 0 or x[1] == 0 else wave(x[0]) * wave(x[1])

    gradient = irad.grad(product)
    close(gradient(np.array([1.0, 2.0])), [math.cos(1) * math.sin(2), math.sin(1) * math.cos(2)])
    close(gradient(np.array([1.0, 0.0])), [0, math.sin(1)])
    with refused("in product", "series"):
        gradient(np.array([0.0, 1.0]))


@pytest.mark.long
def test_a_mixed_derivative_behind_two_zeros_is_not_dropped():
    wave = with_rule(lambda x: math.sin(x), lambda x: math.cos(x))
    irad.defjvp(wave)(lambda x, result, tangent: tangent * math.cos(x))
    along = irad.hvp(lambda t, u: 0.0 if t == 0 or u == 0 else wave(t) * wave(u), (0, 1))
    close(along(1.0, 2.0, (1.0, 0.0)), [-math.sin(1) * math.sin(2), math.cos(1) * math.cos(2)])
    with refused("t == 0"):
        along(0.0, 0.0, (1.0, 0.5))


def test_a_special_case_beside_foreign_code_is_refused_unless_that_is_pure():
    def function_with(pure):
        @njit
        def growth(x):
            with objmode(y="float64"):
                y = math.expm1(x)
            return y

        irad.defvjp(growth, pure=pure)(lambda x, result, cotangent: cotangent * (result + 1))
        return lambda x: 0.0 if x == 0 else growth(x)

    assert irad.grad(function_with(pure=True))(0.0) == 1
    with refused("x == 0", "pure=True"):
        irad.grad(function_with(pure=False))(0.0)

"""Derivatives of derivatives, against values worked out by hand."""

import ctypes
import itertools
import math

import numpy as np
import pytest
from numba import njit
from numba.typed import List
from support import close, leaks, product, refused

import irad
from irad import grad, hessian, hvp, jvp

X, HESSIAN = np.array([2.0, 3.0, 5.0]), np.array([[0, 5, 3], [5, 0, 2], [3, 2, 0]])


def test_any_order_and_mix_of_modes():
    slope = jvp(grad(lambda x: math.sin(2 * x)))
    close(grad(grad(lambda x: slope(x, 1.0)[1]))(0.3), 16 * math.sin(0.6))


def test_hessian_products():
    close(hvp(product)(X, tangent=X), HESSIAN @ X)
    assert leaks(lambda: hvp(product)(X, X)) == 0
    gradient = grad(product)
    close(grad(lambda x: (gradient(x) ** 2).sum())(X), 2 * HESSIAN @ [15, 10, 6])


def test_perturbations_stay_apart():
    inner = grad(lambda y, x: x * y * y)
    close(grad(lambda x: x * inner(x, x))(2.0), 24.0)


def test_a_cotangent_of_zero_still_has_a_derivative():
    def f(v):
        return v[0] * math.exp(v[1] * v[2]) + v[3] ** v[2] + math.sqrt(v[0]) ** 2 * 0.0

    close(
        hessian(f)(np.array([0.0, 1.0, 0.0, 2.0])),
        [[0, 0, 1, 0], [0] * 4, [1, 0, math.log(2) ** 2, 0.5], [0, 0, 0.5, 0]],
    )


def test_captured_variable_of_the_inner_function():
    omega = 2.0
    inner = grad(lambda x: math.sin(omega * x))
    close(grad(lambda x: omega * inner(x), "omega")(0.5), 4 * math.cos(1) - 2 * math.sin(1))


@njit
def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


@pytest.mark.long
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_recursion_and_growing_lists(mode):
    @njit
    def f(x):
        items, rows = [x[0]], List([x * x])
        for _ in range(20):
            items.append(items[-1])
            rows.append(rows[-1] * 1.0)
        return items[-1] * power(x[1], 3) + rows[-1][2] * items[1]

    close(irad.jacobian(grad(f), mode=mode)(X), [[0, 27, 10], [27, 36, 0], [10, 0, 4]])


def cube_with(reverse=False, forward=False, saving=False):
    """The rules are those of x**4, so that their use shows."""

    @njit
    def cube(x):
        return x**3

    if saving:
        irad.defvjp(cube, forward=lambda x: (cube(x), x * x))(lambda x, y, dy, square: 4 * square * x * dy)
    elif reverse:
        irad.defvjp(cube)(lambda x, y, dy: 4 * y * dy)
    if forward:
        irad.defjvp(cube)(lambda x, y, dx: 4 * x**3 * dx)
    return njit(lambda x: x[0] * cube(x)[1])


@pytest.mark.parametrize(
    "rules, second",
    [
        ({"reverse": True, "forward": True}, 16 * 8),  # the rule's `y` has the rule's slope
        pytest.param({"reverse": True}, 16 * 8, marks=pytest.mark.long),
        pytest.param({"forward": True}, 12 * 4, marks=pytest.mark.long),
        pytest.param({"saving": True}, 12 * 4, marks=pytest.mark.long),
    ],
)
def test_hessian_through_the_rules_that_exist(rules, second):
    second_derivative = hessian(cube_with(**rules))
    close(second_derivative(np.array([3.0, 2.0])), [[0, 32], [32, 3 * second]])
    close(second_derivative(np.array([0.0, 2.0])), [[0, 32], [32, 0]])


@pytest.mark.long
def test_rules_of_numbers_and_in_place_rules():
    @njit
    def exponential(x):
        return math.exp(x)

    @njit
    def square(x):
        x *= x

    irad.defvjp(exponential)(lambda x, y, dy: y * dy)
    irad.defvjp(square, out="x")(lambda x, y, dy: 2 * x * dy)

    @njit
    def f(x):
        y = np.full(1, exponential(x))
        square(y)
        return y[0]

    close(grad(grad(grad(f)))(0.5), 8 * math.e)
    with refused("no rule in forward mode", "defjvp"):
        hvp(f)(0.5, 1.0)


@pytest.mark.long
def test_a_forward_function_runs_again_with_the_same_draws_or_is_refused():
    def noisy_square(draw):
        @njit
        def forward(x):
            noise = draw()
            return x * x * noise, noise

        noisy = njit(lambda x: forward(x)[0])
        irad.defvjp(noisy, forward=forward)(lambda x, y, dy, noise: 2 * x * noise * dy)
        return noisy

    seed, draw = njit(lambda: np.random.seed(1)), njit(lambda: np.random.random())
    seed()
    expected = [2 * draw(), draw()]
    seed()
    close([grad(grad(noisy_square(draw)))(1.0), draw()], expected)
    counter = itertools.count(1)
    count = ctypes.CFUNCTYPE(ctypes.c_double)(lambda: next(counter))
    with refused("saves something else"):
        grad(grad(noisy_square(count)))(1.0)

"""`check_grad` passes right derivatives, and notices planted mistakes."""

import math

import numpy as np
import pytest
from numba import njit
from support import close, product, square_into, vector

from irad import check_grad, defvjp

long = pytest.mark.long


def test_right_derivatives_pass_on_copies():
    out, x = np.zeros(3), np.array([1.0, 0.0, 3.0])
    check_grad(square_into, out, x, out="out")
    check_grad(product, x)
    close([out, x], [[0, 0, 0], [1, 0, 3]])


@long
@pytest.mark.parametrize(
    "function, args",
    [
        (lambda x: math.log(x), (1e-9,)),
        (lambda x: math.sin(x), (1e3,)),
        (lambda x: 1e6 + 1e-3 * x * x, (0.3,)),
        (lambda x: np.tanh(x), (vector(300).astype(np.float32),)),
        (lambda z, n: (z * z * n, n), (1 + 2j, 3)),
        (lambda p: p["k"] * p["w"], ({"k": 2.0, "w": np.ones(2), "n": 1},)),
        (lambda x, rng: x * rng.random(), (2.0, np.random.default_rng(0))),
        (lambda x, *rest: x * rest[0] * rest[1], (2.0, 3.0, 5.0)),
        (lambda x, empty: x * x + empty.sum(), (2.0, np.empty(0))),
    ],
)
def test_awkward_inputs_pass(function, args):
    check_grad(function, *args)


@njit
def flawed(x, k, error, entry):
    return k * x[0] + (x * x).sum()


@defvjp(flawed)
def _(x, k, error, entry, result, cotangent):
    gradient = 2 * x
    gradient[0] += k
    gradient[entry] *= 1 + error
    return cotangent * gradient, cotangent * x[0], None, None


@pytest.mark.parametrize("error", [1e-4, -1.0, np.nan, np.inf])
def test_mistake_is_named_with_its_argument_and_entry(error):
    check_grad(flawed, vector(), 2.0, 0.0, 4, wrt=("k", "x"))
    with pytest.raises(AssertionError, match=r"flawed with respect to `x` is off; worst at entry \[4\]"):
        check_grad(flawed, vector(), 2.0, error, 4, wrt=("k", "x"))


def test_mistake_outside_the_sample_of_a_large_argument():
    for entry in (17, 1500):
        with pytest.raises(AssertionError, match="`x` is off"):
            check_grad(flawed, vector(2000), 2.0, 0.1, entry, wrt=("k", "x"))


def test_nothing_to_check_is_an_error():
    with pytest.raises(AssertionError, match="returns no floats; name the arguments that it writes"):
        check_grad(square_into, np.zeros(2), np.ones(2))
    with pytest.raises(AssertionError, match="no argument holds floats"):
        check_grad(lambda n: 0.5 * n, 3)

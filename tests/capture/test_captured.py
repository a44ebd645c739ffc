"""Derivatives with respect to captured variables and globals."""

import math
from collections import namedtuple
from types import ModuleType

import numba
import numpy as np
import pytest
from numba import njit
from support import close, refused

import irad
from irad import Active, Duplicated, Reverse, autodiff, grad, make_zero

long = pytest.mark.long
OMEGA, X = np.array([3.0, 5.0]), np.array([1.0, 2.0])


def sine_series(omega, gain, count=2):
    @njit
    def series(y, x):
        for i in range(count):
            y[i] = gain * math.sin(omega[i] * x[i])

    return series


def test_duplicated_closure_accumulates():
    series = sine_series(OMEGA, 2.0)
    shadow, dx = make_zero(series), np.zeros(2)
    assert vars(shadow).keys() == {"omega", "gain"}
    for _ in range(2):
        autodiff(Reverse, Duplicated(series, shadow), Duplicated(np.zeros(2), np.ones(2)), Duplicated(X, dx))
    close(shadow.omega, 4 * X * np.cos(OMEGA * X))
    close(shadow.gain, 2 * np.sin(OMEGA * X).sum())
    close(dx, 4 * OMEGA * np.cos(OMEGA * X))


def test_pullback_to_a_captured_array():
    pullback = irad.vjp(sine_series(OMEGA, 2.0), "omega", out="y")(np.zeros(2), X)[1]
    for _ in range(2):
        close(pullback(np.ones(2)), 2 * X * np.cos(OMEGA * X))


GRAVITY = 9.0


@njit
def weight(mass):
    return mass * GRAVITY


def test_global_that_a_callee_reads_too():
    f = njit(lambda mass: weight(mass) * GRAVITY)
    assert grad(f, ("GRAVITY", "mass"))(2.0) == (36.0, 81.0)
    assert grad(f)(2.0) == 81.0


@long
def test_global_of_another_module_that_is_also_read_as_its_attribute():
    physics = ModuleType("physics")
    exec("G = 9.0\ndef weight(mass): return mass * G", vars(physics))
    physics.weight = njit(physics.weight)
    assert grad(lambda mass: physics.weight(mass) * physics.G, "G")(2.0) == 36.0


def scaled_by(k, **options):
    return njit(lambda x: k * x, **options)


@pytest.mark.parametrize("inline", [pytest.param("never", marks=long), "always"])
def test_other_variable_of_the_same_name_stays_constant(inline):
    k, other = 3.0, scaled_by(5.0, inline=inline)
    assert grad(lambda x: k * other(x), "k")(2.0) == 10.0


@long
def test_name_that_two_callees_capture_is_refused():
    first, second = scaled_by(3.0), scaled_by(5.0)
    with refused("several variables named `k`"):
        grad(lambda x: first(x) * second(x), "k")(2.0)


@njit(inline="always")
def inlined_weight(mass):
    return mass * GRAVITY


@numba.vectorize
def vectorized_weight(mass):
    return mass * GRAVITY


@numba.extending.register_jitable
def jitable_weight(mass):
    return mass * GRAVITY


@numba.experimental.jitclass([("mass", numba.float64)])
class Body:
    def __init__(self, mass):
        self.mass = mass

    def weight(self):
        return self.mass * GRAVITY


@numba.extending.register_jitable(inline="always")
def inlined_jitable_weight(mass):
    return mass * GRAVITY


@numba.stencil
def stencil_weight(mass):
    return mass[0] * GRAVITY


@njit
def weights(mass):
    yield mass * GRAVITY


@long
@pytest.mark.parametrize(
    "f",
    [
        lambda mass: GRAVITY * inlined_weight(mass),
        lambda mass: GRAVITY * vectorized_weight(mass),
        lambda mass: GRAVITY * jitable_weight(mass),
        lambda mass: GRAVITY * inlined_jitable_weight(mass),
        lambda mass: GRAVITY * Body(mass).weight(),
        lambda mass: GRAVITY * stencil_weight(np.full(1, mass))[0],
        lambda mass: GRAVITY * next(weights(mass)),
        lambda mass: GRAVITY * sum([mass * GRAVITY for _ in range(1)]),
        lambda mass: GRAVITY * (np.full(1, mass) * GRAVITY)[0],
        lambda mass: GRAVITY * (lambda: mass * GRAVITY)(),
    ],
)
def test_global_is_followed_into_every_kind_of_callee(f):
    assert grad(f, "GRAVITY")(2.0) == 36.0


@long
def test_tuples_complex_numbers_and_strided_arrays():
    Pair = namedtuple("Pair", "k w")
    pair, z, column = Pair(2.0, np.array([3.0])), 1 + 2j, np.arange(6.0).reshape(3, 2)[:, 1]
    dpair, dz, dcolumn = grad(lambda: pair.k * pair.w[0] + (z * z).real + column[1] ** 2, ("pair", "z", "column"))()
    assert (dpair.k, dpair.w[0], dz) == (3.0, 2.0, 2 - 4j)
    close(dcolumn, [0, 6, 0])


@long
def test_captured_tuple_with_a_constant_index():
    coefficients = (2.0, 3.0)
    assert grad(lambda x: coefficients[0] * x + coefficients[1] ** 2, "coefficients")(5.0) == (5.0, 6.0)


@long
def test_large_captured_array():
    table = np.full(200_000, 3.0)
    gradient = grad(lambda k: table[k] ** 2, "table")(7)
    assert gradient[7] == gradient.sum() == 6.0


def test_changed_variable_is_refused():
    omega, k = np.array([2.0]), 3.0
    f = njit(lambda x: omega[0] ** 2 * x * k)
    assert grad(f, ("omega", "k"))(1.0) == (12.0, 4.0)
    omega -= 0.5
    with refused("`omega` has changed since Numba froze it", "as an argument"):
        grad(f, ("omega", "k"))(1.0)
    k = 4.0
    with refused("`k` has changed"):
        irad.vjp(f, "k")(1.0)


@long
def test_variable_that_changed_before_the_first_derivative_is_refused():
    omega, k = np.array([2.0]), 3.0
    functions = {"omega": njit(lambda x, i=0: omega[i] * x), "k": njit(lambda x: k * x)}
    assert [f(1.0) for f in functions.values()] == [2.0, 3.0]
    omega[0], k = 5.0, 7.0
    for name, f in functions.items():
        with refused(f"`{name}` has changed"):
            grad(f, name)(1.0)


@long
def test_recompiling_takes_the_new_value():
    k = 3.0
    f = njit(lambda x: k * k * x)
    assert grad(f, "k")(1.0) == 6.0
    k = 4.0
    f.recompile()
    assert grad(f, "k")(1.0) == 8.0


def test_captured_integer_is_refused():
    with refused("`count`", "holds no floats"):
        irad.vjp(sine_series(OMEGA, 2.0), "count", out="y")(np.zeros(2), X)


@long
def test_function_with_a_rule_cannot_hide_the_variable():
    inner = njit(lambda x: x * GRAVITY)
    irad.defvjp(inner)(lambda x, result, cotangent: cotangent * GRAVITY)
    outer = njit(lambda x: inner(x) * GRAVITY)
    assert autodiff(Reverse, outer, Active(1.0)) == (81.0,)
    with refused("reads `GRAVITY`", "as an argument"):
        grad(outer, "GRAVITY")(1.0)


@long
def test_check_grad_says_that_it_cannot_move_a_captured_variable():
    with refused("names no parameter"):
        irad.check_grad(weight, 2.0, wrt="GRAVITY")

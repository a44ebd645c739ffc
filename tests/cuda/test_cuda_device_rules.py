"""Custom rules of the functions that kernels call. Most rules here are not the true derivative, so that they show."""

import math

import numba
import numpy as np
import pytest
from numba import cuda, njit
from numpy.testing import assert_allclose

import irad
from bench.cuda_registers import assemble
from irad import Duplicated, Forward, IradError, Reverse

pytestmark = pytest.mark.usefixtures("device")
X = np.array([0.5, 1.25, 3.0])


def derivative(mode, kernel, *constants, x=X):
    """Of the sum of `y`, or of each entry, for a kernel that takes `y` and `x`."""
    dy, dx = (np.ones(x.size), np.zeros(x.size)) if mode is Reverse else (np.zeros(x.size), np.ones(x.size))
    irad.autodiff(mode, kernel[1, x.size], Duplicated(np.zeros(x.size), dy), Duplicated(x.copy(), dx), *constants)
    return dx if mode is Reverse else dy


def applying(function):
    @cuda.jit
    def kernel(y, x):
        i = cuda.grid(1)
        y[i] = function(x[i])

    return kernel


def test_a_rule_gets_the_whole_cotangent_in_each_iteration():
    @cuda.jit(device=True)
    def clipped(v, limit=2.0):
        return v

    @cuda.jit
    def kernel(y, x, steps):
        i = cuda.grid(1)
        v = x[i]
        for _ in range(steps):
            v = 0.75 * clipped(v) ** 2
        y[i] = v

    assert_allclose(derivative(Reverse, kernel, 1), 1.5 * X)
    irad.defvjp(clipped)(lambda v, limit, result, cotangent: (min(cotangent, limit), None))
    assert_allclose(derivative(Reverse, kernel, 2), np.minimum(np.minimum(1.125 * X**2, 2) * 1.5 * X, 2))
    with pytest.raises(IradError, match=r"(?s)clipped\(v\) \*\* 2.*defjvp"):
        derivative(Forward, kernel, 1)
    signature = tuple(map(numba.typeof, (X, X, 1)))
    assert assemble(irad.cuda.compile_ptx(kernel, signature, (0, 1)), (8, 0)).spilled_bytes == 0


def test_tuples_tables_and_single_precision_in_both_modes():
    @cuda.jit(device=True)
    def look_up(table, pair, flag):
        place = int(pair[0])
        return table[place] * pair[1], place, np.float32(pair[0]), flag

    @irad.defvjp(look_up, wrt="pair")
    def _(table, pair, flag, result, cotangent):
        return 7 * cotangent[2] * result[3], table[result[1]] * cotangent[0]

    @irad.defjvp(look_up)
    def _(table, pair, flag, result, dtable, dpair, dflag):
        return table[result[1]] * dpair[1], None, 7 * dpair[0] * flag, None

    @cuda.jit
    def kernel(y, x, table):
        i = cuda.grid(1)
        value, place, single, _ = look_up(table, (x[i], x[i] ** 2), i > 0)
        y[i] = value + place * single

    table, places = np.array([2.0, 3.0, 5.0, 7.0]), X.astype(int)
    for mode in (Reverse, Forward):
        assert_allclose(derivative(mode, kernel, table), table[places] * 2 * X + 7 * places)
        with pytest.raises(IradError, match=r"each differentiated argument|tangent of an array"):
            derivative(mode, kernel, Duplicated(table, np.ones(4)))


def test_the_rule_of_a_cpu_function_and_a_cotangent_of_zero():
    @njit
    def root(v):
        return math.sqrt(v)

    irad.defvjp(root)(lambda v, result, cotangent: (cotangent / result,))
    kernel = applying(cuda.jit(device=True)(lambda v: root(v) * (v > 0)))
    assert_allclose(derivative(Reverse, kernel, x=np.array([0.0, 4.0])), [0, 0.5])


def test_derivatives_inside_a_kernel_follow_rules_to_second_order():
    @cuda.jit(device=True)
    def wave(v):
        return math.sin(v)

    irad.defvjp(wave)(lambda v, result, cotangent: cotangent * result * v)
    irad.defjvp(wave)(lambda v, result, dv: dv * result * v)
    kernel, y = applying(irad.grad(wave)), np.zeros(3)
    irad.cuda.launch(kernel[1, 3], y, X)
    assert_allclose(y, np.sin(X) * X)
    for mode in (Reverse, Forward):
        assert_allclose(derivative(mode, kernel), np.sin(X) * (X**2 + 1))


def test_rules_that_device_code_cannot_follow_are_refused():
    @cuda.jit(device=True)
    def scale(y, i, v):
        y[i] = 2 * v

    @cuda.jit
    def writes(y, x):
        scale(y, 0, x[0])

    irad.defvjp(scale, out="y")(lambda y, i, v, result, cotangent: (None, None, cotangent[i]))
    with pytest.raises(IradError, match="without `out`"):
        derivative(Reverse, writes)

    @cuda.jit(device=True, inline="always")
    def inlined(v):
        return 2 * v

    irad.defvjp(inlined)(lambda v, result, cotangent: cotangent)
    with pytest.raises(IradError, match="inline="):
        derivative(Reverse, applying(inlined))

    misfit = cuda.jit(device=True)(lambda v: 3 * v)
    irad.defvjp(misfit)(lambda v, result, cotangent: (cotangent, cotangent))
    with pytest.raises(IradError, match="as the derivative of"):
        derivative(Reverse, applying(misfit))


def test_a_rule_cannot_read_an_array_that_has_changed():
    @cuda.jit(device=True)
    def weigh(weights, v):
        return weights[0] * v

    irad.defvjp(weigh)(lambda weights, v, result, cotangent: (None, weights[0] * cotangent))

    @cuda.jit
    def kernel(y, x, weights):
        y[0] = weigh(weights, x[0])
        weights[0] = 0

    with pytest.raises(IradError, match="array that this code writes"):
        derivative(Reverse, kernel, np.ones(1), x=X[:1])

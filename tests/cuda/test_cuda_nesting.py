"""Directional and higher derivatives of device functions, and kernels that are differentiated through them."""

import math

import mpmath
import numpy as np
import pytest
from numba import cuda, float64
from numba.cuda import libdevice
from numpy.testing import assert_allclose

import irad
from bench.cuda_registers import assemble
from irad import Duplicated, IradError, autodiff
from irad.cuda import launch, to_device, to_host

pytestmark = pytest.mark.usefixtures("device")


@irad.cuda.grad_jit(device=True)
def energy(point, weights):
    """It has a tape, a local array, and a function that only libdevice knows."""
    x, y = point
    terms = cuda.local.array(2, float64)
    terms[0], terms[1] = x * y, libdevice.rsqrt(1 + x * x + y)
    for turn in range(40):
        terms[turn % 2] = math.sin(terms[turn % 2] * weights[0]) + 0.1 * y * terms[1 - turn % 2]
    return terms[0] * terms[1] + x * x * y


def twin(x, y, weight):
    terms = [x * y, 1 / mpmath.sqrt(1 + x * x + y)]
    for turn in range(40):
        terms[turn % 2] = mpmath.sin(terms[turn % 2] * weight) + 0.1 * y * terms[1 - turn % 2]
    return terms[0] * terms[1] + x * x * y


def partial(point, *axes):
    return float(mpmath.diff(twin, point, [axes.count(axis) for axis in range(3)]))


POINTS = [(0.4, 0.7, 0.9), (0.0, 0.5, 0.9)]  # at zero, a guard against NaN must not hide a second derivative
gradient, jvp, hvp = energy.grad, energy.jvp, energy.hvp


def test_jvp_and_hvp():
    @cuda.jit
    def evaluate(out, p):
        out[0], out[1] = jvp((p[0], p[1]), (2, 3.0), p[2:])
        out[2], out[3] = hvp((p[0], p[1]), (2, 3.0), p[2:])

    for point in POINTS:
        launch(evaluate[1, 1], out := to_device(np.zeros(4)), to_device(point))
        along = [2 * partial(point, *axes, 0) + 3 * partial(point, *axes, 1) for axes in ([], [0], [1])]
        assert_allclose(to_host(out), [partial(point), *along])


def test_a_kernel_that_calls_a_gradient():
    @cuda.jit
    def forces(out, p):
        out[0], out[1] = gradient((p[0], p[1]), p[2:])

    for point in POINTS:
        jacobian = np.array([[partial(point, row, column) for column in range(3)] for row in range(2)])
        out, p = Duplicated(np.zeros(2), np.array([2.0, 3.0])), Duplicated(np.array(point), np.zeros(3))
        autodiff(irad.Reverse, forces[1, 1], out, p)
        assert_allclose(p.shadow, [2, 3] @ jacobian)
        autodiff(irad.Forward, forces[1, 1], out, p)
        assert_allclose(out.shadow, jacobian @ p.shadow)
    assert assemble(irad.cuda.compile_ptx(forces, (float64[::1],) * 2, wrt=(0, 1)), (8, 0)).registers


def test_four_orders_in_mixed_modes():
    @cuda.jit(device=True)
    def wave(x):
        return math.sin(2 * x) * libdevice.normcdf(x)

    third = irad.jvp(irad.grad(irad.grad(wave)))

    @cuda.jit
    def kernel(x):
        x[0] = third(x[0], 1)[1]

    autodiff(irad.Reverse, kernel[1, 1], x := Duplicated(np.array([0.3]), np.ones(1)))
    expected = [float(mpmath.diff(lambda v: mpmath.sin(2 * v) * mpmath.ncdf(v), 0.3, order)) for order in (3, 4)]
    assert_allclose([x.value[0], x.shadow[0]], expected)


def test_jvp_of_a_mixed_result_and_a_tangent_of_the_wrong_form():
    @cuda.jit(device=True)
    def parts(a, count, z):
        return a * z, (count + 1, a * a)

    along = irad.jvp(parts, ("z", "a"))

    @cuda.jit
    def kernel(out):
        (out[0], (out[1], _)), (out[2], (_, out[3])) = along(2.0, 4, 1j, (3, 10))

    launch(kernel[1, 1], out := to_device(np.zeros(4, complex)))
    assert_allclose(to_host(out), [2j, 5, 6 + 10j, 40])

    @cuda.jit
    def wrong(out):
        along(2.0, 4, 1j, (3, 1j))

    with pytest.raises(IradError, match="the tangent has type"):
        launch(wrong[1, 1], out)

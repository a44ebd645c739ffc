"""The functions that only libdevice has, against mpmath."""

import mpmath
import numba
import numpy as np
from numba import cuda, float32
from numba.cuda import libdevice
from numpy.testing import assert_allclose

import irad
from bench.cuda_registers import assemble

TWINS = [
    (mpmath.erfinv, -0.7),
    (lambda x: mpmath.erfinv(1 - x), 1e-3),
    (lambda x: mpmath.sqrt(2) * mpmath.erfinv(2 * x - 1), 0.8),
    *((lambda x: mpmath.exp(x * x) * mpmath.erfc(x), point) for point in (-0.5, 7.0, 1e4)),
    (lambda x: mpmath.sinpi(x) + 2 * mpmath.cospi(x), 100.3),
    (lambda x: mpmath.j0(x) + 2 * mpmath.j1(x), 0.0),
    (lambda x: mpmath.bessely(0, x) + 2 * mpmath.bessely(1, x), 1.5),
    (lambda x: mpmath.besselj(0, x) + mpmath.besselj(3, x) + mpmath.bessely(2, x), 2.5),
    (lambda x: 8 * x + (x - 1) + (x - 4 * 0.75), 3.1),
    (lambda x: (x * x + 1 / x) / mpmath.sqrt(x) + x, 1.7),
    (lambda x: x * x + 1 + mpmath.sinpi(x) + mpmath.sin(x), 0.25),
]


@cuda.jit
def library(y, x):
    y[0] = libdevice.erfinv(x[0])
    y[1] = libdevice.erfcinv(x[1])
    y[2] = libdevice.normcdfinv(x[2])
    for i in range(3, 6):
        y[i] = libdevice.erfcx(x[i])
    sine, cosine = libdevice.sincospi(x[6])
    y[6] = sine + 2 * cosine
    y[7] = libdevice.j0(x[7]) + 2 * libdevice.j1(x[7])
    y[8] = libdevice.y0(x[8]) + 2 * libdevice.y1(x[8])
    y[9] = libdevice.jn(0, x[9]) + libdevice.jn(3, x[9]) + libdevice.yn(2, x[9])
    y[10] = libdevice.scalbn(x[10], 3) + libdevice.fdim(x[10], 1.0) + libdevice.remquo(x[10], 0.75)[0]
    top = libdevice.fma_rn(x[11], x[11], libdevice.drcp_rn(x[11]))
    y[11] = libdevice.dadd_rn(libdevice.ddiv_rn(top, libdevice.dsqrt_rn(x[11])), x[11])
    single = libdevice.double2float_rn(x[12])
    y[12] = libdevice.fmul_rn(libdevice.saturatef(single), single) + libdevice.saturatef(float32(8) * single)
    y[12] += libdevice.sinpif(single) + libdevice.fast_sincosf(single)[0]


def test_values_and_slopes(device):
    x = irad.Duplicated(np.array([point for _, point in TWINS]), np.zeros(len(TWINS)))
    irad.autodiff(irad.Reverse, library[1, 1], y := irad.Duplicated(np.zeros(len(TWINS)), np.ones(len(TWINS))), x)
    for order, got in enumerate((y.value, x.shadow)):
        with mpmath.workdps(40):
            expected = [float(mpmath.diff(twin, point, order)) for twin, point in TWINS]
        assert_allclose(got[:-1], expected[:-1], rtol=1e-12)
        assert_allclose(got[-1], expected[-1], rtol=1e-5)
    assert assemble(irad.cuda.compile_ptx(library, (numba.float64[::1],) * 2, (0, 1)), (8, 0)).registers


def test_a_second_derivative_through_a_slope_that_calls_the_library(device):
    slope = irad.grad(cuda.jit(device=True)(lambda x: libdevice.j0(x) * libdevice.sinpi(x)))

    @cuda.jit
    def kernel(x):
        x[0] = slope(x[0])

    irad.autodiff(irad.Reverse, kernel[1, 1], x := irad.Duplicated(np.array([0.3]), np.ones(1)))
    assert_allclose(x.shadow, float(mpmath.diff(lambda v: mpmath.j0(v) * mpmath.sinpi(v), 0.3, 2)))

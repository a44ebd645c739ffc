"""The slopes that `test_extremes.py` checks on the CPU keep their digits in kernels too."""

import math

import numpy as np
from numba import cuda
from numpy.testing import assert_allclose

import irad


def test_slopes_at_extreme_arguments():
    @cuda.jit
    def kernel(y, x):
        y[0] = x[0] ** -12
        y[1] = math.tanh(x[1])
        y[2] = math.log(2 / (1 + math.exp(-x[2])))
        y[3] = math.hypot(x[3], x[4])

    with irad.cuda.emulator():
        hosts = np.zeros(4), np.ones(4), np.array([1e20, 25, -400, 3e-310, 4e-310]), np.zeros(5)
        y, dy, x, dx = map(irad.cuda.to_device, hosts)
        irad.autodiff(irad.Reverse, kernel[1, 1], irad.Duplicated(y, dy), irad.Duplicated(x, dx))
        assert_allclose(irad.cuda.to_host(dx), [-12e-260, np.cosh(25) ** -2, 1, 0.6, 0.8], rtol=1e-12)
    assert ".entry" in irad.cuda.compile_ptx(kernel, "void(float32[::1], float32[::1])", wrt=("x", "y"), cc=(8, 0))

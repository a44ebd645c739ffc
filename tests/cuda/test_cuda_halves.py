"""Arrays of float16, with arithmetic and derivatives in float32."""

import math

import numpy as np
import pytest
from numba import cuda, float32
from numba.cuda.types import float16
from numpy.testing import assert_allclose, assert_array_equal

import irad
from bench.cuda_registers import assemble
from irad import Duplicated, Forward, IradError, Reverse, autodiff

STEP = 2.0**-10


def halves(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(np.float16)


@cuda.jit
def activation(y, x, w):
    i = cuda.grid(1)
    if i < y.size:
        y[i] = math.sin(float32(x[i])) * w[0]


def test_conversions_round_as_numpy_does(device):
    @cuda.jit
    def convert(wide, narrow, half, exact):
        for i in range(half.size):
            wide[i], narrow[i] = half[i], exact[i]

    half = np.arange(0, 1 << 16, 13, np.uint16).view(np.float16)
    half[:4] = np.inf, -np.inf, 65504, -0.0
    with np.errstate(all="ignore"):
        exact = half.astype(float) + np.resize([0.5, 0.4999, 0.5001], half.size) * np.spacing(half)
        expected = exact.astype(np.float16)
    convert[1, 1](wide := np.zeros(half.size), narrow := np.zeros_like(half), half, exact)
    assert_array_equal(wide, half)
    assert_array_equal(narrow, expected)


def test_both_modes(device):
    x, seed, start, w = (*halves(3, 5), np.full(1, 2, np.float32))
    slope = 2 * np.cos(x.astype(float))
    y, dx = Duplicated(np.zeros_like(x), seed.copy()), start.copy()
    autodiff(Reverse, activation[1, 8], y, Duplicated(x, dx), w)
    assert_allclose(y.value, 2 * np.sin(x.astype(float)), rtol=STEP)
    assert_allclose(dx, start + seed * slope, rtol=STEP)
    assert not y.shadow.any()
    autodiff(Forward, activation[1, 8], y, Duplicated(x, seed), w)
    assert_allclose(y.shadow, seed * slope, rtol=STEP)


def test_a_long_sum_does_not_stall(device):
    """In float16, 2048 + 1 is 2048."""

    @cuda.jit
    def spread(y, x):
        for i in range(cuda.grid(1), y.size, cuda.gridsize(1)):
            y[i] = x[i % 2]

    dx = np.zeros(2, np.float16)
    autodiff(Reverse, spread[1, 3], Duplicated(np.zeros(6000), np.ones(6000)), Duplicated(halves(2), dx))
    assert_array_equal(dx, 3000)


@cuda.jit
def through_all_memories(y, x):
    tile, own, t = cuda.shared.array(4, float16), cuda.local.array(3, float16), cuda.threadIdx.x
    tile[t] = x[t, 1]
    for k in range(x.shape[1]):
        own[k] = x[t, k] * x[t, k] - x[t, 0]
    cuda.syncthreads()
    larger = tile[3 - t]
    for k in range(x.shape[1]):
        if x[t, k] > larger:
            larger = x[t, k]
    y[t] = 3 * float32(larger) + own[t % 3]
    x[t, 0] = 0


def test_shared_and_local_memory_and_operators(device):
    x, dx = halves(4, 6)[:, ::2], np.ones((4, 6), np.float16)[:, ::2]
    expected = np.tile([0.0, 1, 1], (4, 1))
    for t in range(4):
        expected[(t, x[t].argmax()) if x[t].max() > x[3 - t, 1] else (3 - t, 1)] += 3
        expected[t, t % 3] += 2 * float(x[t, t % 3])
        expected[t, 0] -= 1
    autodiff(Reverse, through_all_memories[1, 4], Duplicated(np.zeros(4), np.ones(4)), Duplicated(x, dx))
    assert_allclose(dx, expected, rtol=STEP)


@cuda.jit
def product(c, a, b):
    (i, j), total = cuda.grid(2), float32(0)
    for k in range(a.shape[1]):
        total += float32(a[i, k]) * float32(b[k, j])
    c[i, j] = total


def test_a_product_gathers(device):
    a, b, dc = halves(2, 5), halves(5, 3, seed=1), halves(2, 3, seed=2)
    da, db, exact = np.zeros_like(a), np.zeros_like(b), dc.astype(float)
    autodiff(Reverse, product[1, (2, 3)], Duplicated(np.zeros_like(dc), dc), Duplicated(a, da), Duplicated(b, db))
    assert_allclose(da, exact @ b.T, rtol=STEP)
    assert_allclose(db, a.T @ exact, rtol=STEP)
    ptx = irad.cuda.compile_ptx(product, (float16[:, ::1],) * 3, (0, 1, 2))
    assert "atom." not in ptx
    assert assemble(ptx, (8, 0)).spilled_bytes == 0


def test_between_the_launches_of_a_driver(device):
    def program(x):
        hidden, y, w = cuda.device_array(3, np.float16), cuda.device_array(3), cuda.to_device(np.ones(1, np.float32))
        activation[1, 3](hidden, x, w)
        activation[1, 3](y, hidden, w)
        return y.copy_to_host().sum()

    x = halves(3)
    gradient = irad.grad(irad.driver(program))(cuda.to_device(x)).copy_to_host()
    assert gradient.dtype == np.float16
    assert_allclose(gradient, np.cos(np.sin(x.astype(float))) * np.cos(x.astype(float)), rtol=3 * STEP)


def test_a_function_in_float16_is_refused(device):
    @cuda.jit
    def kernel(x):
        x[0] = math.sin(x[0])

    with pytest.raises(IradError, match=r"math\.sin"):
        autodiff(Reverse, kernel[1, 1], Duplicated(halves(1), halves(1)))

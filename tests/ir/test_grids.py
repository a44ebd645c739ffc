"""Stencils whose grids are copied to the tape, and whose rows ascend, against complex steps."""

import numpy as np
import pytest
from numba import njit, prange

import irad
from irad._runtime.memory import last_tape_bytes

RANDOM = np.random.default_rng(0)


def complex_steps(f, x, *rest):
    steps = 1e-30j * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([np.imag(f.py_func(x + step, *rest)) * 1e30 for step in steps], x.shape)


def check(gradient, f, x, *rest):
    np.testing.assert_allclose(gradient(x, *rest), complex_steps(f, x, *rest), rtol=1e-11, atol=1e-13)


def plate(x, steps):
    u, v = x.copy(), 0.5 * x
    for _ in range(steps):
        for i in prange(1, x.shape[0] - 1):
            for j in range(2, x.shape[1] - 1):
                v[i, j] = 0.99 * u[i, j] + 0.1 * u[i, j - 2] * (u[i - 1, j] * u[i + 1, j + 1] - u[i, j + 1] ** 2)
        u, v = v, u
    return (u * u).sum()


def pulled_back(f):
    vjp = irad.vjp(f)
    return lambda *args: vjp(*args)[1](1.0)


@pytest.mark.parametrize(
    ("transform", "is_parallel"),
    [
        (irad.grad, False),
        pytest.param(pulled_back, False, marks=pytest.mark.long),
        pytest.param(irad.grad, True, marks=pytest.mark.long),
    ],
)
def test_a_lopsided_stencil_tapes_one_value_a_point_on_grids_of_any_shape(transform, is_parallel):
    f = njit(plate, parallel=is_parallel)
    gradient = transform(f)
    for shape in ((2, 9), (5, 3), (3, 4), (4, 5), (6, 15)):
        check(gradient, f, RANDOM.uniform(-1, 1, shape), 3)
    x = RANDOM.uniform(-1, 1, (300, 300))
    last_tape_bytes()
    found = gradient(x, 10)
    assert 8 * 299 * 299 * 10 < last_tape_bytes() < 8 * 301 * 301 * 10
    np.testing.assert_allclose(np.sum(found * x), np.imag(in_slices(x * (1 + 1e-30j), 10)) * 1e30, rtol=1e-11)


def in_slices(x, steps):
    u, v = x.copy(), 0.5 * x
    for _ in range(steps):
        across = u[:-2, 2:-1] * u[2:, 3:] - u[1:-1, 3:] ** 2
        v[1:-1, 2:-1] = 0.99 * u[1:-1, 2:-1] + 0.1 * u[1:-1, :-3] * across
        u, v = v, u
    return (u * u).sum()


@pytest.mark.long
def test_copies_of_grids_are_made_again_from_checkpoints():
    x = RANDOM.uniform(-0.2, 0.2, (40, 50))
    found = irad.grad(njit(plate), tape_limit="500kB")(x, 200)
    for direction in RANDOM.normal(size=(3, *x.shape)):
        want = np.imag(in_slices(x + 1e-30j * direction, 200)) * 1e30
        np.testing.assert_allclose(np.sum(found * direction), want, rtol=1e-10, equal_nan=False)


def test_three_dimensions_with_one_axis_downwards():
    @njit
    def block(x, steps):
        u, v = x.copy(), x.copy()
        a, b, c = x.shape
        for _ in range(steps):
            for i in range(a - 2, 0, -1):
                for j in range(1, b - 1):
                    for k in range(1, c - 1):
                        across = u[i - 1, j + 1, k] * u[i + 1, j, k] + u[i, j - 1, k] * u[i, j, k - 1]
                        v[i, j, k] = u[i, j, k + 1] * across
            u, v = v, u
        return u.sum()

    gradient = irad.grad(block)
    for shape in ((3, 3, 3), (4, 2, 5), (4, 5, 7)):
        check(gradient, block, RANDOM.uniform(-1, 1, shape), 2)


def test_rows_that_overlap_keep_their_order():
    @njit
    def flat(x, pitch, rows, columns):
        u, v = x.copy(), x.copy()
        for _ in range(rows):
            for i in range(rows):
                source, target = u[i * pitch :], v[i * pitch :]
                for j in range(columns):
                    target[j] = source[j] * source[j + 1] + i * source[j + 2]
            u, v = v, u
        return (u * x).sum()

    gradient, x = irad.grad(flat), RANDOM.uniform(-0.5, 0.5, 30)
    for pitch in (0, 1, 5, 6, 9):
        check(gradient, flat, x, pitch, 3, 6)


@pytest.mark.long
def test_a_stencil_over_the_scratch_array_of_each_sample():
    @njit
    def fit(x, samples):
        work, total = x.copy(), 0.0
        for sample in samples:
            for j in range(x.size):
                work[j] = x[j] * sample
            for j in range(2, x.size - 1):
                total += work[j - 2] * work[j] * work[j + 1] * work[j - 1]
        return total

    gradient = irad.grad(fit)
    for size, count in ((3, 9), (4, 3), (21, 19)):
        check(gradient, fit, RANDOM.uniform(-1, 1, size), RANDOM.uniform(-1, 1, count))


@pytest.mark.long
def test_single_precision_in_the_callers_own_buffers():
    @njit
    def rod(x, u, v, steps):
        u[:], v[:] = x, x
        for _ in range(steps):
            for i in range(1, x.size - 1):
                v[i] = u[i - 1] * u[i + 1] - u[i] * u[i]
            u, v = v, u
        return u.sum()

    x = RANDOM.uniform(-1, 1, 37).astype(np.float32)
    found = irad.grad(rod)(x, np.empty_like(x), np.empty_like(x), 3)
    np.testing.assert_allclose(found, complex_steps(rod, x.astype(float), *np.empty((2, 37), complex), 3), atol=1e-5)

"""Arrays of several dimensions need no atomics where each thread has its own entries. The race check is the judge."""

import random

import numpy as np
import pytest
from numba import cuda, float32, float64
from numpy.testing import assert_allclose

import irad
from irad import Duplicated, Reverse, autodiff


@cuda.jit
def guarded(y, x):
    i, j = cuda.grid(2)
    if i < y.shape[0] and j < y.shape[1]:
        y[i, j] = x[i, j] ** 2


@cuda.jit
def interior(y, x):
    i, j, k = cuda.grid(3)
    if i < 1 or i >= y.shape[0] - 1 or j > y.shape[1] - 2 or k >= y.shape[2]:
        return
    y[i, j, k] = x[i, j + 1, k] ** 2


@cuda.jit
def unguarded(y, x):
    i, j = cuda.grid(2)
    y[i, j] = x[i, j] ** 2


@cuda.jit
def rows(y, x):
    i = cuda.grid(1)
    if i < y.shape[0]:
        for k in range(y.shape[1]):
            y[i, k] = x[i, 0] * x[i, 2]


@cuda.jit
def neighbours(y, x):
    i, j = cuda.grid(2)
    y[i, j] = x[i, j] * x[i, j // 2]


def has_atomics(kernel, array):
    ptx = irad.cuda.compile_ptx(kernel, (array, array), wrt=(0, 1))
    return "atom." in ptx or "red." in ptx


@pytest.mark.parametrize(
    ("kernel", "array"),
    [
        (guarded, float64[:, ::1]),
        (guarded, float32[::1, :]),
        (guarded, float64[:, :]),
        (interior, float64[:, :, ::1]),
        (unguarded, float64[:, ::1]),
        (rows, float64[:, ::1]),
    ],
)
def test_no_atomics(kernel, array):
    assert not has_atomics(kernel, array)


def test_entries_that_threads_share_keep_their_atomics():
    assert has_atomics(neighbours, float64[:, ::1])


@pytest.mark.parametrize("columns", [5, 4, 2])
@pytest.mark.parametrize("kernel", [guarded, unguarded, rows], ids=lambda kernel: kernel.__name__)
def test_indices_that_run_on_into_the_next_row(kernel, columns, device):
    """With fewer columns than the kernel reads, two threads meet at an entry after all."""
    x = np.random.default_rng(0).random((6, columns))
    y, dy, dx, expected = np.zeros((3, 5)), np.ones((3, 5)), np.zeros_like(x), np.zeros(x.size)
    shape = {guarded: ((2, 2), (2, 4)), unguarded: ((1, 1), (3, 5)), rows: (1, 4)}[kernel]
    autodiff(Reverse, kernel[shape], Duplicated(y, dy), Duplicated(x, dx))
    for i, j in np.ndindex(y.shape):
        left, right = i * columns + np.array([0, 2] if kernel is rows else [j, j])
        expected[left] += x.flat[right]
        expected[right] += x.flat[left]
    assert_allclose(dx.ravel(), expected)


def random_kernel(choose):
    """Each thread sums some entries of `x`, at indices that may or may not tell it from the others."""
    indices = ["i", "j", "i", "j", "i + 1", "j + 1", "2 * i + k", "2 * j + k", "i + j", "j + k", "k", "1", "i + 4 * k"]
    guards = [
        "True",
        "j < n",
        "j <= n",
        "n > j + 1",
        "not j >= x.shape[1]",
        "i < n or j < n",
        "j > n",
        "i < n and j < n",
    ]
    row, column = choose([("i", "j"), ("j", "i"), *[(choose(indices), choose(indices))] * 2])
    second = choose([f"{row}, {column}", f"{row}, {column}", f"{row}, {choose(indices)}"])
    source = f"""def kernel(y, x, n):
    i, j = cuda.grid(2)
    for k in range({choose(["1", "2", "n % 3"])}):
        if {choose(guards)}:
            y[i, j] += x[{row}, {column}] + 2 * x[{second}]
"""
    print(source)
    exec(source, scope := {"cuda": cuda, "__name__": __name__})
    return cuda.jit(scope["kernel"])


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.long] * (seed >= 3)) for seed in range(100)])
def test_random_indices(seed, emulator):
    """The kernel is linear, so it gives its own slopes."""
    choose, numbers = random.Random(seed).choice, np.random.default_rng(seed)
    kernel, order = random_kernel(choose)[(2, 2), (2, 2)], choose("CCF")
    for inner, n in np.ndindex(9, 6):
        x = np.asarray(numbers.random((30, inner + 2)[:: 1 if order == "C" else -1]), order=order)
        y, dy, dx = np.zeros((4, 4)), numbers.random((4, 4)), np.zeros_like(x)
        autodiff(Reverse, kernel, Duplicated(y, dy), Duplicated(x, dx), n)
        assert_allclose((dx * x).sum(), (dy * y).sum())


def test_entries_overwritten_after_a_barrier_in_an_earlier_branch(emulator):
    @cuda.jit
    def kernel(y, x):
        t = cuda.threadIdx.x
        if t >= y.size:
            cuda.syncthreads()
            x[t - 32, 0] = 0
        if t < x.shape[0]:
            total = 0.0
            for k in range(x.shape[1]):
                total += x[t, k] ** 2
            cuda.syncthreads()
            y[t] = total

    x, dx = np.random.default_rng(0).random((32, 3)), np.zeros((32, 3))
    autodiff(Reverse, kernel[1, 64], Duplicated(np.zeros(32), np.ones(32)), Duplicated(x.copy(), dx))
    assert_allclose(dx, 2 * x)

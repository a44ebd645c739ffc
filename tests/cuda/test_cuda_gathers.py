"""Stencils, whose adjoints gather. The race check judges the gather, and forward mode, which has none, its numbers."""

import random

import numpy as np
import pytest
from numba import cuda, float32, float64
from numpy.testing import assert_allclose

import irad
from bench.cuda_kernels import stencil
from bench.cuda_registers import assemble
from irad import Duplicated, Forward, Reverse, autodiff


@cuda.jit
def diffuse(v, u, k):
    i = cuda.grid(1)
    if 2 <= i < u.size - 1:
        v[i] = u[i] + k[i] * (u[i - 2] - u[i + 1]) ** 2
    elif i < u.size:
        v[i] = u[i]


@cuda.jit
def in_two_steps(v, u, k):
    i = cuda.grid(1)
    k[i] = 2 * k[i]
    v[i] = u[i] * k[int(u[i]) + i] + u[i + 1]


@cuda.jit
def all_store_one_entry(v, u, k):
    i = cuda.grid(1)
    v[0] = u[i] + u[i + 1]


def adjoint_ptx(kernel, array, block=None, cc=(8, 0)):
    return irad.cuda.compile_ptx(kernel, (array,) * 3, (0, 1, 2), cc, block)


@pytest.mark.parametrize(
    ("kernel", "array", "block"),
    [(stencil, float32[:, ::1], (16, 16)), (stencil, float64[:, :], None), (diffuse, float64[::1], 128)],
)
def test_a_stencil_needs_no_atomics(kernel, array, block):
    for cc in ((8, 0), (9, 0)):
        ptx = adjoint_ptx(kernel, array, block, cc)
        assert "atom." not in ptx
        assert assemble(ptx, cc).spilled_bytes == 0


@pytest.mark.parametrize("kernel", [in_two_steps, all_store_one_entry])
def test_what_a_neighbour_cannot_compute_again_is_scattered(kernel):
    assert "atom.global.add" in adjoint_ptx(kernel, float64[::1])


@pytest.mark.parametrize("shape", [(1, 16), (3, 2), (1, 1)])
def test_against_numpy_with_any_number_of_threads(shape, device):
    u, k, seed, start = np.random.default_rng(0).random((4, 9))
    du = start.copy()
    autodiff(Reverse, diffuse[shape], Duplicated(np.zeros(9), seed.copy()), Duplicated(u, du), k)
    for i in range(min(9, shape[0] * shape[1])):
        start[i] += seed[i]
        if 2 <= i < 8:
            start[[i - 2, i + 1]] += 2 * seed[i] * k[i] * (u[i - 2] - u[i + 1]) * np.array([1, -1])
    assert_allclose(du, start)


def random_stencil(choose):
    row, column = choose([("i", "j"), ("j", "i")])
    taps = [f"u[{row} + {choose([-1, 0, 1, 2])}, {column} + {choose([-1, 0, 0, 1])}]" for _ in range(4)]
    guard = choose(["0 < i < n and 0 < j < n", "i >= 1 and j >= 1 and j < n", "i > 1 and j > 0 and i + j != n"])
    weights = ["k[i, j]", "k[i + 1, j] - k[i, j]", "cuda.threadIdx.x + 2 * cuda.blockIdx.y * cuda.gridDim.x", "v[i, j]"]
    source = f"""def kernel(v, u, k, n):
    i, j = cuda.grid(2)
    if {guard}:
        weight = {choose(weights)}
        if {choose(["True", "k[i, j] > 0.5", f"{taps[0]} > 0.3"])}:
            weight += {taps[1]}
        v[i, j] = weight * ({taps[2]} - {taps[3]})
    else:
        v[i, j] = {choose(["0", f"u[{row}, {column}]"])}
"""
    print(source)
    exec(source, scope := {"cuda": cuda, "__name__": __name__})
    return cuda.jit(scope["kernel"])


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.long] * (seed >= 3)) for seed in range(60)])
def test_random_stencils(seed, emulator):
    """With few columns, indices run on into the next row."""
    choose, numbers = random.Random(seed).choice, np.random.default_rng(seed)
    kernel = random_stencil(choose)[(2, 2), (3, 2)]
    for columns, n in [(9, 4), (8, 9), (3, 9)]:
        arrays, tangents, seeds = (
            [numbers.random(shape) for shape in [(6, 4), (14, columns), (7, 4)]] for _ in range(3)
        )
        pushed, pulled = ([each.copy() for each in shadows] for shadows in (tangents, seeds))
        for mode, shadows in ((Forward, pushed), (Reverse, pulled)):
            autodiff(mode, kernel, *map(Duplicated, map(np.copy, arrays), shadows), n)
        assert_allclose(sum(map(np.vdot, pushed, seeds)), sum(map(np.vdot, pulled, tangents)))

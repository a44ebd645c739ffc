"""Products and sums over pairs, whose adjoints gather. The race check judges the gather, and NumPy its numbers."""

import random
import re

import numpy as np
import pytest
from numba import cuda, float32, float64
from numpy.testing import assert_allclose

import irad
from bench.cuda_kernels import nbody, product
from bench.cuda_registers import assemble
from irad import Duplicated, Forward, Reverse, autodiff


def ragged_product(tile, dtype=float64):
    padded = tile + 1

    @cuda.jit
    def kernel(c, a, b):
        left, right = cuda.shared.array((tile, tile), dtype), cuda.shared.array((tile, padded), dtype)
        (j, i), x, y, total = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y, dtype(0)
        for step in range((a.shape[1] + tile - 1) // tile):
            left[y, x] = 0
            if i < a.shape[0] and step * tile + x < a.shape[1]:
                left[y, x] = a[i, step * tile + x]
            right[x, y] = b[step * tile + y, j] if step * tile + y < b.shape[0] and j < b.shape[1] else dtype(0)
            cuda.syncthreads()
            for k in range(tile):
                total += left[y, k] * right[x, k]
            cuda.syncthreads()
        if i < c.shape[0] and j < c.shape[1]:
            c[i, j] = total

    return kernel


RAGGED = ragged_product(3)


@cuda.jit
def untiled_product(c, a, b):
    i, j = cuda.grid(2)
    if i < c.shape[0] and j < c.shape[1]:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = total


@cuda.jit
def pair_energy(total, x):
    i = cuda.grid(1)
    if i < x.size:
        own = 0.0
        for j in range(x.size):
            if j > i:
                own += (x[i] - x[j]) ** 4
        cuda.atomic.add(total, 0, own)


@cuda.jit
def squared_sum(y, x):
    i, total = cuda.grid(1), 0.0
    for j in range(x.size):
        total += x[j] * i
    y[i] = total * total


@cuda.jit
def sums_what_it_overwrote(y, x):
    i, total = cuda.grid(1), 0.0
    y[2 * i] = 3 * y[2 * i]
    for j in range(x.size):
        total += x[j] * y[2 * i + j % 2]
    y[2 * i + 1] = total


@cuda.jit
def stale_tile(y, x):
    tile, t, total = cuda.shared.array(4, float64), cuda.threadIdx.x, 0.0
    for step in range(x.size // 4):
        if step == 0 or t > 1:
            tile[t] = x[4 * step + t]
        cuda.syncthreads()
        for k in range(4):
            total += tile[k]
        cuda.syncthreads()
    y[cuda.grid(1)] = total


def adjoint_ptx(kernel, array, block=None, cc=(8, 0)):
    count = kernel.py_func.__code__.co_argcount
    return irad.cuda.compile_ptx(kernel, (array,) * count, tuple(range(count)), cc, block)


def has_atomics(ptx):
    return bool(re.search(r"\s(atom|red)\.", ptx))


@pytest.mark.parametrize(
    ("kernel", "array", "block"),
    [
        (product, float32[:, ::1], (16, 16)),
        (nbody, float32[:, ::1], 256),
        (RAGGED, float64[:, ::1], None),
        (untiled_product, float64[:, :], None),
        pytest.param(product, float32[:, ::1], None, marks=pytest.mark.long),
        pytest.param(ragged_product(16), float64[:, :], (16, 16), marks=pytest.mark.long),
        pytest.param(ragged_product(32, float32), float32[:, ::1], (32, 32), marks=pytest.mark.long),
    ],
)
def test_no_atomics_and_no_spills(kernel, array, block):
    for cc in ((8, 0), (9, 0)):
        ptx = adjoint_ptx(kernel, array, block, cc)
        assert not has_atomics(ptx)
        assert assemble(ptx, cc).spilled_bytes == 0


@pytest.mark.parametrize("kernel", [squared_sum, sums_what_it_overwrote, stale_tile])
def test_what_another_thread_cannot_compute_again_is_scattered(kernel):
    assert "atom.global.add" in adjoint_ptx(kernel, float64[::1], 4)


@pytest.mark.parametrize(("kernel", "block"), [(RAGGED, (3, 3)), (untiled_product, (2, 4))])
@pytest.mark.parametrize("shape", [(5, 7, 4), (6, 1, 6), (2, 0, 3)])
def test_products_against_numpy(kernel, block, shape, device):
    (rows, inner, columns), numbers = shape, np.random.default_rng(0)
    (a, da), (b, db) = numbers.random((2, rows, inner)), numbers.random((2, inner, columns))
    dc = numbers.random((rows, columns))
    c, expected = np.zeros_like(dc), (da + dc @ b.T, db + a.T @ dc)
    autodiff(Reverse, kernel[(3, 2), block], Duplicated(c, dc), Duplicated(a, da), Duplicated(b, db))
    for got, wanted in zip((c, dc, da, db), (a @ b, 0, *expected), strict=True):
        assert_allclose(got, wanted)


def test_an_energy_that_is_summed_with_atomics(device):
    assert adjoint_ptx(pair_energy, float64[::1], 4).count("atom.") == 1  # the kernel's own
    x, dx = np.random.default_rng(0).random(7), np.zeros(7)
    autodiff(Reverse, pair_energy[2, 4], Duplicated(np.zeros(1), np.full(1, 0.5)), Duplicated(x, dx))
    assert_allclose(dx, 2 * ((x[:, None] - x) ** 3).sum(1))


def test_forces_that_update_velocities_in_place(device):
    @cuda.jit
    def kick(velocity, x, mass):
        i = cuda.grid(1)
        if i < x.size:
            force = 0.0
            for j in range(x.size):
                if j != i:
                    force += mass[j] * (x[j] - x[i]) * ((x[j] - x[i]) ** 2 + 0.1) ** -1.5
            velocity[i] += 0.5 * force

    assert not has_atomics(adjoint_ptx(kick, float64[::1], 4))
    irad.check_grad(kick[2, 4], *np.random.default_rng(0).random((3, 7)), wrt=(0, 1, 2), out="velocity")


def test_many_threads_and_few_entries_scatter(emulator):
    @cuda.jit
    def polynomial(y, weights):
        i, total = cuda.grid(1), 0.0
        for k in range(weights.size):
            total += weights[k] * (i + k)
        y[i] = total

    for blocks, variants in ((1, 1), (9, 2)):
        n, gradient = blocks * 128, np.zeros(2)
        autodiff(
            Reverse, polynomial[blocks, 128], Duplicated(np.zeros(n), np.ones(n)), Duplicated(np.ones(2), gradient)
        )
        assert_allclose(gradient, np.arange(n).sum() + np.array([0, n]))
        assert len(polynomial._irad_device_code) == variants


def random_sum(choose):
    factors = ["a[i, k]", "a[j, k]", "b[k, j]", "b[k + 1, i]", "a[k, 1]", "a[i, 2 * k + 1]", "b[k, cuda.blockIdx.x]"]
    fillings = ["a[i, 2 * s + y]", "b[2 * s + x, j]", "a[i, 2 * s + y] ** 2 if y + s < n else 1", "b[2 * s + y, x] * j"]
    loop = choose(["range(n)", "range(1, n, 2)", "range(n - 1, -1, -1)", "range(i)", "range(3)"])
    plain = f"""for k in {loop}:
        if {choose(["True", "k != i", "a[i, k] > 0.4"])}:
            total += {choose(factors)} * {choose(factors)}"""
    tiled = f"""for s in range(n):
        tile[{choose(["x, y", "y, x"])}] = {choose(fillings)}
        cuda.syncthreads()
        for k in range(2):
            total += tile[{choose(["x, k", "k, y", "k, 1", "y, x"])}] * {choose(["1.5", "b[s, j]", "tile[k, x]"])}
        cuda.syncthreads()"""
    source = f"""def kernel(c, a, b, n):
    (i, j), x, y, total = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y, 0.0
    tile = cuda.shared.array((2, 2), float64)
    {choose([plain, tiled])}
    {choose(["c[i, j] = total", "c[i, j] += total * a[i, j]", "cuda.atomic.add(c, (i, 0), total)"])}
"""
    print(source)
    exec(source, scope := {"cuda": cuda, "float64": float64, "__name__": __name__})
    return cuda.jit(scope["kernel"])


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.long] * (seed >= 2)) for seed in range(80)])
def test_random_sums(seed, emulator):
    """Against forward mode, which gathers nothing. With few columns, indices run on into the next row."""
    choose, numbers = random.Random(seed).choice, np.random.default_rng(seed)
    kernel = random_sum(choose)[(3, 2), (2, 2)]
    for columns, n in [(12, 4), (12, 0), (3, 3)]:
        arrays, tangents, seeds = ([numbers.random(each) for each in [(6, 4), *[(14, columns)] * 2]] for _ in range(3))
        pushed, pulled = ([each.copy() for each in shadows] for shadows in (tangents, seeds))
        for mode, shadows in ((Forward, pushed), (Reverse, pulled)):
            autodiff(mode, kernel, *map(Duplicated, map(np.copy, arrays), shadows), n)
        assert_allclose(sum(map(np.vdot, pushed, seeds)), sum(map(np.vdot, pulled, tangents)))

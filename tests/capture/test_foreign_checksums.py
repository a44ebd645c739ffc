"""Checksums see a rare foreign change to an argument, and take no store of the function's own for one."""

import ctypes

import numpy as np
import pytest
from numba import njit, objmode
from support import LIBM, close, refused

import irad
from irad import grad

long = pytest.mark.long
c_cube_root = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("cbrt", ctypes.CDLL(LIBM)))


@pytest.mark.parametrize("shape", [(400, 400), pytest.param((20, 9000), marks=long)])
def test_a_rare_change_to_a_large_grid_is_seen(shape):
    grid, nudged = np.ones(shape), []

    def nudge(step):
        if step in nudged:
            grid[1, 1] = 0.5

    @njit
    def relax(u, steps):
        for step in range(steps):
            for i in range(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    u[i, j] *= 2
            with objmode():
                nudge(step)
        return u[1, 1]

    gradient = grad(relax)
    assert gradient(grid, 12)[1, 1] == 2**12
    for step in (5, 6, 7):
        nudged[:] = [step]
        with refused("by another name"):
            gradient(grid, 12)


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=long)])
def test_a_rare_change_is_seen_beside_the_stores_of_the_loop(dtype):
    state, other, nudged = np.ones(100_001, dtype), np.ones(100_001, dtype), {}

    def nudge(step):
        if step in nudged:
            state[nudged[step]] = 0.5

    @njit
    def double(u, v, steps):
        for step in range(steps):
            u[1] *= 2
            u[-1] += u[1]  # in float32, past the last whole word
            u[2] = step
            with objmode():
                nudge(step)
            u, v = v, u
        return u[1] + u[-1]

    def attempt(derivative):
        state[:] = other[:] = 1
        return derivative(state, other, 12)

    derivatives = [grad(double)]
    if dtype is np.float32:
        derivatives.append(grad(double, tape_limit="100MB"))
    for gradient in derivatives:
        nudged.clear()
        assert list(attempt(gradient)[[0, 1, 2, -1]]) == [0, 64 + 126, 0, 1]
        for step, place in ((5, 1), (6, -1), (7, 1)):
            nudged.clear()
            nudged[step] = place
            with refused("by another name", r"objmode|nudge"):
                attempt(gradient)


@long
def test_a_second_derivative_of_a_loop_that_stores_beside_a_foreign_call():
    @njit
    def square(u, steps):
        for _ in range(steps):
            u[1] *= u[0]
            c_cube_root(8.0)
        return u[1]

    close(irad.hvp(square)(np.ones(3), np.array([1.0, 0, 0]), 9), [72, 9, 0])


INTERLEAVED = {
    "columns": lambda m: (m[:, 0, 0], m[:, 1, 0]),
    "backwards": lambda m: (m[::-1, 0, 0], m[::-1, 0, 1]),
    "planes": lambda m: (m[::2, :, 0].T, m[::2, ::-1, 1].T),
    "blocks": lambda m: (m[:, 0], m[:, 1]),
    "empty": lambda m: (m[:0, 0], m[:0, 1]),
}


@pytest.mark.parametrize("kind", [pytest.param(kind, marks=[] if kind == "columns" else long) for kind in INTERLEAVED])
def test_an_argument_is_written_in_the_gaps_of_another(kind):
    matrix = np.arange(1.0, 61.0).reshape(5, 3, 4).astype(np.float64 if kind == "columns" else np.float32)
    read, written = INTERLEAVED[kind](matrix)
    nudged = []

    @ctypes.CFUNCTYPE(None)
    def nudge():
        for index in nudged:
            read[index] += 1

    @njit
    def squares(read, written):
        total = 0.0
        for index in np.ndindex(read.shape):
            nudge()
            written[index] = read[index] ** 2
            total += written[index]
        return total

    gradient = grad(squares)
    close(gradient(read, written), 2 * read)
    close(written, read**2)
    for index in np.ndindex(read.shape):
        nudged[:] = [index]
        with refused("by another name"):
            gradient(read, written)


@long
def test_columns_beside_a_foreign_call_in_other_transforms():
    @njit
    def cubes(read, written):
        total = 0.0
        for i in range(read.size):
            written[i] = read[i] ** 3 * c_cube_root(8.0)
            total += written[i]
        return total

    matrix = np.linspace(1, 2, 4000).reshape(2000, 2)
    read, written = matrix.T
    close(grad(cubes, tape_limit="10MB")(read, written), 6 * read**2)
    close(irad.vjp(cubes)(read, written)[1](1.0), 6 * read**2)
    close(irad.jvp(cubes)(read, np.ones(2000), written)[1], np.sum(6 * read**2))
    close(irad.hvp(cubes)(read, np.ones(2000), written), 12 * read)

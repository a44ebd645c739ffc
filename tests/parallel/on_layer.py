"""Runs the checks named as arguments, which need a process with a given threading layer and number of threads."""

import ctypes
import math
import os
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numba
import numpy as np
from launches import launches
from numba import njit, prange
from numpy.testing import assert_allclose

import irad

RANDOM = np.random.default_rng(0)


@njit(parallel=True, nogil=True)
def gathered(weights, index):
    total = 0.0
    for i in prange(index.size):
        total += weights[index[i]] ** 2
    return total


def gathered_gradient(weights, index):
    return 2 * weights * np.bincount(index, minlength=weights.size)


def eight_weights():
    weights, index = RANDOM.normal(size=8), RANDOM.integers(0, 8, 200_000)
    gradient = irad.grad(gathered)
    with launches(grain=None) as kinds:
        runs = np.array([gradient(weights, index) for _ in range(1000)])
    assert kinds["buffered"] == 1000
    assert (runs == runs[0]).all()
    assert_allclose(runs[0], gathered_gradient(weights, index), rtol=1e-11)


def concurrent_callers():
    weights, index = RANDOM.normal(size=(24, 8)), RANDOM.integers(0, 8, 5000)
    gradient, expected = irad.grad(gathered), [gathered_gradient(row, index) for row in weights]

    @njit(parallel=True)
    def per_row(weights, index):
        out = np.empty_like(weights)
        for k in prange(weights.shape[0]):
            out[k] = gradient(weights[k], index)
        return out

    @njit(nogil=True)
    def repeated(row, index):
        total = np.zeros(8)
        for _ in range(20):
            total += gradient(row, index)
        return total / 20

    with launches() as kinds:
        assert_allclose(per_row(weights, index), expected, rtol=1e-11)
        with ThreadPoolExecutor(4) as pool:
            assert_allclose(list(pool.map(lambda row: repeated(row, index), weights)), expected, rtol=1e-11)
    assert kinds["buffered"]


def after_fork():
    weights, index = RANDOM.normal(size=8), RANDOM.integers(0, 8, 5000)
    gradient = irad.grad(gathered)
    with launches():
        gradient(weights, index)
        if not (child := os.fork()):
            os._exit(not np.allclose(gradient(weights, index), gathered_gradient(weights, index)))
    assert os.waitpid(child, 0)[1] == 0


def overlapping(integer):
    """Unsigned indices never wrap around, so their addresses are linear."""

    @njit(parallel=True)
    def function(y, x, iterations, depth, places):
        """`places` has the start and the two strides of each of four accesses."""
        for i in prange(iterations):
            for k in range(depth):
                old = y[integer(places[0, 0] + places[0, 1] * i + places[0, 2] * k)]
                left = x[integer(places[1, 0] + places[1, 1] * i + places[1, 2] * k)]
                right = x[integer(places[2, 0] + places[2, 1] * i + places[2, 2] * k)]
                y[integer(places[3, 0] + places[3, 1] * i + places[3, 2] * k)] = math.sin(old) + left * right

    return function


def overlapping_by_hand(y, dy, x, iterations, depth, places):
    tape, dx = [], np.zeros_like(x)
    for i, k in np.ndindex(iterations, depth):
        old, left, right, new = at = places @ (1, i, k)
        tape.append((*at, y[old]))
        y[new] = math.sin(y[old]) + x[left] * x[right]
    for old, left, right, new, value in reversed(tape):
        cotangent, dy[new] = dy[new], 0.0
        dy[old] += cotangent * math.cos(value)
        dx[left] += cotangent * x[right]
        dx[right] += cotangent * x[left]
    return y, dy, dx


MEMORY = np.empty((4, 900))
WORDS = ctypes.POINTER(ctypes.c_int64)
KERNEL = ctypes.CFUNCTYPE(None, WORDS, WORDS, WORDS, ctypes.c_void_p)


@ctypes.CFUNCTYPE(None, KERNEL, WORDS, WORDS, WORDS, ctypes.c_void_p)
def simultaneous_threads(kernel, arrays, lengths, strides, data):
    """In place of Numba's launcher. Each thread sees `MEMORY` as it was at the launch, so every race has an effect."""
    before, after = MEMORY.copy(), MEMORY.copy()
    for thread in reversed(range(lengths[0])):
        kernel(ctypes.c_int64(arrays[0] + thread * strides[0]), ctypes.c_int64(1), strides, data)
        np.copyto(after, MEMORY, where=before != MEMORY)
        MEMORY[:] = before
    MEMORY[:] = after


def worst_case_overlaps():
    """Must be the first check in its process."""
    numba.get_num_threads()  # loads the threading layer
    llvm.add_symbol("numba_parallel_for", ctypes.cast(simultaneous_threads, ctypes.c_void_p).value)
    random_overlaps(np.uint64)


def random_overlaps(integer=np.int64):
    """Many of these loops race under Numba. Their derivative is that of the iterations in order."""
    function = overlapping(integer)
    with launches() as kinds:
        for _ in range(1000):
            iterations, depth = RANDOM.integers(1, 30), RANDOM.integers(1, 5)
            layouts = [
                (depth, 1),
                (1, iterations),
                (-depth, 1),
                (1, -iterations),
                (1, iterations - 1),
                (1, 1),
                (0, 1),
                (2, 61),
            ]
            usual, places = layouts[RANDOM.integers(len(layouts))], np.empty((4, 3), np.int64)
            for place in places:
                place[1:] = usual if RANDOM.random() < 0.85 else layouts[RANDOM.integers(len(layouts))]
                place[0] = 400 + RANDOM.choice([0, 0, 0, 0, 0, 1, -1, iterations, -iterations, -place[2], 170, -300])
            y, dy, x, dx = MEMORY
            MEMORY[:3], dx[:] = RANDOM.normal(size=(3, 900)), 0.0
            expected = overlapping_by_hand(y.copy(), dy.copy(), x, iterations, depth, places)
            constants = map(irad.Const, (iterations, depth, places))
            irad.autodiff(irad.Reverse, function, irad.Duplicated(y, dy), irad.Duplicated(x, dx), *constants)
            assert_allclose((y, dy, dx), expected, rtol=0, atol=1e-11, err_msg=f"{iterations} {depth} {places}")
    assert min(kinds[kind] for kind in ("disjoint", "in turns", "buffered", "declined")) > 0, kinds


@njit(parallel=True)
def with_temporaries(x):
    total = 0.0
    for i in prange(x.shape[0]):
        for scale in range(1, 3):
            total += np.sum(np.sin(scale * x[i]) * x[0])
    return total


def allocating_while_traced():
    x, gradient = RANDOM.normal(size=(50, 6)), irad.grad(with_temporaries)
    expected = (np.cos(x) + 2 * np.cos(2 * x)) * x[0]
    expected[0] += (np.sin(x) + np.sin(2 * x)).sum(axis=0)
    gradient(x)
    tracemalloc.start()
    with launches() as kinds:
        for threads in range(1, numba.config.NUMBA_NUM_THREADS + 1):
            numba.set_num_threads(threads)
            assert_allclose([gradient(x) for _ in range(20)], [expected] * 20, rtol=1e-11)
    tracemalloc.stop()
    assert kinds["buffered"] and not kinds["declined"]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
    print(numba.threading_layer())

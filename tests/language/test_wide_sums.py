"""A float32 input of a float64 sum has its cotangent summed in float64. Summed in float32, each here is off by 0.1%."""

import numpy as np
import pytest
from numba import njit, prange
from numba.typed import List
from numpy.testing import assert_allclose

import irad
from irad import Active, Duplicated, Reverse, autodiff

long = pytest.mark.long
N = 1_000_000
ROWS = np.zeros(N, np.int8)
TENTHS = np.full(N, 0.1, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def exact(got, want):
    assert_allclose(got, want, rtol=3e-7)


@njit
def gather(table, rows):
    total = 0.0
    for row in rows:
        total += 0.1 * table[row]
    return total


def test_gather():
    exact(irad.grad(gather)(ones(2), ROWS), [N / 10, 0])
    exact(irad.grad(gather)(ones(2), ROWS[:10]), [1, 0])  # too short to be worth a buffer


def test_pullback_runs_twice():
    _, pullback = irad.vjp(gather)(ones(2), ROWS)
    for seed in (1.0, 2.0):
        exact(pullback(seed), [seed * N / 10, 0])


@long
def test_duplicated_view_leaves_its_gaps_alone():
    shadow = np.array([3.0, -0.0, 5.0, -0.0], np.float32)
    autodiff(Reverse, gather, Duplicated(ones(4)[2::-2], shadow[2::-2]), ROWS)
    exact(shadow, [3, 0, 5 + N / 10, 0])
    assert np.signbit(shadow[1::2]).all()


@long
def test_unaligned_field():
    records = np.ones(2, [("flag", np.int8), ("x", np.float32)])
    gradient = irad.grad(lambda p, rows: gather(p[0], rows))(List([records["x"]]), np.ones(100, np.int8))
    assert_allclose(gradient[0], [0, 10], rtol=1e-5)


@long
def test_complex():
    def total(table, rows):
        result = 0.0
        for row in rows:
            result += ((0.1 - 0.2j) * table[row]).real
        return result

    exact(irad.grad(total)(np.ones(2, np.complex64), ROWS), [N * (0.1 + 0.2j), 0])


def test_scalar_fixed_address_and_temporary():
    def total(k, w, x, rows):
        doubled, result = w + w, 0.0
        for i in range(x.size):
            result += k * x[i] + doubled[rows[i]] * x[i]
            if x[i] > 0:
                result += w[1] * x[i]
        return result

    dk, dw = irad.grad(total, (0, 1))(np.float32(1), ones(2), TENTHS, ROWS)
    exact(dk, N / 10)
    exact(dw, [2 * N / 10, N / 10])


@long
def test_broadcast_ahead_of_the_sum():
    gradient = irad.grad(lambda w, x: (w[:2] * x).astype(np.float64).sum())
    exact(gradient(ones(N), TENTHS.reshape(-1, 2))[:3], [N / 20, N / 20, 0])


@long
def test_single_precision_layer_under_a_double_precision_loss():
    def loss(w, x):
        total = 0.0
        for sample in x:
            dot = np.float32(0)
            for j in range(w.size):
                dot += w[j] * sample[j]
            total += dot
        return total

    exact(irad.grad(loss)(ones(2), TENTHS.reshape(-1, 2)), [N / 20, N / 20])


@long
def test_rounds_that_are_replayed():
    def loss(w, x):
        total, hidden = 0.0, np.empty(len(w), np.float32)
        for sample in range(len(x)):
            for i in range(hidden.size):
                dot = np.float32(0)
                for j in range(w.shape[1]):
                    dot += w[i, j] * x[sample, j]
                hidden[i] = dot
            for i in range(hidden.size):
                total += 0.5 * hidden[i] * hidden[i]
        return total

    exact(irad.grad(loss)(ones(3, 2), TENTHS.reshape(-1, 2)), np.full((3, 2), N / 100))


@long
def test_temporary_of_each_round():
    def total(w, rows, rounds):
        result = 0.0
        for _ in range(rounds):
            result += gather(w + w, rows)
        return result

    exact(irad.grad(total)(ones(2), ROWS, 2), [4 * N / 10, 0])


@long
def test_threads():
    @njit(parallel=True)
    def total(k, table, rows):
        result = 0.0
        for i in prange(rows.size):
            result += 0.1 * table[rows[i]] + 0.1 * k
        return result

    dk, dtable, _ = autodiff(Reverse, total, Active(np.float32(1)), Active(ones(2)), ROWS)
    exact(dk, N / 10)
    exact(dtable, [N / 10, 0])


@njit
def squares(table, rows):
    total, state = 0.0, 1.0
    for row in rows:
        state = 1 / state
        total += 0.05 * state * table[row] * table[row]
    return total


@long
def test_second_derivatives_and_batches():
    exact(irad.hvp(squares)(ones(2), ones(2), ROWS), [N / 10, 0])
    exact(irad.hessian(squares)(ones(2), ROWS), [[N / 10, 0], [0, 0]])
    shadows = (np.zeros(2, np.float32), np.zeros(2, np.float32))
    autodiff(Reverse, squares, irad.BatchDuplicated(ones(2), shadows), ROWS, seed=(1.0, 2.0))
    exact(np.array(shadows), [[N / 10, 0], [2 * N / 10, 0]])


@long
def test_checkpoints():
    def total(table, rows):
        result, state = 0.0, 1.0
        for row in rows:
            state = state * state
            result += 0.1 * state * table[row]
        return result

    exact(irad.grad(total, tape_limit="256kB")(ones(2), ROWS), [N / 10, 0])


def test_no_buffer_where_nothing_is_summed_or_all_is_single():
    def single(table, rows):
        total = np.float32(0)
        for row in rows:
            total += table[row]
        return total

    def elementwise(x, rows):
        total = 0.0
        for i in range(x.size):
            total += x[i] * x[i]
        return total

    def has_buffer(function):
        gradient = irad.grad(function)
        gradient(ones(2), ROWS[:3])
        return "irad_tape_mark" in str(gradient.inspect_llvm())

    assert has_buffer(gather) and not has_buffer(single) and not has_buffer(elementwise)

"""Float32 cotangents of a float64 sum that come from rules, callees and records. In float32 each is off by 0.1%."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose

import irad

long = pytest.mark.long
N = 300_000
TENTHS = np.full((N, 2), 0.1, np.float32)


def close(got, want):
    assert_allclose(got, want, rtol=1e-6)


@njit
def weighted(w, row):
    return w[0] * row[0] + w[1] * row[1]


@irad.defvjp(weighted)
def _(w, row, y, dy):
    return dy * row, dy * w


@njit
def through_a_rule(w, rows):
    total = 0.0
    for row in rows:
        total += weighted(w, row)
    return total


def test_a_rule():
    gradient = irad.grad(through_a_rule)
    for count in (N, 37, 3):  # with calls left over after the last spill, and too few for a buffer
        close(gradient(np.ones(2, np.float32), TENTHS[:count]), [count / 10] * 2)


def test_products_beside_loads():
    def loss(w, rows):
        shifted, total = w + w, 0.0
        for i in range(len(rows)):
            total += np.dot(rows[i], w) + 0.1 * w[0] + np.dot(rows[i], shifted)
        return total

    close(irad.grad(loss)(np.ones(2, np.float32), TENTHS), [0.4 * N, 0.3 * N])


def test_the_fields_of_records():
    def total(table, rows):
        result = 0.0
        for row in rows:
            result += 0.1 * table[row].weight + 0.5 * table[row].shift
        return result

    table = np.ones(2, [("id", np.int32), ("weight", np.float32), ("shift", np.float64)])
    gradient = irad.grad(total)(table, np.zeros(N, np.int8))
    close(gradient["weight"], [N / 10, 0])
    close(gradient["shift"], [N / 2, 0])


@long
def test_a_callee_that_stays_a_call():
    @njit
    def chain(w, depth):
        return 0.1 * w[depth] + (chain(w, depth - 1) if depth else 0.0)

    def loss(w, count):
        total = 0.0
        for _ in range(count):
            total += chain(w, 1)
        return total

    close(irad.grad(loss)(np.ones(2, np.float32), N), [N / 10] * 2)


@long
@pytest.mark.parametrize("padding", [np.int8, np.int32])
def test_a_view_with_gaps_aligned_or_not(padding):
    w = np.ones(2, [("w", np.float32), ("padding", padding)])["w"]
    assert_allclose(irad.grad(through_a_rule)(w, TENTHS[:100]), [10, 10], rtol=1e-5)


@long
def test_pullbacks_batches_and_checkpoints():
    w = np.ones(2, np.float32)
    _, pullback = irad.vjp(through_a_rule)(w, TENTHS)
    for seed in (1.0, 2.0):
        close(pullback(seed), [seed * N / 10] * 2)
    close(irad.grad(through_a_rule, tape_limit="256kB")(w, TENTHS), [N / 10] * 2)
    both = irad.jacobian(lambda w: np.array([1.0, 2.0]) * through_a_rule(w, TENTHS[:5000]), mode="reverse")
    close(both(w), [[500, 500], [1000, 1000]])

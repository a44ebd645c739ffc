"""A driver sums the cotangents of a float32 array in float64. Summed in float32, each here is off by over 2e-5."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose

import irad

long = pytest.mark.long
N, STEPS = 1_000_000, 5000
TENTHS = np.full(N, 0.1)
tenth = njit(lambda w: 0.1 * w[0])
doubled = njit(lambda w: w + w)


@njit
def double(w):
    w += w


def slope(function, size=2, dtype=np.float32, **options):
    return irad.grad(irad.driver(function), **options)(np.ones(size, dtype))


def exact(got, want):
    assert_allclose(got, want, rtol=4e-6)


@pytest.mark.parametrize("size", [2, 2_000_000])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_a_gather(size, dtype):
    rows = np.arange(100_000) % 2 * (size - 1)
    gradient = slope(lambda w: (w[rows].real * TENTHS[: rows.size]).sum() + 3 * w[0].real, size, dtype)
    exact(gradient[[0, -1]], [5003, 5000])
    assert not gradient[1:-1].any()


def test_a_sparse_gather_of_rows_from_a_view():
    rows = np.full((50, 100), 7)
    gradient = slope(lambda w: 0.1 * w[::-1, 1:][rows].astype(float).sum(), (200_000, 3))
    exact(gradient[-8], [0, 500, 500])
    assert np.count_nonzero(gradient) == 2


def test_broadcasts():
    ones = np.ones((N, 2), np.float32)
    exact(slope(lambda w: 0.1 * (w * ones).astype(float).sum()), [N / 10] * 2)
    exact(slope(lambda w: (np.broadcast_to(w, (N, 2)) * TENTHS[:, None]).sum()), [N / 10] * 2)


def looped(term, w):
    total = 0.0
    for _ in range(STEPS):
        total += term(w)
    return total


@pytest.mark.parametrize(
    "term",
    [
        tenth,
        lambda w: tenth(w[:1]),
        lambda w: 0.1 * float(w[0]),
        pytest.param(lambda w: w[:1] @ TENTHS[:1], marks=long),
        pytest.param(lambda w: np.broadcast_to(w[:1], 2) @ TENTHS[:2] / 2, marks=long),
    ],
)
def test_a_loop(term):
    exact(slope(lambda w: looped(term, w)), [STEPS / 10, 0])


@pytest.mark.parametrize("options", [{}, pytest.param({"tape_limit": "100MB"}, marks=long)])
def test_the_sums_are_complete_where_the_array_was_made_or_written(options):
    def f(w):
        returned, written, assigned = doubled(w), w.copy(), np.zeros(2, np.float32)
        double(written)
        assigned[0] = w[1]
        return looped(tenth, returned) + looped(tenth, written) + looped(tenth, assigned)

    exact(slope(f, **options), [4 * STEPS / 10, STEPS / 10])


def test_a_field_of_records_that_a_kernel_writes():
    @njit
    def fill(records, w):
        records[0].x = 3 * w[1]

    def f(w):
        records = np.zeros(2, [("mass", float), ("x", np.float32)])
        fill(records, w)
        return looped(tenth, records["x"])

    exact(slope(f), [0, 3 * STEPS / 10])


def test_a_pullback_runs_twice():
    _, pullback = irad.vjp(irad.driver(lambda w: looped(tenth, w)))(np.ones(2, np.float32))
    for seed in (1.0, 2.0):
        exact(pullback(seed), [seed * STEPS / 10, 0])

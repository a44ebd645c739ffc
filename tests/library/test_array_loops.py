"""The loops of array expressions and of sums along an axis, which capture writes in its own way."""

import numpy as np
import pytest
from numba import njit

import irad

LAYOUTS = {"C": lambda a: a, "F": np.asfortranarray, "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2]}


@njit
def sum_along(a, axis):
    return a.sum(axis)


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [
        ("C", "f8"),
        pytest.param("F", "c16", marks=pytest.mark.long),
        pytest.param("strided", "f4", marks=pytest.mark.long),
    ],
)
def test_a_sum_along_each_axis_has_numbas_bits(layout, dtype):
    rng = np.random.default_rng(0)
    for shape in (3, 40, 5), (2, 0, 3):
        a = LAYOUTS[layout](rng.normal(size=shape).astype(dtype))
        for axis in range(3):
            value, pullback = irad.vjp(sum_along)(a, axis)
            seed = rng.normal(size=value.shape).astype(dtype)
            assert value.tobytes() == sum_along(a, axis).tobytes()
            assert np.array_equal(pullback(seed), np.broadcast_to(np.expand_dims(seed, axis), shape))


@njit
def weighted(a, b):
    return (a * b).sum()


def test_operands_are_broadcast_along_any_of_their_axes():
    whole = np.arange(12.0).reshape(3, 4)
    parts = whole, whole[:1].copy(), whole[:, :1].copy(), whole[:1, :1].copy()
    for a in parts:
        for b in parts:
            spread = np.broadcast_arrays(a, b)[1]
            expected = spread.sum(tuple(axis for axis in range(2) if a.shape[axis] == 1), keepdims=True)
            assert np.array_equal(irad.grad(weighted)(a, b), expected)


def relaxed(u, v):
    for _ in range(2):
        inner = u[1:-1, 1:-1] * v[1:-1, 1:-1]
        u[1:-1, 1:-1] = np.sin(inner + u[2:, 1:-1]) - v[:-2, 1:-1] * inner
        v[1:, :] = v[1:, :] / (2 + u[:-1, :] ** 2) + u.sum(0)
        u[:, 1:] -= np.tanh(v[:, :-1] * u[:, :1])
        v[:, 0] = v.sum(1) * u[:, -1]
    return (u * v).sum()


@pytest.mark.long
def test_a_function_with_so_many_loops_that_it_is_split():
    u, v, along = np.random.default_rng(1).uniform(size=(3, 5, 6))
    gradient = irad.grad(njit(relaxed))
    ahead, behind = (relaxed(u + step * along, v.copy()) for step in (1e-6, -1e-6))
    assert np.vdot(gradient(u.copy(), v.copy()), along) == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)
    assert ".part0" in next(iter(gradient.inspect_llvm().values()))


@pytest.mark.long
def test_sums_of_rows_that_meet_in_double_precision_have_their_cotangents_summed_so():
    a = np.random.default_rng(2).random((100_000, 3), np.float32)
    total = njit(lambda x, a: (a * x).sum(1).astype(np.float64).sum())
    np.testing.assert_allclose(irad.grad(total)(np.ones(3, np.float32), a), a.sum(0, np.float64), rtol=2e-7)

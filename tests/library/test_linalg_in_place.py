"""The pullbacks that add straight to shadows: on both sides of each size at which they change their method."""

import numpy as np
import pytest
from numba import njit, prange

import irad

ORDERS = (1, 2, 3, 4, 5, 8, 9, 33)
DTYPES = [
    np.float64,
    pytest.param(np.complex128, marks=pytest.mark.long),
    pytest.param(np.float32, marks=pytest.mark.long),
]
ALL_LONG = pytest.mark.parametrize("dtype", [np.float64, np.complex128, np.float32])
pytestmark = pytest.mark.filterwarnings("ignore::numba.NumbaPerformanceWarning")


def draw(rng, dtype, *shape):
    values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


def agrees_with_numpy(function, *args, is_exact=True):
    """Along a random direction, with central differences of the plain Python function in double precision."""
    rng = np.random.default_rng(0)
    value, slopes = irad.value_and_grad(function, tuple(range(len(args))))(*args)
    assert value == function(*args) or not is_exact
    wide = [arg.astype(np.result_type(arg, np.float64)) for arg in args]
    for position, slope in enumerate(slopes):
        direction = draw(rng, wide[position].dtype, *slope.shape)
        ends = [
            function.py_func(*wide[:position], wide[position] + step * direction, *wide[position + 1 :])
            for step in (1e-6, -1e-6)
        ]
        tolerance = (1e-4 if slope.dtype == np.float32 else 1e-7) * float(np.linalg.norm(slope) + abs(value))
        assert np.vdot(slope, direction).real == pytest.approx((ends[0] - ends[1]) / 2e-6, abs=tolerance)


@njit
def energy(a):
    total = 0.0
    for entry in a.ravel():
        total += entry.real * entry.real + entry.imag
    return total


@njit
def products(a, b):
    state = a.copy()
    for _ in range(2):
        state[:] = state @ state / len(a)  # both operands are one array, which then changes
    return energy(state @ b) + energy(b.T @ a.T) + energy(a[::-1, ::2] @ b[::2]) + energy(a[:, 1:] @ b[1:])


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_of_any_layout(dtype):
    rng = np.random.default_rng(1)
    for n in ORDERS:
        for columns in (1, 6, 21):
            agrees_with_numpy(products, draw(rng, dtype, n, n), draw(rng, dtype, n, columns))


@pytest.mark.parametrize("n", [3, 4, 20])
def test_a_zero_cotangent_spares_a_product_its_infinities(n):
    corner = irad.grad(corner_of_product, (0, 1))
    a, b = np.ones((n, n)), np.full((n, n), 2.0)
    a[1:], b[:, 1:] = np.nan, np.inf
    da, db = corner(a, b)
    expected = np.zeros((n, n))
    expected[0] = 1
    np.testing.assert_array_equal(da, 2 * expected)
    np.testing.assert_array_equal(db, expected.T)


@njit
def corner_of_product(a, b):
    return (a @ b)[0, 0]


@njit
def into_buffers(a, v):
    square, column, row = a.copy(), v.copy(), v.copy()
    for _ in range(2):
        np.dot(a, a.T, square)
        np.dot(square, row, column)
        np.dot(column, a, row)
        row /= len(a) ** 2
    return energy(square) + energy(row)


@njit
def broadcast_rows(a, v):
    return energy(np.broadcast_to(v, a.shape) @ a)


@njit
def systems(a, b):
    return energy(np.linalg.solve(a, b)) + energy(np.linalg.solve(a.T, b[:, 0])) + energy(np.linalg.inv(a))


@njit
def determinants(a):
    sign, logarithm = np.linalg.slogdet(a.T)
    determinant = np.linalg.det(a)
    return logarithm + sign.imag + determinant.real + 2 * determinant.imag


@njit
def factor(a):
    return energy(np.linalg.cholesky(a))


@pytest.mark.long
@ALL_LONG
def test_products_into_buffers_and_of_broadcast_rows(dtype):
    rng = np.random.default_rng(2)
    for n in ORDERS:
        agrees_with_numpy(into_buffers, draw(rng, dtype, n, n), draw(rng, dtype, n))
        agrees_with_numpy(broadcast_rows, draw(rng, dtype, n, n), draw(rng, dtype, n))


@pytest.mark.long
@ALL_LONG
def test_systems_and_factors(dtype):
    rng = np.random.default_rng(3)
    for n in ORDERS:
        dominant = (np.eye(n) + draw(rng, dtype, n, n) / (4 * n)).astype(dtype)
        shuffled = dominant[rng.permutation(n)]  # so that the elimination has to pivot
        agrees_with_numpy(systems, shuffled, draw(rng, dtype, n, 2))
        agrees_with_numpy(determinants, shuffled)
        agrees_with_numpy(factor, dominant)
    for n in 64, 107:  # blocks of columns, with and without a narrower last one
        agrees_with_numpy(factor, (np.eye(n) + draw(rng, dtype, n, n) / (4 * n**0.5)).astype(dtype))


@pytest.mark.long
def test_cofactors_of_a_determinant_that_is_out_of_range():
    slope = irad.grad(lambda a: np.linalg.det(a))
    for scale in (1e-120, 1e120):
        np.testing.assert_allclose(slope(scale * np.diag([1.0, 2, 3])) / scale**2, np.diag([6, 3, 2]), atol=1e-12)


def chains(links, tips):
    total = 0.0
    for i in prange(len(tips)):
        pose = links[0].copy()
        for k in range(1, len(links)):
            pose = pose @ links[k]
        total += energy(pose @ tips[i])
    return total


@pytest.mark.long
@pytest.mark.parametrize(("is_parallel", "tape_limit"), [(True, None), (False, "40KB")])
def test_a_chain_in_a_parallel_loop_or_within_a_limit(is_parallel, tape_limit):
    rng = np.random.default_rng(4)
    links, tips = np.eye(4) + 0.02 * rng.normal(size=(40, 4, 4)), rng.normal(size=(20, 4))
    slopes = irad.grad(njit(parallel=is_parallel)(chains), (0, 1), tape_limit=tape_limit)(links, tips)
    pose = np.linalg.multi_dot(links)
    np.testing.assert_allclose(slopes[1], 2 * tips @ pose.T @ pose)
    np.testing.assert_allclose(slopes[0][0], 2 * pose @ tips.T @ tips @ np.linalg.multi_dot(links[1:]).T)


@pytest.mark.long
def test_a_pullback_runs_twice_and_a_gradient_is_reversed_again():
    rng = np.random.default_rng(5)
    a, b, seed = np.eye(3) + 0.2 * rng.normal(size=(3, 3, 3))
    _, pullback = irad.vjp(njit(lambda a, b: np.linalg.solve(a, b @ b)))(a, b)
    for _ in range(2):
        np.testing.assert_allclose(pullback(seed), -np.linalg.solve(a.T, seed) @ np.linalg.solve(a, b @ b).T)

    slope = irad.grad(njit(lambda a, b: energy(np.linalg.solve(a, b @ a))))
    agrees_with_numpy(njit(lambda a, b: energy(slope(a, b))), a, b, is_exact=False)

"""The loops of array expressions, selections and reductions, which capture writes in its own way."""

import re

import numba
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


@njit
def choose(condition, x, y):
    return np.where(condition, x, y)


def summed_to(shape, array):
    array = array.sum(tuple(range(array.ndim - len(shape))))
    return array.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


@pytest.mark.parametrize(
    ("layout", "dtype", "other"),
    [
        ("C", "f8", lambda y: y[0]),
        pytest.param("F", "f4", np.asfortranarray, marks=pytest.mark.long),
        pytest.param("F", "f4", lambda y: 3, marks=pytest.mark.long),
        pytest.param("strided", "c16", lambda y: np.array(2.5), marks=pytest.mark.long),
        pytest.param("C", "f4", lambda y: y > 0, marks=pytest.mark.long),
    ],
)
def test_where_broadcasts_its_operands_and_has_numbas_bits(layout, dtype, other):
    rng = np.random.default_rng(3)
    shapes = [((3, 9),) * 3, ((3, 9), (3, 1), (2, 1)), ((1, 9), (3, 9), (1, 9)), ((0, 2), (1, 2), (1, 1))]
    for picks, xs, ys in shapes[:1] if layout == "F" else shapes:
        condition, x = LAYOUTS[layout](rng.random(picks) < 0.5), LAYOUTS[layout](rng.normal(size=xs).astype(dtype))
        y = other(rng.normal(size=ys if np.ndim(other(np.ones(ys))) < 2 else picks))
        expected = choose(condition, x, y)
        value, pullback = irad.vjp(choose, "x")(condition, x, y)
        assert (value.dtype, value.strides, value.tobytes()) == (expected.dtype, expected.strides, expected.tobytes())
        seed = rng.integers(9, size=value.shape).astype(value.dtype)
        assert np.array_equal(pullback(seed), summed_to(xs, np.where(condition, seed, 0)))


def test_where_raises_numbas_error_for_shapes_that_do_not_match():
    arguments = np.ones((2, 3), bool), np.ones((2, 3)), np.ones(4)
    with pytest.raises(ValueError, match="broadcast") as plain:
        choose(*arguments)
    with pytest.raises(ValueError, match=str(plain.value)):
        irad.vjp(choose, "x")(*arguments)


@pytest.mark.parametrize(("layout", "dtype"), [("C", "f8"), pytest.param("F", "f4", marks=pytest.mark.long)])
def test_clip_has_numbas_bits_and_splits_a_tie_with_a_bound(layout, dtype):
    clip = njit(lambda x, low, high: np.clip(x, low, high))
    x = LAYOUTS[layout](np.array([[-2.0, -1.0, -0.0], [0.3, 1.0, 7.0]], dtype))
    value, pullback = irad.vjp(clip, (0, 1))(x, -1.0, 1)
    assert (value.strides, value.tobytes()) == (clip(x, -1.0, 1).strides, clip(x, -1.0, 1).tobytes())
    dx, dlow = pullback(np.ones_like(x))
    assert dx.tolist() == [[0, 0.5, 1], [1, 0.5, 0]] and dlow == 1.5


def fold(values, choose):
    """The shares of a running extremum, each step of which splits a tie."""
    best, shares = values[0], np.eye(len(values))[0]
    for place, value in enumerate(values[1:], 1):
        mine = 0.5 if value == best else float(choose(best, value) == value)
        best, shares = choose(best, value), shares * (1 - mine)
        shares[place] = mine
    return shares


def running_maximum(a):
    best = a[0, 0]
    for value in a.ravel()[1:]:
        best = max(best, value)
    return best


@pytest.mark.parametrize(
    ("layout", "function", "choose"),
    [
        ("C", lambda a: a.max(), max),
        ("strided", lambda a: np.min(a), min),
        pytest.param("F", lambda a: np.amin(a), min, marks=pytest.mark.long),
        pytest.param("C", running_maximum, max, marks=pytest.mark.long),
    ],
)
def test_an_extremum_goes_to_its_winner_and_to_the_entries_that_tie_with_it(layout, function, choose):
    rng, compiled = np.random.default_rng(4), njit(function)
    order = "F" if layout == "F" else "C"
    for shape in (2, 2), (3, 20), (2, 400):
        for levels in 1, 3, 300, 10**9:
            a = LAYOUTS[layout](rng.integers(levels, size=shape).astype(float))
            expected = fold(a.ravel(order), choose).reshape(shape, order=order)
            value, gradient = irad.value_and_grad(compiled)(a)
            assert value == function(a)
            np.testing.assert_allclose(gradient, expected, rtol=1e-15)


def test_the_maximum_of_an_array_is_its_first_nan_and_an_empty_one_has_none():
    largest = njit(lambda a: a.max())
    a = np.arange(600.0)
    a[300] = np.nan
    value, tangent = irad.jvp(largest)(a, np.arange(600.0))
    assert np.isnan(value) and tangent == 300
    with pytest.raises(ValueError, match="zero-size array to reduction operation maximum"):
        irad.jvp(largest)(a[:0], a[:0])


@pytest.mark.parametrize("layout", ["C", pytest.param("F", marks=pytest.mark.long)])
def test_a_loop_over_the_rows_of_an_array_and_their_entries(layout):
    @njit
    def weighted_squares(a):
        total, weight = 0.0, 0
        for row in a:
            for entry in row:
                weight += 1
                total += weight * entry**2
        return total

    for a in np.arange(6.0).reshape(2, 3), np.arange(3.0)[None, :], np.arange(3.0)[:, None], np.ones((0, 2)):
        weights = np.arange(1, a.size + 1).reshape(a.shape)
        assert np.array_equal(irad.grad(weighted_squares)(LAYOUTS[layout](a)), 2 * weights * a)


@njit
def distances(p, q):
    total = 0.0
    for i in range(len(p)):
        total += np.sqrt(np.sum((p[i] - q) ** 2)) + (p[i] * q).sum()
    return total


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [
        ("C", "f8"),
        pytest.param("F", "f8", marks=pytest.mark.long),
        pytest.param("strided", "f4", marks=pytest.mark.long),
    ],
)
def test_an_expression_that_is_only_summed_has_numbas_bits_and_errors(layout, dtype):
    rng, both = np.random.default_rng(5), irad.value_and_grad(distances)
    for rows, columns in (3, 40), (3, 1), (2, 2):
        p, q = (LAYOUTS[layout](rng.normal(size=size).astype(dtype)) for size in ((4, columns), (rows, 40)))
        if columns == 2:
            with pytest.raises(ValueError, match="broadcast") as plain:
                distances(p, q)
            with pytest.raises(ValueError, match=re.escape(str(plain.value))):
                both(p, q)
            continue
        value, gradient = both(p, q)
        gaps = p[:, None].astype(float) - q
        slopes = gaps / np.linalg.norm(gaps, axis=(1, 2), keepdims=True) + q
        assert value == distances(p, q)
        np.testing.assert_allclose(gradient, summed_to((4, 1, columns), slopes)[:, 0], rtol=1e4 * np.finfo(dtype).eps)


def test_a_summed_expression_keeps_the_values_that_it_had():
    @njit
    def late(x):
        y = x.copy()
        squares = y * y; y[0] = 7.0; return squares.sum() + np.sum(y)  # fmt: skip  # noqa: E702

    value, gradient = irad.value_and_grad(late)(np.array([1.0, 3.0]))
    assert (value, gradient.tolist()) == (20, [2, 7])


@pytest.mark.long
def test_a_summed_expression_takes_the_type_of_its_variable():
    @njit(locals={"total": numba.float32})
    def rounded(x):
        total = np.sum(x * x)
        return total * 1.0

    x = np.array([0.1, 0.7])
    value, gradient = irad.value_and_grad(rounded)(x)
    assert value == rounded(x) != x @ x and np.array_equal(gradient, 2 * x)

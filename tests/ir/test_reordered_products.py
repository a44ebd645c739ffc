"""Products whose loops are interchanged, or whose updates wait in batches, against complex steps in Python."""

import re

import numpy as np
import pytest
from numba import njit

import irad

pytestmark = pytest.mark.filterwarnings("ignore::numba.NumbaPerformanceWarning")
RANDOM = np.random.default_rng(0)
IN_STRIPS = re.compile(r"udiv %\w+, 256")


def uniform(*shape, dtype=np.float64):
    return RANDOM.uniform(-0.3, 0.3, shape).astype(dtype)


def assert_slopes(f, args, gradients, tolerance=1e-11):
    for position, gradient in enumerate(gradients):
        direction = RANDOM.uniform(-1, 1, gradient.shape)
        moved = [each.astype(complex) for each in args[: len(gradients)]]
        moved[position] += 1e-30j * direction
        want = np.imag(f(*moved, *args[len(gradients) :])) * 1e30
        assert abs(np.sum(gradient * direction) - want) <= tolerance * np.abs(gradient).sum()


@pytest.fixture
def rewritten(monkeypatch, capfd):
    """Gives the text after both passes of what has been compiled since the last call."""
    monkeypatch.setenv("IRAD_DUMP", "interchange")
    return lambda: capfd.readouterr().err


def by_columns(a, b):
    c = np.empty((a.shape[0], b.shape[1]), a.dtype)
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            entry = b[0, j]
            for k in range(a.shape[1]):
                entry += a[i, k] * b[k, j]
            c[i, j] = entry * entry
    return c.sum()


def triangle_in_place(a, b):
    u = b.copy()
    for i in range(u.shape[0]):
        for j in range(u.shape[1]):
            entry = u[i, j]
            for k in range(i + 1, u.shape[0]):
                entry += a[i % a.shape[0], k] * u[k, j]
            u[i, j] = entry
    return (u * u).sum()


def running_sums(a, b):
    u = b.copy()
    for j in range(u.shape[1]):
        for k in range(1, u.shape[0]):
            u[k, j] = 0.5 * u[k - 1, j] + b[k, j]
    return (u * u).sum() * a[0, 0]


@pytest.mark.parametrize("f", [by_columns, triangle_in_place, running_sums])
def test_columns_in_strips_keep_their_value_and_slopes(f, rewritten):
    compiled = njit(f)
    both = irad.value_and_grad(compiled, (0, 1))
    for rows, columns in ((1, 9), (4, 0), (3, 7), (5, 8), (4, 256), (3, 257), (6, 531)):
        args = uniform(2, rows), uniform(rows, columns)
        value, gradients = both(*args)
        assert value == compiled(*args)
        assert_slopes(f, args, gradients)
    assert IN_STRIPS.search(rewritten())


def test_columns_of_float32_keep_their_value():
    compiled, args = njit(triangle_in_place), (uniform(2, 9, dtype=np.float32), uniform(9, 300, dtype=np.float32))
    value, gradients = irad.value_and_grad(compiled, (0, 1))(*args)
    assert value == compiled(*args)
    assert_slopes(triangle_in_place, args, gradients, 1e-5)


def test_columns_in_strips_keep_their_strong_zeros():
    @njit
    def f(a, b):
        sums = np.empty(b.shape[1])
        for j in range(b.shape[1]):
            entry = 0.0
            for k in range(a.size):
                entry += a[k] * b[k, j]
            sums[j] = entry
        return sums[3]

    a, b = uniform(5), uniform(5, 20)
    b[2, 7], b[1, 0] = np.inf, np.nan
    da, db = irad.grad(f, (0, 1))(a, b)
    assert np.array_equal(da, b[:, 3]) and np.array_equal(db, np.outer(a, np.arange(20) == 3))


def sums_into_the_matrix(x, source, target, stride):
    u = x.copy()
    for j in range(x.size // 16):
        entry = 0.0
        for k in range(x.size // 50):
            entry += 0.7 * u[np.uint64(source + k * stride + j)]
        u[np.uint64(target + j)] = entry
    return (u * u).sum()


def rows_at_any_distance(x, source, target, stride):
    u = x.copy()
    for j in range(x.size // 16):
        for k in range(x.size // 50):
            u[np.uint64(source + k * stride + j)] = (
                0.7 * u[np.uint64(source + k * stride + j)] + x[np.uint64(target + k)]
            )
    return (u * u).sum()


@pytest.mark.parametrize("f", [sums_into_the_matrix, rows_at_any_distance])
def test_columns_that_may_overlap(f, rewritten):
    compiled, x = njit(f), uniform(200)
    both = irad.value_and_grad(compiled, (0,))
    for stride in (-13, -12, -11, 0, 1, 11, 12, 13):
        for target in range(40, 160):
            value, gradients = both(x, 100, target, stride)
            assert value == compiled(x, 100, target, stride)
            assert_slopes(f, (x, 100, target, stride), gradients)
    assert IN_STRIPS.search(rewritten())


def recurrent(w, x):
    h = x[0].copy()
    for t in range(1, len(x)):
        h = np.tanh(w @ h + x[t])
    return (h * h).sum()


def test_a_recurrent_network_of_any_length(rewritten):
    gradient = irad.grad(njit(recurrent), (0, 1))
    for size, steps in ((3, 20), (63, 20), (64, 1), (259, 14), *((67, steps) for steps in range(2, 24))):
        args = uniform(size, size), uniform(steps, size)
        assert_slopes(recurrent, args, gradient(*args))
    assert "irad_batch_offer" in rewritten()


@pytest.mark.parametrize(
    "dtype, view",
    [(np.float32, np.asarray), (np.float64, np.transpose), (np.float64, np.flipud), (np.float64, np.fliplr)],
)
@pytest.mark.long
def test_a_recurrent_network_with_another_matrix(dtype, view):
    args = view(uniform(70, 70, dtype=dtype)), uniform(20, 70, dtype=dtype)
    gradients = irad.grad(njit(recurrent), (0, 1))(*args)
    assert_slopes(recurrent, args, gradients, 1e-5 if dtype is np.float32 else 1e-11)


def moving_window(a, x, starts, stops):
    out = np.zeros((len(starts), a.shape[1]), a.dtype)
    for t in range(len(starts)):
        out[t, starts[t] : stops[t]] = x[:, t] @ a[:, starts[t] : stops[t]]
    return (out * out).sum()


@pytest.mark.long
def test_a_window_that_drifts_and_jumps(rewritten):
    gradient = irad.grad(njit(moving_window), (0, 1))
    a, x, steps = uniform(130, 700), uniform(130, 150), np.arange(150)
    wandering = 200 + np.cumsum(RANDOM.choice([-5, -4, -1, 0, 0, 0, 1, 1, 3, 4], 150))
    for starts, stops in (
        (steps, np.full(150, 150)),
        (2 * steps, 700 - 2 * steps),
        (300 - 2 * steps, 400 + 2 * steps),
        (3 * steps, 3 * steps + 33),
        (wandering, wandering + 257),
        (steps // 11 * 40, steps // 11 * 40 + 35),
    ):
        assert_slopes(moving_window, (a, x, starts, stops), gradient(a, x, starts, stops))
    assert "irad_batch_offer" in rewritten()


def rows_in_place(w, x, lag):
    u = x.copy()
    for t in range(lag, len(u)):
        u[t] = u[t - lag] @ w
    return (u * u).sum()


def test_rows_that_are_replaced_by_products_of_earlier_rows(rewritten):
    gradient = irad.grad(njit(rows_in_place), (0, 1))
    w, x = uniform(69, 69) / 2, uniform(45, 69)
    for lag in range(12):
        assert_slopes(rows_in_place, (w, x, lag), gradient(w, x, lag))
    assert "irad_batch_settle" in rewritten()


def rows_and_single_entries(w, x):
    u, out = x.copy(), np.zeros_like(x)
    for _ in range(len(x) // 20):
        for t in range(len(u)):
            u[t, 3] *= 0.5
            out[t] += u[t] @ w
    return (out * out).sum()


def test_an_entry_that_is_written_between_the_products_sees_their_sums():
    args = uniform(69, 69), uniform(45, 69)
    assert_slopes(rows_and_single_entries, args, irad.grad(njit(rows_and_single_entries), (0, 1))(*args))


def filters(signal, taps):
    out = np.zeros((len(taps), signal.size - taps.shape[1]), signal.dtype)
    for t in range(len(taps)):
        for k in range(taps.shape[1]):
            for j in range(out.shape[1]):
                out[t, j] += taps[t, k] * signal[k + j]
    return (out * out).sum()


def test_the_rows_of_a_convolution_overlap(rewritten):
    args = uniform(330), uniform(15, 14)
    assert_slopes(filters, args, irad.grad(njit(filters), (0, 1))(*args))
    assert "irad_batch_offer" in rewritten()


def gram(a):
    n = a.shape[1]
    out = np.zeros((n, n), a.dtype)
    for i in range(n):
        out[i, i:] = a[:, i] @ a[:, i:]
    return (out * out).sum()


def test_columns_times_the_rest_of_their_own_matrix(rewritten):
    gradient = irad.grad(njit(gram), (0,))
    for shape in ((0, 3), (7, 700), (17, 301), (130, 45)):
        a = uniform(*shape)
        assert_slopes(gram, (a,), gradient(a))
    assert "irad_batch_offer" in rewritten()


def test_an_infinite_entry_that_no_result_depends_on_adds_nothing():
    @njit
    def f(a, x):
        out = np.zeros((x.shape[1], a.shape[1]))
        for t in range(x.shape[1]):
            out[t, t:] = x[:, t] @ a[:, t:]
        return out[1:].sum()

    a, x = uniform(70, 90), uniform(70, 20)
    a[3, 0] = x[5, 0] = np.inf
    used = np.triu(np.ones((20, 90)))[1:]
    da, dx = irad.grad(f, (0, 1))(a, x)
    np.testing.assert_allclose(da, x[:, 1:] @ used, atol=1e-13)
    np.testing.assert_allclose(dx, np.c_[np.zeros(70), a[:, 1:] @ used[:, 1:].T], atol=1e-13)


def learning(w, x):
    u, h = w.copy(), x[0].copy()
    for t in range(1, len(x)):
        h = np.tanh(u @ h + x[t])
        u[t] = h
    return (h * h).sum()


def fresh_matrices(w, x):
    h = x[0].copy()
    for t in range(1, len(x)):
        u = w * x[t, 0]
        for _ in range(len(x) // 2):
            h = np.tanh(u @ h + x[t])
    return (h * h).sum()


def tied(w, x):
    h = x[0].copy()
    for t in range(1, len(x)):
        h = np.tanh(w @ h + x[t] @ w + w[t])
    return (h * h).sum()


@pytest.mark.parametrize("f", [learning, fresh_matrices, tied])
def test_a_matrix_that_the_loop_writes_makes_or_uses_again(f):
    args = uniform(66, 66), uniform(20, 66)
    assert_slopes(f, args, irad.grad(njit(f), (0, 1))(*args))


@pytest.mark.long
def test_the_second_derivative_of_a_recurrent_network():
    w, x, direction = uniform(66, 66) / 3, uniform(20, 66), uniform(66, 66)
    gradient = irad.grad(njit(recurrent))

    @njit
    def slope(w, x, direction):
        return (gradient(w, x) * direction).sum()

    want = (gradient(w + 1e-6 * direction, x) - gradient(w - 1e-6 * direction, x)) / 2e-6
    np.testing.assert_allclose(irad.grad(slope)(w, x, direction), want, atol=1e-7 * abs(want).max())


@pytest.mark.long
def test_a_recurrent_network_under_a_tape_limit():
    args = uniform(66, 66) / 2, uniform(400, 66)
    assert_slopes(recurrent, args, irad.grad(njit(recurrent), (0, 1), tape_limit="400KB")(*args))

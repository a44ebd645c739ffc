"""Float32 cotangents of a float64 sum, for arrays that are written, fetched or passed on."""

import numpy as np
import pytest
from numba import float32, float64, int8, njit, prange
from numba.experimental import jitclass
from numba.typed import Dict, List
from numpy.testing import assert_allclose
from support import refused

import irad
from irad import Duplicated, Reverse, autodiff

long = pytest.mark.long
N = 300_000
ROWS = np.zeros(N, np.int8)
TURNS = np.arange(N) % 3
TENTHS = np.full((N, 2), 0.1, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def close(got, want):
    assert_allclose(got, want, rtol=1e-6)


@njit
def rewritten(w, rows):
    total = 0.0
    for i in range(rows.size):
        total += 0.1 * w[rows[i]]
        w[1] = total
        if i == rows.size // 3:
            w[0] = 2 * w[2]
    return total


def rewritten_slopes(count):
    early = count // 3 + 1
    return np.array([early / 10, 0, 2 * (count - early) / 10])


def test_a_loop_that_writes_the_array():
    for count in (N, 5):
        close(irad.grad(rewritten)(ones(3), ROWS[:count]), rewritten_slopes(count))


@long
def test_a_written_array_in_other_transforms():
    want = rewritten_slopes(N)
    _, pullback = irad.vjp(rewritten)(ones(3), ROWS)
    for seed in (1.0, 2.0):
        close(pullback(seed), seed * want)
    close(irad.grad(rewritten, tape_limit="256kB")(ones(3), ROWS), want)
    both = irad.jacobian(lambda w: np.array([1.0, 2.0]) * rewritten(w.copy(), ROWS), mode="reverse")
    close(both(ones(3)), [want, 2 * want])
    square = irad.hvp(lambda w: 0.5 * rewritten(w.copy(), ROWS) ** 2)
    close(square(ones(3), np.array([1, 0, 0], np.float32)), want[0] * want)


@long
def test_a_long_sum_beside_a_much_larger_array():
    def loss(w, table, rows, rounds):
        total = 0.0
        for _ in range(rounds):
            for i in range(rows.size):
                total += 0.1 * w[rows[i]] + table[3 * i]
                table[1] = total
        return total

    dw, _ = irad.grad(loss, (0, 1))(ones(2), ones(1_000_000), ROWS[:10_000], 3)
    close(dw, [3000, 0])


@long
def test_a_store_that_may_be_to_another_array():
    def loss(x, rows):
        w, other, total = x + x, x + x, 0.0
        for i in range(rows.size):
            total += 0.1 * w[rows[i]]
            (w if i == 9 else other)[0] = x[1]
        return total

    close(irad.grad(loss)(ones(2), ROWS), [2, (N - 10) / 10])


@njit
def fetched(layers, turns):
    total = 0.0
    for turn in turns:
        w = layers[turn]
        for j in range(w.size):
            total += 0.1 * w[j]
    return total


def test_arrays_from_a_list():
    gradient = irad.grad(fetched)
    for got in gradient(List([ones(2), ones(0), ones(5)]), TURNS):
        close(got, np.full(got.size, N / 30))
    many = gradient(List([ones(1) for _ in range(100)]), np.arange(N) % 100)
    close(np.concatenate(list(many)), np.full(100, N / 1000))


@long
def test_fetched_arrays_in_other_transforms():
    layers = List([ones(2) for _ in range(3)])
    _, pullback = irad.vjp(fetched)(layers, TURNS)
    for seed in (1.0, 2.0):
        close(list(pullback(seed)), np.full((3, 2), seed * N / 30))
    close(list(irad.grad(fetched, tape_limit="256kB")(layers, TURNS)), np.full((3, 2), N / 30))
    close(irad.grad(fetched)(tuple(layers), TURNS), np.full((3, 2), N / 30))
    both = irad.jacobian(lambda w: np.array([1.0, 2.0]) * fetched([w, w + w, w[:1]], TURNS), mode="reverse")
    close(both(ones(2)), np.outer([1, 2], [4, 3]) * N / 30)


@long
@pytest.mark.parametrize("padding", [np.int8, np.int32])
def test_fetched_views_aligned_or_not(padding):
    layers = List([np.ones(5, [("w", np.float32), ("padding", padding)])["w"] for _ in range(3)])
    count, tolerance = (N, 1e-6) if padding is np.int32 else (300, 1e-5)
    assert_allclose(list(irad.grad(fetched)(layers, TURNS[:count])), np.full((3, 5), count / 30), rtol=tolerance)


@jitclass([("w", float32[:])])
class Layer:
    def __init__(self, w):
        self.w = w


@long
def test_arrays_from_an_instance_and_a_dict():
    def loss(layer, named, rows):
        total = 0.0
        for row in rows:
            total += 0.1 * layer.w[row] + 0.2 * named["w"][row]
        return total

    named = Dict()
    named["w"] = ones(2)
    of_layer, of_named = irad.grad(loss, (0, 1))(Layer(ones(2)), named, ROWS)
    close(of_layer.w, [N / 10, 0])
    close(of_named["w"], [N / 5, 0])


@jitclass([("calls", int8), ("k", float32), ("total", float64), ("last", float32)])
class Meter:
    def __init__(self):
        self.calls, self.k, self.total, self.last = 0, 1, 0, 1

    def add(self, x):
        self.total += self.k * x + self.last * x
        self.last = x
        self.calls += 1


@long
def test_an_instance_that_keeps_the_sum():
    def loss(meter, rows):
        for row in rows:
            meter.add(row[0])
        return meter.total

    gradient = irad.grad(loss)(Meter(), TENTHS)
    close([gradient.k, gradient.total, gradient.last], [N / 10, 1, 0.1])


@jitclass([("w", float32[::1]), ("spare", float32[::1]), ("total", float64)])
class Filter:
    def __init__(self):
        self.w, self.spare, self.total = np.ones(2, np.float32), np.ones(2, np.float32), 0


@long
def test_a_field_that_is_written_or_rebound():
    def written(state, rows):
        for row in rows:
            state.total += state.w[0] * row[0]
            state.w[1] = row[1]
        return state.total

    def rebound(state, rows):
        for row in rows:
            state.total += state.w[0] * row[0]
            state.w, state.spare = state.spare, state.w
        return state.total

    close(irad.grad(written)(Filter(), TENTHS).w, [N / 10, 0])
    gradient = irad.grad(rebound)(Filter(), TENTHS)
    close([gradient.w, gradient.spare], [[N / 20, 0]] * 2)


@long
def test_a_loop_that_assigns_a_slice():
    def loss(w, rows):
        total = 0.0
        for row in rows:
            total += w[0] * row[0] + w[2] * row[1]
            w[1:] = row
        return total

    close(irad.grad(loss)(ones(3), TENTHS), [N / 10, 0, 0.1])


@long
@pytest.mark.parametrize("change", [lambda k: k + k, lambda k: k * np.exp2(k - k + np.float32(1))])
def test_a_variable_that_seldom_changes(change):
    doubled = njit(change)

    def loss(k, rows):
        total = 0.0
        for i in range(len(rows)):
            total += k * rows[i, 0]
            if i == 9:
                k = doubled(k)
        return total

    close(irad.grad(loss)(np.float32(1), TENTHS), (2 * N - 10) / 10)


@long
def test_fetched_arrays_that_change_between_epochs():
    def loss(w, turns):
        layers, total = [w.copy(), w.copy(), w.copy()], 0.0
        for _ in range(2):
            total += fetched(layers, turns)
            layers[0][0] = layers[1][1]
        return total

    close(irad.grad(loss)(ones(2), TURNS), [5 * N / 30, 7 * N / 30])


@njit
def weighted(w, row):
    return w[0] * row[0] + w[1] * row[1]


@irad.defvjp(weighted)
def _(w, row, y, dy):
    if row[0] < 0:
        raise ValueError("negative")
    return dy * row, dy * w


@long
def test_parallel_loops():
    @njit(parallel=True)
    def loss(w, layers, layer, rows):
        total = 0.0
        for i in prange(len(rows)):
            total += weighted(w, rows[i]) + np.dot(w, rows[i])
        for i in prange(len(rows)):
            total += 0.1 * layers[np.int64(i) % 2][0]
        for i in prange(len(rows)):
            total += 0.1 * layer.w[np.int64(i) % 2]
        return total

    dw, of_layers, of_layer = irad.grad(loss, (0, 1, 2))(ones(2), List([ones(1), ones(1)]), Layer(ones(2)), TENTHS)
    close(dw, [N / 5] * 2)
    close(list(of_layers), [[N / 20]] * 2)
    close(of_layer.w, [N / 20] * 2)


@long
def test_a_field_keeps_its_threads():
    @njit(parallel=True)
    def loss(layer, rows):
        total = 0.0
        for i in prange(len(rows)):
            for j in range(rows.shape[1]):
                total += layer.w[j] * rows[i, j]
        return total

    gradient = irad.grad(loss)
    close(gradient(Layer(ones(2)), TENTHS).w, [N / 10] * 2)
    assert "irad_ledger_tally" not in str(gradient.inspect_llvm())


@long
def test_a_parallel_loop_that_writes_the_array():
    @njit(parallel=True)
    def loss(w, rows):
        total = 0.0
        for i in prange(rows.size):
            total += 0.1 * w[rows[i]]
            w[i + 2] = w[1]
        return total + w[-1] + w[-2]

    close(irad.grad(loss)(ones(N + 2), ROWS)[:4], [N / 10, 2, 0, 0])


@long
def test_a_duplicated_argument():
    @njit
    def loss(w, rows):
        total = 0.0
        for row in rows:
            total += weighted(w, row)
        return total

    shadow = np.array([3.0, -0.0, 5.0, -0.0], np.float32)
    autodiff(Reverse, loss, Duplicated(ones(4)[::2], shadow[::2]), TENTHS)
    close(shadow, [3 + N / 10, 0, 5 + N / 10, 0])
    assert np.signbit(shadow[1::2]).all()
    autodiff(Reverse, loss, Duplicated(ones(2), shadow := ones(2)), TENTHS)
    close(shadow, [1 + N / 10] * 2)


@njit
def halves(w, rows):
    if len(rows) == 1:
        return 0.1 * w[0] + weighted(w, rows[0])
    return halves(w, rows[: len(rows) // 2]) + halves(w, rows[len(rows) // 2 :])


@long
def test_a_recursion_without_a_loop():
    gradient = irad.grad(halves)
    close(gradient(ones(2), TENTHS), [N / 5, N / 10])
    failing = TENTHS[:1000].copy()
    failing[0] = -1
    with pytest.raises(ValueError, match="negative"):  # with a ledger open
        gradient(ones(2), failing)
    close(gradient(ones(2), TENTHS), [N / 5, N / 10])
    with refused("bounds"):
        gradient(ones(0), TENTHS)


@long
def test_a_loop_of_rules_inside_a_callee():
    @njit
    def rounds(w, rows, depth):
        shifted, total = w + w, 0.0
        for row in rows:
            total += weighted(w, row) + weighted(shifted, row)
        return total + (rounds(w, rows, depth - 1) if depth else 0.0)

    for w in (ones(2), ones(4)[::2]):
        close(irad.grad(rounds)(w, TENTHS, 1), [0.6 * N] * 2)


@long
def test_no_ledger_where_all_is_single():
    def single(layers, turns):
        total = np.float32(0)
        for turn in turns:
            total += layers[turn][0]
        return total

    def has_ledger(function):
        gradient = irad.grad(function)
        gradient(List([ones(1)]), TURNS[:1])
        return "irad_ledger_tally" in str(gradient.inspect_llvm())

    assert has_ledger(fetched) and not has_ledger(single)

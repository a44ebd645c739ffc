"""An index out of bounds is refused with its line, before anything stray is written, and no other index is."""

import itertools

import numpy as np
import pytest
from numba import njit, prange
from numba.typed import List
from numpy.lib.stride_tricks import as_strided
from support import close, leaks, matches_differences, refused, vector

import irad
from irad import BatchDuplicated, Duplicated, Forward, Reverse, autodiff, grad

long = pytest.mark.long
OVERRUN = "out of bounds"


@njit
def pairs(u, count, shift):
    total = 0.0
    for i in range(count):
        first = u[i]
        total += first * u[i + shift]
    return total


@njit
def gather(x, places):
    y, total = np.sin(x), 0.0
    for i in range(places.size):
        total += y[places[i]] ** 2
    return total


def test_a_loop_may_reach_both_ends_and_no_further():
    x, slope = vector(5), grad(pairs)
    for shift in range(-7, 8):
        for count in range(8):
            if count and (count > 5 or shift < -5 or count + shift > 5):
                with refused(OVERRUN):
                    slope(x, count, shift)
                continue
            want, places = np.zeros(5), np.arange(count)
            np.add.at(want, places, x[places + shift])
            np.add.at(want, places + shift, x[places])
            close(slope(x, count, shift), want)
    for shift in (1, -6, 10**12, -(10**12)):
        with refused(OVERRUN, "test_bounds.py", r"u\[i \+ shift\]", "boundscheck=True"):
            slope(x, 5, shift)


MODES = {
    "reverse": lambda u, du, *rest: autodiff(Reverse, pairs, Duplicated(u, du), *rest),
    "forward": lambda u, du, *rest: autodiff(Forward, pairs, Duplicated(u, du), *rest),
    "batch": lambda u, du, *rest: autodiff(Reverse, pairs, BatchDuplicated(u, (du, u * 0)), *rest, seed=(1.0, 1.0)),
    "vjp": lambda u, du, *rest: irad.vjp(pairs)(u, *rest)[1](1.0),
    "hvp": lambda u, du, *rest: irad.hvp(pairs)(u, du, *rest),
    "tape_limit": lambda u, du, *rest: grad(pairs, tape_limit="1MB")(u, *rest),
    "sparse hessian": lambda u, du, *rest: irad.hessian(pairs, sparse=True)(u, *rest),
}


@pytest.mark.parametrize("mode", [pytest.param(name, marks=[long] * (name == "sparse hessian")) for name in MODES])
def test_every_mode_refuses_and_leaves_the_next_row_alone(mode):
    u, du = vector(6).reshape(2, 3), np.zeros((2, 3))
    with refused(OVERRUN, r"u\[i \+ shift\]"):
        MODES[mode](u[0], du[0], 3, 1)
    assert not du.any()


@pytest.mark.parametrize("place", [4, -5, 10**14])
def test_an_index_from_data_into_a_temporary(place):
    x, slope = vector(4), grad(gather)
    close(slope(x, np.array([-4, 3, 3])), np.sin(2 * x) * [1, 0, 0, 2])

    def overrun():
        with refused(OVERRUN, r"y\[places\[i\]\]"):
            slope(x, np.array([0, place]))

    assert leaks(overrun) == 0


@njit
def stepped(x, steps, last):
    u, v = x.copy(), np.zeros(x.size + 2)
    for step in range(steps):
        gain = np.cos(u)
        for i in range(x.size + (last if step == steps - 1 else 0)):
            v[i] = gain[i % x.size] * u[i]
        u, v = v, u
    return u[: x.size].sum()


@pytest.mark.parametrize("transform", [grad, lambda f: grad(f, tape_limit="64KB"), irad.hvp])
def test_swapped_buffers_keep_their_own_sizes(transform):
    x, derivative = vector(4), transform(stepped)
    args = (x, x) if transform is irad.hvp else (x,)
    for steps, line in ((300, r"v\[i\] = "), (301, r"u\[i\]")):

        def overrun(steps=steps, line=line):
            with refused(OVERRUN, line):
                derivative(*args, steps, 1)

        assert leaks(overrun) == 0
    assert np.isfinite(derivative(*args, 300, 0)).all()


def test_a_constant_factor_that_is_too_short():
    @njit
    def f(x, c, unrelated):
        total = unrelated[x.size]
        for i in range(x.size):
            total += x[i] * c[i]
        return total

    x, roomy = vector(4), vector(9)
    close(grad(f)(x, roomy[:4], roomy[:2]), roomy[:4])
    with refused(OVERRUN, r"c\[i\]"):
        grad(f)(x, roomy[:3], roomy)


def test_guards_keep_an_access_in_bounds():
    @njit
    def f(u, weights, stop):
        n, total = u.size, 0.0
        for i in range(n):
            if i > 0:
                total += u[i - 1] * u[i]
            if i < stop:
                total += u[i + 2] ** 2
        for i in range(n):
            if weights[i] > 0:
                total += weights[i] * u[i + 1] ** 3
        for i in range(n + 5):
            if i >= n:
                break
            total += u[i] * u[(i + 1) % n]
        return total

    u, weights = vector(6), np.array([1.0, 0, 2, 0, 1, 0])
    matches_differences(f, u, weights, 4)
    with refused(OVERRUN, r"u\[i \+ 2\]"):
        matches_differences(f, u, weights, 5)
    with refused(OVERRUN, r"u\[i \+ 1\]"):
        matches_differences(f, u, weights + 1, 4)


def test_the_functions_own_exception_comes_first():
    def f(x, n):
        total = 0.0
        for i in range(n):
            total += x[i] ** 2
        return total

    with pytest.raises(IndexError):
        grad(njit(f, boundscheck=True))(vector(3), 4)


def test_views_may_reach_all_of_their_array():
    def windows(x, count):
        return (as_strided(x[:1], (count, 2), (8, 8)) ** 2).sum()

    x = vector(4)
    close(grad(windows)(x, 3), 2 * x * [1, 2, 2, 1])
    with refused(OVERRUN, "as_strided"):
        grad(windows)(x, 4)


def test_arrays_in_containers():
    @njit
    def f(arrays, m, i, row, j):
        own = List([m[row], m[0]])
        return arrays[1][i] * own[0][j]

    arrays, m, slope = List([vector(5), vector(2)]), vector(6).reshape(2, 3), grad(f, (0, 1))
    close(slope(arrays, m, 1, 1, 2)[0][1], [0, m[1, 2]])
    for places, line in (((2, 1, 2), r"arrays\[1\]\[i\]"), ((1, 1, 3), r"own\[0\]\[j\]"), ((1, 2, 0), r"m\[row\]")):
        with refused(OVERRUN, line):
            slope(arrays, m, *places)


@njit
def halve(x, depth, inner, outer):
    if depth == 0:
        return x * x[inner]
    below = halve(np.sin(x[1:]), depth - 1, inner, outer)
    return x * below[outer]


def test_callees_that_stay_calls():
    f, x = njit(lambda x, inner, outer: halve(x, 2, inner, outer).sum()), vector(5)
    matches_differences(f, x, 2, 2)
    for places, line in (((3, 2), r"x\[inner\]"), ((2, 3), r"below\[outer\]")):
        with refused(OVERRUN, line):
            irad.autodiff(irad.ReverseWithPrimal, f, irad.Active(x), *places, seed=1.0)


@pytest.mark.parametrize("transform", [grad, irad.jvp])
def test_a_row_that_is_not_there_goes_to_a_rule(transform):
    m, derivative = vector(6).reshape(2, 3), transform(lambda m, row: np.dot(m[row], m[0]))
    with refused(OVERRUN, r"m\[row\]"):
        derivative(*((m, m) if transform is irad.jvp else (m,)), 2)


def test_library_code_is_refused_at_the_users_line():
    with refused(OVERRUN, r"x\[places\]"):
        grad(lambda x, places: x[places].sum())(vector(3), np.array([1, 3]))


def test_a_parallel_loop():
    @njit(parallel=True)
    def f(x, places):
        total = 0.0
        for i in prange(places.size):
            scratch = np.full(2, x[0])
            total += x[places[i]] * scratch[i % 2]
        return total

    x, places, slope = np.ones(10), np.arange(200_000) % 10, grad(f)
    close(slope(x, places), np.r_[220_000, np.full(9, 20_000.0)])
    assert "irad_tape_launch" in slope.inspect_llvm(slope.signatures[0])
    places[[7, 150_000]] = 10**13

    def overrun():
        with refused(OVERRUN, r"x\[places\[i\]\]"):
            slope(x, places)

    assert leaks(overrun) == 0


def nest(m, low, high, step, shift, edge):
    total = 0.0
    for i in range(low, high, step):
        for j in range(i + 1):
            total += m[j, i] ** 2
        for j in range(m.shape[1]):
            if j != edge and 0 <= j + shift < high:
                total += m[i, j + shift] ** 2
    return total


class Flat:
    """Indexes as Numba does, by one wraparound per axis, and counts the reads of each entry."""

    def __init__(self, shape):
        self.shape, self.reads = shape, np.zeros(np.prod(shape))

    def __getitem__(self, index):
        row, column = (n + length if n < 0 else n for n, length in zip(index, self.shape, strict=True))
        if not 0 <= (place := row * self.shape[1] + column) < self.reads.size:
            raise IndexError
        self.reads[place] += 1
        return 0.0


def test_a_nest_is_refused_exactly_if_it_leaves_its_array():
    m, slope, outcomes = vector(12).reshape(3, 4), grad(nest), set()
    for args in itertools.product(range(-5, 5), range(-2, 7), (-2, 1, 2), (-2, 0, 1, 3), (0, 3)):
        try:
            nest(flat := Flat(m.shape), *args)
        except IndexError:
            outcomes.add("refused")
            with refused(OVERRUN):
                slope(m, *args)
        else:
            outcomes.add("computed")
            close(slope(m, *args), 2 * m * flat.reads.reshape(m.shape))
    assert len(outcomes) == 2


def test_a_load_that_leaves_its_loop_keeps_its_line():
    def f(x, pivot):
        total = 0.0
        for i in range(x.size):
            total += x[i] * x[pivot]
        return total

    slope = grad(f)
    close(slope(np.empty(0), 3), np.empty(0))
    with refused(OVERRUN, r"x\[pivot\]"):
        slope(vector(3), 3)


@long
def test_the_unchecked_item_of_a_list():
    slope, items = grad(lambda items, i: items.getitem_unchecked(i) * items[0]), List([2.0, 3.0])
    assert list(slope(items, 1)) == [3, 2]
    with refused(OVERRUN, "getitem_unchecked"):
        slope(items, 2)


@njit
def corner(m, i, j):
    total = 0.0
    for row in m[i : i + 1]:
        total += row[j] ** 2
    return total + m[:, ::-1].T[0, 0]


def test_past_a_row_of_a_broadcast_array():
    column = np.arange(1.0, 4.0)[:, None]
    m = np.broadcast_to(column, (3, 4))
    close(grad(corner)(m, 1, -3), [[0, 0, 0, 1], [0, 4, 0, 0], [0] * 4])
    for j in (4, -5):  # which in a copy is the next row, or the one before
        with refused(OVERRUN, r"row\[j\]"):
            grad(corner)(m, 1, j)


@long
def test_past_a_row_of_any_other_copy():
    def scaled(m, j):
        m[0, 0] *= 2
        return m[0, 0] * m[0, j]

    def whole():
        return np.arange(1.0, 13.0).reshape(3, 4)

    wide = np.broadcast_to(np.arange(1.0, 4.0)[:, None], (3, 4))
    for j, attempt in [
        (4, lambda j: irad.jvp(corner)(wide, np.ones((3, 4)), 1, j)),
        (4, lambda j: irad.hvp(corner)(wide, np.ones((3, 4)), 1, j)),
        (4, lambda j: irad.vjp(corner)(wide, 1, j)[1](1.0)),
        (2, lambda j: irad.vjp(corner, tape_limit="1MB")(whole()[:, :2], 1, j)[1](1.0)),
        (2, lambda j: grad(scaled, tape_limit="1MB")(whole()[:, :2], j)),
    ]:
        attempt(j - 1)
        with refused(OVERRUN):
            attempt(j)


@long
def test_past_a_row_where_there_is_no_copy():
    flat = njit("f8(f8[:, :], i8)")(lambda m, j: m[0, j] ** 2)
    m = np.arange(6.0).reshape(2, 3)
    for gradient in (grad(flat), grad(flat, tape_limit="1MB")):
        close(gradient(m, 4), [[0, 0, 0], [0, 8, 0]])
        close(gradient(m[:, :2], 4), [[0, 0], [0, 8]])

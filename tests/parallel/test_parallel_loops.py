"""Parallel loops give the right derivatives, and run in the way that their accesses allow."""

import math

import numba
import numpy as np
import pytest
from launches import launches
from numba import njit, prange
from support import close, leaks, matches_differences, vector

import irad

pytestmark = pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
RANDOM = np.random.default_rng(0)
X, M = vector(300), vector(600).reshape(30, 20)
LOOPS = []


@pytest.fixture(autouse=True)
def two_threads():
    before = numba.get_num_threads()
    numba.set_num_threads(2)
    yield
    numba.set_num_threads(before)


def loops(*args, long=True, **kinds):
    """`kinds` counts the launches of both sweeps."""

    def register(function):
        expected = {kind.replace("_", " "): count for kind, count in kinds.items()}
        marks = [pytest.mark.long] * long
        LOOPS.append(pytest.param(njit(parallel=True)(function), args, expected, id=function.__name__, marks=marks))
        return function

    return register


@njit
def row_score(row, first):
    return np.dot(row, first) * row.reshape(4, -1)[1, 1]


@numba.stencil
def neighbours(a):
    return a[-1, 0] * a[1, 0] + a[0, 1]


@loops(M, 3, disjoint=3, in_turns=3, long=False)
def stencil_with_swapped_buffers(start, steps):
    u, v = start.copy(), start.copy()
    for _ in range(steps):
        for i in prange(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = u[i, j] + 0.1 * u[i, j] * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] - 3 * u[i, j + 1])
        u, v = v, u
    return u


@loops(X, disjoint=1, buffered=1, long=False)
def sums_counts_and_extremes(x):
    total, count, widest, least = 0.0, 0, 0.0, 1000
    for i in prange(x.size):
        if x[i] > 0.5:
            total += math.exp(x[i]) * x[0]
            count += 1
        widest = max(widest, x[i])
        least = min(least, int(10 * x[i]) + i % 7)
    return total * (count + least) if widest > 1.79 else 0.0


@loops(M, disjoint=1, buffered=1, long=False)
def all_pairs(p):
    force = np.zeros(p.shape[0])
    for i in prange(p.shape[0]):
        for j in range(p.shape[0]):
            force[i] += p[j, 2] / math.sqrt(1.0 + (p[j, 0] - p[i, 0]) ** 2 + (p[j, 1] - p[i, 1]) ** 2)
    return force


@loops(X, RANDOM.permutation(300), declined=2)
def scatter(x, places):
    y = np.empty(x.size)
    for i in prange(x.size):
        y[places[i]] = x[i] ** 2
    return y


@loops(M, disjoint=1, buffered=1)
def reduction_into_an_array(x):
    y = np.zeros(x.shape[1])
    for i in prange(x.shape[0]):
        y += x[i] ** 2
    return y


@loops(M, disjoint=2)
def paths_in_columns(x):
    path = np.empty((x.shape[0], x.shape[1], 2))
    for i in prange(x.shape[1]):
        path[0, i, 0], path[0, i, 1] = 1.0, 0.5
        for k in range(1, x.shape[0]):
            path[k, i, 0] = path[k - 1, i, 0] + 0.1 * path[k - 1, i, 1] * x[k, i]
            path[k, i, 1] = path[k - 1, i, 1] - 0.1 * path[k - 1, i, 0]
    return path


@loops(X, np.arange(0, 500, 5), RANDOM.integers(0, 300, 500), disjoint=1, buffered=1)
def sparse_rows(x, starts, columns):
    y = np.zeros(starts.size - 1)
    for i in prange(y.size):
        for k in range(starts[i], starts[i + 1]):
            y[i] += x[columns[k]] ** 2
    return y


@loops(vector(50_000), RANDOM.integers(0, 8, 200) * 7000, disjoint=1, atomic=1)
def few_reads_of_a_large_table(table, index):
    y = np.empty(index.size)
    for i in prange(index.size):
        y[i] = table[index[i]] ** 2
    return y


@loops(M, disjoint=2)
def scratch_arrays_and_open_loops(x):
    total = 0.0
    for i in prange(x.shape[0]):
        row = np.empty(x.shape[1])
        for j in range(row.size):
            row[j] = x[i, j]
            while row[j] < 1.9:
                row[j] += 2.0 + math.sin(row[j])
        for j in range(row.size):
            total += row[j] * row[row.size - 1 - j]
    return total


@loops(M, disjoint=1, buffered=1, long=False)
def products_of_vectors(x):
    total = 0.0
    for i in prange(x.shape[0]):
        total += row_score(x[i], x[0])
    return total


@loops(X, disjoint=2)
def four_chunks(x):
    parts = np.zeros(4)
    for chunk in prange(4):
        for i in range(chunk * x.size // 4, (chunk + 1) * x.size // 4):
            parts[chunk] += x[i] ** 2
    return parts


@loops(M, disjoint=1, buffered=1)
def slices_of_rows(x):
    y = np.zeros(x.shape)
    for i in prange(x.shape[0]):
        y[i] = x[i]
        y[i] += x[i] * x[0]
        y[i, 1::2] *= x[i, ::2]
    return y


@loops(M, disjoint=1, in_turns=1)
def stencil_function(x):
    return neighbours(x)


@loops(X, 3, 20, disjoint=1, buffered=1, long=False)
def dilated_windows(x, dilations, radius):
    """The outermost taps move by equal and opposite steps, and those between them by smaller ones."""
    y = np.zeros(16)
    for i in prange(y.size):
        for d in range(dilations):
            for k in range(2 * radius + 1):
                y[i] += x[np.uint64(100 + i + (dilations - 1 - d) * (k - radius))] ** 2
    return y


@loops(M, disjoint=2)
def product_and_maximum_of_rows(x):
    top, product, total = -1e9, 1.0, 0.0
    for i in prange(x.shape[0]):
        row = 0.0
        for j in range(x.shape[1]):
            row += math.sin(x[i, j]) * x[i, j]
        top = max(top, row)
        product *= 1 + 0.001 * row
        total += row
    return top * product + 0.1 * total


@loops(X, disjoint=1)
def random_draws(x):
    """Only the reverse sweep is on threads."""
    total = 0.0
    for i in prange(x.size):
        total += x[i] ** 2 * (np.random.random() < 2.0)
    return total


@pytest.mark.parametrize(("function", "args", "expected"), LOOPS)
def test_loop(function, args, expected):
    with launches(grain=50) as kinds:
        matches_differences(function, *args, step=1e-6, rtol=1e-6)
    assert kinds.pop("disjoint", 0) >= expected.pop("disjoint", 0)  # passes over whole arrays may add to these
    assert kinds == expected


@njit(parallel=True)
def expressions(x, y):
    z = np.exp(-x * y) + y
    z *= x
    return np.sum(z) + z.mean()


def test_array_expressions_in_both_modes():
    y, scale = vector(300, seed=1), 1 + 1 / 300
    expected = scale * (np.exp(-X * y) * (1 - X * y) + y)
    with launches() as reverse:
        value, gradient = irad.value_and_grad(expressions)(X, y)
    with launches() as forward:
        slope = irad.jvp(expressions)(X, y[::-1].copy(), y)[1]
    close(value, expressions(X, y))
    close(gradient, expected)
    close(slope, expected @ y[::-1])
    assert reverse.keys() == forward.keys() == {"disjoint"} and reverse["disjoint"] >= 8 and forward["disjoint"] >= 4


@njit(parallel=True)
def shared_reads(x):
    y = np.empty(x.size, x.dtype)
    for i in prange(x.size):
        y[i] = 0
        for j in range(x.size):
            y[i] += x[i] * x[j]
    return y


PACKED = np.zeros(40, [("x", "f8"), ("pad", "f4")])
PACKED["x"] = X[:40]


@pytest.mark.long
@pytest.mark.parametrize("x", [X[:40].astype(np.float32), X[:40] + 1j, X[::-3], PACKED["x"]], ids=range(4))
def test_buffers_for_other_types_and_layouts(x):
    with launches():
        _, pullback = irad.vjp(shared_reads)(x)
        runs = [pullback(np.ones(x.size, x.dtype)) for _ in range(2)]
    close(np.reshape(runs, (2, -1)), np.full((2, x.size), 2 * x.sum().conjugate()), rtol=1e-5)


@pytest.mark.long
def test_packed_records_get_no_atomics():
    """A misaligned one faults on some CPUs."""

    @njit(parallel=True)
    def few_reads(table, index):
        y = np.empty(index.size)
        for i in prange(index.size):
            y[i] = table[index[i]].x ** 2
        return y

    table, index = np.ones(50_000, PACKED.dtype), np.arange(200) % 8 * 7000
    with launches(grain=50) as found:
        gradients = [irad.vjp(few_reads)(table, index)[1](np.ones(200)) for _ in range(2)]
    close(gradients[1]["x"], 2 * np.bincount(index, minlength=table.size))
    assert not found["atomic"], found


@pytest.mark.long
def test_batches_and_second_derivatives():
    x = X[:12]
    with launches() as kinds:
        close(irad.jacobian(shared_reads, mode="forward")(x), x.sum() * np.eye(12) + x[:, None])
        close(irad.jacobian(shared_reads, mode="reverse")(x), x.sum() * np.eye(12) + x[:, None])
        close(irad.hvp(njit(lambda x: shared_reads(x).sum()))(x, x), np.full(12, 2 * x.sum()))
    assert kinds["disjoint"] and kinds["buffered"]


@njit(parallel=True)
def neighbour_products(x):
    total = 0.0
    for i in prange(x.size - 1):
        total += x[i] ** 2 * x[i + 1]
    return total


@njit(parallel=True)
def taped_rows(x):
    """Each row tapes a recurrence, and there are few enough rows for LLVM to want to unroll them."""
    total = 0.0
    for i in prange(6):
        p = 1.0
        for j in range(x.size):
            p = math.sin(p + x[i] * x[j]) / 2
        total += p
    return total**2


def neighbour_products_hvp(x, v):
    return np.r_[2 * x[1:] * v[:-1] + 2 * x[:-1] * v[1:], 0] + np.r_[0, 2 * x[:-1] * v[:-1]]


def taped_rows_hvp(x, v):
    """Differences of gradients by the complex step."""

    def f(z):
        p = np.ones((*z.shape[:-1], 6), complex)
        for j in range(z.shape[-1]):
            p = np.sin(p + z[..., :6] * z[..., j, None]) / 2
        return p.sum(-1) ** 2

    ahead, behind = (f(x + step * v + 1e-30j * np.eye(x.size)).imag / 1e-30 for step in (1e-5, -1e-5))
    return (ahead - behind) / 2e-5


def reverse_over_reverse(function):
    gradient = irad.grad(function)

    @njit
    def slope(x, v):
        return np.sum(gradient(x) * v)

    return irad.grad(slope)


@pytest.mark.parametrize(
    ("function", "expected", "second", "sweeps"),
    [
        (neighbour_products, neighbour_products_hvp, irad.hvp, 1),  # its gradient needs no forward sweep
        (taped_rows, taped_rows_hvp, irad.hvp, 2),
        (taped_rows, taped_rows_hvp, reverse_over_reverse, 4),
    ],
)
def test_second_derivatives_run_on_threads(function, expected, second, sweeps):
    x, v = X[:40], X[40:80]
    with launches() as kinds:
        product = second(function)(x, v)
    close(product, expected(x, v), rtol=1e-6)
    assert kinds.total() >= sweeps and "declined" not in kinds


def guarded_nest(x):
    """The second loop races, and the frames of the first are reserved under conditions."""
    y = np.ones(x.size)
    for i in prange(x.size):
        if x.size > 20:
            for _ in range(x.size - 20):
                for j in range(x.size - 38):
                    y[i] = math.sin(y[i] * x[i] + x[j])
    for i in prange(1, x.size):
        y[i] += y[i - 1] * x[i] / 4
    return y[-1] ** 2 + y[x.size // 2]


@pytest.mark.long
@pytest.mark.parametrize("second", [irad.hvp, reverse_over_reverse])
def test_second_derivatives_are_those_of_the_iterations_in_order(second):
    threaded, serial = second(njit(parallel=True)(guarded_nest)), second(njit(guarded_nest))
    with launches() as kinds:
        for size in (6, 30, 43):
            close(threaded(X[:size], X[-size:]), serial(X[:size], X[-size:]), rtol=1e-9)
    assert kinds["buffered"] and kinds["declined"]


@pytest.mark.long
def test_dense_and_sparse_hessians_of_a_parallel_loop():
    x = X[:12]
    expected = np.array([neighbour_products_hvp(x, row) for row in np.eye(12)])
    with launches() as kinds:
        close(irad.hessian(neighbour_products)(x), expected)
        close(irad.hessian(neighbour_products, sparse=True)(x).toarray(), expected)
    assert kinds


@njit(boundscheck=True)
def checked(x, index):
    return x[index]


@njit(parallel=True)
def lookups(x, index):
    squares, total = x.copy(), 0.0
    for i in prange(index.size):
        total += checked(squares, index[i]) ** 2
    return total


def test_exception_on_a_thread_reaches_the_caller():
    gradient, serial, good = irad.grad(lookups), njit(lookups.py_func), np.arange(300)

    def fail(function):
        for places in ([10], [290], [10, 160, 290]):
            with pytest.raises(IndexError, match="out of bounds"):
                function(X, np.where(np.isin(good, places), 10**12, good))

    with launches() as kinds:
        assert leaks(lambda: fail(gradient)) <= leaks(lambda: fail(serial))  # Numba frees little when it raises
    assert kinds["disjoint"] == 6
    close(gradient(X, good), 2 * X)


@pytest.mark.long
def test_exception_from_a_library_call_on_a_thread():
    dot = njit(lambda a, b: np.dot(a, b))

    @njit(parallel=True)
    def scores(x):
        total = 0.0
        for i in prange(x.shape[0]):
            total += dot(x[i, : 20 - i // 25], x[0])
        return total

    with launches() as kinds, pytest.raises(ValueError, match="incompatible array sizes"):
        irad.value_and_grad(scores)(M)
    assert kinds == {"disjoint": 1}


def test_short_loops_and_single_threads_launch_nothing():
    gradient = irad.grad(lookups)
    with launches(grain=None) as short:
        close(gradient(X, np.arange(300)), 2 * X)
    numba.set_num_threads(1)
    with launches() as single:
        close(gradient(X, np.arange(300)), 2 * X)
    assert not short and not single


@pytest.mark.long
def test_unused_infinity_is_found_on_any_thread():
    @njit(parallel=True)
    def roots(x):
        y = np.sqrt(x)
        return y[0]

    with launches():
        close(irad.grad(roots)(np.r_[4.0, np.ones(98), 0.0]), np.r_[0.25, np.zeros(99)])

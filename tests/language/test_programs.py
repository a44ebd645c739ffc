"""Ordinary Numba programs against finite differences."""

import cmath
import math

import numba
import numpy as np
import pytest
from numba import literal_unroll, njit, prange
from support import matches_differences, vector

X, Y = vector(), vector(seed=1)
M = np.random.default_rng(2).standard_normal((4, 5))
PROGRAMS = []


def program(*args, wrt=(0,), out=(), long=False, signature=None, **options):
    def register(function):
        case = function, njit(signature, **options), args, wrt, out
        PROGRAMS.append(pytest.param(*case, id=function.__name__, marks=[pytest.mark.long] * long))

    return register


@program(2.7)
def while_until_converged(a):
    x = a
    while abs(x * x - a) > 1e-14:
        x = 0.5 * (x + a / x)
    return x


@program(X, np.array([3, 0, 5, 1, 4, 8, 2]))
def ragged_loops_with_exits(x, counts):
    s = 0.3
    for i in range(counts.size):
        if i == 2:
            continue
        k = counts[i]
        while k > 0:
            if x[k] * x[i] > 2.0:
                break
            s = math.cos(s * x[k]) + x[i]
            if s > 2.4:
                return s * x[0]
            k -= 1
    return s


@program(X, 0.1, 7, wrt=(0, 1))
def swaps_two_buffers(u0, k, steps):
    u, v = u0.copy(), np.zeros_like(u0)
    for _ in range(steps):
        for i in range(1, u.size - 1):
            v[i] = u[i] + k * u[i] * (u[i - 1] - 2 * u[i] + u[i + 1])
        u, v = v, u
    return u


TABLE = np.linspace(1.0, 2.0, 9)


@program(X, Y)
def picks_an_active_constant_or_global_array(x, c):
    s = 0.0
    for i in range(x.size):
        source = x if c[i] > 1.0 else c if i % 2 else TABLE
        s += source[i] ** 2 * x[0]
    return s


@program(X, np.array([1, 1, 3, 8, 1, 0]), Y, out=(2,))
def scatters_through_indices_that_it_overwrites(x, index, out):
    for _ in range(3):
        for k in range(index.size):
            out[index[k]] += x[index[k]] * x[k] + 0.1 * math.sin(out[index[k - 1]])
            index[k] = (3 * index[k] + 1) % 9


@program(M @ M.T + np.eye(4), X[:4], wrt=(0, 1), out=(0, 1))
def gaussian_elimination(a, b):
    n = b.size
    for k in range(n):
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            for j in range(k, n):
                a[i, j] -= factor * a[k, j]
            b[i] -= factor * b[k]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            b[i] -= a[i, j] * b[j]
        b[i] /= a[i, i]


@program(np.asfortranarray(M), out=(0,))
def overlapping_views(m):
    row, column = m[1], m[:, 2]
    for i in range(4):
        row[i] = row[i] * column[i] + column[i - 1]
    return row[2] * column[1]


@njit
def pendulum(y, k, out):
    out[0] = k * y[1]
    out[1] = -math.sin(y[0])


@njit
def midpoint(rate, y, k, h=0.05):
    slope = np.empty(2)
    rate(y, k, slope)
    rate(y + 0.5 * h * slope, k, slope)
    return y + h * slope, slope[0]


@program(X[:2], 1.2, wrt=(0, 1))
def calls_other_functions(y, k):
    total = 0.0
    for _ in range(20):
        y, first = midpoint(pendulum, y, k)
        total += first
    return y, total, 20


@program(X, fastmath=True)
def with_fastmath(x):
    s = 0.0
    for i in range(x.size):
        s += max(x[i], 1.0) / math.sqrt(x[i]) + min(x[i], 0.9) * x[i]
    return s


@program(X, 3, signature="float64(float64[:], int64)", boundscheck=True, nogil=True)
def with_a_signature_and_checks(x, k):
    if k < 0:
        raise ValueError("negative index")
    return x[k] / x[k - 1]


@program(M, X[:5], 0.3, wrt=(0, 1, 2), long=True)
def broadcasting(m, v, s):
    return np.tanh(m * v + s) / (1 + v**2) - np.abs(m)[:, :1]


@program(M, long=True)
def reductions(m):
    return m.prod() + m.mean() + m.std() + m.max() + np.median(m), m.sum(axis=0), m.cumsum()


@program(X, Y, wrt=(0, 1), out=(0, 1), long=True)
def slice_assignment(x, y):
    x[1:] = x[:-1] * y[1:]
    y[::2] += x[::-2]
    y[:3] = 0.5
    x *= y


@program(X, np.array([2, 2, 7, 0]), long=True)
def masks_and_fancy_indices(x, index):
    y = x.copy()
    y[x > 1.0] = x[x > 1.0] ** 2
    return y[index] * np.take(x, index)


@program(X, Y, wrt=(0, 1), long=True)
def sorting_joining_and_interpolation(x, y):
    return np.concatenate((np.sort(x) * y[np.argsort(y)], np.interp(3 * y, np.cumsum(x), y))).reshape(3, 6).T


@program(0.4, 1.1, wrt=(0, 1))
def monte_carlo(mean, spread):
    np.random.seed(3)
    s = 0.0
    for _ in range(50):
        s += math.tanh(mean + spread * np.random.standard_normal()) + np.random.normal(mean, spread) ** 2
    return s


@program(X[:4] + 1j * Y[:4], 0.8, wrt=(0, 1), long=True)
def complex_arithmetic(z, t):
    return np.exp(1j * t * z) / (z + 2) + np.conj(z) ** 2, cmath.sqrt(z[1]) * cmath.log(z[2]), z.real * z.imag


@numba.vectorize
def soft_product(a, b):
    return a * math.log1p(math.exp(b))


@numba.stencil
def smooth(u):
    return 0.25 * (u[-1] + u[1]) + 0.5 * u[0] ** 2


@program(X, Y, wrt=(0, 1))
def vectorize_and_stencil(x, y):
    return smooth(soft_product(x, y)), soft_product(x[0], 2.0)


@program(X, long=True)
def reduction_by_a_vectorized_function(x):
    return soft_product.reduce(x)


@numba.guvectorize("(n),()->(n)")
def decaying_sum(x, rate, out):
    total = 0.0
    for i in range(x.size):
        total = rate * total + x[i] ** 2
        out[i] = total


@program(M, X[:4], wrt=(0, 1))
def guvectorize(m, rates):
    out = np.empty_like(m)
    decaying_sum(m, rates, out)
    return out


@njit
def pairwise(x, low, high):
    if high - low == 1:
        return x[low]
    middle = (low + high) // 2
    return math.hypot(pairwise(x, low, middle), 2 * pairwise(x, middle, high))


@program(X)
def recursion(x):
    return pairwise(x, 0, x.size)


@njit
def even_step(x, n):
    if n == 0:
        return x[0]
    x[n] *= math.sin(x[n - 1])
    return x[n] * odd_step(x, n - 1)


@njit
def odd_step(x, n):
    if n == 0:
        return 1.0
    return math.cos(even_step(x, n - 1)) + x[n]


@program(X, out=(0,))
def mutual_recursion(x):
    return even_step(x, 8)


@njit
def halves(x):
    if x.size == 1:
        return x.copy()
    return np.concatenate((halves(x[: x.size // 2] * x[-1]), halves(np.sin(x[x.size // 2 :]))))


@program(X, long=True)
def recursion_that_allocates(x):
    return halves(x)


@njit
def decaying(x, n):
    for _ in range(n):
        x = x * math.cos(x)
        yield x


@program(0.6)
def generator_and_inner_function(x):
    def scaled(v):
        return v * x

    s = 0.0
    for v in decaying(x, 5):
        s += scaled(v)
    return s


@njit
def iterates(x):
    for _ in range(4):
        x = np.sin(x) * x[0]
        yield x


@program(X, long=True)
def generator_of_arrays(x):
    s = 0.0
    for state in iterates(x):
        s += state[1] * state[2]
    return s


@njit
def checked_log(x, i):
    x[i] *= x[i]
    if x[i] < 1.0:
        raise ValueError("too small")
    return math.log(x[i])


@program(X, out=(0,))
def catches_an_exception(x):
    s = 0.0
    for i in range(x.size):
        try:
            s += checked_log(x, i)
        except Exception:
            s += x[i] ** 2
    return s


@program(X, None, "square", long=True)
def optional_and_string_arguments(x, weights, kind):
    y = x if weights is None else x * weights
    return (y**2).sum() if kind == "square" else y.sum()


@program((0.5, 1.5, 2.5), 1)
def indexes_a_tuple(t, k):
    return t[k] * t[k + 1], (t[0] ** 2, k)


@program((X, 0.5, Y[:3].reshape(1, 3)), long=True)
def unrolls_a_tuple(parts):
    s = 1.0
    for part in literal_unroll(parts):
        s *= np.sum(part)
    return s


@program(X, 0.7, wrt=(0, 1), parallel=True)
def prange_reduction(x, k):
    s = 0.0
    for i in prange(x.size):
        s += math.sin(k * x[i]) * x[0]
    return s


@program(M, 3, out=(0,), parallel=True, long=True)
def prange_inside_a_time_loop(position, steps):
    for _ in range(steps):
        force = np.zeros_like(position)
        for i in prange(len(position)):
            for j in range(len(position)):
                d = position[j] - position[i]
                force[i] += d / (1.0 + np.sum(d * d))
        position += 0.1 * force


@pytest.mark.parametrize("function, jit, args, wrt, out", PROGRAMS)
def test_program(function, jit, args, wrt, out):
    matches_differences(jit(function), *args, wrt=wrt, out=out)

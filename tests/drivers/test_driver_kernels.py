"""Compiled functions inside a driver."""

import ctypes
import gc
import threading
import tracemalloc
import weakref
from collections import namedtuple

import numba
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from driven import X, cases, check, check_refused, differences, weighed
from numba import njit
from numba.experimental import jitclass
from numba.typed import List

import irad
from irad._driver.kernels import in_place


@njit
def step(new, old, k, dt=0.1):
    for i in range(old.size):
        new[i] = old[i] + dt * k[i] * np.sin(old[i - 1])


@njit
def dot(a, b):
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


def calls_on_swapped_buffers(x):
    old, new = np.ones(6), np.empty(6)
    for _ in range(4):
        step(new, old, x, dt=x[0])
        old, new = new, old
        new[:] = 7
    return dot(old, old)


def calls_on_rows_of_a_history(x):
    history, k = np.ones((4, 600)), np.resize(x, 600)
    for n in range(3):
        step(history[n + 1], history[n], k, x[0])
        k *= 0.9
    return history[:, :9].sum()


def calls_on_views_that_overlap(x):
    return dot(x[1:], x[:-1])


@njit
def split(x, scale):
    y = x * x * scale
    return y[:2], y, x, y.sum(), 3


def calls_that_return_aliases(x):
    head, whole, same, total, count = split(x.copy(), x[1])
    head[0] *= same[3]
    return whole @ same + total * count


@jitclass([("u", numba.float64[:]), ("gain", numba.float64), ("steps", numba.int64)])
class Filter:
    def __init__(self, size, gain):
        self.u, self.gain, self.steps = np.ones(size), gain, 0

    def feed(self, x):
        self.u[0] += self.gain * x[0]
        self.u = self.u * x
        self.gain *= self.u[1]
        self.steps += 1


def calls_of_a_jitclass(x):
    state = Filter(6, x[2])
    state.feed(x)
    state.gain = state.gain + x[3]
    state.u[4] = state.gain * state.steps
    state.feed(x)
    return state.u.sum() * state.gain


@njit
def either(a, b, is_first):
    return a if is_first else b * b


def calls_that_return_new_arrays(x):
    u = np.ones(6)
    either(x, x * 2, False)
    for _ in range(3):
        u = either(x, u + x, False)
        u[1:] *= either(x, u, True)[1:] * either(X, u, True)[1:]
    return u.sum()


class Field(np.ndarray):
    pass


def calls_on_a_subclass(x):
    new = np.zeros(6).view(Field)
    step(new, np.ones(6), x, x[0])
    return np.asarray(new).sum()


@njit
def area(radius, turn):
    return radius * radius, radius * np.exp(1j * turn)


def calls_on_numbers(x):
    size, point = area(x[0], x[1])
    return size * point.imag + area(size, x[2])[0]


@cases(globals(), "calls_")
def test_kernel_calls(f):
    check(f, forward=f in (calls_on_swapped_buffers, calls_of_a_jitclass))


def test_each_sweep_starts_from_clean_shadows():
    def f(x):
        head, whole, _, total, _ = split(x, x[1])
        return np.append(head * total, either(x, whole, False))

    expected = [differences(lambda x, row=row: f(x)[row], X) for row in range(8)]
    np.testing.assert_allclose(irad.jacobian(irad.driver(f))(X), expected, atol=1e-7)


@njit
def roots(out, x):
    for i in range(x.size):
        out[i] = np.sqrt(x[i])


def checked(x):
    return x * 1.0


@irad.defvjp(checked)
def _(x, result, cotangent):
    return np.nan_to_num(cotangent, nan=100)


@pytest.mark.parametrize("first", [checked, np.copy, lambda x: scipy.linalg.solve(np.eye(3), x)])
def test_an_unused_infinite_slope_adds_zero(first, monkeypatch):
    """The first sweep meets a NaN, which neither a rule nor SciPy may get to see."""
    monkeypatch.setattr(in_place, "_hopes", {})

    def f(x):
        out = np.empty(3)
        roots(out, first(x))
        return out[1:].sum()

    gradient = irad.grad(irad.driver(f))
    for _ in range(2):
        np.testing.assert_allclose(gradient(np.array([0.0, 4.0, 16.0])), [0, 0.25, 0.125])


def test_a_later_rule_replaces_the_plan_of_earlier_runs():
    double = njit(lambda t: 2 * t)
    gradient = irad.grad(irad.driver(lambda t: double(t)))
    assert gradient(1.0) == 2
    irad.defvjp(double)(lambda t, result, cotangent: 3 * cotangent)
    assert gradient(1.0) == 3


@numba.vectorize(["float64(float64, float64)"])
def blend(a, b):
    return a * np.exp(b)


@numba.guvectorize(["void(float64[:], float64, float64[:])"], "(n),()->(n)")
def running(x, decay, out):
    total = 0.0
    for i in range(x.size):
        total = decay * total + x[i] ** 2
        out[i] = total


def slow_vectorized(x):
    out = np.empty((2, 3))
    blend(x.reshape(2, 3), x[:3], out=out)
    return np.append(running(out, x[0]) + running(out, x[:3], axis=0), blend(x[0], 2))


Fields = namedtuple("Fields", "values scale")


@njit
def gather(fields, parts, numbers):
    fields.values[0] *= fields.scale
    return [part.sum() * numbers[0] for part in parts]


def slow_containers(x):
    fields, parts, numbers = Fields(x * 2, x[1]), List([x[:2] ** 2, np.ones(3)]), List([1.0])
    numbers[0] = x[5]
    return [*gather(fields, parts, numbers), fields.values[0], numbers[0]]


def slow_closure(x):
    scale, table = float(x[0]), x**2
    return njit(lambda y: scale * (table * y).sum())(X)


def slow_inner_derivative(x):
    return irad.grad(dot)(x, x**2)


@pytest.mark.long
@cases(globals(), "slow_")
def test_other_kinds_of_kernel(f):
    check(weighed(f), forward=False)


SQUARE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda t: t * t)


@njit
def foreign(t):
    return SQUARE(t)


def test_a_kernel_without_a_derivative_is_refused_only_on_the_path():
    def used(x):
        return foreign(x[0]) * x[1]  # here

    assert "SQUARE(t)" in check_refused(used, forward=False)
    check(lambda x: x[1] ** 2 if foreign(x[0]) > 0 else 0.0, forward=False)


def test_a_closure_that_is_passed_on_cannot_hide_its_variables():
    apply = njit(lambda function, t: function(t))

    def to_a_kernel(x):
        scale = float(x[0])
        return apply(njit(lambda t: scale * t), 2.0)  # here

    def to_c(x):
        scale = float(x[0])
        return scipy.integrate.quad(njit(lambda t: scale * t), 0, 1)[0]  # here

    assert "`scale`" in check_refused(to_a_kernel, forward=False)
    check_refused(to_c, forward=False)


def test_a_pullback_outlives_writes_to_all_that_it_has_read():
    table = np.linspace(0, 1, 600)

    def f(x):
        return dot(np.resize(x, 600), table) + (table * x[0]).sum()

    expected = irad.grad(irad.driver(f))(X)
    _, pullback = irad.vjp(irad.driver(f))(X)
    table[:] = -1
    for seed in (1.0, 2.0):
        np.testing.assert_allclose(pullback(seed), seed * expected)
    assert (table == -1).all()


def peak_bytes(f, *args):
    gradient = irad.grad(irad.driver(f))
    gradient(*args)
    tracemalloc.start()
    try:
        gradient(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_arrays_that_nothing_overwrites_are_not_copied():
    table = np.ones(1_000_000)
    assert peak_bytes(lambda x: sum(dot(x, table) for _ in range(20)), X) < table.nbytes / 10


@pytest.mark.parametrize("has_neighbour", [False, True])
def test_the_copy_of_an_input_is_freed_without_the_collector(has_neighbour):
    seen, done = [], threading.Event()

    def f(x):
        seen.append(weakref.ref(x))
        return (x * x).sum()

    gradient = irad.grad(irad.driver(f))
    gradient(X)
    if has_neighbour:  # as in any notebook
        threading.Thread(target=done.wait).start()
    gc.disable()
    try:
        np.testing.assert_allclose(gradient(X), 2 * X)
        assert seen[-1]() is None
    finally:
        gc.enable()
        done.set()


@njit
def smooth(new, old):
    new[1:] = 0.5 * (old[1:] + old[:-1])


def test_a_linear_kernel_keeps_no_contents():
    def f(x, steps=50):
        old, new = np.resize(x, 5000), x[0] * np.zeros(5000)
        for _ in range(steps):
            smooth(new, old)
            old, new = new, old
        return old[:99].sum()

    check(f, forward=False)
    assert peak_bytes(f, X, 100) < 20 * 8 * 5000


@njit
def blended(u, k):
    both = 0.5 * (u + u[::-1])
    new = both + 0.1 * np.sin(k * both)
    return new[:], new[1:]


def test_shadows_of_arrays_that_have_ended_are_used_again():
    """Some results live on: by a view, by another result on their memory, or by the memory itself."""

    def f(x, steps=12):
        u, k, kept = np.linspace(0, 1, 600), np.resize(x, 600), []
        for n in range(steps):
            u, tail = blended(u * 1 if n == 0 else u, k)
            kept += {1: [u[:5]], 3: [tail], 5: [u.base]}.get(n, [])
            blended(u, k)
            del tail
        return u.sum() + kept[0].sum() + kept[1].sum()

    check(f, forward=False)
    _, pullback = irad.vjp(irad.driver(f))(X)
    np.testing.assert_allclose(pullback(1.0), pullback(2.0) / 2)


@njit
def averaged(u):
    return 0.5 * (u + u[::-1])


def test_linear_kernels_that_return_need_no_memory_for_each_step():
    def f(x, steps):
        u = np.resize(x, 5000)
        for _ in range(steps):
            u = averaged(u)
        return u[0]

    lines = irad.explain(irad.driver(f), X, 100).lines
    assert sum(sum(line.taped.values()) for line in lines) + peak_bytes(f, X, 100) < 30 * 8 * 5000


@njit
def scaled_view(out, a):
    out[:] = a * a
    return a[1:]


def test_an_array_that_is_overwritten_after_each_call():
    """It is lent as a copy, unless the kernel could tell."""

    def f(x):
        u, v, total = x * 1, x * 2, 0.0
        for _ in range(4):
            step(v, u, x, x[0])
            u[:] = v / 2
            scaled_view(u, v)[0] = total
            total += v[1] * u[2] + x[3]
        return total

    check(f, forward=False)


def test_memory_is_linear_in_the_steps():
    def f(x, steps):
        history, k = np.ones((steps + 1, 600)), np.resize(x, 600)
        for n in range(steps):
            step(history[n + 1], history[n], k, x[0])
            history[n, 0] = 0
        return history[-1].sum()

    assert peak_bytes(f, X, 200) < 12 * peak_bytes(f, X, 20)

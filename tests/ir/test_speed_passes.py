"""Each speed pass, on and off, leaves the gradient as dual numbers give it."""

import math

import numpy as np
import pytest
from fuzz import stand_ins
from fuzz.dual import Dual, lift
from fuzz.entries import PASSES
from fuzz.program import Unsuitable
from loop_nests import Writer
from numba import njit

import irad


def define(source, **names):
    exec(source, names)
    return names["f"]


def expected_gradient(source, x, a, c, k):
    basis = np.eye(x.size + 1)
    duals = np.array([Dual(value, tangent) for value, tangent in zip(x, basis, strict=False)])
    f = define(source, math=stand_ins.MATH, np=stand_ins.NUMPY, max=stand_ins.MAX)
    return lift(f(duals, Dual(a, basis[-1]), c.astype(object), k)).tangent + np.zeros(x.size + 1)


def check(seed):
    source, random = Writer(seed).source(), np.random.default_rng(seed)
    gradient, checked = irad.grad(njit(define(source, math=math, np=np)), (0, 1)), 0
    for n, k in ((3, 0), (5, 1), (14, 2), (23, 3)):
        x, c = random.uniform(-1, 1, (2, n))
        try:
            want = expected_gradient(source, x, 0.7, c, k)
        except Unsuitable:
            continue
        got = np.append(*gradient(x, 0.7, c, k))
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-10 * max(1, abs(want).max()), err_msg=source)
        checked += 1
    assert checked, source


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n >= 16)) for n in range(200)])
def test_with_every_pass(seed):
    check(seed)


@pytest.mark.parametrize("turn", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2))])
@pytest.mark.parametrize("name", PASSES)
def test_without_one_pass(name, turn, monkeypatch):
    monkeypatch.setenv("IRAD_DISABLE", name)
    check(1000 + 3 * PASSES.index(name) + turn)


@pytest.mark.parametrize("call", ["exp(-", "tanh(", "log(3 + "])
def test_two_stretches_of_one_array_at_any_distance_and_length(call):
    source = f"""def f(x, a, c, k):
    count, to, at = k
    w, total = x.copy(), 0.0
    for _ in range(c.size // 20):
        for _ in range(c.size // 20):
            for j in range(count):
                w[to + j] = math.{call}a * w[to + j]) * w[at + j] * c[j] / 2
    for j in range(w.size):
        total += w[j] * c[j]
    return total"""
    gradient = irad.grad(njit(define(source, math=math)), (0, 1))
    x, c = np.random.default_rng(0).uniform(-1, 1, (2, 40))
    for count in (1, 3, 8, 13, 17):
        for distance in (0, 1, count - 1, count, count + 1):
            for k in ((count, 0, distance), (count, distance, 0)):
                want = expected_gradient(source, x, 0.7, c, k)
                np.testing.assert_allclose(np.append(*gradient(x, 0.7, c, k)), want, rtol=0, atol=1e-12, err_msg=k)


def test_a_search_keeps_a_candidate_that_was_overwritten_before_it():
    def f(x, c):
        early, best = x[0], x[2]
        x[0] = 5.0 * x[1]
        for i in range(c.size):
            best = early if c[i] > best else best
        return best

    value, gradient = irad.value_and_grad(f)(np.array([1.0, 2.0, 0.0]), np.array([0.5, -1.0, 0.2]))
    assert (value, list(gradient)) == (1.0, [1.0, 0.0, 0.0])


@pytest.mark.parametrize("keep", ["old = new", "old, older = older, new", "old = new if step else old"])
def test_a_buffer_of_an_earlier_step_is_no_scratch_space(keep):
    source = f"""def f(x, a, c, k):
    old, older, total = x.copy(), c.copy(), 0.0
    for step in range(k):
        new = np.empty(x.size)
        for r in range(c.size):
            for i in range(x.size):
                new[i] = x[i] * c[r] * a
            for i in range(x.size):
                total += new[i] * old[i]
        {keep}
    return total"""
    x, c = np.random.default_rng(0).uniform(-1, 1, (2, 5))
    got = irad.grad(njit(define(source, np=np)), (0, 1))(x, 0.7, c, 4)
    np.testing.assert_allclose(np.append(*got), expected_gradient(source, x, 0.7, c, 4), rtol=0, atol=1e-12)


def test_a_long_search_finds_the_first_best_entry_wherever_it_lies():
    @njit
    def f(x):
        best, at = x[0], 0
        for i in range(x.size):
            if x[i] > best:
                best, at = x[i], i
        return best * (at + 1)

    both, random = irad.value_and_grad(f), np.random.default_rng(0)
    for n in (255, 256, 257, 400):
        for place in range(n):
            x = random.uniform(-1, 1, n)
            x[random.integers(1, n, 9)] = np.nan
            x[[place, random.integers(place, n)]] = 2.0
            value, gradient = both(x)
            assert value == 2 * (place + 1) and np.array_equal(gradient, (place + 1) * (np.arange(n) == place))


def test_a_recurrence_in_place_keeps_its_strong_zeros():
    @njit
    def f(u, k):
        for i in range(1, u.size):
            u[i] += k[i] * u[i - 1]
        return u[2]

    du, dk = irad.grad(f, (0, 1))(np.ones(6), np.array([1, 2, 3, np.inf, np.nan, 0]))
    assert list(du) == [6, 3, 1, 0, 0, 0] and list(dk) == [0, 3, 3, 0, 0, 0]


def test_an_assignment_to_a_slice_copies_or_broadcasts():
    @njit
    def f(x, c):
        u = np.empty(c.size)
        u[:] = x
        total = 0.0
        for i in range(c.size):
            total += c[i] * u[i] ** 2
        return total

    gradient = irad.grad(f)
    for n in (1, 2, 9, 40):
        x, c = np.random.default_rng(n).uniform(1, 2, (2, n))
        np.testing.assert_allclose(gradient(x, c), 2 * c * x, rtol=1e-14)
        np.testing.assert_allclose(gradient(x[:1], c), 2 * c.sum() * x[:1], rtol=1e-14)


def test_a_stencil_whose_rows_lie_at_any_distance():
    source = """def f(x, a, c, k):
    count, m = k
    v, total = c.copy(), 0.0
    for j in range(count):
        v[j] = a * x[j] * x[j + m] + x[j + 2 * m] * x[j]
    for j in range(v.size):
        total += v[j] * v[j]
    return total"""
    gradient = irad.grad(njit(define(source)), (0, 1))
    x, c = np.random.default_rng(0).uniform(-1, 1, (2, 60))
    for k in ((19, m) for m in (0, 1, 3, 8, 18, 19, 20)):
        want = expected_gradient(source, x, 0.7, c, k)
        np.testing.assert_allclose(np.append(*gradient(x, 0.7, c, k)), want, rtol=0, atol=1e-12, err_msg=k)


@pytest.mark.parametrize(
    "update",
    [
        "u[j] = a * u[j - 1] + c[j] * u[j + k] + 0.3 * u[j + 1]",
        "u[j] += a * u[j - 1] * c[j]; u[j + k] *= 0.5",
        pytest.param("u[j + k] -= 0.2 * x[j]; u[j + 1] = a * u[j] - c[j] * u[j - 1]", marks=pytest.mark.long),
        pytest.param("u[j + 1] = a * u[j]; u[j + 1] += c[j] * u[j + k]; u[j] -= u[j + 1]", marks=pytest.mark.long),
    ],
)
def test_a_sweep_in_place_with_another_entry_at_any_distance(update):
    source = f"""def f(x, a, c, k):
    u, total = x.copy(), 0.0
    for j in range(4, u.size - 4):
        {update}
    for j in range(u.size):
        total += u[j] * u[j]
    return total"""
    gradient = irad.grad(njit(define(source)), (0, 1))
    x, c = np.random.default_rng(0).uniform(-1, 1, (2, 20))
    for k in range(-3, 4):
        want = expected_gradient(source, x, 0.7, c, k)
        np.testing.assert_allclose(np.append(*gradient(x, 0.7, c, k)), want, rtol=0, atol=1e-12, err_msg=k)

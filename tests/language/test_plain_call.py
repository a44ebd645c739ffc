"""A derivative call leaves the world as one plain call does, on any thread, and also when it raises."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import njit, prange
from support import close, leaks, vector

import irad
from irad import Active, Duplicated, Reverse, autodiff, grad, value_and_grad

long = pytest.mark.long


@njit(nogil=True)
def relax(u, steps):
    for _ in range(steps):
        for i in range(u.size):
            u[i] += 1e-2 * math.sin(u[i] * u[i - 1]) / math.exp(u[i])
    return np.sum(np.tanh(u))


def test_result_and_arguments_match_bit_for_bit():
    plain, given = vector(100), vector(100)
    assert value_and_grad(relax)(given, 20)[0] == relax(plain, 20)
    assert given.tobytes() == plain.tobytes()


def test_threads_share_one_derivative():
    def run(seed):
        return value_and_grad(relax)(vector(50, seed), 300)[1]

    with ThreadPoolExecutor(8) as pool:
        assert np.array_equal(list(pool.map(run, range(40))), list(map(run, range(40))))


@long
def test_threads_compile_and_pull_back_at_once():
    f = njit(nogil=True)(lambda x: x[0] * math.sin(x[1]))
    pullback = irad.vjp(f)(np.array([2.0, 0.0]))[1]

    def run(k):
        x = np.array([k, 0.0])
        return autodiff(Reverse, f, Active(x))[0][1], grad(f)(x)[1], irad.vjp(f)(x)[1](1.0)[1], pullback(k / 2)[1]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(64))) == [(k,) * 4 for k in range(64)]


def test_random_state_moves_as_in_one_call():
    @njit
    def noisy(x):
        for _ in range(5):
            x = x * np.random.random() + np.random.standard_normal()
        return x

    seed, draw = njit(lambda: np.random.seed(1)), njit(lambda: np.random.random())
    seed()
    at_one, after = noisy(1.0), draw()
    seed()
    at_zero = noisy(0.0)
    seed()
    value, slope = value_and_grad(noisy)(1.0)
    assert (value, draw()) == (at_one, after)
    close(slope, at_one - at_zero, rtol=1e-10)


@long
def test_generator_moves_as_in_one_call():
    given, plain = np.random.default_rng(1), np.random.default_rng(1)
    slope = grad(lambda x, rng: x * rng.random() * rng.standard_normal())(2.0, given)
    close(slope, plain.random() * plain.standard_normal())
    assert given.random() == plain.random()


def test_output_is_printed_once(capsys):
    def f(x):
        for i in range(2):
            x = x * x
            print("step", i, x)
        return x

    assert grad(f)(2.0) == 32.0
    assert capsys.readouterr().out == "step 0 4.0\nstep 1 16.0\n"


class TooLarge(Exception):
    pass


@njit
def picky(x, limit):
    s = 0.0
    for i in range(x.size):
        x[i] *= x[i]
        s = math.sin(s) + x[i]
        if s > limit:
            raise TooLarge("at", i)
    return s / limit


CALLS = {
    "grad": lambda x, limit: grad(picky)(x, limit),
    "autodiff": lambda x, limit: autodiff(Reverse, picky, Duplicated(x, np.zeros(3)), limit),
    "vjp": lambda x, limit: irad.vjp(picky)(x, limit),
}


@pytest.mark.parametrize("call", CALLS)
def test_exceptions_arrive_unchanged_and_leak_no_more_than_a_plain_call(call):
    def fail(function):
        x = np.array([1.0, 0.0, 3.0, 0.0, 2.0])[::2]
        with pytest.raises(TooLarge) as caught:
            function(x, 5.0)
        assert caught.value.args == ("at", 1)
        close(x, [1, 9, 2])
        with pytest.raises(ZeroDivisionError):
            function(np.zeros(6)[::2], 0.0)

    assert leaks(lambda: fail(CALLS[call])) <= leaks(lambda: fail(picky))


def test_allocations_are_freed():
    def f(x):
        for _ in range(5):
            x = np.sin(x) * x[0]
        return x[1], x

    with_aux = grad(f, has_aux=True)
    with_aux(vector())
    assert leaks(lambda: with_aux(vector())) == 0


@long
def test_refusals_leak_nothing():
    f = njit(lambda x: x * x)

    def fail():
        with pytest.raises(irad.IradError, match="another shape"):
            autodiff(Reverse, f, Active(np.ones(2)), seed=np.ones(3))

    assert leaks(fail) == 0


def test_bounds_checks_stay():
    with pytest.raises(IndexError):
        grad(njit(lambda x: x[5] * x[0], boundscheck=True))(np.ones(2))


def test_error_model_stays():
    assert value_and_grad(njit(lambda x, y: x / y, error_model="numpy"))(1.0, 0.0) == (np.inf, np.inf)


@njit(parallel=True)
def parallel_ratios(x, inside, outside):
    s = 0.0
    for i in prange(x.size):
        s += min(x[i] / inside, 1.0) + x[i]
    return s / outside


def test_division_by_zero_raises_only_outside_a_parallel_loop():
    value, gradient = value_and_grad(parallel_ratios)(np.ones(3), 0.0, 2.0)
    assert value == parallel_ratios(np.ones(3), 0.0, 2.0) == 3.0
    close(gradient, [0.5] * 3)
    for function in (parallel_ratios, value_and_grad(parallel_ratios)):
        with pytest.raises(ZeroDivisionError):
            function(np.ones(3), 1.0, 0.0)

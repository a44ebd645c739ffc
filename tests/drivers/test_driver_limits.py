"""A driver under a `tape_limit`."""

import ctypes
import math
import re
import tracemalloc
from random import Random

import numpy as np
import pytest
from driven import X, check
from numba import NumbaPerformanceWarning, njit

import irad
from irad._driver.tape import ledger
from irad._runtime.memory import last_tape_bytes

LIMIT = 200_000


@njit
def relax(new, old, k):
    for i in range(old.size):
        new[i] = 0.5 * new[i] + 0.5 * old[i - 1] * np.cos(k[i] * old[i])


def simulate(x, size=600, steps=60):
    """Python reads and writes between the calls: the state, what the kernel only reads, and a scratch array."""
    k, old, new, total = np.resize(x, size), np.ones(size), np.ones(size), 0.0
    for n in range(steps):
        relax(new, old, k)
        new[n % 7] += x[1] * old[3]
        if n % 20 == 10:
            k *= 0.9
            total += (new * old).sum()
            relax(scratch := np.zeros(size), new, k)
            old[:] = scratch
            old[0] = 2
        old, new = new, old
    return total + old @ new


def peak_bytes(function, *args):
    function(X)
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size", [12, 600, 780])
def test_calls_that_write_are_checkpointed(size):
    check(lambda x: simulate(x, size), forward=False, tape_limit=LIMIT)


def shuffled(x, seed):
    """Calls, reads and writes at random, on the rows of one array and on arrays that come and go."""
    random, block, total = Random(seed), np.resize(x, (3, 300)), 0.0
    arrays = [*block, np.resize(x, 300) / 2, np.resize(x, 300) / 3]
    for _ in range(50):
        first, second, third = random.sample(arrays, 3)
        match random.randrange(12):
            case 0:
                first[:] = 0.5 * (second + third)
            case 1:
                first[random.randrange(4)] += second[1]
            case 2:
                total += first @ second
            case 3:
                block[:, :100] *= 0.9
            case 4:
                arrays[-1] = np.cos(first)
            case _:
                relax(first, second, third)
    return total + sum(map(np.sum, arrays))


@pytest.mark.filterwarnings("ignore::numba.NumbaPerformanceWarning")
@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_calls_among_other_reads_and_writes(seed):
    def f(x):
        return shuffled(x, seed)

    with pytest.raises(irad.IradError, match="has to keep") as caught:
        irad.grad(irad.driver(f), tape_limit=LIMIT // 10)(X)
    for room in (0, 15_000, 60_000):
        check(f, forward=False, tape_limit=least_limit(caught.value) + room)
    check(f, forward=False)


def least_limit(error):
    return int(re.search(r"keep ([\d,]+)", str(error))[1].replace(",", ""))


def test_a_pullback_under_a_limit_runs_many_times():
    expected = irad.grad(irad.driver(simulate), tape_limit=LIMIT)(X)
    _, pullback = irad.vjp(irad.driver(simulate), tape_limit=LIMIT)(X)
    for seed in (1.0, 2.0):
        np.testing.assert_allclose(pullback(seed), seed * expected)


def swapping(x, size=6, steps=2):
    k, old, new = np.resize(x, size), np.ones(size), np.ones(size)
    for _ in range(steps):
        relax(new, old, k)
        old, new = new, old
    return old.sum()


def test_memory_stays_near_the_limit():
    gradient = irad.grad(irad.driver(swapping), tape_limit=LIMIT)
    assert peak_bytes(gradient, X, 2000, 100) < 3 * LIMIT  # the shadows and the steps' own records come on top


def test_a_tight_limit_says_what_would_be_faster():
    with pytest.warns(NumbaPerformanceWarning, match="runs each step up to 59 times") as caught:
        check(lambda x: swapping(x, 4500, 60), forward=False, tape_limit=LIMIT)
    assert caught[0].filename.endswith("driven.py")


def test_a_refusal_says_what_limit_would_do(monkeypatch):
    def squares(x):
        u = np.resize(x, 1000)
        for _ in range(50):
            u = np.cos(u * u)
        return u.sum()

    with pytest.raises(irad.IradError, match="has to keep") as caught:
        irad.grad(irad.driver(squares), tape_limit=LIMIT)(X)
    check(squares, forward=False, tape_limit=least_limit(caught.value))
    monkeypatch.setattr(ledger, "_GRACE", 0)
    with pytest.raises(irad.IradError, match=r"(?s)by here.*np.cos"):
        irad.grad(irad.driver(squares), tape_limit=LIMIT)(X)


@njit
def integrate(x, rate, steps):
    u = x.copy()
    for _ in range(steps):
        for i in range(u.size):
            u[i] += 1e-4 * np.sin(rate * u[i] * u[i - 1])
    return u, u.sum()


@pytest.mark.long
def test_a_loop_inside_a_kernel_is_checkpointed():
    def f(x):
        u, total = integrate(x * x, x[0], 20_000)
        return u[1] * total

    check(f, forward=False, tape_limit=LIMIT)
    assert 0 < last_tape_bytes() <= LIMIT


@njit
def jitter(u):
    np.random.seed(int(u.size))
    for i in range(u.size):
        u[i] *= u[i - 1] * np.random.random()
    print("done")


@pytest.mark.long
def test_a_kernel_that_draws_and_prints_does_so_once(capsys):
    def f(x):
        u = x * 2
        jitter(u)
        return u.sum()

    irad.grad(irad.driver(f), tape_limit=LIMIT)(X)
    assert capsys.readouterr().out == "done\n"
    check(f, forward=False, tape_limit=LIMIT)


COSINE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(math.cos)


@njit
def with_effects(x, steps):
    total = COSINE(0.5)
    for n in range(steps):
        total = np.sin(total * x[n % 6]) + 0.5
    return total


@pytest.mark.long
def test_the_tape_of_a_kernel_that_cannot_run_again_counts():
    check(lambda x: with_effects(x, 10), forward=False, tape_limit=LIMIT)
    with pytest.raises(irad.IradError, match="has to keep"):
        irad.grad(irad.driver(lambda x: with_effects(x, 100_000)), tape_limit=LIMIT)(X)

"""Single float32 numbers in a container that feed a float64 sum. Summed in float32, each here is off by 0.1%."""

import numpy as np
import pytest
from numba import njit
from numba.typed import Dict, List
from numpy.testing import assert_allclose

import irad

long = pytest.mark.long
N = 1_000_000
ONE = np.float32(1)


def exact(got, want):
    assert_allclose(got, want, rtol=1e-6)


@njit
def alternate(numbers, n):
    total = 0.0
    for i in range(n):
        total += 0.1 * numbers[i % 2]
    return total


def test_a_list_that_the_function_makes():
    gradient = irad.grad(lambda w, n: alternate([w[0], w[1] + w[1]], n))
    for n in (N, 10):
        exact(gradient(np.ones(2, np.float32), n), [n / 20, n / 10])


@long
def test_typed_containers():
    table = Dict()
    table[0] = table[1] = table[2] = ONE
    exact(list(irad.grad(alternate)(List([ONE] * 3), N)), [N / 20, N / 20, 0])
    exact(list(irad.grad(alternate)(table, N).values()), [N / 20, N / 20, 0])


@njit
def epochs(w, n):
    numbers, total = [w[0]], 0.0
    for _ in range(3):
        for _ in range(n):
            for number in numbers:
                total += 0.1 * number
        numbers[0] += w[1]
        numbers.extend([w[2]] * 5)
    return total


@long
def test_a_list_that_changes_and_grows_between_loops():
    w, want = np.ones(3, np.float32), np.array([3, 3, 15]) * N / 100
    exact(irad.grad(epochs)(w, N // 10), want)
    exact(irad.grad(epochs, tape_limit="100MB")(w, N // 10), want)
    _, pullback = irad.vjp(epochs)(w, N // 10)
    exact([pullback(1.0), pullback(2.0)], [want, 2 * want])
    both = irad.jacobian(njit(lambda w, n: epochs(w, n) * np.arange(1.0, 3.0)), mode="reverse")
    exact(both(w, N // 10), [want, 2 * want])

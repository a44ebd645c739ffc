"""Solvers in Python whose comparisons lie in other functions, or that hit their answer exactly."""

import math

import numpy as np
import pytest
from support import close, refused

import irad

SQUARES = (4.0, 1.0, 2.25, 0.25, (1 + 2**-10) ** 2, 1 + 1e-14, 1 - 1e-14, 2.0)
"""A midpoint of [0, 4] is the root of all but the last, or nearly."""


def inline(a):
    low, high = 0.0, 4.0
    while high - low > 1e-6:
        x = (low + high) / 2
        low, high = (x, high) if x * x <= a else (low, x)
    return x


def is_below(x, a):
    return x * x < a


def by_predicate(a):
    low, high = 0.0, 4.0
    while high - low > 1e-6:
        x = (low + high) / 2
        low, high = (x, high) if is_below(x, a) else (low, x)
    return x


def narrowed(a, low, high):
    x = (low + high) / 2
    if x * x < a:
        return x, high
    return low, x


def by_steps(a):
    low, high = 0.0, 4.0
    for _ in range(50):
        low, high = narrowed(a, low, high)
    return low


def recursive(a, low=0.0, high=4.0):
    x = (low + high) / 2
    if high - low < 1e-12:
        return x
    return recursive(a, x, high) if x * x < a else recursive(a, low, x)


@pytest.mark.parametrize("search", [inline, by_predicate, by_steps, recursive])
def test_a_search_is_refused(search):
    gradient = irad.grad(irad.driver(lambda a: search(a)))
    for a in SQUARES:
        with refused("narrows"):
            gradient(a)
    assert gradient(100.0) == 0  # on its bound


def by_branch(x, a):
    if abs(x * x - a) < 1e-12:  # noqa: SIM103
        return True
    return False


def by_name(x, a):
    is_done = abs(x * x - a) < 1e-12
    return is_done


PREDICATES = [
    lambda x, a: abs(x * x - a) < 1e-12,
    lambda x, a: abs(x * x - a) < 1e-12 and x > 0,
    lambda x, a: np.allclose(x * x, a, 1e-12, 0),
    lambda x, a: (np.abs(np.array([x * x - a])) < 1e-12).all(),
    lambda x, a: by_branch(x, a),
    by_name,
]


def with_while(is_done, a, x):
    for _ in range(1):
        while not is_done(x, a):
            x = (x + a / x) / 2
    return x


def with_break(is_done, a, x):
    for _ in range(1):
        for _ in range(100):
            if is_done(x, a):
                x = 1.0 * x
                break
            x = (x + a / x) / 2
    return x


@pytest.mark.parametrize("is_done", PREDICATES)
@pytest.mark.parametrize("newton", [with_while, with_break])
def test_a_warm_start_is_refused(newton, is_done):
    gradient = irad.grad(irad.driver(lambda a, x: newton(is_done, a, x)))
    close(gradient(4.0, 3.0), 0.25, 1e-9)
    with refused("met its tolerance"):
        gradient(4.0, 2.0)


def is_tiny(x):
    return abs(x) < 1e-8


def sinc(x):
    if abs(x) < 1e-8:
        return 1 + x
    return math.sin(x) / x + x


def test_thresholds_and_checks_in_other_functions_are_no_tolerances():
    @irad.driver
    def total(x):
        found = 0.0
        for _ in range(3):
            if not is_tiny(x):
                raise ValueError
            if is_tiny(x):
                found += x
            found += sinc(x)
        return found

    close(irad.grad(total)(0.0), 6.0)


def test_look_ups_by_recursion_are_no_searches():
    table = np.linspace(0, 1, 2**16 + 1)

    def cell(x, low, high):
        if high - low == 1:
            return low
        middle = (low + high) // 2
        return cell(x, middle, high) if table[middle] < x else cell(x, low, middle)

    def centre(x, middle, size, depth):
        return centre(x, middle + (size if x > middle else -size), size / 2, depth - 1) if depth else middle

    gradient = irad.grad(irad.driver(lambda x: x * table[cell(x, 0, 2**16)] + x * centre(x, 0.5, 0.25, 16)))
    for x in (1 / 3, 0.7, 0.123):
        close(gradient(x), table[cell(x, 0, 2**16)] + centre(x, 0.5, 0.25, 16))


B = np.array([1.0, -2.0, 0.5])


def test_a_relative_tolerance_of_zero():
    @irad.driver
    def halve(b):
        u = np.zeros(3)
        while np.linalg.norm(2 * u - b) > 1e-12 * np.linalg.norm(b):
            u = u - 0.4 * (2 * u - b)
        return u.sum()

    close(irad.grad(halve)(B), np.full(3, 0.5), 1e-9)
    with refused("met its tolerance"):
        irad.grad(halve)(np.zeros(3))


def test_an_entry_that_starts_at_its_answer_and_is_left_out():
    @irad.driver
    def halve(b):
        u = np.zeros(3)
        while (is_open := np.abs(r := 2 * u - b) > 1e-12).any():
            u[is_open] -= 0.4 * r[is_open]
        return u.sum()

    close(irad.grad(halve)(B), np.full(3, 0.5), 1e-9)
    with refused("met its tolerance"):
        irad.grad(halve)(np.array([0.0, 1.0, 2.0]))


def test_a_search_on_arrays_that_hits_its_answers():
    @irad.driver
    def halve(b):
        low, high = np.full(3, -4.0), np.full(3, 4.0)
        for _ in range(55):
            middle = (low + high) / 2
            is_below = 2 * middle < b
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return low.sum()

    with refused("narrows"):
        irad.grad(halve)(B)


def test_a_decay_beside_an_entry_that_is_zero_is_no_search():
    @irad.driver
    def decay(rate):
        u = rate * np.arange(1000.0)
        for _ in range(299):
            u = np.where(u > 0, rate * u, 0.0)
        return np.log(u[1])

    close(irad.grad(decay)(0.5), 600.0)

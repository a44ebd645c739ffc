"""Searches around functions that are too large to inline as irad prepares the program."""

import math

import pytest
from numba import njit
from support import close

import irad
from irad.passes.importer import prepare


@njit
def large_cost(x, a):
    if x > 100:
        raise ValueError("out of range")
    return math.exp(x) - a * x


@njit
def large_test(x, a):
    return math.exp(x) < a


@njit
def large_step(low, high, a):
    middle = (low + high) / 2
    return (middle, high) if math.exp(middle) < a else (low, middle)


def by_a_predicate(a):
    low, high = 0.0, 5.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if large_test(middle, a) else (low, middle)
    return low


def by_steps(a):
    low, high = 0.0, 5.0
    for _ in range(60):
        low, high = large_step(low, high, a)
    return low


def parabolic_search(cost):
    def search(a):
        """Two parabolas, and golden sections from there."""
        low, best, high = -1.0, 0.5, 2.0
        at_low, at_best, at_high = cost(low, a), cost(best, a), cost(high, a)
        for count in range(200):
            left, right = (best - low) * (at_best - at_high), (best - high) * (at_best - at_low)
            if count < 2:
                trial = best - ((best - low) * left - (best - high) * right) / (2 * (left - right))
            else:
                trial = best + 0.38 * (high - best if high - best > best - low else low - best)
            value = cost(trial, a)
            if value < at_best:
                if trial > best:
                    low, at_low = best, at_best
                else:
                    high, at_high = best, at_best
                best, at_best = trial, value
            elif trial > best:
                high, at_high = trial, value
            else:
                low, at_low = trial, value
            if high - low < 1e-8:
                break
        return best

    return search


@pytest.mark.parametrize("search", [by_a_predicate, by_steps, parabolic_search(large_cost)])
def test_a_search_around_a_large_function_has_the_slope_of_its_answer(search, monkeypatch):
    kept = set()

    def too_large(defined, root):
        kept.update(name for name in defined if "large_" in name and name.startswith("_ZN"))
        return kept

    monkeypatch.setattr(prepare, "_not_inlined", too_large)
    close(irad.grad(search)(2.0), 0.5, 1e-6)  # the answer is log(a)
    assert kept


def test_an_interpolating_search_for_the_minimum_of_a_function_with_a_rule_is_right_or_refused():
    cost = njit(lambda x, a: math.exp(x) - a * x)
    irad.defvjp(cost)(lambda x, a, result, cotangent: (cotangent * (math.exp(x) - a), -cotangent * x))
    try:
        close(irad.grad(parabolic_search(cost))(2.0), 0.5, 1e-6)
    except irad.IradError as error:
        assert "narrows a search" in str(error) and "value < at_best" in str(error)

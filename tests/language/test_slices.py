"""Slices that only loops read, assignments of array expressions and updates in place, at every small size and bound."""

import itertools
import sys

import numpy as np
import pytest
from numba import njit

import irad

LAYOUTS = {"C": lambda a: a.copy(), "F": lambda a: a.copy("F"), "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2]}
RNG = np.random.default_rng(0)


def outcome(call):
    try:
        return call()
    except ValueError as error:
        return str(error)


def check(function, x, *others, layout="C"):
    """Against the plain call, and its complex step. Returns whether that had a value."""
    arrange, direction = LAYOUTS[layout], RNG.normal(size=x.shape)
    plain, differentiated = arrange(x), arrange(x)
    expected = outcome(lambda: function(plain, *others))
    found = outcome(lambda: irad.value_and_grad(function)(differentiated, *others))
    assert plain.tobytes() == differentiated.tobytes()
    if isinstance(expected, str):
        assert found == expected
        return False
    slope = function(arrange(x + 1e-30j * direction), *others).imag / 1e-30
    assert found[0] == expected
    assert np.vdot(found[1], direction) == pytest.approx(slope, rel=1e-10, abs=1e-12)
    return True


@njit
def stencil(u):
    centre = u[1:-1, 1:-1]
    u[1:-1, 1:-1] = centre * (u[2:, 1:-1] + u[:-2, 1:-1]) - u[1:-1, 2:] * u[1:-1, :-2] + centre
    u[:, 1:] -= 0.5 * (u[:, 1:] * u[:, :-1])
    return np.sum(u * u) + np.sum(u[3:, -2:]) + np.sum(u[-1:, :5] * u[:1, :5])


@pytest.mark.parametrize("layout", ["C", *(pytest.param(each, marks=pytest.mark.long) for each in ("F", "strided"))])
def test_a_stencil_in_slices_on_grids_down_to_none(layout):
    for shape in [*itertools.product(range(5), repeat=2), (5, 19)]:
        assert check(stencil, RNG.normal(size=shape), layout=layout)


@njit
def between(x, start, stop, first, last):
    x[0, start:stop] = x[1, first:last] * x[-1, first:last]
    return np.sum(x * x)


def test_bounds_at_run_time_are_wrapped_clamped_and_broadcast_as_numba_does():
    bounds = [-sys.maxsize - 1, -6, -4, -1, 0, 1, 3, 4, 7, sys.maxsize]
    picks = RNG.choice(bounds, size=(600, 4))
    has_value = [check(between, RNG.normal(size=(3, 4)), *map(int, pick)) for pick in picks]
    assert 100 < sum(has_value) < 550


@njit
def columns(x, column):
    return np.sum(x[1:, :] * column[1:, :] * x[:-1, :])


@pytest.mark.long
def test_an_axis_of_one_entry_may_have_any_stride():
    assert check(columns, RNG.normal(size=(4, 3)), RNG.normal(size=4)[:, None])


@njit
def peeks(x):
    beyond = x[:, 5:]
    return np.sum(beyond) + beyond[0, 0] ** 2


@pytest.mark.long
def test_a_view_that_is_indexed_too_starts_where_numbas_does():
    assert check(peeks, RNG.normal(size=(3, 3)))


@njit
def overlapping(x):
    made = x * x
    turned = made[::-1]
    turned[:, :] = made
    made[1:, :] += made[:-1, :]
    made[0, :] *= 3
    return np.sum(made * x)


def test_an_expression_that_is_held_elsewhere_may_overlap_its_target():
    assert check(overlapping, RNG.normal(size=(4, 3)))


@pytest.mark.long
def test_an_assignment_converts_its_entries_and_keeps_its_checks_of_bounds():
    def narrow(x, row):
        single, whole = np.zeros((2, 3), np.float32), np.zeros((2, 3), np.int64)
        single[row, 1:] = x[1:] * x[:-1]
        whole[row, :] = x * 2
        return np.sum(single * whole)

    x = np.array([1.5, 2.25, 3.0])
    assert irad.grad(njit(narrow))(x, 1).tolist() == [4 * 2.25, 4 * 1.5 + 6 * 3, 6 * 2.25]
    with pytest.raises(irad.IradError, match="out of bounds"):
        irad.grad(njit(narrow))(x, 2)
    with pytest.raises(IndexError):
        irad.grad(njit(narrow, boundscheck=True))(x, 2)


@pytest.mark.long
def test_an_update_through_an_index_array_or_a_mask_is_stored():
    @njit
    def updated(x):
        y = x.copy()
        y[np.array([0, 2])] += x[:2] * x[1:]
        y[y.real > 0] *= 3
        return np.sum(y * x)

    assert check(updated, RNG.normal(size=3))

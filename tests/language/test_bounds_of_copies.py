"""An index past a row of a strided array that is differentiated through a copy, wherever that copy has been."""

import numpy as np
import pytest
from numba import njit, prange
from numba.typed import List
from support import close, refused

import irad

long = pytest.mark.long
OVERRUN = "out of bounds"
WHOLE = np.arange(1.0, 25.0).reshape(3, 8)
BROADCAST = np.broadcast_to(WHOLE[:, :1], (3, 4))
WINDOWS = np.lib.stride_tricks.sliding_window_view(WHOLE.ravel()[:6], 4)
SLICE = WHOLE[:, :4]


@njit
def in_a_list(m, j):
    return List([m, m[::-1]])[0][1, j] ** 2


@njit
def descend(m, j, depth):
    return descend(m, j, depth - 1) if depth else m[1, j] ** 2


@njit
def in_a_callee(m, j):
    return descend(m, j, len(m))


@njit
def rebound(m, j):
    for _ in range(m.shape[1] - 1):
        m = m[::-1]
    return m[1][j] ** 2


@njit
def as_a_column(m, j):
    return [m.T[j]][0][1] ** 2


@njit
def by_an_index_array(m, j):
    return ([m][len(m) - 3][1][np.array([j])] ** 2).sum()


@njit
def by_a_mask(m, j):
    return ([m][len(m) - 3][1][np.arange(5) == j] ** 2).sum()


@njit
def after_an_ellipsis(m, j):
    return [m][len(m) - 3][None, ..., j][0, 1] ** 2


@njit
def beside_a_slice(m, j):
    return np.sum([m][len(m) - 3][1:2, j] ** 2)


@njit
def made_contiguous(m, j):
    return np.ascontiguousarray(m[1])[j] ** 2


@njit(parallel=True)
def on_threads(m, j):
    total = 0.0
    for i in prange(1, 2):
        total += descend(m, j, i)
    return total


def expected(m, j):
    """Each function is the square of `m[1, j]`."""
    gradient = np.zeros(m.shape)
    gradient[1, j] = 2 * m[1, j]
    return gradient


def check(gradient, m, *patterns):
    close(gradient(m, 3), expected(m, 3))
    with refused(OVERRUN, *patterns):
        gradient(m, 4)


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (in_a_list, r"\[1, j\]"),
        (in_a_callee, r"m\[1, j\]"),
        (rebound, r"m\[1\]\[j\]"),
        *(
            pytest.param(function, function.__name__, marks=long)
            for function in (
                as_a_column,
                by_an_index_array,
                by_a_mask,
                after_an_ellipsis,
                beside_a_slice,
                made_contiguous,
            )
        ),
        pytest.param(on_threads, r"m\[1, j\]", marks=long),
    ],
)
def test_wherever_the_copy_has_been(function, line):
    for m in (BROADCAST, WINDOWS):
        check(irad.grad(function), m, line)


def test_negative_indices_wrap_once():
    close(irad.grad(in_a_callee)(BROADCAST, -4), expected(BROADCAST, 0))
    with refused(OVERRUN):
        irad.grad(in_a_callee)(BROADCAST, -5)


def test_without_a_copy_the_gap_is_read_as_ever():
    value, gradient = irad.value_and_grad(in_a_callee)(SLICE, 4)
    assert value == WHOLE[1, 4] ** 2
    close(gradient, np.zeros((3, 4)))


@long
def test_a_row_that_is_never_read_does_no_harm():
    @njit
    def differences(m):
        total = 0.0
        for i in range(len(m)):
            below = m[i + 1]
            total += below[0] - m[i, 0] if i + 1 < len(m) else 0.0
        return total

    close(irad.grad(differences)(BROADCAST)[:, 0], [-1, 0, 1])


@long
@pytest.mark.parametrize("function", [after_an_ellipsis, rebound])
def test_in_other_modes(function):
    ones = np.ones((3, 4))
    check(lambda m, j: irad.vjp(function, tape_limit="1MB")(m, j)[1](1.0), SLICE)
    check(lambda m, j: irad.jacobian(function, mode="forward")(m, j), BROADCAST)
    check(lambda m, j: irad.hvp(function)(m, ones * m, j), BROADCAST)


@long
def test_a_copy_of_an_array_in_a_list_argument():
    pulled = irad.vjp(njit(lambda arrays, j: arrays[0][1, j] ** 2), tape_limit="1MB")
    check(lambda m, j: pulled([m], j)[1](1.0)[0], SLICE)


entry = njit(lambda m, j: m[1, j] ** 2)


class Subclass(np.ndarray):
    pass


@pytest.mark.parametrize("m", [BROADCAST, WINDOWS, SLICE, SLICE.view(Subclass)])
def test_the_input_of_a_driver(m):
    check(irad.grad(irad.driver(lambda m, j: entry(m, j))), m, r"m\[1, j\]")


@long
def test_in_a_driver_other_arrays_and_ways_to_call():
    check(irad.grad(irad.driver(lambda m, j: in_a_list(m[:, ::1], j))), SLICE)
    check(irad.grad(irad.driver(lambda m, j: entry(m, j)), tape_limit="1MB"), BROADCAST)
    check(irad.jacobian(irad.driver(lambda m, j: entry(m, j)), mode="forward"), BROADCAST)
    first = njit(lambda pair, j: pair[0][1, j] ** 2)
    check(irad.grad(irad.driver(lambda m, j: first((m, 1), j))), SLICE)
    close(irad.grad(irad.driver(lambda m: entry((1 * m)[:, :2], 3)))(SLICE), expected(SLICE, 3))


def test_a_driver_sees_the_contiguous_parts_of_a_broadcast_input():
    flat = njit("f8(Array(f8, 2, 'C', readonly=True))")(lambda m: (m * m).sum())
    gradient = irad.grad(irad.driver(lambda m: flat(m[1])))(np.broadcast_to(WHOLE, (2, 3, 8)))
    close(gradient, [0 * WHOLE, 2 * WHOLE])

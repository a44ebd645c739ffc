"""A short cut that is taken only if all the entries of an array are special."""

import numpy as np
import pytest
from numba import njit
from support import close, leaks

import irad

ZEROS, SOME, NONE = np.zeros(3), np.array([0.0, 2.0, 0.0]), np.array([1.0, 2.0, 3.0])


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def by_hand(b):
    is_zero = True
    for entry in b:
        if entry != 0:
            is_zero = False
    return is_zero


TESTS = [
    lambda b: not b.any(),
    long(by_hand),
    long(lambda b: np.all(b == 0)),
    long(lambda b: np.count_nonzero(b) == 0),
    long(lambda b: np.array_equal(b, np.zeros(b.size))),
]


def check(gradient, slopes):
    """At zero it may refuse, but not elsewhere."""
    for b in (SOME, NONE):
        close(gradient(b), slopes(b))
    try:
        close(gradient(ZEROS), slopes(ZEROS))
    except irad.IradError as error:
        assert "special case" in str(error)


@pytest.mark.parametrize("is_zero", TESTS)
def test_a_number(is_zero):
    is_zero = njit(is_zero)

    def total(b):
        if is_zero(b):
            return 0.0
        return np.sin(b).sum()

    check(irad.grad(total), np.cos)


@pytest.mark.long
@pytest.mark.parametrize("is_zero", TESTS)
def test_an_array_that_is_written(is_zero):
    is_zero = njit(is_zero)

    @njit
    def sines(b):
        out = np.zeros(b.size)
        if not is_zero(b):
            for i in range(b.size):
                out[i] = np.sin(b[i])
        return out

    check(irad.jacobian(sines), lambda b: np.diag(np.cos(b)))


@pytest.mark.long
def test_rows_of_zeros_are_skipped():
    def total(a):
        found = 0.0
        for i in range(a.shape[0]):
            if a[i].any():
                found += np.sin(a[i]).sum()
        return found

    a, gradient = np.array([ZEROS, SOME, NONE]), irad.grad(total)
    close(gradient(a), np.cos(a))
    assert not leaks(lambda: gradient(a))


@pytest.mark.long
def test_a_guard_against_a_pole_keeps_its_path():
    def share(b):
        return b[1] / b.sum() if b.any() else 0.0

    gradient = irad.grad(share)
    close([gradient(ZEROS), gradient(SOME)], [ZEROS, [-0.5, 0.0, -0.5]])

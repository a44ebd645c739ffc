"""A strided argument is differentiated as the view that it is, and never as a copy that the function could tell."""

import numpy as np
import pytest
from numba import njit
from numpy.lib.stride_tricks import as_strided
from support import close, leaks, refused, vector

import irad
from irad import Duplicated, Reverse, autodiff, grad

long = pytest.mark.long


@njit
def by_flags(u):
    return (1.0 if u.flags.c_contiguous else 3.0) * (u * u).sum()


def slope_by_autodiff(u):
    shadows = np.full((u.size, 2), 5.0)
    autodiff(Reverse, by_flags, Duplicated(u, shadows[:, 0]))
    assert (shadows[:, 1] == 5).all()
    return shadows[:, 0] - 5


SLOPES = {
    "grad": grad(by_flags),
    "Duplicated": slope_by_autodiff,
    "jvp": lambda u: np.array([irad.jvp(by_flags)(u, unit)[1] for unit in np.eye(u.size)]),
    "hvp": lambda u: irad.hvp(by_flags)(u, u.copy()),
    "vjp": lambda u: irad.vjp(by_flags)(u)[1](1.0),
    "jacobian": irad.jacobian(by_flags),
}


@pytest.mark.parametrize("mode", [pytest.param(name, marks=[long] * (name in ("vjp", "jacobian"))) for name in SLOPES])
def test_a_branch_on_the_flags(mode):
    u = vector(8)[::-2]
    close(SLOPES[mode](u), 6 * u)


QUESTIONS = {
    "strides": (lambda x, y: x.strides[0] * x.sum(), 16),
    "address": (lambda x, y: (1.0 + y.ctypes.data - x.ctypes.data) * x.sum(), 1),
    "identity": (lambda x, y: (2.0 if x is y else 3.0) * x.sum(), 2),
    "as_strided": (lambda x, y: as_strided(x, (5,), (8,)).sum(), 1),
}


@pytest.mark.parametrize("question", QUESTIONS)
def test_other_ways_to_tell_a_copy(question):
    (function, slope), x = QUESTIONS[question], vector(6)[::2]
    value, gradient = irad.value_and_grad(function)(x, x)
    close(value, njit(function)(x, x))
    close(gradient, np.full(3, slope))


def test_a_write_to_what_may_be_a_copy():
    @njit
    def f(x):
        np.ascontiguousarray(x)[0] *= 3.0
        return x[0] ** 2

    x = np.array([2.0, 7.0, 5.0])
    close(grad(f)(x[::2]), [4, 0])
    close(x, [2, 7, 5])
    close(grad(f)(x), [36, 0, 0])


def test_an_index_past_a_row_finds_the_gap():
    @njit
    def f(u):
        u[1, 1] *= 2.0
        return u[0, 1] * u[0, 2] + u[1, 1]

    whole = vector(16).reshape(4, 4)
    plain = whole.copy()
    value, gradient = irad.value_and_grad(f)(whole[1:3, 1:3])
    close(value, f(plain[1:3, 1:3]))
    close(gradient, [[0, whole[1, 3]], [0, 2]])
    close(whole, plain)


def test_a_broadcast_array_is_copied_or_refused():
    u, blind, curious = np.broadcast_to(vector(3), (2, 3)), grad(lambda u: (u * u).sum()), grad(by_flags)
    close(blind(u), 2 * u)

    def attempts():
        blind(u)
        with refused("`u` is strided or broadcast", "Pass a contiguous array"):
            curious(u)

    assert leaks(attempts) == 0
    with refused("`u` is strided or broadcast"):
        irad.vjp(by_flags)(u)


@long
def test_a_pullback_that_keeps_a_copy_is_refused():
    with refused("`u` is strided or broadcast"):
        irad.vjp(by_flags, tape_limit="1MB")(vector(8)[::2])

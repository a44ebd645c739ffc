"""Swapped data works or is refused by name, also where Numba has cached the type of native data."""

import numpy as np
import pytest
from numba import njit
from support import close, refused

import irad
from irad import Active, BatchDuplicated, Duplicated, Forward, Reverse, autodiff

X = np.array([1.0, 2.0])
SWAPPED = X.astype(X.dtype.newbyteorder())
squares = njit(lambda x: x[0] ** 2 + x[1] ** 2)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype)


def test_after_a_native_array_in_the_same_place():
    slope = irad.grad(njit(lambda parts: parts[0][0] ** 2))
    close(slope((read_only(X),))[0], [2, 0])
    with refused("byte order", "newbyteorder"):
        slope((read_only(SWAPPED),))
    with refused("byte order"):
        slope(parts=(read_only(SWAPPED),))


@pytest.mark.parametrize(
    "call",
    [
        lambda: irad.grad(squares)(SWAPPED),
        lambda: irad.grad(lambda p: p["w"][0][0])({"w": [SWAPPED]}),
        lambda: irad.grad(lambda x: SWAPPED[0] * x)(1.0),
        lambda: irad.grad(lambda r: r[0].v[0])(np.ones(1, [("v", SWAPPED.dtype, 2)])),
        lambda: irad.jvp(squares)(X, SWAPPED),
        lambda: irad.vjp(squares)(SWAPPED),
        lambda: irad.hessian(squares)(SWAPPED),
        lambda: irad.check_grad(squares, SWAPPED),
        lambda: irad.explain(squares, SWAPPED),
        lambda: autodiff(Reverse, squares, Active(SWAPPED)),
        lambda: autodiff(Reverse, squares, Duplicated(X, SWAPPED.copy())),
        lambda: autodiff(Forward, squares, Duplicated(X, SWAPPED)),
        lambda: autodiff(Forward, squares, BatchDuplicated(X, (X, SWAPPED))),
    ],
)
def test_is_refused(call):
    with refused("byte order"):
        call()


def test_seeds_and_cotangents_are_converted():
    double = njit(lambda x: 2 * x)
    close(irad.vjp(double)(X)[1](SWAPPED), 2 * X)
    close(autodiff(Reverse, double, Active(X), seed=SWAPPED)[0], 2 * X)

"""A pullback sees the global arrays that Numba reads in place as they were when the function ran."""

import numpy as np
import pytest
from numba import carray, njit, types
from support import close, refused

import irad

long = pytest.mark.long
LIMITS = [None, pytest.param("1MB", marks=long)]


@pytest.mark.parametrize("limit", LIMITS)
def test_arrays_read_by_a_rule_and_beside_it(limit):
    large, matrix = np.full(200_000, 2.0), np.arange(12.0).reshape(4, 3)
    column, backwards = matrix[:, 0], matrix[::-1, 1]
    scale = njit(lambda x: large[-1] * column[2] * x * x)
    irad.defvjp(scale)(lambda x, result, cotangent: 2 * large[-1] * column[2] * x * cotangent)
    f = njit(lambda x: scale(x) * scale(x) + backwards[3] * x)
    forward = irad.vjp(f, tape_limit=limit)
    _, first = forward(1.0)
    large[:], matrix[:] = 3.0, 2.0
    _, second = forward(1.0)
    large[:], matrix[:] = 7.0, 5.0
    assert [first(1.0), second(1.0), first(1.0)] == [4 * 12**2 + 1, 4 * 6**2 + 2, 4 * 12**2 + 1]
    assert f(1.0) == forward(1.0)[0] == 35**2 + 5


@long
def test_guarded_fallback_of_a_rerun_and_a_matrix_product():
    table = np.full((400, 400), 2.0)
    products = njit(lambda x: (table @ x)[0])
    roots = njit(lambda x: table[0, 0] * np.sqrt(x)[1])
    _, pull_products = irad.vjp(products)(np.ones(400))
    _, pull_roots = irad.vjp(roots, tape_limit="1MB")(np.array([0.0, 1.0]))
    table[:] = 5.0
    close(pull_products(1.0), np.full(400, 2.0))
    close(pull_roots(1.0), [0, 1])


@long
def test_array_of_a_derivative_inside_a_rule_has_to_stay():
    table = np.full(200_000, 2.0)
    slope, f = irad.grad(njit(lambda x: table[0] * x * x)), njit(lambda x: table[0] * x * x)
    irad.defvjp(f)(lambda x, result, cotangent: slope(x) * cotangent)
    _, pullback = irad.vjp(f)(1.0)
    assert pullback(1.0) == 4
    table[0] = 3.0
    with refused("a global array has changed", "as an argument"):
        pullback(1.0)


@long
def test_memory_behind_a_pointer_is_refused_under_a_limit():
    f = njit((types.float64, types.voidptr))(lambda x, address: carray(address, 1, np.float64)[0] * x)
    with refused("no copy of the memory read here", "tape_limit"):
        irad.vjp(f, tape_limit="1MB")(1.0, np.ones(1).ctypes.data)


@long
def test_a_rule_whose_nan_is_mended_reads_the_array_as_it_was():
    table = np.full(200_000, 2.0)
    f = njit(lambda x: table[0] * np.array([np.sqrt(x[0]) + x[1], 3 * x[0]]))

    @irad.defvjp(f)
    @njit(error_model="numpy")
    def _(x, result, cotangent):
        return table[0] * np.array([cotangent[0] * 0.5 / np.sqrt(x[0]) + 3 * cotangent[1], cotangent[0]])

    _, pullback = irad.vjp(f)(np.array([0.0, 1.0]))
    table[:] = 5.0
    close(pullback(np.array([0.0, 1.0])), [6, 0])

"""Numba's functions that only raise stay compiled, and still raise."""

import numpy as np
import pytest
from numba import njit

import irad


@njit
def pasted(x, count):
    y = np.ones(4)
    y[:count] = x
    return y[0] * y[1] * y[1]


@njit
def pasted_deep(x, count, depth):
    return pasted(x, count) if depth == 0 else 2 * pasted_deep(x, count, depth - 1)


def require_numbas_error(derivative, *args):
    with pytest.raises(ValueError, match="cannot assign slice") as expected:
        pasted(np.ones(2), 3)
    with pytest.raises(ValueError, match="cannot assign slice") as found:
        derivative(np.ones(2), *args)
    assert found.value.args == expected.value.args


def test_a_mismatch_of_shapes_is_worded_by_numbas_own_code():
    gradient = irad.grad(pasted)
    assert list(gradient(np.array([2.0, 3.0]), 2)) == [9, 12]
    require_numbas_error(gradient, 3)
    assert "cannot assign slice" not in gradient.inspect_llvm(gradient.signatures[0])


@pytest.mark.long
def test_also_in_a_recursion_and_a_second_derivative():
    x = np.array([2.0, 3.0])
    assert list(irad.grad(pasted_deep)(x, 2, 1)) == [18, 24]
    require_numbas_error(irad.grad(pasted_deep), 3, 1)
    assert list(irad.hvp(pasted)(x, np.array([1.0, 0.0]), 2)) == [0, 6]
    require_numbas_error(irad.hvp(pasted), x, 3)
    assert list(irad.grad(pasted, tape_limit="1MB")(x, 2)) == [9, 12]

"""`linear_operator`, against Jacobians written out by hand."""

import pickle

import numpy as np
import pytest
from numba import njit
from support import close, refused, vector

import irad

linalg = pytest.importorskip("scipy.sparse.linalg")
long = pytest.mark.long


@njit
def neighbours(x, gain):
    return gain * x[:-1] * x[1:]


def by_hand(x, gain):
    return gain * (np.eye(x.size - 1, x.size) * x[1:, None] + np.eye(x.size - 1, x.size, 1) * x[:-1, None])


def test_products_stay_at_their_point():
    x = vector(5)
    by_x, by_gain = irad.linear_operator(neighbours, ("x", "gain"))(x, gain=2.0)
    want, x[:] = by_hand(x, 2.0), 0
    assert isinstance(by_x, linalg.LinearOperator) and by_gain.shape == (4, 1)
    close(by_x @ np.eye(5), want)
    close(by_x.T @ np.eye(4), want.T)
    close(by_x @ (1j * np.arange(5)), want @ (1j * np.arange(5)))
    close(by_gain @ [1.0], neighbours(vector(5), 1.0))
    close(linalg.lsqr(by_x, np.ones(4), atol=1e-14, btol=1e-14)[0], np.linalg.pinv(want) @ np.ones(4), 1e-8)


def test_an_in_place_function_has_the_effects_of_one_call(capsys):
    @njit
    def noisy(x):
        print("once")
        for i in range(x.size):
            x[i] *= x[i] * np.random.random()

    x = vector(3)
    operator = irad.linear_operator(noisy, out="x")(x)
    for product in (operator, operator.T, operator):
        close(product @ np.eye(3), np.diag(2 * x / vector(3)))
    assert capsys.readouterr().out == "once\n"


@long
def test_variables_and_global_arrays():
    gain, table = 2.0, np.ones(200_000)
    operator = irad.linear_operator(lambda p: gain * p["x"] ** 2)({"x": vector(2)})
    gain = 5.0
    close(operator @ np.ones(2), 4 * vector(2))
    operator = irad.linear_operator(njit(lambda x: table[3] * x))(np.zeros(2))
    table[3] = 7.0
    close(operator.T @ np.ones(2), [1, 1])
    with refused("global array that has changed"):
        operator @ np.ones(2)


@long
def test_one_rule_gives_one_product():
    double = njit(lambda x: 2 * x)
    irad.defjvp(double)(lambda x, result, dx: 5 * dx)
    operator = irad.linear_operator(double)(vector(2))
    close(operator @ np.ones(2), [5, 5])
    with refused("no rule in reverse mode"):
        operator.T @ np.ones(2)


def test_it_pickles():
    assert (
        repr(pickle.loads(pickle.dumps(irad.linear_operator(neighbours, 1)))) == "irad.linear_operator(neighbours, 1)"
    )

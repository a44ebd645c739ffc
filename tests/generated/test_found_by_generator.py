"""Small forms of the programs on which a campaign has found a fault."""

import math

import numpy as np
import pytest
from numba import float64, njit
from numba.experimental import jitclass
from support import close

import irad


def test_pullback_without_a_tape_whose_first_operation_is_on_integers():
    def f(m, k):
        return 3.0 * m[k - 1, 0] * k

    _, pullback = irad.vjp(irad.grad(f))(np.ones((2, 2)), 2)
    close(pullback(np.ones((2, 2))), np.zeros((2, 2)))
    close(irad.vjp(lambda x, k: 2.0 * x[k - 1])(np.ones(2), 2)[1](1.0), [0.0, 2.0])


def test_statement_without_a_line():
    @njit
    def f(x, t):
        scaled = [u * t for u in x[::-1]]
        if t > 3:
            raise ValueError("too large")
        return scaled[0] * scaled[1]

    close(irad.grad(f)(np.array([2.0, 3.0]), 2.0), [12.0, 8.0])


@njit
def copy_and_recurse(p, q, depth):
    if depth < 1:
        return q[0]
    q[:] = p
    return copy_and_recurse(p[:], q, depth - 1) * q[1]


def test_slice_assignment_in_a_function_that_stays_a_call():
    def f(x, y):
        return copy_and_recurse(x, y, 2) * y[0]

    close(irad.grad(f)(np.array([2.0, 3.0, 5.0]), np.ones(3)), [36.0, 24.0, 0.0])
    close(irad.hvp(f)(np.array([2.0, 3.0, 5.0]), np.array([1.0, 0.0, 0.0]), np.ones(3)), [18.0, 24.0, 0.0])


def test_instances_of_one_class_made_in_two_functions():
    @jitclass([("value", float64), ("items", float64[:])])
    class Box:
        def __init__(self, value, items):
            self.value, self.items = value, items

    @njit
    def inner(x):
        return Box(x[0], x).value * x[1]

    def f(x):
        return Box(inner(x), x).value * x[1]

    close(irad.grad(f)(np.array([2.0, 3.0])), [9.0, 12.0])
    close(irad.hvp(f)(np.array([2.0, 3.0]), np.array([0.0, 1.0])), [6.0, 4.0])


def _pair_distances(x):
    g, total = 0.7 * x + 0.1, 0.0
    for i in range(x.size):
        field = 0.0
        for j in range(x.size):
            d = g[i] - (0.7 * x[j] + 0.1)
            field += math.sqrt(d * d)
        total += field * field
    return total


def _pairs_in_memory(x):
    g, d = 0.7 * x + 0.1, np.empty((x.size, x.size))
    for i in range(x.size):
        for j in range(x.size):
            d[i, j] = g[i] - (0.7 * x[j] + 0.1)
    return (np.sqrt(d * d).sum(axis=1) ** 2).sum()


def _pairs_in_place(x):
    d = np.zeros((x.size, x.size))
    for i in range(x.size):
        for j in range(x.size):
            d[i, j] += 0.7 * x[i]
    for i in range(x.size):
        for j in range(x.size):
            d[i, j] -= 0.7 * x[j]
    return (np.sqrt(d * d).sum(axis=1) ** 2).sum()


@pytest.mark.parametrize(
    "f",
    [_pair_distances, *(pytest.param(f, marks=pytest.mark.long) for f in (_pairs_in_memory, _pairs_in_place))],
)
@pytest.mark.parametrize("order", ["forward over reverse", "reverse over forward", "reverse over reverse"])
def test_a_tangent_that_cancels_ahead_of_a_kink_stays_zero(f, order):
    """Where i == j, a fused multiply-add would leave a rounding error for the infinite slope of the root."""
    x, v = np.array([0.078, 0.5, -1.0, 0.0]), np.array([0.3, -1.7, 0.9, 0.11])
    signs = np.sign(x[:, None] - x)
    fields = 0.7 * (np.diag(signs.sum(1)) - signs)  # they are linear in x
    gradient, along = irad.grad(f), irad.jvp(f)
    product = {
        "forward over reverse": irad.hvp(f),
        "reverse over forward": irad.grad(lambda x, v: along(x, v)[1]),
        "reverse over reverse": irad.grad(lambda x, v: (gradient(x) * v).sum()),
    }[order]
    np.testing.assert_allclose(product(x, v), 2 * fields.T @ fields @ v, rtol=1e-12)

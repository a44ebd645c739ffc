"""`np.outer` inside an array expression, against the plain call's bits and complex steps in Python."""

import numpy as np
import pytest
from numba import njit

import irad

RANDOM = np.random.default_rng(0)


def two_updates(u, v, a):
    b = a * (np.outer(u, v) - 0.3 * np.outer(u[::-1], v))
    return (b * b).sum()


def used_twice_in_one_expression(u, v, a):
    t = np.outer(u, v)
    return (t * t * a + t).sum()


def vector_changed_meanwhile(u, v, a):
    w = u.copy()
    t = np.outer(w, v)
    w[:] = 2 * u * u
    return (t * a).sum() * w.sum()


def written_first(u, v, a):
    t = np.outer(u, v)
    t[:1] = 1
    return (t * a).sum()


def from_the_last_iteration(u, v, a):
    t, b = np.outer(u, v), a.copy()
    for _ in range(len(u) % 4):
        b = b * t + a
        t = np.outer(u * u, v)
    return b.sum()


def from_its_own_target(u, v, a):
    b = np.outer(u, v)
    for i in range(min(len(u), len(v))):
        b -= 0.2 * a * np.outer(b[:, i], b[i])
    return b.sum()


def check(f, both, plain, shapes, dtype=np.float64, tolerance=1e-12):
    args = [RANDOM.uniform(-1, 1, shape).astype(dtype) for shape in shapes]
    value, gradients = both(*args)
    assert value == plain(*args)
    for position, gradient in enumerate(gradients):
        direction, moved = RANDOM.uniform(-1, 1, gradient.shape), [each.astype(complex) for each in args]
        moved[position] += 1e-30j * direction
        assert abs(np.sum(gradient * direction) - f(*moved).imag * 1e30) <= tolerance * np.abs(gradient).sum()


@pytest.mark.parametrize(
    "f",
    [
        two_updates,
        vector_changed_meanwhile,
        written_first,
        *(
            pytest.param(f, marks=pytest.mark.long)
            for f in (used_twice_in_one_expression, from_the_last_iteration, from_its_own_target)
        ),
    ],
)
def test_any_shape_keeps_its_value_and_slopes(f):
    plain = njit(f)
    both = irad.value_and_grad(plain, (0, 1, 2))
    for m, n in ((0, 3), (3, 0), (1, 1), (1, 5), (5, 1), (7, 19)):
        check(f, both, plain, [m, n, (m, n)])


@pytest.mark.long
def test_float32_that_is_broadcast_or_does_not_fit():
    plain = njit(two_updates)
    both = irad.value_and_grad(plain, (0, 1, 2))
    for shapes in ([1, 5, (4, 5)], [4, 1, (4, 5)], [4, 5, (1, 1)], [9, 17, (9, 17)]):
        check(two_updates, both, plain, shapes, np.float32, 1e-5)
    errors = []
    for function in (plain, both):
        with pytest.raises(ValueError) as caught:
            function(*(np.ones(shape, np.float32) for shape in (4, 5, (4, 6))))
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


def test_an_unused_entry_adds_nothing_and_the_second_derivative_is_right():
    @njit
    def f(u, v):
        return (np.outer(u, v) ** 2)[0, 1]

    u, v = np.array([2.0, np.inf]), np.array([np.nan, 3.0])
    du, dv = irad.grad(f, (0, 1))(u, v)
    assert list(du) == [36, 0] and list(dv) == [0, 24]
    assert irad.hessian(f)(np.array([2.0, 1.0]), np.array([5.0, 3.0])).tolist() == [[18, 0], [0, 0]]

"""Loops whose state lies in an instance, a list or a dict. Each solves `2 u = b`."""

import numpy as np
import pytest
from numba import float32, float64, int64, njit, typeof, types
from numba.experimental import jitclass
from numba.typed import Dict, List
from support import close, leaks, refused

import irad

B = np.array([1.0, -2.0, 0.5])
COLD, NEAR, HALF = np.zeros(3), B / 2 + 1e-9, np.full(3, 0.5)


@jitclass([("u", float64[::1]), ("marks", int64[::1]), ("weights", float32[::1]), ("name", types.string), ("n", int64)])
class Field:
    def __init__(self, u):
        self.u, self.marks, self.weights, self.name, self.n = u, np.ones(40, np.int64), np.ones(3, np.float32), "u", 0


def by_entries(b, field):
    for _ in range(200):
        r = 2 * field.u - b
        if np.abs(r).max() < 1e-12:
            break
        for i in range(b.size):
            field.u[i] -= 0.4 * r[i] * field.weights[i] * field.marks[i]
    return field.u.sum()


def in_place(b, field):
    while np.abs(2 * field.u - b).max() > 1e-12:
        field.u -= 0.4 * (2 * field.u - b)
    return field.u.sum()


@njit
def rebinding(b, field):
    for _ in range(200):
        r = 2 * field.u - b
        if np.abs(r).max() < 1e-12:
            break
        field.u = field.u - 0.4 * r * field.weights
        field.marks[:] = 0
        field.n += 1
    return field.u.sum()


@jitclass([("u", float64[::1]), ("rate", float64), ("error", float64)])
class Relaxation:
    def __init__(self, u, rate=0.4):
        self.u, self.rate, self.error = u, rate, 1.0

    def solve(self, b, tolerance):
        while self.error > tolerance:
            self.error = 0.0
            for i in range(b.size):
                r = 2 * self.u[i] - b[i]
                self.u[i] -= self.rate * r
                self.error = max(self.error, abs(r))
        return self.u.sum()


def own_instance(b, u):
    field = Relaxation(u.copy(), 0.4 * b[0])
    while np.abs(2 * field.u - b).max() > 1e-12:
        field.u -= field.rate * (2 * field.u - b)
    return field.u.sum()


def list_of_instances(b, fields):
    return rebinding(b, fields[1])


@njit
def at_key(b, holder, key):
    for _ in range(200):
        r = 2 * holder[key] - b
        if np.abs(r).max() < 1e-12:
            break
        u = holder[key]
        u -= 0.4 * r
    return holder[key].sum()


def numbers(b, u):
    for _ in range(200):
        worst = 0.0
        for i in range(b.size):
            worst = max(worst, abs(2 * u[i] - b[i]))
        if worst < 1e-12:
            break
        for i in range(b.size):
            u[i] -= 0.4 * (2 * u[i] - b[i])
    return u[0] + u[1] + u[2]


def own_dict(b, u):
    state = {"u": u.copy()}
    for count in range(200):
        state["r"] = 2 * state["u"] - b
        if np.abs(state["r"]).max() < 1e-12:
            break
        state["u"] = state["u"] - 0.4 * state.pop("r")
        state[str(count)] = state["u"]
    return state["u"].sum()


def own_dict_of_numbers(b, u):
    return numbers_compiled(b, {0: u[0], 1: u[1], 2: u[2]})


numbers_compiled = njit(numbers)


def typed_dict(u):
    made = Dict.empty(types.string, typeof(u))
    made["other"], made["u"] = np.ones(5), u
    return made


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize("solver", [in_place, long(by_entries)])
def test_a_loop_that_writes_an_array_of_an_instance_is_right_from_any_start(solver):
    gradient, plain = irad.grad(solver), njit(solver)
    for start in (COLD, NEAR, B / 2):
        field, expected = Field(start.copy()), Field(start.copy())
        close(gradient(B, field), HALF, 1e-9)
        plain(B, expected)
        assert np.array_equal(field.u, expected.u)


@pytest.mark.long
def test_so_is_one_on_an_instance_that_the_function_makes():
    both = irad.value_and_grad(own_instance)
    for start in (COLD, NEAR, B / 2):
        value, slopes = both(B, start)
        assert value == njit(own_instance)(B, start)
        close(slopes, HALF, 1e-9)
    assert not leaks(lambda: both(B, NEAR))


@pytest.mark.long
@pytest.mark.parametrize("is_argument", [True, False])
def test_a_residual_that_is_kept_in_a_field(is_argument):
    def given(b, u, tolerance):
        return irad.grad(lambda b, made: made.solve(b, tolerance))(b, Relaxation(u.copy()))

    made = irad.grad(lambda b, u, tolerance: Relaxation(u.copy(), 0.4 * b[0]).solve(b, tolerance))
    gradient = given if is_argument else made
    close(gradient(B, COLD, 1e-12), HALF, 1e-9)
    with refused("has not converged", "self.error > tolerance"):
        gradient(B, B / 2, 1e-12)


HOLDERS = [
    (rebinding, Field),
    long(list_of_instances, lambda u: List([Field(u + 1), Field(u)])),
    long(lambda b, arrays: at_key(b, arrays, 1), lambda u: List([np.ones(7), u])),
    long(lambda b, arrays: at_key(b, arrays, "u"), typed_dict),
    long(numbers, List),
    long(own_dict, np.copy),
    long(own_dict_of_numbers, np.copy),
]


@pytest.mark.parametrize(("solver", "hold"), HOLDERS)
def test_a_nearby_start_is_refused_where_the_loop_cannot_go_on(solver, hold):
    gradient = irad.grad(solver)
    close(gradient(B, hold(COLD.copy())), HALF, 1e-9)
    assert not leaks(lambda: gradient(B, hold(COLD.copy())))
    with refused("has not converged", "1e-12"):
        gradient(B, hold(NEAR.copy()))


@pytest.mark.long
@pytest.mark.parametrize(("solver", "hold"), [(in_place, Field), *HOLDERS])
def test_a_cold_start_is_right_in_every_mode(solver, hold):
    forward = irad.jvp(solver)
    close(forward(B, np.ones(3), hold(COLD.copy()))[1], 1.5, 1e-9)
    assert not leaks(lambda: forward(B, np.ones(3), hold(COLD.copy())))
    close(irad.vjp(solver)(B, hold(COLD.copy()))[1](1.0), HALF, 1e-9)
    close(irad.jacobian(solver, mode="forward")(B, hold(COLD.copy())), HALF, 1e-9)
    close(irad.grad(solver, tape_limit="1MB")(B, hold(COLD.copy())), HALF, 1e-9)
    np.testing.assert_allclose(irad.hvp(solver)(B, np.ones(3), hold(COLD.copy())), 0, atol=1e-9)


@pytest.mark.long
def test_the_instance_itself_may_be_differentiated():
    def total(field):
        return rebinding(field.weights * 1.0, field)

    gradient = irad.grad(total)(Field(COLD.copy()))
    close(gradient.weights, HALF, 1e-6)
    np.testing.assert_allclose(gradient.u, 0, atol=1e-9)

"""Forward mode and batches, against values worked out by hand."""

import math
from collections import namedtuple

import numpy as np
import pytest
from numba import njit, prange
from numba.typed import Dict, List
from support import close, leaks, product, refused, square_into

import irad
from irad import Active, BatchDuplicated, Duplicated, Forward, ForwardWithPrimal, Reverse, autodiff, jvp

Spring = namedtuple("Spring", "stiffness rest count")


@njit
def scaled_cubes(x, scale=2.0):
    return scale * x**3, x.size


def test_tangent_follows_its_argument_and_mirrors_the_result():
    x = np.array([1.0, 2.0])
    (cubes, count), (tangent, nothing) = jvp(scaled_cubes)(x, np.array([1, 10]))
    assert (count, nothing) == (2, None)
    close(cubes, [2, 16])
    close(tangent, [6, 240])
    close(jvp(scaled_cubes, ("x", "scale"))(x, 2.0, (None, 1.0))[1][0], [1, 8])
    assert leaks(lambda: jvp(scaled_cubes)(x, np.array([1, 10]))) == 0
    with refused("tangent of `x`", "another shape"):
        jvp(scaled_cubes)(x, np.array([1, 2, 3]))
    with refused("tangent of `x`", "float64"):
        jvp(scaled_cubes)(x, 1.0)
    with refused("tangent is missing"):
        jvp(scaled_cubes, "scale")(x)


def test_shadows_are_updated_with_their_arguments():
    out, dout, x = np.zeros(2), np.full(2, 7.0), np.array([1.0, 2.0])
    assert autodiff(ForwardWithPrimal, square_into, Duplicated(out, dout), Duplicated(x, x)) == (None, None)
    close([out, dout], [[1, 4], [2, 8]])
    with refused("`x` is Active", "Duplicated"):
        autodiff(Forward, product, Active(x))
    with refused("shadow of `x` overlaps the argument `out`"):
        autodiff(Forward, square_into, Duplicated(out, dout), Duplicated(x, out))


def test_jvp_leaves_the_tangent_alone_when_its_argument_is_written():
    @njit
    def square(x, scratch):
        square_into(scratch, x)
        x[:] = scratch

    x, tangent = np.array([1.0, 3.0]), np.ones(2)
    result, found = jvp(square, out="x")(x, tangent, np.zeros(2))
    assert result is x
    close([x, found, tangent], [[1, 9], [2, 6], [1, 1]])


def test_zero_tangent_times_infinite_slope_is_zero():
    close(jvp(lambda x: np.sqrt(x))(np.array([0.0, 0.0, 4.0]), np.array([0.0, 1.0, 1.0]))[1], [0, math.inf, 0.25])


@pytest.mark.long
def test_trees_and_containers():
    def energy(p):
        return p["spring"].stiffness * p["spring"].rest[0] ** 2 * p["weights"][1]

    given = {"spring": Spring(2.0, np.array([3.0], np.float32), 1), "weights": List([1.0, 5.0])}
    tangent = {"weights": [0.0, 1.0], "spring": Spring(1.0, np.array([1.0]), None)}
    assert jvp(energy)(given, tangent) == (90.0, 18 + 45 + 60)
    with refused("tangent of `p\\['weights'\\]`", "another shape"):
        jvp(energy)(given, tangent | {"weights": [0.0, 1.0, 2.0]})

    @njit
    def accumulate(table, x):
        table["total"] *= x

    table, shadow = Dict(), Dict()
    table["total"], shadow["total"] = 3.0, 1.0
    autodiff(Forward, accumulate, Duplicated(table, shadow), Duplicated(2.0, 10.0))
    assert (table["total"], shadow["total"]) == (6.0, 32.0)


@pytest.mark.long
def test_jvp_in_a_parallel_loop_and_of_a_captured_variable():
    directional, omega = jvp(product), 2.0

    @njit(parallel=True)
    def per_row(batch):
        out = np.empty(len(batch))
        for k in prange(len(batch)):
            out[k] = directional(batch[k], batch[k])[1]
        return out

    batch = np.random.default_rng(0).uniform(1, 2, (50, 3))
    close(per_row(batch), 3 * batch.prod(axis=1))
    close(jvp(lambda x: math.sin(omega * x), "omega")(3.0, 1.0)[1], 3 * math.cos(6))


@njit
def rotate(z, turn, scratch):
    scratch[:] = z * turn
    z[:] = scratch * scratch
    return abs(z[0]) ** 2


def test_batches_in_both_modes():
    def given():
        return np.array([1 + 1j, 0, 2j])[::2]

    tangents = tuple(np.array(each, complex) for each in ([1, 0], [1j, 0], [0, 1]))
    found = autodiff(
        Forward, rotate, BatchDuplicated(given(), tangents), BatchDuplicated(2.0, (0, 0, 1)), np.zeros(2, complex)
    )
    close(found, [128, 128, 128])  # 16 |z|**4
    close(tangents, [[8 + 8j, 0], [-8 + 8j, 0], [8j, 16j - 16]])

    shadows = (np.zeros(2, complex), np.array([0, 1 + 0j]))
    found = autodiff(
        Reverse, rotate, BatchDuplicated(given(), shadows), Active(2.0), np.zeros(2, complex), seed=(1.0, 0.0)
    )
    assert found == (None, (128.0, -16.0), None)
    close(shadows, [[128 + 128j, 0], [0, -16j]])


def test_batch_adds_to_the_shadows_of_inputs():
    shadows = tuple(np.ones((2, 3)))
    autodiff(Reverse, product, BatchDuplicated(np.array([2.0, 3.0, 5.0]), shadows), seed=(1.0, 2.0))
    close(shadows, [[16, 11, 7], [31, 21, 13]])
    with refused("seed of this batch", "tuple of 2"):
        autodiff(Reverse, product, BatchDuplicated(np.ones(3), shadows), seed=(1.0,))
    with refused("same number"):
        autodiff(Forward, square_into, BatchDuplicated(np.ones(3), shadows), Duplicated(np.ones(3), np.ones(3)))


@pytest.mark.long
def test_batch_of_records_and_a_growing_list():
    dtype = np.dtype([("id", np.int32), ("mass", np.float32), ("speed", np.float64)])

    @njit
    def momenta(bodies):
        found = [0.0]
        for body in bodies:
            found.append(found[-1] + body.mass * body.speed)
        return found[-1]

    bodies = np.array([(n, 2.0, n) for n in range(9)], dtype)
    shadows = (np.zeros(9, dtype), np.zeros(9, dtype))
    autodiff(Reverse, momenta, BatchDuplicated(bodies, shadows), seed=(1.0, -1.0))
    close([shadows[0]["mass"], shadows[1]["speed"]], [np.arange(9), np.full(9, -2)])
    close(autodiff(Forward, momenta, BatchDuplicated(bodies, shadows)), [204 + 36, -204 - 36])


def test_forward_rule_and_the_missing_one():
    @njit
    def scale_into(out, x, count):
        out[:] = out * x * count

    @njit
    def total(x):
        out = x.copy()
        scale_into(out, x, 2)
        return out.sum()

    @irad.defjvp(scale_into, out="out")
    def _(out, x, count, result, dout, dx, dcount):
        return 10 * (dout * x + out * dx) * count + dcount

    x = np.array([1.0, 2.0])
    close(autodiff(Forward, total, BatchDuplicated(x, tuple(np.eye(2)))), [40, 80])
    close(irad.jacobian(total)(x), [40, 80])
    with refused("scale_into has no rule in reverse mode", "defvjp"):
        irad.grad(total)(x)
    with refused(r"takes \(out, x\)", "dout, dx, dcount"):
        irad.defjvp(scale_into)(lambda out, x: x)

"""Programs that meet the conditions under which an analysis or a shortcut would be unsound."""

import array

import numpy as np
import pytest
from numba import float64, njit, typed
from numba.core import types
from numba.experimental import jitclass, structref
from support import close, refused, vector

import irad

RECORD = np.dtype([("gain", "f8"), ("count", "i8")])


@njit
def descend(a, depth):
    total = 0.0
    for i in range(a.size):
        total += a[i] * a[i]
    if depth == 0:
        return total
    if depth % 2 == 0:
        return total + descend(a, depth - 1)
    doubled = np.empty(a.size)
    for i in range(a.size):
        doubled[i] = 2 * a[i]
    below = descend(doubled, depth - 1)
    for i in range(a.size):
        doubled[i] += below
    return doubled[0]


def test_a_caller_overwrites_what_its_recursive_call_has_read():
    x = vector(4)
    close(irad.grad(descend)(x, 2), 10 * x + [2, 0, 0, 0])


def test_a_second_pullback_finds_the_arrays_of_an_object():
    @jitclass([("a", float64[::1]), ("weight", float64), ("b", float64[::1])])
    class Pair:
        def __init__(self, x):
            self.a, self.b, self.weight = x * x, np.sin(x), x[0]

    @njit
    def f(x):
        total = 0.0
        for pair in [Pair(x * k) for k in range(1, 3)]:
            for i in range(x.size):
                total += pair.a[i] * pair.b[i] * pair.weight
        return total

    x = vector(4)
    pullback = irad.vjp(f)(x)[1]
    want = sum(k**3 * x[0] * (2 * x * np.sin(k * x) + k * x * x * np.cos(k * x)) for k in (1, 2))
    want[0] += sum(k**3 * x * x @ np.sin(k * x) for k in (1, 2))
    close(pullback(1.0), want)
    close(pullback(1.0), want)


def test_a_rule_sees_records_sets_and_buffers_as_they_were():
    @njit
    def scale(v, record, seen, buffer):
        return v * v * record.gain * len(seen) * buffer[0]

    @irad.defvjp(scale)
    def _(v, record, seen, buffer, result, cotangent):
        return cotangent * 2 * v * record.gain * len(seen) * buffer[0], None, None, None

    @njit
    def f(x, buffer):
        records, seen, total = np.zeros(1, RECORD), {0}, 0.0
        for i in range(x.size):
            records[0].gain, buffer[0] = i + 1.0, i + 1
            seen.add(i)
            total += scale(x[i], records[0], seen, buffer)
        return total

    x, cubes = vector(3), np.array([1.0, 8.0, 27.0])
    close(irad.grad(f)(x, bytearray(1)), 2 * x * cubes)
    close(irad.hvp(f)(x, np.ones(3), bytearray(1)), 2 * cubes)


@pytest.mark.parametrize("counter", [bytearray(1), memoryview(array.array("d", [0, 0, 0]))[::2]])
@pytest.mark.skipif(not hasattr(typed, "Set"), reason="this Numba has no typed sets")
def test_every_sweep_of_a_jacobian_starts_from_the_same_buffer(counter):
    @njit
    def f(x, counter):
        counter[0] += 1
        return x * counter[0]

    close(irad.jacobian(f, mode="forward")(vector(10), counter), np.eye(10))
    assert counter[0] == 1


@structref.register
class CounterType(types.StructRef):
    pass


class Counter(structref.StructRefProxy):
    pass


structref.define_proxy(Counter, CounterType, ["calls"])


@pytest.mark.skipif(not hasattr(typed, "Set"), reason="this Numba has no typed sets")
def test_every_sweep_of_a_jacobian_starts_from_the_same_objects():
    @njit
    def f(x, counter, seen, first, second):
        counter.calls += 1
        seen.add(len(seen))
        return x * (counter.calls * len(seen) * (first.random() - second.random()))

    random, seen, draws = np.random.default_rng(0), typed.Set.empty(types.int64), np.random.default_rng(0).random(3)
    matrix = irad.jacobian(f, mode="forward")(vector(10), Counter(0), seen, random, random)
    close(matrix, np.eye(10) * (draws[0] - draws[1]))
    assert len(seen) == 1 and random.random() == draws[2]


def test_stop_gradient_refuses_what_it_cannot_copy():
    def through_record(x, table):
        table[0].k = x
        return irad.stop_gradient(table[0]).k * table[0].k

    with refused("single record", "test_soundness.py", "the field"):
        irad.grad(through_record)(0.3, np.zeros(1, [("k", "f8")]))
    with refused("cannot reach the floats", "test_soundness.py"):
        irad.grad(lambda x: irad.stop_gradient({x}).pop() * x)(0.3)

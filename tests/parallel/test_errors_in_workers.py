"""A derivative that fails inside the user's `prange` stops the call."""

import numpy as np
import pytest
from numba import float64, int64, njit, prange, stencil, types
from numba.experimental import jitclass
from numba.extending import intrinsic, overload, overload_attribute, overload_method
from support import close, refused

import irad

long = pytest.mark.long
X = np.arange(3.0)


@njit
def entry(x, index=0):
    return x[index] ** 2


slope = irad.grad(entry)


def last_is(index):
    indices = np.ones(64, np.int64)
    indices[-1] = index
    return indices


def test_a_refusal_in_any_iteration_arrives():
    @njit(parallel=True)
    def total(x, indices):
        result = 0.0
        for n in prange(len(indices)):
            for _ in range(2):
                result += slope(x, index=indices[n])[1]
        return result

    assert total(X, last_is(1)) == 256
    for indices in (last_is(7), last_is(7)[::-1].copy()):
        with refused("outside|bounds", r"x\[index\]"):
            total(X, indices)
    assert total(X, last_is(2)) == 252


@long
def test_through_a_callee_a_pullback_and_another_derivative():
    record, callee = irad.vjp(njit(lambda x: x * x)), njit(lambda x, index: slope(x, index).sum())

    @njit(parallel=True)
    def rows(x, indices, size):
        found, (_, pullback) = np.zeros(len(indices)), record(x)
        for n in prange(len(indices)):
            found[n] = callee(x, indices[n]) + pullback(np.ones(size if n == 63 else 3))[2]
        return found.sum()

    assert rows(X, last_is(1), 3) == 64 * 6
    with refused("outside|bounds"):
        rows(X, last_is(7), 3)
    with refused("differs from the result in shape"):
        rows(X, last_is(1), 2)
    close(irad.grad(rows)(X, last_is(1), 3), [0, 128, 128])


@long
def test_through_methods_and_overloads():
    @jitclass([("scale", float64)])
    class Model:
        def __init__(self):
            self.scale = 1.0

        def force(self, x, index):
            return self.scale * slope(x, index)[1]

    def force(x, index):
        raise NotImplementedError

    overload(force)(lambda x, index: lambda x, index: slope(x, index)[1])
    overload_method(types.Array, "force_in_a_worker")(lambda x, index: lambda x, index: slope(x, index)[1])

    @njit(parallel=True)
    def total(model, x, first, second, third):
        result = 0.0
        for n in prange(len(first)):
            result += model.force(x, first[n]) + force(x, second[n]) + x.force_in_a_worker(third[n])
        return result

    good, bad = last_is(1), last_is(7)
    assert total(Model(), X, good, good, good) == 3 * 128
    for indices in ((bad, good, good), (good, bad, good), (good, good, bad)):
        with refused("outside|bounds", r"x\[index\]"):
            total(Model(), X, *indices)


@jitclass([("index", int64), ("found", float64)])
class Probe:
    def __init__(self, index, first):
        self.index = index
        self.found = slope(X.copy(), first)[1]

    @property
    def force(self):
        return slope(X.copy(), self.index)[1]

    @force.setter
    def force(self, index):
        self.found = slope(X.copy(), int(index))[1]

    def __mul__(self, index):
        return slope(X.copy(), index)[1]

    def __neg__(self):
        return self.force

    def __getitem__(self, index):
        return self * index

    def __setitem__(self, index, value):
        self.found = self * index


overload_attribute(types.Integer, "force_in_a_worker")(lambda index: lambda index: slope(X.copy(), index)[1])


@njit
def forces(index):
    yield slope(X.copy(), index)[1]


def assigned(index):
    probe = Probe(1, 1)
    probe.force = index
    return probe.found


def stored(index):
    probe = Probe(1, 1)
    probe[index] = 0
    return probe.found


def generated(index):
    total = 0.0
    for force in forces(index):
        total += force
    return total


@pytest.mark.parametrize(
    "term",
    [
        pytest.param(lambda index: index.force_in_a_worker, id="attribute"),
        pytest.param(lambda index: Probe(index, 1).force, id="property", marks=long),
        pytest.param(lambda index: Probe(1, index).found, id="constructor", marks=long),
        pytest.param(lambda index: Probe(1, 1) * index, id="binary", marks=long),
        pytest.param(lambda index: -Probe(index, 1), id="unary", marks=long),
        pytest.param(lambda index: Probe(1, 1)[index], id="item", marks=long),
        *(pytest.param(each, marks=long) for each in (assigned, stored, generated)),
    ],
)
def test_through_properties_and_operators(term):
    inlined = njit(term, inline="always")

    @njit(parallel=True)
    def terms(indices):
        found = np.zeros(len(indices))
        for n in prange(len(indices)):
            found[n] = inlined(indices[n])
        return found

    close(terms(last_is(1)), np.full(64, 2.0))
    with refused("outside|bounds", r"x\[index\]"):
        terms(last_is(7))


@long
def test_through_an_object_made_outside_and_a_function_pointer():
    @njit(parallel=True)
    def total(probe, indices):
        result = 0.0
        for n in prange(len(indices)):
            result += probe * indices[n]
        return result

    @njit(parallel=True)
    def fixed(probe, other, x, last, count):
        result = 0.0
        for n in prange(count):
            result += n * probe.force + 0 * (probe * other) + 0 * slope(x, last)[1]
        return result

    @njit(float64(types.FunctionType(float64(int64)), int64[::1]), parallel=True)
    def pointed(function, indices):
        result = 0.0
        for n in prange(len(indices)):
            result += function(indices[n])
        return result

    force = njit(float64(int64))(lambda index: slope(X.copy(), index)[1])
    assert total(Probe(1, 1), last_is(1)) == pointed(force, last_is(1)) == 128
    assert fixed(Probe(1, 1), 1, X, 1, 4) == 12
    for function, args in (
        (total, (Probe(1, 1), last_is(7))),
        (fixed, (Probe(7, 1), 1, X, 1, 64)),
        (fixed, (Probe(1, 1), 7, X, 1, 64)),
        (fixed, (Probe(1, 1), 1, X, 7, 64)),
        (pointed, (force, last_is(7))),
    ):
        with refused("outside|bounds", r"x\[index\]"):
            function(*args)


force_at = njit(lambda index: slope(X.copy(), index)[1])


def test_through_a_stencil():
    kernel = stencil(lambda indices: force_at(indices[0]))

    @njit(parallel=True)
    def both(first, second):
        found = np.zeros(second.size)
        stencil(lambda indices: force_at(indices[0]))(second, out=found)
        return kernel(first) + found

    close(both(last_is(1), last_is(1)), np.full(64, 4.0))
    for indices in ((last_is(7), last_is(1)), (last_is(1), last_is(7))):
        with refused("outside|bounds", r"x\[index\]"):
            both(*indices)


def test_other_parallel_functions_compile_as_ever():
    @intrinsic
    def doubled(typing_context, n):
        return n(n), lambda context, builder, sig, args: builder.add(args[0], args[0])

    @njit(parallel=True)
    def total(x):
        result = 0.0
        for n in prange(x.size):
            result += doubled(x.size) * x[n] + x.argmax()
        return result

    assert total(X) == 24

"""A derivative that fails inside the user's `prange` stops the call."""

import numpy as np
import pytest
from numba import float64, njit, prange, types
from numba.experimental import jitclass
from numba.extending import intrinsic, overload, overload_method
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

"""Forward mode for kernels."""

import numba
import numpy as np
import pytest
from kernel_cases import CASES
from kernel_oracle import check_tangents
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal

import irad
from bench.cuda_registers import assemble
from irad import Active, BatchDuplicated, Duplicated, Forward, IradError, Reverse, autodiff
from irad.cuda import EmulationError

pytestmark = pytest.mark.usefixtures("device")
ALWAYS = {
    *("grid_stride", "constant_scratch", "local_and_constant_arrays", "complex_numbers", "special_functions"),
    *("tiled_product", "floats_and_integers_in_dynamic_memory", "threads_leave_round_by_round", "every_shuffle"),
    *("lanes_leave_between_shuffles", "gather_and_scatter", "atomic_extremes", "atomics_in_shared_memory"),
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.long] * (n not in ALWAYS)) for n in CASES])
def test_tangents(name):
    check_tangents(case := CASES[name])
    signature = tuple(map(numba.typeof, case.arguments()))
    ptx = irad.cuda.compile_ptx(case.kernel, signature, tuple(case.active), block=case.launch[1], mode=Forward)
    assert assemble(ptx, (8, 0)).registers


@cuda.jit
def scale(y, x, factors):
    i = cuda.grid(1)
    y[i] = y[i] * x[i] + factors[0] * factors[1][i] * factors[2]


def test_tangents_that_are_only_read_may_be_any_array():
    y, dy, x, ones = np.array([2.0, 3.0]), np.zeros(2), np.array([5.0, 7.0]), np.broadcast_to(1.0, 2)
    factors = Duplicated((0.5, x, 4), (10, ones, None))
    assert autodiff(irad.ForwardWithPrimal, scale[1, 2], Duplicated(y, dy), Duplicated(x, x), factors) == (None, None)
    assert_array_equal([y, dy], [[20, 35], [10 + 200 + 2, 21 + 280 + 2]])
    for reason, args in {
        "read-only": (Duplicated(y, ones), Duplicated(x, x), factors),
        "overlaps the argument `y`": (Duplicated(y, dy), Duplicated(x, y), factors),
        "shadows of `y` and `x` overlap": (Duplicated(y, dy), Duplicated(x, dy), factors),
        "is Active": (Duplicated(y, dy), Active(x), factors),
        r"`factors\[0\]` is a complex": (y, x, Duplicated(factors.value, (1j, ones, None))),
    }.items():
        with pytest.raises(IradError, match=reason):
            autodiff(Forward, scale[1, 2], *args)


def test_batches_leave_the_arrays_as_one_launch_does():
    y, x, factors = np.array([2.0, 3.0]), np.array([5.0, 7.0]), (1.0, np.ones(2), 1)
    tangents, cotangents = np.zeros((2, 2)), np.eye(2)
    autodiff(Forward, scale[1, 2], BatchDuplicated(y, tuple(tangents)), BatchDuplicated(x, tuple(np.eye(2))), factors)
    assert_array_equal([y, *tangents], [[11, 22], [2, 0], [0, 3]])
    _, dx, _ = autodiff(Reverse, scale[1, 2], BatchDuplicated(y, tuple(cotangents)), Active(x), factors)
    assert_array_equal([y, *cotangents, *dx], [[56, 155], [5, 0], [0, 7], [11, 0], [0, 22]])
    with pytest.raises(IradError, match="same number of them"):
        autodiff(Forward, scale[1, 2], BatchDuplicated(y, tuple(tangents)), Duplicated(x, x), factors)


def test_what_only_forward_mode_can_follow():
    """A lock, and a contended maximum beside a sum."""

    @cuda.jit
    def gather(results, x, lock):
        i = cuda.grid(1)
        cuda.atomic.nanmax(results, 0, x[i])
        cuda.atomic.add(results, 1, x[i])
        while cuda.atomic.cas(lock, 0, 0, 1):
            cuda.nanosleep(1)
        cuda.threadfence()
        results[2] *= x[i]
        cuda.threadfence()
        cuda.atomic.exch(lock, 0, 0)

    random = np.random.default_rng(0)
    for _ in range(10):
        x, dx, results = (
            random.uniform(0.9, 1.1, 64),
            random.random(64),
            Duplicated(np.array([np.nan, 0, 1]), np.zeros(3)),
        )
        autodiff(Forward, gather[1, 64], results, Duplicated(x, dx), np.zeros(1, np.int32))
        assert_allclose(results.shadow, [dx[x.argmax()], dx.sum(), x.prod() * (dx / x).sum()])


def test_the_result_of_an_atomic_is_refused():
    @cuda.jit
    def running_sum(y, x):
        y[1] = cuda.atomic.add(y, 0, x)

    with pytest.raises(IradError, match="order of threads"):
        autodiff(Forward, running_sum[1, 1], Duplicated(np.zeros(2), np.zeros(2)), Duplicated(1.0, 1.0))


def test_the_emulator_refuses_lanes_that_meet_in_different_shuffles():
    @cuda.jit
    def exchange(y, x):
        if cuda.laneid == 0:
            cuda.shfl_sync(3, x[0], 1)
        else:
            y[0] = cuda.shfl_sync(3, 0.0, 0)

    with irad.cuda.emulator(), pytest.raises(EmulationError, match="different shuffles"):
        autodiff(Forward, exchange[1, 2], Duplicated(np.zeros(1), np.zeros(1)), Duplicated(np.ones(1), np.ones(1)))

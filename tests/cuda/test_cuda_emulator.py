"""The emulator's checks have to notice faults, in the user's kernels and in irad's own adjoints."""

import dataclasses
import math

import numpy as np
import pytest
from kernel_cases import CASES
from kernel_oracle import check_adjoint
from numba import cuda, float64

import irad
from irad.cuda import EmulationError, RaceError, launch
from irad.passes.gpu import atomics, convergence, externals
from irad.passes.ir.ops import Op


def compiled_afresh(name):
    return dataclasses.replace(CASES[name], kernel=cuda.jit(CASES[name].kernel.py_func))


@pytest.mark.parametrize(
    "name", ["gather_and_scatter", "overlapping_triples", "same_index_in_every_block", "tiled_layer"]
)
def test_a_dropped_atomic_is_caught(name, emulator, monkeypatch):
    monkeypatch.setattr(atomics, "_is_contended", lambda op, owned: False)
    with pytest.raises(RaceError, match=r"kernel_cases\.py"):
        check_adjoint(compiled_afresh(name))


@pytest.mark.parametrize(("adjoint", "name"), [("_barrier", "tiled_layer"), ("_warp_barrier", "warp_barrier")])
def test_a_dropped_barrier_is_caught(adjoint, name, emulator, monkeypatch):
    monkeypatch.setattr(externals, adjoint, lambda op, sweep: None)
    with pytest.raises(RaceError):
        check_adjoint(compiled_afresh(name))


@pytest.mark.parametrize("name", ["contributes_then_returns", "lanes_leave_between_shuffles"])
def test_a_thread_that_turns_back_early_is_caught(name, emulator, monkeypatch):
    monkeypatch.setattr(convergence, "keep_in_step", lambda body: body.ops.append(Op("gpu.turn")))
    with pytest.raises((EmulationError, AssertionError)):
        check_adjoint(compiled_afresh(name))


@cuda.jit
def racy_sum(total, x):
    total[0] += x[cuda.grid(1)]


@pytest.mark.parametrize("shape", [(1, 2), (2, 1)])
def test_a_race_in_a_plain_kernel(shape):
    with irad.cuda.emulator(), pytest.raises(RaceError, match=r"total\[0\] \+= x"):
        launch(racy_sum[shape], np.zeros(1), np.ones(2))
    with irad.cuda.emulator(check_races=False):
        launch(racy_sum[shape], total := np.zeros(1), np.ones(2))
    assert total == 2


@cuda.jit
def stray(x, places):
    shared, local = cuda.shared.array(4, float64), cuda.local.array(4, float64)
    shared[places[0]] = 1
    local[places[1]] = 2
    x[places[2]] = shared[places[3]] + local[places[4]]


@pytest.mark.parametrize(("wrong", "line"), [(0, "= 1"), (1, "= 2"), (2, "= shared")])
def test_accesses_out_of_bounds(wrong, line, emulator):
    x, places = np.zeros(8), np.zeros(5, int)
    launch(stray[1, 1], x[:4], places)
    places[wrong] = 4
    with pytest.raises(EmulationError, match=f"(?s)writes out of bounds.*{line}"):
        launch(stray[1, 1], x[:4], places)
    assert list(x) == [3, 0, 0, 0, 0, 0, 0, 0]


def test_a_deadlock(emulator):
    @cuda.jit
    def stuck(x):
        if cuda.laneid < 16:
            x[cuda.laneid] = cuda.shfl_sync(0xFFFFFFFF, 1.0, 0)
        cuda.syncthreads()

    with pytest.raises(EmulationError, match="never comes"):
        launch(stuck[1, 32], np.zeros(32))


def test_the_order_of_threads_follows_the_seed():
    @cuda.jit
    def arrivals(order, counter):
        order[cuda.atomic.add(counter, 0, 1)] = cuda.grid(1)

    orders = []
    for seed in (0, 0, 1):
        with irad.cuda.emulator(seed=seed):
            launch(arrivals[2, 8], order := np.zeros(16, int), np.zeros(1, int))
        orders.append(list(order))
    assert orders[0] == orders[1] != orders[2] != sorted(orders[2]) == list(range(16))


def test_a_kernel_prints_once_although_its_tape_overflows(emulator, capsys):
    @cuda.jit
    def chatty(x, rounds):
        for _ in range(rounds):
            x[0] = math.sin(x[0])
        print("after", rounds, x[1], cuda.blockDim)

    irad.autodiff(irad.Reverse, chatty[1, 1], irad.Duplicated(np.ones(2), np.ones(2)), 9)
    assert capsys.readouterr().out == "after 9 1.000000 (1, 1, 1)\n"


@pytest.mark.skipif(cuda.is_available(), reason="there is a GPU")
def test_it_is_never_a_silent_fallback():
    with pytest.raises(irad.IradError, match="no CUDA GPU"):
        launch(racy_sum[1, 1], np.zeros(1), np.ones(1))

"""Host code that launches many kernels."""

import ctypes
import math
import re
import tracemalloc

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal

import irad
from irad import IradError
from irad.cuda import Tape, launch, to_device, to_host
from irad.cuda._emulator.device import Emulator

pytestmark = pytest.mark.usefixtures("device")


@cuda.jit
def step(v, u, k):
    i = cuda.grid(1)
    if i < u.size:
        v[i] = math.sin(u[i] * k[0]) + u[i - 1] * v[i]


@cuda.jit
def add_squares(total, u):
    cuda.atomic.add(total, 0, u[cuda.grid(1)] ** 2)


def complex_step(function, args, position):
    nudges = 1e-30j * np.eye(args[position].size).reshape(-1, *args[position].shape)
    moved = (
        [arg + nudge * (place == position) if place == position else arg + 0j for place, arg in enumerate(args)]
        for nudge in nudges
    )
    return np.reshape([function(*each).imag * 1e30 for each in moved], args[position].shape)


@pytest.mark.parametrize("check", [True, False])
def test_launches_copies_and_fills(check):
    def twin(u, v, k):
        total = 0
        for turn in range(4):
            u, v = np.sin(u * k[0]) + np.roll(u, 1) * v, u if turn % 2 else 0.5 + 0 * u
            total += (u**2).sum()
        return total

    hosts = [np.linspace(0.1, 1, 5), np.linspace(-1, 0.3, 5), np.array([0.8])]
    u, v, k = inputs = tuple(map(to_device, hosts))
    tape, total, spare = Tape(check=check), to_device([0.0]), to_device(np.zeros(5))
    for turn in range(4):
        tape.launch(step[1, 8], v, u, k)
        tape.copy(spare, u)
        tape.copy(u, v)
        tape.copy(v, spare) if turn % 2 else tape.fill(v, 0.5)
        tape.launch(add_squares[1, 5], total, u)
    final = to_host(u)
    for _ in range(2):
        for position, gradient in enumerate(tape.gradient(of=total, wrt=inputs)):
            assert_allclose(to_host(gradient), complex_step(twin, hosts, position))
    assert_allclose(to_host(total), twin(*hosts))
    assert_array_equal(to_host(u), final)


def test_views_of_one_array_and_an_array_for_a_seed():
    def twin(states, k):
        for row in range(2):
            states[row + 1] = np.sin(states[row] * k[0]) + np.roll(states[row], 1) * states[row + 1]
        states[:, 0] = states[:, 2]
        return (states * seed).sum()

    hosts, seed = [np.linspace(0.1, 2, 9).reshape(3, 3), np.array([0.8])], np.arange(9.0).reshape(3, 3)
    tape, states, k = Tape(), *map(to_device, hosts)
    for row in range(2):
        tape.launch(step[1, 3], states[row + 1], states[row], k)
    tape.copy(states[:, 0], states[:, 2])
    assert_allclose(to_host(tape.gradient(states, states, seed)), complex_step(twin, hosts, 0))
    assert_allclose(to_host(tape.gradient(states, k, to_device(seed))), complex_step(twin, hosts, 1))


def test_a_write_behind_its_back():
    tape, u, v, k = Tape(), to_device([1.0, 2.0]), to_device([0.0, 0.0]), to_device([1.0])
    tape.launch(step[1, 2], v, u, k)
    launch(add_squares[1, 2], k, u)
    with pytest.raises(IradError, match="`k` of step, was written behind"):
        tape.launch(step[1, 2], u, v, k)
    with pytest.raises(IradError, match="behind the tape's back"):
        tape.gradient(of=v, wrt=u, seed=1.0)


def test_bad_requests():
    tape, u, v, k = Tape(), to_device([1.0, 2.0]), to_device([0.0, 0.0]), to_device([1.0])
    tape.launch(step[1, 2], v, u, k)
    with pytest.raises(IradError, match="needs a seed"):
        tape.gradient(of=v, wrt=u)
    with pytest.raises(IradError, match="never seen"):
        tape.gradient(of=v, wrt=to_device([1.0, 2.0]), seed=1.0)


def test_a_launch_that_cannot_be_repeated(emulator):
    @cuda.jit
    def compact(y, x, counter):
        y[cuda.atomic.add(counter, 0, 1)] = x[cuda.grid(1)]

    tape, y, x = Tape(), np.zeros(16), np.arange(16.0)
    tape.launch(compact[1, 16], y, x, np.zeros(1, int))
    with pytest.raises(IradError, match="did something else"):
        tape.gradient(of=y, wrt=x, seed=x)


def record_time_loop(limit, rounds=9, size=5):
    """Swapped buffers, overlapping views, copies, fills, and steps that no derivative passes through."""
    hosts = np.linspace(0.1, 1, size), np.linspace(-1, 0.3, size), np.array([0.8])
    u, v, k = inputs = tuple(map(to_device, hosts))
    tape, total, idle = Tape(check=False, tape_limit=limit), to_device([0.0]), to_device([0.0])
    for turn in range(rounds):
        tape.launch(step[1, 8], v, u, k)
        u, v = v, u
        if turn % 3 == 1:
            tape.copy(u[1:], u[:-1])
            tape.fill(v[:2], 0.5)
            tape.launch(add_squares[1, 5], total, u)
        tape.fill(idle, turn)
    return lambda: np.concatenate([to_host(each) for each in tape.gradient(of=total, wrt=inputs)])


def test_every_limit_gives_the_same_gradient_or_names_one_that_does():
    expected = record_time_loop(None)()
    with pytest.raises(IradError, match="tape_limit is 50 bytes") as refused:
        record_time_loop(50)()
    least = int(re.search(r"tape_limit=(\d+)", str(refused.value))[1])
    with pytest.raises(IradError, match=f"tape_limit={least} "):
        record_time_loop(least - 1)()
    for limit in (least, least + 100, "0.6kB"):
        gradient = record_time_loop(limit)
        assert_allclose(gradient(), expected, rtol=1e-12)
    assert_allclose(gradient(), expected, rtol=1e-12)


def test_a_limit_is_kept_with_few_extra_launches(monkeypatch):
    def measure(rounds, limit):
        u, v, k, tape = np.ones(50_000), np.ones(50_000), np.array([0.8]), Tape(check=False, tape_limit=limit)
        launches.clear()
        tracemalloc.start()
        for _ in range(rounds):
            tape.launch(step[1, 1], v, u, k)
            u, v = v, u
        gradient, peak = tape.gradient(of=u, wrt=k, seed=1.0), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return gradient, peak

    launches, plain = [], Emulator.launch
    monkeypatch.setattr(Emulator, "launch", lambda *args: launches.append(plain(*args)))
    with irad.cuda.emulator(check_races=False):
        measure(2, None)  # compiles
        overhead = measure(2, None)[1] - 400_000  # less one of its two saved copies
        (expected, unlimited), (gradient, peak) = measure(56, None), measure(56, "4MB")
    assert_array_equal(gradient, expected)
    assert unlimited > 20e6
    assert peak < overhead + 4e6 + 1e5  # and the records of 56 steps
    assert len(launches) <= 56 + 3 * 56 - 28  # the binomial optimum for five checkpoints


def test_a_limit_that_costs_many_runs_warns():
    tape, u, v = Tape(check=False, tape_limit=16), to_device([1.0]), to_device([2.0])
    for _ in range(30):
        tape.copy(v, u)
        tape.copy(u, v)
    with pytest.warns(match="59 times again; tape_limit=64 makes that 5"):
        assert to_host(tape.gradient(of=u, wrt=u)) == 1


@pytest.mark.parametrize("limit", [None, 8])
def test_steps_print_once(limit, capfd):
    @cuda.jit
    def square(x):
        print("at", x[0])
        x[0] *= x[0]

    tape, x = Tape(tape_limit=limit), to_device([2.0])
    for _ in range(3):
        tape.launch(square[1, 1], x)
    assert to_host(tape.gradient(of=x, wrt=x)) == 8 * 2**7
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out.count("at") == 3


def test_indices_that_a_second_run_would_change(emulator):
    @cuda.jit
    def enlist(order, counter):
        order[cuda.atomic.add(counter, 0, 1)] = cuda.grid(1)

    @cuda.jit
    def gather(y, x, order):
        y[cuda.grid(1)] = x[order[cuda.grid(1)]]

    def gradient(limit):
        tape, y, x, order = Tape(tape_limit=limit), np.zeros(16), np.arange(16.0), np.zeros(16, int)
        tape.launch(enlist[1, 16], order, np.zeros(1, int))
        for _ in range(2):
            tape.launch(gather[1, 16], y, x, order)
        return tape.gradient(of=y, wrt=x, seed=y)

    assert_array_equal(gradient(None), np.arange(16))
    with pytest.raises(IradError, match="no tape_limit"):
        gradient(300)

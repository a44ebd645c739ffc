"""Ordinary numba.cuda scripts in the emulator, and its check of the order of streams."""

import gc
import math
import threading

import numpy as np
import pytest
from numba import cuda, guvectorize, vectorize
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float64
from numpy.testing import assert_allclose, assert_array_equal

import irad
from irad import Active, Duplicated, Reverse, autodiff
from irad.cuda import RaceError, Tape

X = np.linspace(0.0, 1.0, 6)
NON_BLOCKING = 0x7F00_0000_1000  # a handle such as PyTorch's streams have


@cuda.jit
def sine(y, x):
    i = cuda.grid(1)
    if i < y.size:
        y[i] = math.sin(x[i])


def test_arrays_views_and_assignments(emulator):
    x, y = cuda.to_device(X), cuda.device_array_like(X)
    sine.forall(X.size)(y, x)
    y[::2] = 7.0
    y[1] = x[5]
    assert_allclose(y.reshape(2, 3).copy_to_host().ravel(), [7, 1, 7, math.sin(X[3]), 7, math.sin(1)])
    x.copy_to_device(y)
    assert cuda.as_cuda_array(x)[2] == 7


def test_pinned_mapped_and_managed_memory(emulator):
    for make in (cuda.pinned_array, cuda.mapped_array, cuda.managed_array):
        y = make(X.size)
        gc.collect()
        sine[1, 8](y, cuda.In(X))
        cuda.synchronize()
        assert_allclose(y, np.sin(X))
    with cuda.mapped(y := np.zeros(X.size)) as on_device:
        sine[1, 8](on_device, X)
    assert_allclose(y, np.sin(X))


def test_signatures_ufuncs_and_reductions(emulator):
    @cuda.jit("void(float32[:], float32)")
    def scale(x, a):
        x[cuda.grid(1)] *= a

    @vectorize(["float64(float64, float64)"], target="cuda")
    def hypotenuse(a, b):
        return math.sqrt(a * a + b * b)

    @guvectorize(["void(float64[:], float64[:])"], "(n)->()", target="cuda")
    def row_sum(row, total):
        total[0] = 0.0
        for v in row:
            total[0] += v

    scale[1, 6](x := cuda.to_device(X.astype(np.float32)), 2)
    assert_allclose(x.copy_to_host(), 2 * X, rtol=1e-6)
    assert_allclose(hypotenuse(cuda.to_device(X), 1.0).copy_to_host(), np.hypot(X, 1))
    assert_allclose(row_sum(X.reshape(2, 3)), X.reshape(2, 3).sum(axis=1))
    assert cuda.reduce(lambda a, b: a + b)(cuda.to_device(np.arange(300.0))) == 300 * 299 / 2


def test_random_states_give_the_hosts_numbers(emulator):
    @cuda.jit
    def draw(y, states):
        i = cuda.grid(1)
        y[i] = xoroshiro128p_uniform_float64(states, i)

    states = create_xoroshiro128p_states(4, seed=1)
    on_host = states.copy_to_host()
    draw[1, 4](y := np.zeros(4), states)
    assert_array_equal(y, [xoroshiro128p_uniform_float64(on_host, i) for i in range(4)])


def test_the_device_answers_in_every_thread(emulator):
    found = []
    worker = threading.Thread(target=lambda: found.append(cuda.to_device(X).copy_to_host()))
    worker.start()
    worker.join()
    assert_array_equal(found[0], X)
    with cuda.gpus[0]:
        assert cuda.is_available() and cuda.select_device(0).WARP_SIZE == 32
    with pytest.raises(irad.IradError, match="no stand-in"):
        cuda.to_device(X).get_ipc_handle()


def test_numba_cuda_is_left_as_it_was():
    before = cuda.is_available(), dict(vars(cuda.driver.driver)), dict(vars(type(sine)))
    with pytest.raises(ZeroDivisionError), irad.cuda.emulator():
        x = cuda.to_device(X)
        raise ZeroDivisionError
    assert (cuda.is_available(), vars(cuda.driver.driver), vars(type(sine))) == before
    with irad.cuda.emulator():
        assert_array_equal(x.copy_to_host(), X)


def test_streams_that_meet_need_an_event(emulator):
    first, second = cuda.stream(), cuda.stream()
    x, y, z = (cuda.to_device(X) for _ in range(3))
    sine[1, 8, first](y[:3], x)
    sine[1, 8, second](y[3:], x)
    with pytest.raises(RaceError, match="another stream"):
        sine[1, 8, second](z, y)
    done = cuda.event()
    done.record(first)
    done.wait(second)
    sine[1, 8, second](z, y)
    assert_allclose(z.copy_to_host(), np.sin(np.sin(np.tile(X[:3], 2))))


def test_the_default_stream_does_not_wait_for_a_non_blocking_one(emulator):
    x, y = cuda.to_device(X), cuda.to_device(X)
    cuda.synchronize()
    sine[1, 8, cuda.external_stream(NON_BLOCKING)](y, x)
    with pytest.raises(RaceError):
        y.copy_to_host()


def test_a_tape_and_to_host_keep_the_order_of_a_non_blocking_stream(emulator):
    stream = cuda.external_stream(NON_BLOCKING)
    x, y = cuda.to_device(X, stream), cuda.device_array_like(X, stream)
    z, tape = cuda.device_array_like(X), Tape(check=False)
    tape.launch(sine[1, 8, stream], y, x)
    tape.copy(z, y)
    tape.fill(y, 0.0)
    tape.launch(sine[1, 8, stream], y, z)
    assert_allclose(irad.cuda.to_host(y), np.sin(np.sin(X)))
    assert_allclose(tape.gradient(y, x, seed=1.0).copy_to_host(), np.cos(np.sin(X)) * np.cos(X))


def test_a_derivative_follows_its_arrays_streams_and_its_result_names_none(emulator):
    own, other = cuda.external_stream(NON_BLOCKING), cuda.stream()
    x, y, dy = (cuda.to_device(each, own) for each in (X, X, np.ones(6)))
    _, dx = autodiff(Reverse, sine[1, 8, other], Duplicated(y, dy), Active(x))
    assert dx.__cuda_array_interface__["stream"] is None
    assert_allclose(dx.copy_to_host(), np.cos(X))
    assert_allclose(y.copy_to_host(), np.sin(X))


def test_a_tape_without_a_path_names_the_driver(device):
    tape, x, y, z = Tape(), *(cuda.to_device(X) for _ in range(3))
    tape.launch(sine[1, 8], y, x)
    tape.launch(sine[1, 8], z, cuda.to_device(y.copy_to_host()))
    with pytest.raises(irad.IradError, match=r"irad\.driver"):
        tape.gradient(of=z, wrt=x, seed=1.0)

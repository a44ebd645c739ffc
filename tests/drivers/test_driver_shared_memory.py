"""Differentiated data that another thread or process could read from a driver's memory."""

import mmap
import multiprocessing
import subprocess
import sys
import threading
import time
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from support import close, refused

import irad

X = np.array([1.0, 2.0, 3.0])
forks = pytest.mark.skipif(sys.platform != "linux", reason="the other process inherits the mapping")


def gradient(function):
    return irad.grad(irad.driver(function))(X)


def spin(state):
    while not state["done"]:
        pass


def spin_and_count(state):
    turns = 0
    while not state["done"]:
        turns += 1


def spin_on_a_call(state):
    while True:
        done = state.get("done")
        if done:
            break


def spin_on_an_exception(state):
    while True:
        try:
            return state["answer"]
        except KeyError:
            continue


@pytest.mark.parametrize("wait", [spin, spin_and_count, spin_on_a_call, spin_on_an_exception])
def test_a_thread_that_the_driver_spins_for(wait):
    def attempt(is_shared):
        shared, state = np.zeros(3), {"asked": False, "done": False}

        def serve():
            while not state["asked"]:
                time.sleep(0.001)
            time.sleep(0.2)
            state.update(answer=float(shared.sum()), done=True)

        def f(x):
            shared[:] = x if is_shared else 1.0
            state["asked"] = True
            wait(state)
            return state["answer"] * x[0]

        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            return gradient(f)
        finally:
            thread.join()

    close(attempt(is_shared=False), [3, 0, 0])
    with refused("another thread", wait.__name__):
        attempt(is_shared=True)


def test_loops_that_work_are_no_wait(tmp_path):
    history, stop = np.memmap(tmp_path / "history", float, "w+", shape=(4, 3)), threading.Event()
    lock = multiprocessing.RLock()  # as a progress bar takes

    class Model:
        def __init__(self, x):
            self.x, self.steps = x, 0

        def step(self):
            history[self.steps] = self.x = self.x * 2
            self.steps += 1

    def f(x):
        model, place, table = Model(x), 0, [0, 0, 0, 1]
        while model.steps < 4:
            model.step()
        while not table[place]:
            place += 1
        try:
            table[7]
        except IndexError:
            lock.acquire()
        lock.release()
        return (history[place] * x).sum()

    monitor = threading.Thread(target=lambda: stop.wait() and history.sum(), daemon=True)
    monitor.start()
    try:
        close(gradient(f), 32 * X)
    finally:
        stop.set()
        monitor.join()


@pytest.fixture(params=["memmap", "mmap", "SharedMemory", "RawArray"])
def shared(request, tmp_path):
    if request.param == "memmap":
        yield np.memmap(tmp_path / "data", float, "w+", shape=5)
    elif request.param == "mmap":
        yield np.frombuffer(mmap.mmap(-1, 40))
    elif request.param == "RawArray":
        yield np.ctypeslib.as_array(multiprocessing.RawArray("d", 5))
    else:
        memory = SharedMemory(create=True, size=40)
        yield np.ndarray(5, float, memory.buf)
        memory.unlink()


def by_spinning(shared, process, pipe, event):
    while shared[4] == 0:
        pass


def by_sleeping(shared, process, pipe, event):
    time.sleep(0.01)
    process.join()


WAITS = {
    "spin": by_spinning,
    "sleep": by_sleeping,
    "join": lambda shared, process, pipe, event: process.join(),
    "pipe": lambda shared, process, pipe, event: pipe.recv(),
    "event": lambda shared, process, pipe, event: event.wait(),
}


@forks
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_process_that_answers_through_shared_memory(shared, wait):
    def attempt(given):
        context = multiprocessing.get_context("fork")
        (pipe, other_end), event = context.Pipe(), context.Event()

        def serve():
            while not shared[3]:
                time.sleep(0.001)
            shared[4] = shared[:3].sum()
            other_end.send(None)
            event.set()

        def f(x):
            shared[:3] = given(x)
            shared[3] = 1
            wait(shared, process, pipe, event)
            return shared[4] * x[0]

        shared[:] = 0
        process = context.Process(target=serve, daemon=True)
        process.start()
        try:
            return gradient(f)
        finally:
            process.join()

    close(attempt(irad.stop_gradient), [6, 0, 0])
    with refused("shared memory", "test_driver_shared_memory"):
        attempt(lambda x: x)


def test_a_program_that_reads_the_file(tmp_path):
    path = tmp_path / "data"

    def attempt(given, mode):
        def f(x):
            np.memmap(path, float, mode)[:] = given(x)
            program = "import array, sys; print(sum(array.array('d', open(sys.argv[1], 'rb').read())))"
            return float(subprocess.check_output([sys.executable, "-c", program, path])) * x[0]

        np.ones(3).tofile(path)
        return gradient(f)

    close(attempt(irad.stop_gradient, "r+"), [6, 0, 0])
    close(attempt(lambda x: x, "c"), [3, 0, 0])  # a private mapping leaves the file alone
    with refused("mapped file", "check_output"):
        attempt(lambda x: x, "r+")


@pytest.mark.parametrize("kind", [str, lambda path: path])
@pytest.mark.parametrize(
    "read",
    [
        np.load,
        lambda path: np.load(path, mmap_mode="r"),
        lambda path: np.memmap(path, float, "r", offset=128),
        lambda path: np.fromfile(path, offset=128),
    ],
)
def test_the_file_is_read_again(tmp_path, read, kind):
    path, other = kind(tmp_path / "data.npy"), kind(tmp_path / "other.npy")
    np.save(other, X)

    def attempt(source):
        def f(x):
            np.lib.format.open_memmap(path, "w+", float, (3,))[:] = x
            return (read(source) * x).sum()

        return gradient(f)

    close(attempt(other), X)
    with refused("reads a file"):
        attempt(path)

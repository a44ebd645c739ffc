"""Plain numba.cuda host code under `irad.driver`. The oracle is a twin in NumPy, by the complex step."""

import gc
import math
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda, guvectorize, vectorize
from numba.cuda import random as cuda_random
from numpy.testing import assert_allclose, assert_array_equal

import irad
from irad import IradError
from irad._driver.opaque import call_opaquely
from irad._driver.registry import handles
from irad._driver.run import this_thread
from irad.cuda._host.stretches import Stretch

pytestmark = pytest.mark.usefixtures("device")
X, K = np.linspace(0.2, 1.1, 6), np.linspace(0.9, 0.4, 6)


@cuda.jit
def step(new, old, k, dt):
    i = cuda.grid(1)
    if i < old.size:
        new[i] = old[i] + dt * math.sin(k[i] * old[i - 1])


def stepped(old, k, dt):
    return old + dt * np.sin(k * np.roll(old, 1))


def slopes(twin, x):
    x = np.asarray(x, float)
    nudges = 1e-30j * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([twin(x + nudge).imag * 1e30 for nudge in nudges], x.shape)


def check_both_modes(program, twin, x, **options):
    value, gradient = irad.value_and_grad(irad.driver(program), **options)(x)
    assert_allclose(value, twin(x))
    assert_allclose(gradient, slopes(twin, x))
    direction = np.cos(x)
    assert_allclose(irad.jvp(irad.driver(program))(x, direction)[1], np.sum(gradient * direction))


def simulate(x, steps=4, stream=0):
    old, new, k = cuda.to_device(x, stream), cuda.device_array(6, stream=stream), cuda.to_device(x * K, stream)
    for turn in range(steps):
        step[1, 8, stream](new, old, k, x[0] / (turn + 1))
        old, new = new, old
    return (old.copy_to_host(stream=stream) ** 2).sum()


def simulated(x, steps=4):
    u = x
    for turn in range(steps):
        u = stepped(u, x * K, x[0] / (turn + 1))
    return (u**2).sum()


def test_a_time_loop_with_scalar_arguments():
    check_both_modes(simulate, simulated, X)


def test_host_arrays_as_arguments_and_forall():
    def program(x):
        u, v = x.copy(), np.zeros(6)
        for _ in range(2):
            step.forall(6)(v, u, cuda.In(x), x[1])
            step.forall(0)(u, v, x, x[1])
            u[:] = v * v
        return u.sum()

    check_both_modes(program, lambda x: (stepped(stepped(x, x, x[1]) ** 2, x, x[1]) ** 2).sum(), X)


def test_copies_views_and_items():
    def program(x):
        rows, spare = cuda.to_device(np.outer([1.0, 2.0, 3.0], x)), cuda.device_array(6)
        step[1, 8](rows[1], rows[0], rows[2], x[2])
        spare.copy_to_device(rows[1])
        rows[0, 1:3] = spare[4:]
        rows[2] = x[3]
        rows[2, 0] = 7.0
        rows[1, :2] = [x[0] * x[1], 1.0]
        step[1, 8](spare, rows[0], rows[2], rows[1, 0])
        rows.reshape(18)[12:].copy_to_device(K)
        kept = cuda.pinned_array(6)
        spare.copy_to_host(kept)
        with cuda.pinned(squares := x**2):
            cuda.to_device(squares, to=spare)
        return (kept * np.asarray(spare)).sum() + (np.array(rows) ** 2).sum() + sum(spare[:2]) + rows[:, 1][0]

    def twin(x):
        rows = np.outer([1.0, 2.0, 3.0], x)
        rows[1] = stepped(rows[0], rows[2], x[2])
        rows[0, 1:3] = rows[1, 4:]
        rows[2] = [7, *[x[3]] * 5]
        rows[1, :2] = [x[0] * x[1], 1.0]
        kept = stepped(rows[0], rows[2], rows[1, 0])
        rows[2] = K
        return (kept * x**2).sum() + (rows**2).sum() + (x[:2] ** 2).sum() + rows[0, 1]

    check_both_modes(program, twin, X)


def test_ufuncs_with_broadcasting():
    @vectorize(["f8(f8, f8)"], target="cuda")
    def wave(a, b):
        return a * math.sin(b)

    @guvectorize(["f8[:], f8[:], f8[:]"], "(n),(n)->()", target="cuda")
    def dot(a, b, out):
        out[0] = 0
        for i in range(a.size):
            out[0] += a[i] * b[i]

    def program(x):
        table = wave(cuda.to_device(np.outer(x[:2], x)), cuda.to_device(x[None]))
        return dot(table, cuda.to_device(x)).copy_to_host().prod() + wave(x[0], x).sum()

    def twin(x):
        return (np.outer(x[:2], x) * np.sin(x) @ x).prod() + (x[0] * np.sin(x)).sum()

    check_both_modes(program, twin, X)


@pytest.mark.long
def test_a_reduction_and_a_transpose():
    multiply = cuda.reduce(lambda a, b: a * b)

    def program(x):
        return multiply(cuda.to_device(x.reshape(2, 3)).T[1], init=x[0])

    check_both_modes(program, lambda x: x[0] * x[1] * x[4], X)


def test_streams():
    def program(x):
        first, second = cuda.stream(), cuda.stream()
        with second.auto_synchronize():
            return simulate(x, 4, first) + simulate(x, 4, second)

    check_both_modes(program, lambda x: 2 * simulated(x), X)


def test_random_states_advance_once():
    @cuda.jit
    def shake(x, states, size):
        i = cuda.grid(1)
        x[i] *= 1 + size * cuda_random.xoroshiro128p_uniform_float64(states, i)

    def program(size, states):
        x = cuda.to_device(X)
        for _ in range(6):
            shake[1, 6](x, states, size)
        return x.copy_to_host().sum()

    def fresh():
        return cuda_random.create_xoroshiro128p_states(6, seed=1)

    plain = fresh()
    expected = (program(0.3 + 1e-6, plain) - program(0.3 - 1e-6, fresh())) / 2e-6
    for limit in (None, 400):
        states = fresh()
        assert_allclose(irad.grad(irad.driver(program), tape_limit=limit)(0.3, states), expected, rtol=1e-7)
        assert_array_equal(states.copy_to_host(), plain.copy_to_host())


def test_a_limit_gives_the_same_gradient_or_names_one_that_does():
    def program(x):
        old, new, k = cuda.to_device(x), cuda.device_array(6), cuda.to_device(x)
        for turn in range(20):
            step[1, 8](new, old, k, x[0])
            old, new = new, old
            old[0] = 0.5
            if turn == 9:
                k.copy_to_device(K)
        return old[3]

    def twin(x):
        u = x
        for turn in range(20):
            u = stepped(u, x if turn <= 9 else K, x[0])
            u[0] = 0.5
        return u[3]

    assert_allclose(irad.grad(irad.driver(program), tape_limit=500)(X), slopes(twin, X))
    with pytest.raises(IradError, match="tape_limit=160 "):
        irad.grad(irad.driver(program), tape_limit=100)(X)


def test_device_inputs_get_device_gradients_and_end_as_after_a_plain_call():
    def program(p):
        step[1, 8](p["out"], p["u"], p["k"], p["dt"])
        return p["out"][2] * p["out"][3]

    p = {"u": cuda.to_device(X), "k": cuda.to_device(K), "out": cuda.to_device(X), "dt": 0.3, "name": "ring"}
    gradient = irad.grad(irad.driver(program))(p)
    assert_allclose(gradient["u"].copy_to_host(), slopes(lambda u: stepped(u, K, 0.3)[2:4].prod(), X))
    assert_array_equal(gradient["out"].copy_to_host(), 0)
    assert_allclose(p["out"].copy_to_host(), stepped(X, K, 0.3))
    with pytest.raises(IradError, match="shares its memory"):
        irad.grad(irad.driver(program))({**p, "k": p["out"]})


def test_a_pullback_outlives_its_arrays():
    k, out = cuda.to_device(K), cuda.device_array(6)

    def program(u):
        step[1, 8](out, u, k, 0.3)
        return out

    result, pullback = irad.vjp(irad.driver(program))(cuda.to_device(X))
    assert result is out
    k.copy_to_device(X)
    for seed in (K, cuda.to_device(K)):
        assert_allclose(pullback(seed).copy_to_host(), slopes(lambda u: stepped(u, K, 0.3) @ K, X))


def test_a_constant_array_may_be_overwritten_by_anything():
    @cuda.jit
    def clear(x):
        x[cuda.grid(1)] = 0

    def program(x):
        u, v, k = cuda.to_device(x), cuda.device_array(6), cuda.to_device(K)
        step[1, 8](v, u, k, 0.3)
        clear[1, 6](k)
        cuda.cudadrv.driver.device_memset(u, 0, 24)
        return v.copy_to_host().sum() + u.copy_to_host().sum()

    check_both_modes(program, lambda x: stepped(x, K, 0.3).sum() + x[3:].sum(), X)


def test_the_tape_is_freed_without_a_collection():
    def stretches():
        return sum(type(each) is Stretch for each in gc.get_objects())

    irad.grad(irad.driver(simulate))(X)  # compiles
    gc.collect()
    before = stretches()
    gc.disable()
    try:
        irad.grad(irad.driver(simulate))(X)
        assert stretches() == before
    finally:
        gc.enable()


def test_a_kernel_without_a_derivative_is_refused_only_if_it_is_used():
    @cuda.jit
    def take(y, x):
        y[0] = cuda.atomic.add(x, 0, 1.0)

    def program(x, weight):
        y = cuda.device_array(1)
        take[1, 1](y, cuda.to_device(x))
        return x.sum() + weight * y[0] if weight else x.sum()

    assert_array_equal(irad.grad(irad.driver(program))(X, 0), 1)
    assert irad.jvp(irad.driver(program))(X, K, 0)[1] == K.sum()
    with pytest.raises(IradError, match=r"(?s)atomic.*take\[1, 1\]\(y"):
        irad.grad(irad.driver(program))(X, 1)
    with pytest.raises(IradError, match="atomic"):
        irad.jvp(irad.driver(program))(X, K, 1)


def test_tuples_records_and_managed_arrays():
    @cuda.jit
    def grow(parts, gain):
        i = cuda.grid(1)
        records, extra = parts
        records[i].mass = records[i].mass * records[i].count * gain[0] + extra[i] * gain[1]

    def program(x):
        host, extra = np.zeros(6, np.dtype([("count", "i4"), ("mass", "f8")], align=True)), cuda.managed_array(6)
        host["count"], host["mass"], extra[:] = 3, x, x**2
        records = cuda.to_device(host)
        records[0]["mass"] = x[5]
        grow[1, 6]((records, extra), (x[1], 2.0))
        return records.copy_to_host()["mass"].sum() + records[1]["mass"] * records[1]["count"]

    def twin(x):
        mass = np.array([x[5], *x[1:]]) * 3 * x[1] + 2 * x**2
        return mass.sum() + 3 * mass[1]

    check_both_modes(program, twin, X)


def test_a_kernel_whose_closure_has_an_unbound_variable():
    def make(scales=False):
        if scales:
            factor = 2.0

        @cuda.jit
        def square(x):
            x[0] *= factor if scales else x[0]

        return square

    def program(x, kernel):
        kernel[1, 1](x)
        return x[0]

    assert irad.grad(irad.driver(program))(np.array([3.0]), make()) == 6


def test_a_global_device_array_is_a_constant_or_refused():
    table = cuda.to_device(K)

    @cuda.jit
    def weigh(x):
        x[cuda.grid(1)] *= table[cuda.grid(1)]

    def program(x, before, after):
        on_device = cuda.to_device(x)
        table.copy_to_device(before(x))
        weigh[1, 6](on_device)
        table.copy_to_device(after)
        return on_device.copy_to_host().sum()

    gradient = irad.grad(irad.driver(program))
    assert_allclose(gradient(X, lambda x: K, K), K)
    with pytest.raises(IradError, match="changed since the launch"):
        gradient(X, lambda x: K, X)
    with pytest.raises(IradError, match="global or closure"):
        gradient(X, lambda x: x, K)


def frozen(x):
    scale, y = x[0], cuda.device_array(1)

    @cuda.jit
    def kernel(y):
        y[0] = scale

    kernel[1, 1](y)
    return y[0]


def reinterpreted(x):
    return cuda.to_device(x).view(np.int64).copy_to_host().view(float).sum()


def by_address(x):
    return x[0] * bool(cuda.to_device(x).__cuda_array_interface__["data"][0])


def by_the_driver(x):
    y = cuda.to_device(X)
    cuda.cudadrv.driver.device_to_device(y, cuda.to_device(x), 48)
    return y[0]


@pytest.mark.parametrize(
    ("program", "message"),
    [(frozen, "freezes"), (reinterpreted, "two dtypes"), (by_address, "address"), (by_the_driver, "device_to_device")],
)
def test_what_cannot_be_followed_is_refused_with_its_line(program, message):
    with pytest.raises(IradError, match=f"(?s){message}.*test_cuda_drivers.py"):
        irad.grad(irad.driver(program))(X)


def unseen(function):
    """As if it were written in C."""

    def call(*args):
        return this_thread.run.quietly(function, *args)

    handles(call)(call_opaquely)
    return call


class Foreign:
    """Stands for CuPy's array. Its operations reach the memory by its address, as they can in the emulator."""

    def __init__(self, array):
        self.shape, self.dtype = array.shape, array.dtype
        self._interface, self._memory = array.__cuda_array_interface__, array.gpu_data

    __cuda_array_interface__ = property(lambda self: self._interface)

    def _numbers(self):
        return np.asarray(SimpleNamespace(__array_interface__=self._interface))

    @unseen
    def __mul__(self, factor):
        return Foreign(cuda.to_device(self._numbers() * factor))

    @unseen
    def __imul__(self, factor):
        self._numbers()[:] *= factor
        return self


def test_another_librarys_operations_are_followed_or_refused(emulator):
    wrap = unseen(lambda array: Foreign(array))

    def program(x, change):
        u, v, k = wrap(cuda.to_device(x)), wrap(cuda.device_array(6)), wrap(cuda.to_device(K))
        step[1, 8](v, change(u, x), k, 0.3)
        k *= 2.0
        _ = v * 3.0
        return cuda.as_cuda_array(v).copy_to_host().sum()

    def scaled_by_one(u, x):
        u *= x[0] / X[0]
        return u

    gradient = irad.grad(irad.driver(program))
    assert_allclose(gradient(X, lambda u, x: u), slopes(lambda x: stepped(x, K, 0.3).sum(), X))
    for change in (lambda u, x: u * 2.0, scaled_by_one):
        with pytest.raises(IradError, match="test_cuda_drivers"):
            gradient(X, change)


def test_an_array_whose_class_only_may_be_on_the_device():
    class Boxed:
        shape, dtype = (), np.dtype(float)

        @property
        def __cuda_array_interface__(self):
            raise AttributeError("it is on the host")

    def box(number):
        boxed = Boxed()
        boxed.bits = number.tobytes()
        return boxed

    pack, unpack = unseen(box), unseen(lambda boxed: np.frombuffer(boxed.bits)[0])
    with pytest.raises(IradError, match="cannot follow"):
        irad.grad(irad.driver(lambda x: x[1] * unpack(pack(x[0]))))(X)


@pytest.mark.long
def test_it_needs_no_import_of_irad_cuda():
    script = (
        "import sys, irad; from numba import cuda; assert 'irad.cuda' not in sys.modules;"
        "irad.grad(irad.driver(lambda x: x * x))(1.0); assert 'irad.cuda' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

"""Foreign code that writes what it was not given, or remembers what it was."""

import ctypes
import logging
import types

import numba
import numpy as np
import pytest
from numba import njit, objmode
from support import close, refused

import irad
from irad import defvjp, grad

long = pytest.mark.long


def callback(function, result=None):
    return ctypes.CFUNCTYPE(result, ctypes.c_double)(function)


@pytest.mark.parametrize(
    "derivative",
    [
        grad,
        pytest.param(lambda f: grad(f, tape_limit="1MB"), marks=long),
        pytest.param(lambda f: lambda *args: irad.vjp(f)(*args)[1](1.0), marks=long),
        pytest.param(lambda f: irad.jacobian(f, mode="forward"), marks=long),
        pytest.param(lambda f: lambda w, batch: irad.hvp(f)(w, w, batch), marks=long),
    ],
)
def test_refilled_argument_and_global(derivative):
    batch, table = np.zeros(2), np.zeros(200_000)
    load = callback(lambda t: batch.fill(t + 1) or table.fill(10 * t))

    @njit
    def fit(w, batch):
        total = 0.0
        for t in range(batch.size + 1):
            load(t)
            for i in range(w.size):
                total += w[i] ** 2 * (batch[i] + table[i]) / 2
        return total

    close(derivative(fit)(np.ones(2), batch), [36, 36])


def test_refilled_buffer_whose_address_was_given_earlier():
    addresses = []
    register = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(addresses.append)
    refill = callback(lambda t: setattr(ctypes.c_double.from_address(addresses[-1]), "value", t + 1))

    def f(x, steps, is_told):
        buffer, total = np.zeros(1), 0.0
        register(buffer.ctypes)
        for t in range(steps):
            refill(x if is_told is not None else t)
            total += x * buffer[0]
        return total + 0 * buffer.sum()

    assert grad(f)(2.0, 3, None) == 6.0
    with refused("gets a differentiated value", r"refill\("):
        grad(f)(2.0, 3, True)


@long
def test_rounds_share_the_copy_of_a_matrix_until_it_is_refilled():
    matrix = np.eye(500)
    notify = callback(lambda t: np.fill_diagonal(matrix, 2.0) if t == 1000 else None)

    def f(x, matrix, start, stop):
        for t in range(start, stop):
            notify(t)
            x = matrix @ x
        return x[0]

    assert grad(f, tape_limit="100MB")(np.ones(500), matrix, 0, 200)[0] == 1.0  # a copy per round would take 400 MB
    assert grad(f)(np.ones(500), matrix, 997, 1002)[0] == 4.0


def test_remembered_value():
    kept = []
    keep, recall = (callback(f, ctypes.c_double) for f in (lambda k: kept.append(k) or 0.0, lambda t: kept[-1] * t))

    def later(k):
        return k + recall(1.0) if keep(k) == 0 else 0.0

    def earlier(k):
        y = k * recall(3.0)
        return y if keep(y) == 0 else 0.0

    with refused("may pass it on to later foreign calls", r"keep\(k\)", "stop_gradient"):
        grad(later)(2.0)
    kept.append(5.0)
    assert grad(earlier)(2.0) == 15.0


def test_logging_is_no_reason_to_refuse():
    logged = []
    log = logged.append

    def f(x, data):
        with objmode(scale="float64"):
            scale = float("2")
        for i in range(data.size):
            x *= scale * data[i]
            with objmode():
                log(x)
        return x

    assert (grad(f)(1.0, np.array([2.0, 3.0])), logged) == (24.0, [4.0, 24.0])


@long
def test_unseen_write_of_a_differentiated_value():
    solution = np.zeros(1)
    solve = callback(lambda k: solution.fill(2 * k))

    @njit
    def f(k, u):
        for _ in range(u.size):
            solve(k)
        return k + u[0]

    assert grad(f)(3.0, np.ones(1)) == 1.0
    for derivative in (grad(f), lambda k, u: irad.jvp(f)(k, 1.0, u), irad.hessian(lambda k, u: f(k, u) ** 2)):
        solution.fill(0.0)
        with refused("has changed an argument", "test_foreign_effects.py"):
            derivative(3.0, solution)


@pytest.mark.parametrize("view", [slice(None), pytest.param(slice(None, None, 2), marks=long)])
def test_unseen_write_to_a_differentiated_argument(view):
    weights, when = np.ones(20_000), [-1]
    clip = callback(lambda i: weights.fill(0.5) if i == when[0] else None)

    def f(w):
        total = 0.0
        for i in range(100):
            clip(i)
            total += w[i] ** 2
        return total

    assert grad(f)(weights[view]).sum() == 200
    when[0] = 50  # among the calls that go unchecked, so that only the check around the loop finds it
    with refused("foreign code", "has changed"):
        grad(f)(weights[view])


@long
def test_write_to_what_a_checkpointed_loop_reads():
    rate = np.full(2, 1e-5)
    change = callback(rate.fill)

    def f(x, rate, steps, later):
        for step in range(steps):
            x += rate[step % 2] * np.sin(x)
        change(later)
        return x

    limited = grad(f, tape_limit="50kB")
    close(limited(0.5, rate, 50_000, 1e-5), grad(f)(0.5, rate, 50_000, 1e-5))
    with refused("has changed an argument"):
        limited(0.5, rate, 50_000, 1e-3)


@long
def test_value_left_in_an_argument_for_foreign_code():
    shared = np.zeros(3)
    fetch = callback(lambda t: 2 * shared[0], ctypes.c_double)

    def message(k, shared):
        shared[0] = k
        return fetch(0.0)

    def history(k, record):
        for t in range(record.size):
            k *= 3 + fetch(t)
            record[t] = k
        return k

    assert grad(history)(1.0, np.zeros(3)) == 27.0
    with refused(r"fetch\(0.0\)"):
        grad(message)(1.0, shared)


@long
def test_pure_cfunc_remembers_nothing():
    square = numba.cfunc("float64(float64)")(lambda x: x * x)
    assert grad(lambda x: x * square(3.0) if square(x) > 1 else 0.0)(2.0) == 9.0


@long
def test_loader_inside_a_function_with_a_rule():
    batch = np.zeros(1)
    fill = callback(batch.fill)
    stepped = njit(lambda x, t: (fill(t + 1), x)[1])
    defvjp(stepped)(lambda x, t, result, cotangent: (cotangent, None))

    def f(x, batch, steps):
        for t in range(steps):
            x = stepped(x, t) * batch[0]
        return x

    assert grad(f)(1.0, batch, 3) == 6.0


@long
@pytest.mark.parametrize("transform", [irad.jacobian, irad.hessian])
def test_sweeps_of_a_jacobian_have_to_meet_the_same_function(transform):
    scales = [3.0]
    fetch = callback(lambda t: scales.pop() if len(scales) > 1 else scales[0], ctypes.c_double)
    slopes = transform(lambda x: fetch(0.0) * (x**2).sum() / 2, sparse=True)
    close(slopes(np.ones(3)).sum(), 9)
    scales += [4.0, 5.0]
    with refused("gave another result", "pass them in"):
        slopes(np.ones(3))


@long
def test_store_through_an_array_from_foreign_code():
    shared = np.zeros(1)
    get = lambda: shared  # noqa: E731

    def f(x, given, steps, scale):
        with objmode(alias="float64[::1]"):
            alias = get()
        for t in range(steps):
            alias[0] = scale * (t + 1)
            x *= given[0]
        return x

    assert grad(f)(1.0, shared, 3, 1.0) == 6.0
    with refused("through a pointer", r"alias\[0\] = scale"):
        grad(f, "scale")(1.0, shared, 3, 2.0)


@long
def test_foreign_call_in_a_parallel_loop():
    weight = callback(lambda i: i + 1, ctypes.c_double)

    @njit(parallel=True)
    def f(x):
        total = 0.0
        for i in numba.prange(x.size):
            total += weight(i) * x[i] ** 2
        return total

    close(grad(f)(np.ones(3000)), 2.0 * np.arange(1, 3001))


@pytest.mark.skipif(numba.version_info.short < (0, 67), reason="Numba cannot compile objmode beside a captured pointer")
def test_a_block_that_only_prints_is_no_foreign_code(capsys):
    batch = np.zeros(1)
    load = callback(batch.fill)

    def f(w, batch):
        total = 0.0
        for t in range(1, 3):
            load(t)
            total += w[0] * batch[0]
            with objmode():
                print("%.1f" % total, "{}".format(w))  # noqa: UP031, UP032
        return total

    assert grad(f)(np.ones(1), batch) == [3.0]
    assert capsys.readouterr().out == "1.0 [1.]\n3.0 [1.]\n"


def test_a_solver_that_leaves_the_same_numbers_as_before():
    solution = np.zeros(1)
    solve = callback(lambda k: solution.fill(2 * k))

    @njit
    def f(k, u):
        solve(k)
        return k + u[0]

    assert f(3.0, solution) == 9.0
    with refused("read afterwards", r"solve\(k\)", "stop_gradient"):
        grad(f)(3.0, solution)


def test_a_logger_ahead_of_the_data():
    history, logger = [], logging.getLogger(__name__)

    def note(value):
        history.append(value)
        logger.debug("at %s", value)

    def f(k, data):
        with objmode():
            note(k)
        return k * data[0]

    assert (grad(f)(3.0, np.array([5.0])), history) == (5.0, [3.0])


STATE = np.ones(2)


def energy_of_state():
    return (STATE**2).sum()


def reader_in_object_mode():
    @njit
    def read(t):
        with objmode(energy="float64"):
            energy = energy_of_state()
        return energy

    return read


def reader_as_callback():
    model = types.SimpleNamespace(parts={"state": STATE[::-1]})
    return callback(lambda t: (model.parts["state"] ** 2).sum(), ctypes.c_double)


def reader_by_address():
    address = STATE.ctypes.data
    return callback(lambda t: ctypes.c_double.from_address(address).value ** 2 * 2, ctypes.c_double)


@pytest.mark.parametrize(
    ("reader", "derivative"),
    [
        (reader_in_object_mode, grad),
        (reader_as_callback, grad),
        pytest.param(reader_by_address, grad, marks=long),
        pytest.param(reader_in_object_mode, lambda f: irad.jacobian(f, mode="forward"), marks=long),
        pytest.param(reader_as_callback, lambda f: lambda *args: irad.vjp(f)(*args)[1](1.0), marks=long),
    ],
)
def test_foreign_code_that_reads_the_state_by_another_name(reader, derivative):
    read = reader()

    @njit
    def f(k, u):
        for i in range(u.size):
            u[i] *= k
        return u[0] + k * read(0.0)

    STATE.fill(1.0)
    close(derivative(f)(3.0, np.ones(2)), 1 + 2)
    with refused("knows an argument by another name", "test_foreign_effects.py", "stop_gradient"):
        derivative(f)(3.0, STATE)
    close(STATE, [1, 1])


@long
def test_foreign_code_may_read_what_the_result_does_not_need():
    read = reader_as_callback()

    def stopped(k, u):
        u[0] *= k
        return u[0] * irad.stop_gradient(read(0.0)) if read(0.0) > 0 else 0.0

    def second(k, u):
        u[0] *= k
        return u[0] * k * read(0.0)

    STATE.fill(1.0)
    close(grad(stopped)(3.0, STATE), 10.0)
    STATE.fill(1.0)
    close(grad(lambda u: u[0] * read(0.0))(STATE), [2, 0])  # each name has its partial derivative
    close(irad.hvp(second)(3.0, 1.0, np.ones(2)), 4.0)
    with refused("knows an argument by another name"):
        irad.hvp(second)(3.0, 1.0, STATE)

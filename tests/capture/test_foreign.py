"""Code that irad cannot see into: refused on the derivative's path, harmless off it, and right with a rule."""

import ctypes
import logging
import types

import numba
import numpy as np
import pytest
from numba import njit, objmode
from support import LIBM, close, refused

import irad
from irad import defvjp, grad

long = pytest.mark.long
c_cube_root = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("cbrt", ctypes.CDLL(LIBM)))


def through_ctypes():
    return njit(lambda x: c_cube_root(x))


def through_cffi():
    ffi = pytest.importorskip("cffi").FFI()
    ffi.cdef("double cbrt(double);")
    cube_root = ffi.dlopen(LIBM).cbrt
    return njit(lambda x: cube_root(x))


def through_object_mode():
    @njit
    def cube_root(x):
        with objmode(y="float64"):
            y = np.cbrt(x)
        return y

    return cube_root


def through_cfunc():
    cube_root = numba.cfunc("float64(float64)")(lambda x: np.cbrt(x))
    return njit(lambda x: cube_root(x))


@pytest.mark.parametrize("wrap", [through_ctypes, through_cffi, through_object_mode, through_cfunc])
def test_foreign_function(wrap):
    cube_root = wrap()
    f = njit(lambda x, c: x * cube_root(c))
    close(grad(f)(2.0, 27.0), 3.0)
    with refused(r"test_foreign\.py:\d+", r"called from .*test_foreign\.py", r"x \* cube_root\(c\)", "defvjp"):
        grad(f, "c")(2.0, 27.0)
    defvjp(cube_root)(lambda x, root, cotangent: cotangent / (3 * root**2))
    close(grad(f, "c")(2.0, 27.0), 2 / 27)


def test_result_that_is_unused_or_stopped_is_no_reason_to_refuse():
    def f(x, log):
        log[0] = c_cube_root(x)
        return x * c_cube_root(irad.stop_gradient(x)) if c_cube_root(x) > 1 else 0.0

    close(grad(f)(8.0, log := np.zeros(1)), 2.0)
    close(log, [2])


memmove = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ctypes.cast(ctypes.memmove, ctypes.c_void_p).value
)


@njit
def copy_by_pointer(x, out):
    memmove(out.ctypes, x.ctypes, 8 * x.size)


@njit
def copy_by_address(x, out):
    memmove(out.ctypes.data, x.ctypes.data, 8 * x.size)


@njit
def copy_in_object_mode(x, out):
    with objmode():
        out[:] = x


@pytest.mark.parametrize(
    "copy", [copy_by_pointer, pytest.param(copy_by_address, marks=long), pytest.param(copy_in_object_mode, marks=long)]
)
def test_foreign_code_that_moves_memory(copy):
    @njit
    def f(x, k):
        out = np.ones(1)
        k *= out[0]
        copy(x, out)
        return out[0] ** 2 * k

    assert grad(f, "k")(np.array([3.0]), 2.0) == 9.0
    with refused("test_foreign.py"):
        grad(f)(np.array([3.0]), 2.0)
    defvjp(copy, out="out")(lambda x, out, result, cotangent: (cotangent, None))
    close(grad(f)(np.array([3.0]), 2.0), [12])


@long
def test_object_mode_that_returns_an_array_or_raises():
    def f(x, c):
        with objmode(table="float64[:]"):
            table = np.array([1 / c, 3.0])
        return x * x * table[0] * table[1]

    assert grad(f)(2.0, 4.0) == 3.0
    with pytest.raises(ZeroDivisionError):
        grad(f)(2.0, 0.0)


@long
def test_callee_in_object_mode():
    slow = numba.jit("float64(float64)", forceobj=True)(lambda c: float(str(c)))

    def f(x, c):
        with objmode(y="float64"):
            y = slow(c)
        return x * y

    assert grad(f)(2.0, 3.0) == 3.0


def test_bit_tricks_are_refused():
    def negated(x):
        y = x.copy()
        y.view(np.uint64)[0] ^= np.uint64(1) << np.uint64(63)
        return y[0]

    def halved(x):
        return np.int64(np.float64(x).view(np.int64) - 2**52).view(np.float64)

    for function, x in ((negated, np.ones(1)), (halved, 1.0)):
        with refused("test_foreign.py"):
            grad(function)(x)


@long
def test_function_pointer_as_an_argument():
    signature = numba.float64(numba.float64)
    apply = njit(numba.float64(numba.float64, numba.float64, signature.as_type()))(lambda x, c, f: x * f(c))
    square = njit(signature)(lambda c: c * c)
    assert grad(apply)(2.0, 3.0, square) == 9.0
    with refused("f.c."):
        grad(apply, "c")(2.0, 3.0, square)


# Foreign code that writes what it was not given, or remembers what it was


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
        with refused("has changed an argument", "test_foreign.py"):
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
    with refused("knows an argument by another name", "test_foreign.py", "stop_gradient"):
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


@pytest.mark.parametrize("shape", [(400, 400), pytest.param((20, 9000), marks=long)])
def test_a_rare_change_to_a_large_grid_is_seen(shape):
    grid, nudged = np.ones(shape), []

    def nudge(step):
        if step in nudged:
            grid[1, 1] = 0.5

    @njit
    def relax(u, steps):
        for step in range(steps):
            for i in range(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    u[i, j] *= 2
            with objmode():
                nudge(step)
        return u[1, 1]

    gradient = grad(relax)
    assert gradient(grid, 12)[1, 1] == 2**12
    for step in (5, 6, 7):
        nudged[:] = [step]
        with refused("by another name"):
            gradient(grid, 12)


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=long)])
def test_a_rare_change_is_seen_beside_the_stores_of_the_loop(dtype):
    state, other, nudged = np.ones(100_001, dtype), np.ones(100_001, dtype), {}

    def nudge(step):
        if step in nudged:
            state[nudged[step]] = 0.5

    @njit
    def double(u, v, steps):
        for step in range(steps):
            u[1] *= 2
            u[-1] += u[1]  # in float32, past the last whole word
            u[2] = step
            with objmode():
                nudge(step)
            u, v = v, u
        return u[1] + u[-1]

    def attempt(derivative):
        state[:] = other[:] = 1
        return derivative(state, other, 12)

    derivatives = [grad(double)]
    if dtype is np.float32:
        derivatives.append(grad(double, tape_limit="100MB"))
    for gradient in derivatives:
        nudged.clear()
        assert list(attempt(gradient)[[0, 1, 2, -1]]) == [0, 64 + 126, 0, 1]
        for step, place in ((5, 1), (6, -1), (7, 1)):
            nudged.clear()
            nudged[step] = place
            with refused("by another name", r"objmode|nudge"):
                attempt(gradient)


@long
def test_a_second_derivative_of_a_loop_that_stores_beside_a_foreign_call():
    @njit
    def square(u, steps):
        for _ in range(steps):
            u[1] *= u[0]
            c_cube_root(8.0)
        return u[1]

    close(irad.hvp(square)(np.ones(3), np.array([1.0, 0, 0]), 9), [72, 9, 0])


INTERLEAVED = {
    "columns": lambda m: (m[:, 0, 0], m[:, 1, 0]),
    "backwards": lambda m: (m[::-1, 0, 0], m[::-1, 0, 1]),
    "planes": lambda m: (m[::2, :, 0].T, m[::2, ::-1, 1].T),
    "blocks": lambda m: (m[:, 0], m[:, 1]),
    "empty": lambda m: (m[:0, 0], m[:0, 1]),
}


@pytest.mark.parametrize("kind", [pytest.param(kind, marks=[] if kind == "columns" else long) for kind in INTERLEAVED])
def test_an_argument_is_written_in_the_gaps_of_another(kind):
    matrix = np.arange(1.0, 61.0).reshape(5, 3, 4).astype(np.float64 if kind == "columns" else np.float32)
    read, written = INTERLEAVED[kind](matrix)
    nudged = []

    @ctypes.CFUNCTYPE(None)
    def nudge():
        for index in nudged:
            read[index] += 1

    @njit
    def squares(read, written):
        total = 0.0
        for index in np.ndindex(read.shape):
            nudge()
            written[index] = read[index] ** 2
            total += written[index]
        return total

    gradient = grad(squares)
    close(gradient(read, written), 2 * read)
    close(written, read**2)
    for index in np.ndindex(read.shape):
        nudged[:] = [index]
        with refused("by another name"):
            gradient(read, written)


@long
def test_columns_beside_a_foreign_call_in_other_transforms():
    @njit
    def cubes(read, written):
        total = 0.0
        for i in range(read.size):
            written[i] = read[i] ** 3 * c_cube_root(8.0)
            total += written[i]
        return total

    matrix = np.linspace(1, 2, 4000).reshape(2000, 2)
    read, written = matrix.T
    close(grad(cubes, tape_limit="10MB")(read, written), 6 * read**2)
    close(irad.vjp(cubes)(read, written)[1](1.0), 6 * read**2)
    close(irad.jvp(cubes)(read, np.ones(2000), written)[1], np.sum(6 * read**2))
    close(irad.hvp(cubes)(read, np.ones(2000), written), 12 * read)

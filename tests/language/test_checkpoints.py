"""Derivatives under a tape_limit, against those without one."""

import ctypes
import functools
import math
import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from checkpoint_cases import (
    CASES,
    LONG,
    Field,
    fresh_arrays_from_an_argument,
    parallel_sweeps,
    swapped_buffers,
    until_done,
)
from numba import njit, prange
from numba.typed import List
from support import close, leaks, refused, resident

import irad
from irad._runtime.checkpoints import load_checkpoint_runtime, schedule
from irad._runtime.memory import last_tape_bytes

LIMIT, STEPS = 40_000, 1500


@njit
def reseed():
    np.random.seed(1)
    random.seed(2)


@njit
def next_draws():
    return np.random.random(), random.random()


def start():
    return np.linspace(0.1, 1, 24) ** 2


def observed(function, steps=STEPS):
    """The result, and all else that a call changes."""
    x = start()
    reseed()
    return function(x, 0.1, steps), (list(x), next_draws())


def suggested(error):
    return re.search(r'tape_limit="(.*)" would do', str(error))[1]


@pytest.mark.parametrize(
    "f", [pytest.param(f, marks=[pytest.mark.long] * (f in LONG)) for f in CASES], ids=lambda f: f.__name__
)
def test_a_limit_changes_nothing_but_the_memory(f):
    limited, unlimited = (irad.value_and_grad(f, (0, 1), tape_limit=limit) for limit in (LIMIT, None))
    is_exact = not (f.targetoptions.get("parallel") or f.targetoptions.get("fastmath"))
    for steps in (2, 3, 40, STEPS):
        plain, plain_effects = observed(f, steps)
        (_, wanted), _ = observed(unlimited, steps)
        whole = last_tape_bytes()
        (value, gradients), effects = observed(limited, steps)
        assert last_tape_bytes() <= LIMIT
        assert effects == plain_effects
        assert value == (plain if is_exact else pytest.approx(plain, rel=1e-12))
        for got, want in zip(gradients, wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-11 * np.abs(want).max())
    assert whole > 2 * LIMIT
    assert leaks(lambda: observed(limited, 300)) == 0


def test_a_long_run_matches_differences():
    x, direction, steps = start(), np.cos(np.arange(24.0)), 60_000
    gradient = irad.value_and_grad(swapped_buffers, (0, 1), tape_limit=LIMIT)(x, 0.1, steps)[1][0]
    up, down = (swapped_buffers(x + h * direction, 0.1, steps) for h in (1e-5, -1e-5))
    assert gradient @ direction == pytest.approx((up - down) / 2e-5, rel=1e-7)


def test_the_schedule_runs_the_fewest_segments():
    load_checkpoint_runtime()
    advance = njit(lambda segments, snapshots: schedule.advance(segments, snapshots))

    def cost(total, choices):
        @functools.cache
        def untaped(segments, snapshots):
            if segments == 1 or snapshots == 1:
                return segments * (segments - 1) // 2
            return min(
                n + untaped(segments - n, snapshots - 1) + untaped(n, snapshots) for n in choices(segments, snapshots)
            )

        return [untaped(segments, snapshots) for segments in range(1, total) for snapshots in (1, 2, 3, 5, 9, 80)]

    assert cost(70, lambda *both: [advance(*both)]) == cost(70, lambda segments, _: range(1, segments))


def test_a_limit_that_cannot_be_met_names_the_loop_and_one_that_would_do():
    x = start()
    with refused("300 bytes cannot be met", r"checkpoint_cases.py:\d+, in until_done", "would do") as caught:
        irad.grad(until_done, tape_limit=300)(x, 0.1, STEPS)
    assert isinstance(caught.value, MemoryError)
    got = irad.grad(until_done, tape_limit=suggested(caught.value))(x, 0.1, STEPS)
    close(got, irad.value_and_grad(until_done, (0, 1))(x, 0.1, STEPS)[1][0])


def test_prints_generators_results_and_errors_are_those_of_one_call(capfd):
    @irad.grad_jit(has_aux=True, tape_limit="30kB")
    def walk(x, generator, trace, steps):
        u = x.copy()
        for t in range(steps):
            u = u + 0.01 * np.sin(u * generator.standard_normal())
            trace[t % trace.size] += u[0]
            if t % 400 == 0:
                print("step", t)
            if t == 1234:
                raise ValueError("too far")
        return u.sum(), u

    def call(function, kind, steps=1000):
        generator, table = np.random.Generator(kind(3)), np.zeros((5, 2))
        result = function(start(), generator, table[:, 0], steps)
        return result, (generator.random(), table.tolist(), capfd.readouterr().out)

    for kind in (np.random.PCG64, np.random.MT19937, np.random.Philox):
        (_, final), effects = call(walk, kind)
        (gradient, aux), same_effects = call(walk.grad, kind)
        assert same_effects == effects and list(aux) == list(final)
        draws, u, slope = np.random.Generator(kind(3)).standard_normal(1000), start(), 1.0
        for draw in draws:
            u, slope = u + 0.01 * np.sin(u * draw), slope * (1 + 0.01 * draw * np.cos(u * draw))
        close(gradient, slope, rtol=1e-10)
    with pytest.raises(ValueError, match="too far"):
        call(walk.grad, np.random.PCG64, 2000)


def test_a_loop_with_foreign_calls_is_never_run_again_but_those_inside_it_are():
    calls = []
    notify = ctypes.CFUNCTYPE(None, ctypes.c_int64)(calls.append)

    @njit
    def phases(x, count, steps):
        for phase in range(count):
            notify(phase)
            for _ in range(steps):
                x = x + 1e-5 * math.sin(x)
        return x

    gradient, exact = (
        irad.grad(phases, tape_limit="50kB"),
        lambda x, time: 2 * math.atan(math.tan(x / 2) * math.exp(time)),
    )
    assert gradient(0.5, 3, 50_000) == pytest.approx(math.sin(exact(0.5, 1.5)) / math.sin(0.5), rel=1e-4)
    assert calls == [0, 1, 2]
    with refused("cannot be met", r"for phase in range\(count\)", "must not repeat", r"notify\(phase\)", "would do"):
        gradient(0.5, 5000, 2)
    assert len(calls) == 5003
    with refused("runs the function again", r"notify\(phase\)"):
        irad.vjp(phases, tape_limit="50kB")(0.5, 1, 1)
    assert len(calls) == 5003


def test_a_pullback_repeats_no_effect_and_outlives_its_arguments(capfd):
    @njit
    def evolve(u, parameters, generator, steps=STEPS):
        print("once")
        for _ in range(steps):
            for i in range(u.size):
                u[i] += parameters["rates"][i] * math.sin(u[i - 1]) * (np.random.random() - generator.random())
        return u[:2] * u[2:4]

    def observe(limit):
        u, parameters, generator = start(), {"rates": start() / 50}, np.random.default_rng(0)
        reseed()
        result, pullback = irad.vjp(evolve, (0, 1), out="u", tape_limit=limit)(u, parameters, generator)
        found = [result[0].copy(), u.copy()]
        u[:], parameters["rates"][:] = 7, 8
        for seed in ((np.ones(2), start()), (np.arange(2.0), np.zeros(24))):
            found += [next_draws(), generator.random(), (gradients := pullback(seed))[0], gradients[1]["rates"]]
        assert (u == 7).all() and capfd.readouterr().out == "once\n"
        return found

    wanted = observe(None)
    last_tape_bytes()
    for got, want in zip(observe(LIMIT), wanted, strict=True):
        close(got, want, rtol=1e-10)
    assert 0 < last_tape_bytes() <= LIMIT
    with refused("shares memory"):
        irad.vjp(evolve, (0, 1), out="u", tape_limit=LIMIT)(u := start(), {"rates": u[:]}, np.random.default_rng(0))


@pytest.mark.long
def test_a_list_on_the_derivatives_path_is_named_as_the_obstacle():
    @njit
    def orbit(x, steps):
        points = [x]
        for _ in range(steps):
            x = math.sin(x)
            points.append(x)
        return sum(points)

    with refused(r"for _ in range\(steps\)", "a list that grows here", r"points.append\(x\)", "would do") as caught:
        irad.grad(orbit, tape_limit="1kB")(1.0, 5000)
    assert irad.grad(orbit, tape_limit=suggested(caught.value))(1.0, 5000) == irad.grad(orbit)(1.0, 5000)
    with refused("cannot be met", "It stopped at"):
        irad.grad(orbit, tape_limit="1kB")(1.0, 10**10)


def test_a_tape_that_fits_needs_no_room_for_checkpoints():
    @njit
    def linear(x, steps):
        u, v = x.copy(), x.copy()
        for _ in range(steps):
            for i in range(1, x.size - 1):
                v[i] = (u[i - 1] + u[i + 1]) / 2
            u, v = v, u
        return u[x.size // 2]

    gradient = irad.grad(linear, tape_limit="20kB")(np.ones(10_001), 300)
    close(gradient[4700:5301:2], [math.comb(300, n) / 2**300 for n in range(301)])


@pytest.mark.long
@pytest.mark.parametrize("f", CASES, ids=lambda f: f.__name__)
def test_the_limit_that_an_error_suggests_is_met(f):
    with refused("cannot be met", f"in ({f.__name__}|legs)") as caught:
        observed(irad.grad(f, tape_limit=0), 400)
    (got, _), (want, _) = (observed(irad.grad(f, tape_limit=limit), 400) for limit in (suggested(caught.value), None))
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-11 * np.abs(want).max())


@pytest.mark.long
def test_parallel_loops_inside_run_on_threads_and_callers_may_too():
    x = np.linspace(0, 1, 20_000) ** 2
    limited, unlimited = (irad.grad(parallel_sweeps, tape_limit=limit) for limit in ("16MB", None))
    close(limited(x, 0.1, 60), unlimited(x, 0.1, 60), rtol=1e-10)
    assert limited.inspect_llvm(limited.signatures[0]).count("@irad_tape_launch(") >= 5  # declared, and in four copies

    gradient, shared = irad.grad(fresh_arrays_from_an_argument, tape_limit=LIMIT), start()

    @njit(parallel=True)
    def many(x, rates):
        rows = np.empty((rates.size, x.size))
        for row in prange(rates.size):
            rows[row] = gradient(x, rates[row], 300)
        return rows

    rates = np.linspace(0, 0.1, 64)
    close(many(shared, rates), [irad.grad(fresh_arrays_from_an_argument)(shared, k, 300) for k in rates])
    assert leaks(lambda: many(shared, rates)) == 0


@pytest.mark.long
def test_an_error_in_the_reverse_sweep_leaves_the_arguments_as_a_plain_call_does():
    @njit
    def damp(value, step):
        return 0.999 * value

    @irad.defvjp(damp)
    def _(value, step, result, cotangent):
        if step == 700:
            raise ArithmeticError("not at this step")
        return 0.999 * cotangent, None

    @njit
    def decay(x, k, steps):
        for step in range(steps):
            for i in range(x.size):
                x[i] = damp(x[i], step) + k * np.random.random() * math.sin(x[i - 1]) / 99
        return x.sum()

    x, (_, effects) = start(), observed(decay)
    reseed()
    with pytest.raises(ArithmeticError, match="not at this step"):
        irad.grad(decay, tape_limit="100kB")(x, 0.1, STEPS)
    assert (list(x), next_draws()) == effects


@pytest.mark.long
def test_objects_and_lists_of_arrays_as_arguments():
    @njit
    def run(field, layers, scale, steps):
        for _ in range(steps):
            field.step(0.01)
            for layer in layers:
                for i in range(layer.size):
                    layer[i] += np.float32(0.001) * np.tanh(layer[i - 1] * np.float32(field.u[i]) * scale[i])
        return field.u.sum() + layers[0].sum() * layers[1].sum()

    def observe(limit):
        field, layers, scale = Field(start()), List([start().astype(np.float32) * n for n in (1, 2)]), start()
        scale.flags.writeable = False
        gradients = irad.grad(run, (0, 1, 2), tape_limit=limit)(field, layers, scale, 999)
        return [*irad.leaves(gradients), field.u, field.v, field.time, *layers]

    for got, want in zip(observe(LIMIT), observe(None), strict=True):
        close(got, want, rtol=1e-5)


@pytest.mark.long
def test_guards_inner_gradients_and_pickles():
    force = irad.grad(lambda q: np.sum(np.cos(q * q[0])))

    @njit
    def dynamics(x, k, steps):
        q, v = x.copy(), np.zeros(x.size)
        for _ in range(steps):
            v -= k * force(q) / 99
            q += k * v + math.sqrt((q[0] - q[0]) ** 2)  # zero times an infinite slope
        return q @ q

    limited = pickle.loads(pickle.dumps(irad.grad(dynamics, tape_limit=LIMIT)))
    close(observed(limited, 500)[0], observed(irad.grad(dynamics), 500)[0], rtol=1e-9)
    assert last_tape_bytes() > LIMIT


@pytest.mark.long
@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux's count of resident memory")
def test_arrays_that_keep_growing_leave_no_memory_behind():
    @njit
    def spread(x, steps):
        u = x.copy()
        for _ in range(steps):
            u = np.concatenate((u - 1e-3 * u * u, x))
        return u.sum()

    x, gradient = np.linspace(0, 1, 50), irad.grad(spread, tape_limit="16MB")
    close(gradient(x, 300), irad.grad(spread)(x, 300))
    irad.release_tapes()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident("VmRSS:")
    found = gradient(x, 1500)
    assert resident("VmHWM:") - before < 48e6
    close(found, irad.grad(spread)(x, 1500))


@pytest.mark.long
def test_another_process_loads_a_limited_gradient_from_disk(tmp_path):
    (tmp_path / "model.py").write_text(
        "import irad\n"
        "@irad.grad_jit(cache=True, tape_limit='20kB')\n"
        "def logistic(x):\n"
        "    for _ in range(100_000):\n"
        "        x += 1e-5 * x * (1 - x)\n"
        "    return x\n"
        "print(logistic.grad(0.5), sum(logistic.grad.stats.cache_hits.values()))\n"
    )
    for hits in "01":
        slope, loaded = subprocess.check_output([sys.executable, tmp_path / "model.py"], text=True).split()
        assert float(slope) == pytest.approx(4 * math.e / (1 + math.e) ** 2, rel=1e-4) and loaded == hits

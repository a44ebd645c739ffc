"""Derivatives under a tape_limit, against those without one."""

import ctypes
import functools
import math
import random
import re

import numpy as np
import pytest
from checkpoint_cases import CASES, LONG, swapped_buffers, until_done
from numba import njit
from support import close, leaks, refused

import irad
from irad._memory import last_tape_bytes
from irad._numba.checkpoints import load_checkpoint_runtime, schedule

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

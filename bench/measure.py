"""Check and time one workload."""

import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numba import njit

import irad
from irad._runtime.memory import last_tape_bytes

from .peers import Peer
from .workload import Arguments, Array, Call, Workload

ROUNDS = 5
SECONDS_PER_ROUND = 0.06


@dataclass(frozen=True)
class Measurement:
    seconds: dict[str, float]  # of "function", "irad", "with value" and each peer variant that ran
    function_compile: float
    irad_compile: float
    tape_bytes: int


def warm_up() -> None:
    """Pay Numba's and irad's start-up now, or it would count as the first workload's compile time."""
    irad.grad(njit(lambda x: x.copy()[0] * x[1]))(np.ones(2))


def measure(name: str, workload: Workload, peers: list[Peer]) -> Measurement:
    arguments = workload.arguments(np.random.default_rng(0))
    function = functools.partial(workload.function, *arguments)
    function_compile = _cpu_time(function)

    last_tape_bytes()
    start = time.process_time()
    gradient = functools.partial(irad.grad(workload.function), *arguments)
    ours = np.array(gradient())
    irad_compile = time.process_time() - start
    tape_bytes = last_tape_bytes()

    both = functools.partial(irad.value_and_grad(workload.function), *arguments)
    both()
    others = {variant: call for peer in peers for variant, call in peer.gradients(name, arguments).items()}
    for variant, call in others.items():
        np.testing.assert_allclose(ours, call(), rtol=0, atol=1e-9 * abs(ours).max(), err_msg=f"{name}: {variant}")
    if not others:
        _check_by_differences(name, workload, arguments, ours)

    seconds = best_times({"function": function, "irad": gradient, "with value": both, **others})
    return Measurement(seconds, function_compile, irad_compile, tape_bytes)


def _check_by_differences(name: str, workload: Workload, arguments: Arguments, gradient: Array) -> None:
    """One random direction, because a difference per input would take too long."""
    x, *rest = arguments
    step = 1e-6 * np.random.default_rng(1).normal(size=np.shape(x))
    change = (workload.function(x + step, *rest) - workload.function(x - step, *rest)) / 2
    terms = np.ravel(gradient * step)
    np.testing.assert_allclose(
        terms.sum(), change, rtol=0, atol=1e-4 * np.linalg.norm(terms), err_msg=f"{name}: finite differences"
    )


def best_times(calls: Mapping[str, Call]) -> dict[str, float]:
    """Interleaved, so that a slow spell of the machine falls on every tool alike."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(ROUNDS):
        for tool, call in calls.items():
            stop = time.process_time() + SECONDS_PER_ROUND
            while time.process_time() < stop:
                best[tool] = min(best[tool], _cpu_time(call))
    return best


def _cpu_time(call: Call) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start

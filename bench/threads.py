"""How much of its function's speed-up on threads a gradient keeps: `python -m bench.threads [--threads N]`.

Times are the best on the wall clock, so the machine must be quiet. With NUMBA_THREADING_LAYER=workqueue the calling
thread only waits during a parallel loop, and `--cpu` can estimate them on a busy machine too: as that thread's CPU
time, plus that of the others divided by their number.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial

import numba
import numpy as np
from numba import njit, prange

import irad

from .workload import Arguments, Array, Call

ROUNDS = 7
SECONDS_PER_ROUND = 0.15


@njit(parallel=True)
def stencil(start: Array, steps: int) -> float:
    """Heat with a conductivity that depends on the temperature, so that the reverse sweep needs a tape."""
    u, v, n = start.copy(), start.copy(), start.shape[0]
    for _ in range(steps):
        for i in prange(1, n - 1):
            for j in range(1, n - 1):
                laplacian = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4.0 * u[i, j]
                v[i, j] = u[i, j] + (0.1 + 0.05 * u[i, j] ** 2) * laplacian
        u, v = v, u
    return float(np.sum(u * u))


@njit(parallel=True)
def nbody(start: Array, steps: int) -> float:
    position, velocity, n = start.copy(), np.zeros_like(start), start.shape[0]
    for _ in range(steps):
        for i in prange(n):
            ax = ay = az = 0.0
            for j in range(n):
                dx, dy = position[j, 0] - position[i, 0], position[j, 1] - position[i, 1]
                dz = position[j, 2] - position[i, 2]
                squared = dx * dx + dy * dy + dz * dz + 0.01
                pull = 1.0 / (squared * math.sqrt(squared))
                ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
            velocity[i, 0] += 1e-3 * ax
            velocity[i, 1] += 1e-3 * ay
            velocity[i, 2] += 1e-3 * az
        position += 1e-3 * velocity
    return float(np.sum(position * position))


@njit(parallel=True)
def reduction(x: Array, data: Array) -> float:
    total = 0.0
    for i in prange(x.size):
        total += math.log(1.0 + math.exp(-data[i] * x[i])) + 0.5 * x[i] * x[i]
    return total


@njit(parallel=True)
def gather(weights: Array, index: Array, data: Array) -> float:
    total = 0.0
    for i in prange(index.size):
        total += math.sin(weights[index[i]] * data[i])
    return total


@njit(parallel=True)
def expressions(x: Array, data: Array) -> float:
    hidden = np.tanh(x * data + 0.5)
    return float(np.sum((hidden - hidden.mean()) ** 2))


def workloads(random: np.random.Generator) -> dict[str, tuple[Callable[..., float], Arguments]]:
    return {
        "stencil": (stencil, (random.random((512, 512)), 40)),
        "nbody": (nbody, (random.normal(size=(1000, 3)), 4)),
        "reduction": (reduction, (random.normal(size=10**6), random.normal(size=10**6))),
        "expressions": (expressions, (random.normal(size=10**6), random.normal(size=10**6))),
        "gather": (gather, (random.normal(size=8), random.integers(0, 8, 10**6), random.normal(size=10**6))),
    }


def wall_time(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def estimated_time(call: Call) -> float:
    own, everyone = time.thread_time(), time.process_time()
    call()
    own, everyone = time.thread_time() - own, time.process_time() - everyone
    return own + (everyone - own) / int(numba.get_num_threads())


def best_times(calls: list[Call], threads: int, clock: Callable[[Call], float]) -> list[float]:
    """Of each call on one thread and on `threads`, interleaved."""
    runs = [(call, count) for call in calls for count in (1, threads)]
    best = [math.inf] * len(runs)
    for _ in range(ROUNDS):
        for position, (call, count) in enumerate(runs):
            numba.set_num_threads(count)
            stop = time.perf_counter() + SECONDS_PER_ROUND
            while time.perf_counter() < stop:
                best[position] = min(best[position], clock(call))
    return best


def main() -> None:
    known = workloads(np.random.default_rng(0))
    parser = argparse.ArgumentParser(prog="python -m bench.threads", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(known)}; default: all")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu", action="store_true", help="estimate the times from CPU time")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(known):
        parser.error(f"unknown workload {', '.join(sorted(unknown))}")
    numba.set_num_threads(options.threads)
    if options.cpu and numba.threading_layer() != "workqueue":
        parser.error("--cpu needs NUMBA_THREADING_LAYER=workqueue")
    print(f"{numba.threading_layer()}, milliseconds on 1 and {options.threads} threads")
    print(f"{'':12}{'function':>18}{'gain':>7}{'gradient':>18}{'gain':>7}{'kept':>7}")
    for name in options.workloads or known:
        function, arguments = known[name]
        calls: list[Call] = [partial(function, *arguments), partial(irad.grad(function), *arguments)]
        numba.set_num_threads(options.threads)
        threaded = calls[1]()
        numba.set_num_threads(1)
        np.testing.assert_allclose(threaded, calls[1](), rtol=0, atol=1e-10 * np.abs(threaded).max())
        times = best_times(calls, options.threads, estimated_time if options.cpu else wall_time)
        gains = times[0] / times[1], times[2] / times[3]
        columns = [f"{1e3 * times[2 * n]:9.2f}{1e3 * times[2 * n + 1]:9.2f}{gains[n]:7.2f}" for n in range(2)]
        print(f"{name:12}{''.join(columns)}{gains[1] / gains[0]:7.0%}", flush=True)


if __name__ == "__main__":
    main()

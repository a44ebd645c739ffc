"""What a driver costs beyond its kernels: `python -m bench.drivers`. Times are CPU times."""

import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

import irad


@njit
def diffuse(new: Any, old: Any, k: Any) -> None:
    for i in range(1, old.size - 1):
        new[i] = old[i] + k[i] * (old[i - 1] - 2 * old[i] + old[i + 1])


@njit
def react(new: Any, old: Any, k: Any) -> None:
    for i in range(old.size):
        new[i] = old[i] + 0.01 * np.sin(k[i] * old[i]) * np.exp(-old[i])


@njit
def attract(new: Any, old: Any, k: Any) -> None:
    for i in range(old.size):
        pull = 0.0
        for j in range(old.size):
            gap = old[j] - old[i]
            pull += k[j] * gap / np.sqrt(gap * gap + 0.1)
        new[i] = old[i] + 1e-4 * pull


def simulation(step: Any) -> Callable[..., Any]:
    def simulate(k: Any, steps: int) -> Any:
        old, new = np.linspace(0, 1, k.size) ** 2, np.zeros(k.size)
        for _ in range(steps):
            step(new, old, k)
            old, new = new, old
        return (old * old).sum()

    return simulate


def seconds(function: Callable[..., Any], *args: Any) -> float:
    times = []
    for _ in range(6):  # the first compiles
        start = time.process_time()
        function(*args)
        times.append(time.process_time() - start)
    return min(times)


def peak_bytes(function: Callable[..., Any], *args: Any) -> int:
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    simulate, k = simulation(diffuse), np.full(8, 0.2)
    gradient = irad.grad(irad.driver(simulate))
    added = seconds(gradient, k, 1000) - seconds(simulate, k, 1000)
    print(f"1,000 small calls: {added * 1e3:.1f} microseconds more a call, for both sweeps")
    for step, size, steps in ((diffuse, 100_000, 200), (react, 20_000, 100), (attract, 600, 30)):
        simulate, k = simulation(step), np.full(size, 0.2)
        driven, whole = (seconds(irad.grad(mark(simulate)), k, steps) for mark in (irad.driver, njit))
        print(f"{step.__name__}: {driven * 1e3:.0f} ms, {driven / whole:.2f} times the gradient of one @njit")
    short, long = (peak_bytes(gradient, np.full(1000, 0.2), steps) for steps in (100, 1000))
    print(f"Python's and NumPy's memory at ten times the steps: {long / short:.1f} times")


if __name__ == "__main__":
    main()

"""What a driver costs beyond its kernels: `python -m bench.drivers`. Times are CPU times."""

import tracemalloc
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numba import njit

import irad

from .measure import best_times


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


@njit
def advected(old: Any, k: Any) -> Any:
    new = np.empty_like(old)
    new[0] = old[0]
    for i in range(1, old.size):
        new[i] = old[i] - k[i] * old[i] * (old[i] - old[i - 1])
    return new


@njit
def burn(new: Any, old: Any, k: Any) -> None:
    flux = k * old * old
    slope = flux[1:] - flux[:-1]
    new[1:] = old[1:] - 0.5 * slope / (1 + slope * slope)


@njit
def propagate(earlier: Any, now: Any, k: Any) -> None:
    for i in range(1, now.shape[0] - 1):
        for j in range(1, now.shape[1] - 1):
            around = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
            earlier[i, j] = 2 * now[i, j] - earlier[i, j] + k[i, j] * (around - 4 * now[i, j])


@njit
def leap(x: Any, v: Any, mass: Any) -> None:
    for i in range(mass.size):
        ax = ay = az = 0.0
        for j in range(mass.size):
            dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
            square = dx * dx + dy * dy + dz * dz + 0.01
            pull = mass[j] / (square * np.sqrt(square))
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        v[i, 0] += 1e-4 * ax
        v[i, 1] += 1e-4 * ay
        v[i, 2] += 1e-4 * az
    x += 1e-2 * v


def swapping(step: Any) -> Callable[..., Any]:
    def simulate(k: Any, steps: int) -> Any:
        old, new = np.linspace(0, 1, k.size).reshape(k.shape) ** 2, np.zeros(k.shape)
        for _ in range(steps):
            step(new, old, k)
            old, new = new, old
        return (old * old).sum()

    return simulate


def returning(k: Any, steps: int) -> Any:
    u = np.linspace(0, 1, k.size) ** 2
    for _ in range(steps):
        u = advected(u, k)
    return (u * u).sum()


def orbiting(mass: Any, steps: int) -> Any:
    x, v = np.sin(np.arange(3.0 * mass.size) ** 2).reshape(mass.size, 3), np.zeros((mass.size, 3))
    for _ in range(steps):
        leap(x, v, mass)
    return (x * x).sum()


LARGE = {
    "stencil": (swapping(diffuse), (100_000,), 200),
    "wave in 2D": (swapping(propagate), (300, 300), 200),
    "stencil that returns": (returning, (100_000,), 200),
    "array expressions": (swapping(burn), (50_000,), 100),
    "sin and exp": (swapping(react), (20_000,), 100),
    "all pairs": (swapping(attract), (600,), 30),
    "N bodies in place": (orbiting, (500,), 30),
}


def seconds(functions: Sequence[Callable[..., Any]], *args: Any) -> list[float]:
    calls = {str(number): partial(function, *args) for number, function in enumerate(functions)}
    for call in calls.values():
        call()  # compiles
    return list(best_times(calls).values())


def kept_bytes(program: Callable[..., Any], *args: Any) -> Counter[str]:
    """By reason."""
    return sum((Counter(line.taped) for line in irad.explain(irad.driver(program), *args).lines), Counter())


def peak_bytes(function: Callable[..., Any], *args: Any) -> int:
    """Those of Python, NumPy and Numba, which leaves out the tapes of compiled functions."""
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def time_small_calls() -> None:
    for name, program in (("write", swapping(diffuse)), ("return", returning)):
        driven, plain = seconds([irad.grad(irad.driver(program)), program], np.full(8, 0.2), 1000)
        print(f"1,000 small calls that {name} an array: {(driven - plain) * 1e3:.1f} microseconds more a call")


def time_large_calls() -> None:
    """`grad` of one @njit shows no value, so it may use vector math where a driver has to compute bit for bit."""
    print(f"{'':22}{'driver, ms':>12}{'/ value_and_grad':>18}{'/ grad':>8} of one @njit")
    for name, (program, shape, steps) in LARGE.items():
        whole = njit(program)
        derivatives = irad.value_and_grad(irad.driver(program)), irad.value_and_grad(whole), irad.grad(whole)
        driven, both, gradient = seconds(derivatives, np.full(shape, 0.2), steps)
        print(f"{name:22}{driven * 1e3:12.0f}{driven / both:18.2f}{driven / gradient:8.2f}")


def measure_memory() -> None:
    program, k = swapping(diffuse), np.full(1000, 0.2)
    short, long = (peak_bytes(irad.grad(irad.driver(program)), k, steps) for steps in (100, 1000))
    print(f"peak memory at ten times the steps: {long / short:.1f} times")
    few, many = (kept_bytes(program, k, steps) for steps in (100, 1000))
    for reason in many:
        print(f"  {reason}: {few[reason] / k.nbytes:.1f} and {many[reason] / k.nbytes:.1f} times the size of an array")


if __name__ == "__main__":
    time_small_calls()
    time_large_calls()
    measure_memory()

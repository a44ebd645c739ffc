"""Time `vjp` with one pullback against `grad`, where the cost of a call counts: python -m bench.pullbacks"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import njit

import irad

from .measure import best_times
from .one_core import use_one_core
from .workload import Array

SIZE = 200
CALLS = 2000
MOST_GRADIENTS = 10


@njit
def rosenbrock(x: Array) -> float:
    total = 0.0
    for i in range(x.size - 1):
        total += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


def repeat(call: Callable[[], Any]) -> None:
    for _ in range(CALLS):
        call()


def main() -> None:
    use_one_core()
    x, gradient, record = np.linspace(-1, 1, SIZE), irad.grad(rosenbrock), irad.vjp(rosenbrock)
    compiled = njit(lambda x: record(x)[1](1.0))
    calls: dict[str, Callable[[], Any]] = {
        "grad": lambda: gradient(x),
        "vjp": lambda: record(x)[1](1.0),
        "compiled vjp": lambda: compiled(x),
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), gradient(x))
    seconds = best_times({name: partial(repeat, call) for name, call in calls.items()})
    for name, total in seconds.items():
        print(f"{name:14}{1e6 * total / CALLS:6.1f} µs {total / seconds['grad']:5.1f} gradients")
    if seconds["vjp"] > MOST_GRADIENTS * seconds["grad"]:
        raise SystemExit(f"vjp with one pullback takes more than {MOST_GRADIENTS} gradients")


if __name__ == "__main__":
    main()

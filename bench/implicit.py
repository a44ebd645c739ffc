"""What the gradient through a `defroot` linear solve costs, in solves and in memory."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import njit

import irad

SIZE = 200_000
MOST_SOLVES = 2.5


@njit
def apply(diagonal: Any, x: Any) -> Any:
    y = diagonal * x
    y[1:] -= 0.25 * x[:-1]
    y[:-1] -= 0.25 * x[1:]
    return y


@njit
def conjugate_gradients(diagonal: Any, b: Any, x: Any) -> int:
    """Improves `x` in place, and returns the number of iterations."""
    residual = b - apply(diagonal, x)
    direction = residual.copy()
    square = residual @ residual
    target = 1e-26 * (b @ b)
    iterations = 0
    while square > target:
        image = apply(diagonal, direction)
        step = square / (direction @ image)
        x += step * direction
        residual -= step * image
        previous, square = square, residual @ residual
        direction = residual + square / previous * direction
        iterations += 1
    return iterations


@irad.defroot(conjugate_gradients, out="x", symmetric=True)
def _(diagonal: Any, b: Any, x: Any, result: Any) -> Any:
    _, answer = result
    return apply(diagonal, answer) - b


@irad.grad_jit(wrt=("diagonal", "b"))
def misfit(diagonal: Any, b: Any) -> float:
    x = np.zeros(b.size)
    conjugate_gradients(diagonal, b, x)
    return float(((x - 1) ** 2).sum())


def seconds(diagonal: Any, b: Any) -> Any:
    """Of the solve and of the gradient. The matrix changes between calls, as in a fit, so nothing stored serves."""
    times = np.empty((7, 2))
    for row in times:
        diagonal *= 1 + 1e-9
        for column, function in enumerate((misfit, misfit.grad)):
            start = time.process_time()
            function(diagonal, b)
            row[column] = time.process_time() - start
    return np.median(times, axis=0)


def peak_megabytes(call: Callable[[], object]) -> float:
    """Of NumPy's and Numba's arrays. The tape is not among them, and `explain` shows that no iteration adds to it."""
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    random = np.random.default_rng(0)
    b = random.standard_normal(SIZE)
    print(f"{SIZE:,} unknowns. The gradient should cost at most {MOST_SOLVES} solves.")
    print("Its memory has two levels: that of an iteration, and that of the factors that replace a slow one.")
    print(f"{'iterations':>10} {'solve, ms':>10} {'gradient':>10} {'peak, MB':>10}")
    for least in (1.0, 0.6, 0.52, 0.502):
        diagonal = least * random.uniform(1, 1.001, SIZE)
        iterations = conjugate_gradients(diagonal, b, np.zeros(SIZE))
        misfit.grad(diagonal, b)
        solve, gradient = seconds(diagonal, b)
        peak = peak_megabytes(partial(misfit.grad, 1.000001 * diagonal, b))
        print(f"{iterations:10} {1e3 * solve:10.1f} {gradient / solve:9.2f}x {peak:10.1f}")


if __name__ == "__main__":
    main()

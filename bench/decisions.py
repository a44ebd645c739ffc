"""What the check of a suspect loop adds to its gradient: `python -m bench.decisions`. It fails above 60%.

Each loop is right along its path here, so `follow_path=True` gives the same gradient without the check.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import njit

import irad

from .measure import best_times
from .workload import Array

MOST = 1.6


@njit
def kepler(mean_anomalies: Array) -> float:
    """Newton's method, once for each entry."""
    total = 0.0
    for mean in mean_anomalies:
        angle = mean
        while abs(angle - 0.3 * math.sin(angle) - mean) > 1e-12:
            angle -= (angle - 0.3 * math.sin(angle) - mean) / (1 - 0.3 * math.cos(angle))
        total += angle
    return total


@njit
def series(xs: Array) -> float:
    total = 0.0
    for x in xs:
        term, k = 1.0, 0
        while abs(term) > 1e-17:
            k += 1
            term *= x / k
            total += term
    return total


@njit
def jacobi(source: Array) -> float:
    u, new = np.zeros_like(source), np.zeros_like(source)
    change = 1.0
    while change > 1e-10:
        change = 0.0
        for i in range(1, source.size - 1):
            new[i] = (source[i] + u[i - 1] + u[i + 1]) / 2.5
            change += (new[i] - u[i]) ** 2
        change = math.sqrt(change)
        u, new = new, u
    return float(u @ u)


@njit
def conjugate_gradients(source: Array) -> float:
    x, r, p, q = np.zeros_like(source), source.copy(), source.copy(), np.zeros_like(source)
    size = r @ r
    while size > 1e-20:
        q[0], q[-1] = 2.1 * p[0] - p[1], 2.1 * p[-1] - p[-2]
        for i in range(1, p.size - 1):
            q[i] = 2.1 * p[i] - p[i - 1] - p[i + 1]
        step = size / (p @ q)
        for i in range(p.size):
            x[i] += step * p[i]
            r[i] -= step * q[i]
        size, before = r @ r, size
        for i in range(p.size):
            p[i] = r[i] + size / before * p[i]
    return float(x @ x)


def main() -> None:
    data = np.random.default_rng(0).uniform(0.1, 2.0, 5_000)  # few enough for BLAS to start no threads
    functions: list[Callable[..., Any]] = [kepler, series, jacobi, conjugate_gradients]
    ratios = []
    print(f"{'':20} {'path':>9} {'checked':>9} {'ratio':>6}")
    for function in functions:
        path, checked = (partial(irad.grad(function, follow_path=each), data) for each in (True, False))
        np.testing.assert_allclose(checked(), path(), rtol=1e-7, atol=1e-7)
        times = best_times({"path": path, "checked": checked})
        ratios.append(times["checked"] / times["path"])
        print(
            f"{function.__name__:20} {1e3 * times['path']:6.2f} ms {1e3 * times['checked']:6.2f} ms {ratios[-1]:6.2f}"
        )
    sys.exit(max(ratios) > MOST)


if __name__ == "__main__":
    main()

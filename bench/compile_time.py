"""How compile time grows with a long function and with a wide tree of calls: python -m bench.compile_time"""

import math
import time
from typing import Any

import numpy as np
from numba import njit

import irad

from .measure import warm_up

STATEMENTS = (
    "x[{i}] = math.sin(x[{j}] * s) + 0.5 * x[{i}]",
    "s += x[{i}] / (2 + x[{j}] ** 2)",
    "if x[{j}] > s: s = 0.9 * s + x[{i}]",
    "for k in range(x.size): s += 0.01 * x[k] * x[{i}]",
)


def long_function(lines: int) -> Any:
    body = "".join(f"    {STATEMENTS[n % 4].format(i=n % 7, j=n % 5)}\n" for n in range(lines))
    exec(f"def f(x):\n    x, s = x.copy(), 0.5\n{body}    return s", namespace := {"math": math})
    return njit(namespace["f"])


def call_tree(count: int, root: int = 0) -> Any:
    """Each function calls each of its two children twice."""
    if root >= count:
        return njit(lambda x: x[0] * x[1])
    left, right = call_tree(count, 2 * root + 1), call_tree(count, 2 * root + 2)

    @njit
    def node(x: Any) -> Any:
        total = 0.0
        for i in range(x.size):
            total += math.sin(x[i] * root)
        return total + math.tanh(left(x) * right(x[1:]) + left(x[1:]) * right(x))

    return node


def main() -> None:
    warm_up()
    for label, build, sizes in (
        ("lines", long_function, (250, 500, 1000, 2000)),
        ("functions", call_tree, (25, 50, 100, 200)),
    ):
        for size in sizes:
            function, x, start = (
                build(size if label == "lines" else size // 2),
                np.linspace(0.1, 0.9, 20),
                time.process_time(),
            )
            function(x)
            compiled = time.process_time()
            irad.grad(function)(x)
            seconds = compiled - start, time.process_time() - compiled
            print(f"{size:5} {label}: function {seconds[0]:6.1f} s, gradient {seconds[1]:6.1f} s", flush=True)


if __name__ == "__main__":
    main()

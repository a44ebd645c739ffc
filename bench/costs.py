"""What a gradient costs besides its usual run time: python -m bench.costs [call cache scaling order]"""

import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from numba import njit

import irad
from irad._runtime.memory import last_tape_bytes

from .catalogue import WITH_PEERS
from .measure import best_times
from .one_core import use_one_core

FIRST_CALL = """
import sys, time
import numpy as np
import irad
from bench.catalogue import WITH_PEERS

workload = WITH_PEERS[sys.argv[1]]
arguments = workload.arguments(np.random.default_rng(0))
workload.function.enable_caching()
start = time.perf_counter()
irad.grad(workload.function)(*arguments)
print(time.perf_counter() - start)
"""


def call() -> None:
    def nanoseconds(function: Any) -> float:
        function(0.5)
        return 1e4 * min(timeit.repeat("f(0.5)", globals={"f": function}, number=10**5, repeat=9))

    cube = njit(lambda x: x * x * x)
    print(f"call from Python: function {nanoseconds(cube):.0f} ns, gradient {nanoseconds(irad.grad(cube)):.0f} ns")


def cache() -> None:
    """In new processes, so both times include Numba's own start-up."""
    with tempfile.TemporaryDirectory() as folder:
        run = partial(
            subprocess.check_output, cwd=Path(__file__).parents[1], env=os.environ | {"NUMBA_CACHE_DIR": folder}
        )
        for name in WITH_PEERS:
            cold, *warm = (float(run([sys.executable, "-c", FIRST_CALL, name])) for _ in range(4))
            print(f"first gradient of {name}: {cold:.2f} s cold, {min(warm):.2f} s from the disk cache", flush=True)


def scaling() -> None:
    for name, workload in WITH_PEERS.items():
        found = []
        for scale in (1, 10):
            arguments = workload.arguments(np.random.default_rng(0), scale)
            calls = {
                "function": partial(workload.function, *arguments),
                "gradient": partial(irad.grad(workload.function), *arguments),
            }
            last_tape_bytes()
            calls["gradient"]()
            found.append({"tape": max(last_tape_bytes(), 1), **best_times(dict(calls))})
        growth = ", ".join(f"{key} x{found[1][key] / found[0][key]:.1f}" for key in found[0])
        print(f"{name} at ten times the size: {growth}", flush=True)


def order() -> None:
    """Differentiating first still inlines, and keeps variables in registers. LLVM optimises afterwards either way."""
    gains = []
    for name, workload in WITH_PEERS.items():
        arguments, calls = workload.arguments(np.random.default_rng(0)), {}
        for disabled in ("optimize_first", ""):
            os.environ["IRAD_DISABLE"] = disabled
            calls[disabled] = partial(irad.grad(njit(workload.function.py_func)), *arguments)  # type: ignore[attr-defined]
            calls[disabled]()
        seconds = best_times(dict(calls))
        gains.append(seconds["optimize_first"] / seconds[""])
        print(f"{name}: optimising first is {gains[-1]:.1f} times as fast", flush=True)
    print(f"geometric mean {geometric_mean(gains):.1f}")


if __name__ == "__main__":
    use_one_core()
    for measurement in (call, cache, scaling, order):
        if measurement.__name__ in (sys.argv[1:] or [measurement.__name__]):
            measurement()

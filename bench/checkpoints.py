"""What `tape_limit` costs on the heat equation: `python -m bench.checkpoints [STEPS ...]`. It needs Linux.

Growth is the peak of resident memory during the first call, with no idle tape left from an earlier one. Times
are the best of several calls in a row, so they are with the memory of the call before.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import irad

from .numba_versions import heat

SIDE, LIMIT, ROUNDS = 256, "64MB", 5
REPEATS = 6  # of the function in one timing, so that it is as exposed to a slow spell as a gradient is
LONGEST_UNLIMITED = 4000  # steps, for a tape of 2 GB


def _resident(key: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(key)[1].split()[0])


def _growth(call: Callable[[], object]) -> int:
    irad.release_tapes()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _resident("VmRSS:")
    call()
    return _resident("VmHWM:") - before


def _repeated(call: Callable[[], object]) -> None:
    for _ in range(REPEATS):
        call()


def _best_times(calls: list[Callable[[], object]]) -> list[float]:
    def timed(call: Callable[[], object]) -> float:
        start = time.process_time()
        call()
        return time.process_time() - start

    return list(np.min([[timed(call) for call in calls] for _ in range(ROUNDS)], axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.checkpoints", description=__doc__)
    parser.add_argument("steps", nargs="*", type=int, default=[2000, 20_000])
    start, no_data = np.random.default_rng(0).random(SIDE * SIDE), np.zeros(1)
    functions = [heat, irad.grad(heat, tape_limit=LIMIT), irad.grad(heat)]
    for function in functions:
        function(start, no_data, (SIDE, 1))

    print(f"heat, {SIDE} x {SIDE}\n steps  tape_limit  growth MB  CPU s  x function  error")
    for steps in parser.parse_args().steps:
        calls = [partial(function, start, no_data, (SIDE, steps)) for function in functions]
        plain, *gradients = calls if steps <= LONGEST_UNLIMITED else calls[:2]
        growths = [_growth(gradient) for gradient in gradients]
        seconds = [_best_times([partial(_repeated, plain), gradient]) for gradient in gradients]
        found = gradients[0]()
        if len(gradients) > 1:
            error = f"{np.abs(found - gradients[1]()).max() / np.abs(found).max():.0e} from the unlimited gradient"
        else:
            up, down = (heat(start * (1 + step), no_data, (SIDE, steps)) for step in (1e-5, -1e-5))
            error = f"{abs((up - down) / 2e-5 / (found @ start) - 1):.0e} from a finite difference"
        for limit, growth, (base, each), note in zip((LIMIT, "None"), growths, seconds, (error, ""), strict=False):
            print(f"{steps:6}  {limit:>10}  {growth / 1e6:9.0f}  {each:5.2f}  {REPEATS * each / base:10.1f}  {note}")


if __name__ == "__main__":
    main()

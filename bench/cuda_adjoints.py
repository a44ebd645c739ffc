"""Registers of irad's adjoint kernels, and on a GPU their time, beside hand-written adjoints and NVIDIA Warp.

Each time covers the kernel and its adjoint, with the host's share, and is given in multiples of the kernel's own.
Without a GPU, the gradients are compared in the emulator at a small size, and nothing is timed.
"""

import argparse
import importlib.util
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

import irad.cuda

from .cuda_kernels import WORKLOADS
from .cuda_registers import usage

SMALL = 32
Run = Callable[[], object]


def contenders(name: str, size: int) -> dict[str, Run]:
    """Runs each once, and checks its gradients against the hand-written ones."""
    workload = WORKLOADS[name]
    hosts, shape = workload.arguments(size), (workload.grid(size), workload.block)
    seed = np.random.default_rng(1).random(hosts[0].shape, np.float32)
    arrays = list(map(irad.cuda.to_device, hosts))
    ours, manual = ([irad.cuda.to_device(each) for each in (seed, *map(np.zeros_like, hosts[1:]))] for _ in range(2))

    def kernel() -> None:
        irad.cuda.launch(workload.kernel[shape], *arrays)

    def by_hand() -> None:
        kernel()
        irad.cuda.launch(workload.by_hand[shape], *manual, *arrays[1:])

    def adjoint() -> None:
        # An adjoint clears its output's shadow, so later runs see zeros. The work is the same.
        irad.autodiff(irad.Reverse, workload.kernel[shape], *map(irad.Duplicated, arrays, ours))

    runs: dict[str, Run] = {"kernel": kernel, "by hand": by_hand, "irad": adjoint}
    readers: dict[str, Callable[[], list[Any]]] = {"irad": lambda: list(map(irad.cuda.to_host, ours[1:]))}
    if importlib.util.find_spec("warp"):
        runs["Warp"], shadows = importlib.import_module(".cuda_warp", __package__).adjoint(name, hosts, seed)
        readers["Warp"] = lambda: [shadow.numpy() for shadow in shadows]
    for run in runs.values():
        run()
    for tool, read in readers.items():
        for got, expected in zip(read(), map(irad.cuda.to_host, manual[1:]), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-3 * np.abs(expected).max(), err_msg=f"{tool} on {name}")
    return runs


def best_time(run: Run, rounds: int = 5, calls: int = 10) -> float:
    times = []
    for _ in range(rounds):
        cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        cuda.synchronize()
        times.append((time.perf_counter() - start) / calls)
    return min(times)


def print_registers(names: list[str]) -> None:
    print(f"{'registers':<18}{'kernel':>8}{'irad':>8}{'by hand':>9}{'irad spills':>13}")
    for cc in ((8, 0), (9, 0)):
        for name in names:
            kernel, adjoint, by_hand = usage(WORKLOADS[name], cc)
            counts = f"{kernel.registers:>8}{adjoint.registers:>8}{by_hand.registers:>9}{adjoint.spilled_bytes:>13}"
            print(f"sm_{cc[0]}{cc[1]} {name:<12}{counts}")


def print_times(names: list[str]) -> None:
    print(f"\n{cuda.get_current_device().name}")
    ratios: dict[str, list[float]] = {}
    for name in names:
        times = {tool: best_time(run) for tool, run in contenders(name, WORKLOADS[name].size).items()}
        alone = times.pop("kernel")
        for tool, seconds in times.items():
            ratios.setdefault(tool, []).append(seconds / alone)
        print(
            f"{name:<12}kernel {alone * 1e3:8.2f} ms",
            *(f"{tool} {each[-1]:6.2f}x" for tool, each in ratios.items()),
            sep="   ",
        )
    print(
        f"{'geometric mean':<30}",
        *(f"{tool} {statistics.geometric_mean(each):6.2f}x" for tool, each in ratios.items()),
        sep="   ",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cuda_adjoints", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}; default: all")
    names = parser.parse_args().workloads or list(WORKLOADS)
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"unknown workload {', '.join(unknown)}")
    warnings.filterwarnings("ignore", ".*Grid size")
    print_registers(names)
    if cuda.is_available():
        print_times(names)
        return
    with irad.cuda.emulator():
        for name in names:
            contenders(name, SMALL)
    print("\nThere is no GPU, so nothing was timed. In the emulator, the gradients agree with the hand-written ones.")


if __name__ == "__main__":
    main()

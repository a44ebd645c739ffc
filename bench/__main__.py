"""Time irad's gradients beside Enzyme's and JAX's: one process, one core, interleaved, best CPU time.

Every tool reuses freed memory, which favours the peers: their tapes cause no page faults.
irad's compile time is its first gradient call, with the function already compiled.
"""

import argparse
import os
import sys

SETTINGS = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:glibc.malloc.arena_max=1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
}


def use_one_core() -> None:
    # glibc reads its tunables only when a process starts.
    if any(os.environ.get(name) != value for name, value in SETTINGS.items()):
        os.execve(sys.executable, sys.orig_argv, os.environ | SETTINGS)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def main() -> None:
    use_one_core()
    # Imported late, so that the threads which libraries start inherit the one core.
    from . import peers
    from .catalogue import WORKLOADS
    from .measure import measure, warm_up
    from .report import Table

    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}; default: all")
    names = list(dict.fromkeys(parser.parse_args().workloads or WORKLOADS))
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"unknown workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")

    installed = peers.installed()
    warm_up()
    table = Table(names, [variant for peer in installed for variant in peer.variants])
    for name in names:
        table.add(name, measure(name, WORKLOADS[name], installed))
    table.summarise()


if __name__ == "__main__":
    main()

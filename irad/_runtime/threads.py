"""Connects the runtime for parallel loops to Numba's threading layer."""

import os
from functools import cache
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from .._compat.functions import launch_threads
from ..passes import threads
from ..passes.runtime import read_runtime
from .link import link_runtime, runtime_address, runtime_counter

_UNLIMITED = 1 << 40
_WORKQUEUE_GRAIN = 1_000_000  # its threads sleep between launches, and take far longer to wake


@global_compiler_lock
def load_runtime(has_parallel_loops: bool) -> None:
    """Links what a derivative calls. Only one with parallel loops starts Numba's threads."""
    runtime_address("irad_tape_open")
    if has_parallel_loops:
        _thread_runtime()


@cache
def _thread_runtime() -> Any:
    launch_threads()
    library = link_runtime("irad.threads", read_runtime(threads))
    layer, permits = numba.threading_layer(), runtime_counter("irad_thread_permits")
    # Workqueue ends the process if two launches overlap, and GNU OpenMP does so on any launch after a fork.
    permits.value = at_first = 1 if layer == "workqueue" else _UNLIMITED
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: setattr(permits, "value", 0 if layer == "omp" else at_first))
    if layer == "workqueue":
        runtime_counter("irad_thread_grain").value = _WORKQUEUE_GRAIN
    return library

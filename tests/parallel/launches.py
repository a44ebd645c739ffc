"""Counts the launches of derivatives, with even the smallest loops sent to threads."""

import ctypes
from collections import Counter
from contextlib import contextmanager

from irad._runtime.link import runtime_address, runtime_counter
from irad._runtime.threads import load_runtime

KINDS = ("disjoint", "in turns", "buffered", "atomic", "declined")


@contextmanager
def launches(grain=1):
    """A counter of each kind, which is filled in at the end."""
    load_runtime(has_parallel_loops=True)
    counts = (ctypes.c_int64 * len(KINDS)).from_address(runtime_address("irad_thread_counts"))
    setting, found, before = runtime_counter("irad_thread_grain"), Counter(), list(counts)
    usual, setting.value = setting.value, grain or setting.value
    try:
        yield found
    finally:
        setting.value = usual
        found.update({kind: new - old for kind, old, new in zip(KINDS, before, counts, strict=True) if new > old})

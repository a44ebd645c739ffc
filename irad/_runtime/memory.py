"""The memory that derivatives keep between calls."""

import ctypes
import math
import numbers
import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache

from .link import runtime_address, runtime_counter

Size = float | str

_UNITS = {"": 1, "b": 1}
_UNITS |= {f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)}
_UNITS |= {f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)}
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", re.ASCII)
_LARGEST = 1 << 60  # more than any memory holds, yet safe to add to
_other_pools: list[Callable[[], None]] = []


def parse_size(size: Size) -> int:
    """The bytes that a `tape_limit` stands for. A kB is 1000 bytes and a KiB 1024, in capitals or not."""
    expected = 'tape_limit is a number of bytes, or text such as "256MB" or "1.5GiB"'
    if isinstance(size, str):
        match = _SIZE.fullmatch(size.lower())
        if not match or match[2] not in _UNITS:
            raise ValueError(f"{expected}, not {size!r}. The units are B, kB, MB, GB, TB, KiB, MiB, GiB and TiB.")
        return min(int(Fraction(match[1]) * _UNITS[match[2]]), _LARGEST)
    if isinstance(size, bool) or not isinstance(size, numbers.Real):
        raise TypeError(f"{expected}, not a {type(size).__name__}")
    if not 0 <= size < math.inf:
        raise ValueError(f"{expected}, not {size!r}. For no limit, pass None.")
    return min(int(size), _LARGEST)


def last_tape_bytes() -> int:
    """The most that the latest call since this was last asked had on its tape, shadows aside. Zero if it had none."""
    counter = runtime_counter("irad_last_tape_bytes")
    taped, counter.value = counter.value, 0
    return taped


def close_tape(tape: int) -> None:
    _tape_closer()(tape)


@cache
def _tape_closer() -> Callable[[int], None]:
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(runtime_address("irad_tape_close"))


def on_release(empty: Callable[[], None]) -> None:
    """For another pool of memory, such as a GPU's."""
    _other_pools.append(empty)


def release_tapes() -> None:
    """Give back the memory of the tapes that no call is using."""
    ctypes.CFUNCTYPE(None)(runtime_address("irad_empty_tape_pool"))()
    for empty in _other_pools:
        empty()

# mypy: disable-error-code="untyped-decorator"
"""Checks each access against the bounds of the launch's memory, and against the accesses of other threads.

A missing atomic changes no value when threads take turns, so only this check can find it. Every cell of memory
remembers two reads, two writes and two atomics, each as a stamp: the thread, the time in its block, and the site.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import types
from numba.extending import intrinsic, register_jitable

from ...passes.gpu.host import Field, Use
from ...passes.gpu.interface import WARP
from .._views import View, merged_spans

OUT_OF_BOUNDS = -1
_SITE_BITS, _TIME_BITS, _THREAD_BITS = 15, 22, 26
MOST_THREADS = (1 << _THREAD_BITS) - 2
_STAMPS = 2 * len(Use)
# The words of the checker's state. Each region follows as its start, end, bytes to a cell, and stamps.
_REGIONS, _NOW, _BARRIER, _FIRST_THREAD, _THREADS, _MEETINGS, _HEADER = range(7)
_NUMBER, _STACK, _WRITE = int(Field.NUMBER), int(Field.STACK), int(Use.WRITE)


class Stamp(NamedTuple):
    thread: int  # in the grid
    site: int

    @classmethod
    def of(cls, word: int) -> "Stamp":
        return cls((word >> (_SITE_BITS + _TIME_BITS)) - 1, word & ((1 << _SITE_BITS) - 1))


class MemoryChecker:
    """Time advances at each barrier. `meetings` holds when each thread last met each lane of its warp at one."""

    def __init__(self, arrays: Sequence[View], shared: Sequence[View], threads: int, check_races: bool) -> None:
        self.shared, self.threads = [view for view in shared if view.size], threads
        self.meetings = np.zeros((threads, WARP), np.int64)
        self.stamps: list[Any] = []
        regions = []
        for span in [*self.shared, *merged_spans(arrays)]:
            inside = [view for view in arrays if 0 <= view.address - span.address < span.size]
            cell = min([4, *(view.dtype.alignment for view in inside)]) if inside else 1
            self.stamps.append(np.zeros((-(-span.size // cell) * check_races, _STAMPS), np.int64))
            regions += [span.address, span.address + span.size, cell, self.stamps[-1].ctypes.data * check_races]
        self.state = np.array([len(self.stamps), 0, 0, 0, threads, self.meetings.ctypes.data, *regions], np.int64)

    def start_block(self, number: int) -> None:
        self.state[[_NOW, _BARRIER, _FIRST_THREAD]] = 0, 0, number * self.threads
        self.meetings[...] = 0
        for view, stamps in zip(self.shared, self.stamps, strict=False):
            view.as_numpy()[...] = 0xFF  # NaN, in either precision
            stamps[...] = 0

    def pass_barrier(self) -> None:
        self.state[_NOW] += 1
        self.state[_BARRIER] = self.state[_NOW]

    def pass_warp_barrier(self, threads: Sequence[int]) -> None:
        self.state[_NOW] += 1
        lanes, known = np.array(threads) % WARP, self.meetings[threads].max(axis=0)
        known[lanes] = self.state[_NOW]
        self.meetings[threads] = known


@intrinsic
def _pointer(typing_context: Any, address: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.dtype)(address, dtype), emit


@register_jitable
def _is_before(stamp: int, state: Any, me: int) -> bool:
    """Whether something orders that access ahead of what the thread `me` of this block does now."""
    other = (stamp >> (_SITE_BITS + _TIME_BITS)) - 1 - state[_FIRST_THREAD]
    time = (stamp >> _SITE_BITS) & ((1 << _TIME_BITS) - 1)
    if stamp == 0 or other == me:
        return True
    if not 0 <= other < state[_THREADS]:
        return False
    met = _pointer(state[_MEETINGS], np.int64)[me * WARP + other % WARP] if other // WARP == me // WARP else 0
    return bool(time < max(state[_BARRIER], met))


@register_jitable
def _changes_nothing(address: int, size: int, bits: int) -> bool:
    contents = _pointer(address, np.uint8)
    for place in range(min(size, 8)):
        if contents[place] != (bits >> (8 * place)) & 0xFF:
            return False
    return size <= 8


@register_jitable
def _visit(stamps: Any, state: Any, me: int, mine: int, use: int, is_repeat: bool) -> int:
    """Returns a rival's stamp, or leaves its own. Threads may write one value to one place together."""
    for slot in range(_STAMPS):
        are_compatible = slot // 2 == use and (use != _WRITE or is_repeat)
        if not are_compatible and not _is_before(stamps[slot], state, me):
            return int(stamps[slot])
    latest, older = stamps[2 * use], stamps[2 * use + 1]
    from_earlier_block = older != 0 and (older >> (_SITE_BITS + _TIME_BITS)) <= state[_FIRST_THREAD]
    if not from_earlier_block and not _is_before(latest, state, me):
        stamps[2 * use + 1] = latest
    stamps[2 * use] = mine
    return 0


def _check(state: Any, record: Any, site: int, address: int, size: int, use: int, bits: int) -> int:
    if size == 0 or record[_STACK] <= address <= record[_STACK + 1] - size:
        return 0
    for region in range(_HEADER, _HEADER + 4 * state[_REGIONS], 4):
        start, end, cell, table = state[region], state[region + 1], state[region + 2], state[region + 3]
        if start <= address <= end - size:
            me, rival = record[_NUMBER], 0
            mine = (((state[_FIRST_THREAD] + me + 1) << _TIME_BITS) | state[_NOW]) << _SITE_BITS
            mine |= site & ((1 << _SITE_BITS) - 1)
            is_repeat = use == _WRITE and _changes_nothing(address, size, bits)
            index = (address - start) // cell
            while table and not rival and index * cell < address - start + size:
                rival = _visit(_pointer(table + 8 * _STAMPS * index, np.int64), state, me, mine, use, is_repeat)
                index += 1
            return rival
    return OUT_OF_BOUNDS


@cache
def checker() -> Any:
    words = types.CPointer(types.int64)
    return numba.cfunc(types.int64(words, words, *[types.int64] * 5), error_model="numpy")(_check)

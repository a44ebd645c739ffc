"""Under a `tape_limit`, what kernels overwrite is computed again rather than logged.

Each call that writes begins a segment, which also has the writes of the Python code that follows. Those cannot run
again, so their contents are kept from before and from after. Of the arrays that the calls write, only the first
contents are kept. The reverse sweep gets the later ones by running segments again from checkpoints, which it places by
Griewank's binomial rule in the room that the limit leaves. All this happens in place, as the undo log's entries do.
"""

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import NumbaPerformanceWarning

from ..._runtime.schedule import advance, repetitions, snapshots_for
from .history import Restore, UndoLog
from .ledger import Ledger
from .places import Array, Region

FEW_RUNS, _TOLERABLE_RUNS = 5, 50


@dataclass
class _Segment:
    repeat: Callable[[], object]
    firsts: list[Restore] = field(default_factory=list)
    """The contents of the arrays that no earlier call has written."""
    rewrites: bool = False
    """Whether the call also writes others."""
    undo: list[Restore] = field(default_factory=list)
    redo: list[Restore] = field(default_factory=list)


class Checkpoints:
    def __init__(self, undo_log: UndoLog, ledger: Ledger) -> None:
        self._undo_log, self._ledger = undo_log, ledger
        self._segments: list[_Segment] = []
        self._written: set[Hashable] = set()
        self._state: dict[Hashable, Array] = {}
        """The arrays that are written more than once, which are all that a checkpoint holds."""
        self._stack: list[tuple[int, list[Restore]]] = []
        self._capacity = 0

    def add(self, repeat: Callable[[], object], written: Sequence[tuple[Region, Array]]) -> int:
        """Ahead of a call that `repeat` makes again. Returns its number."""
        if self._segments:
            last = self._segments[-1]
            last.redo = [self._saved(array, index) for array, index, _ in last.undo]
        segment = _Segment(repeat)
        for region, array in written:
            self._undo_log.before_repeatable_write(region)
            key = region.address, region.shape, region.strides, region.dtype
            if key in self._written:
                self._state[key], segment.rewrites = array, True
            else:
                self._written.add(key)
                segment.firsts.append(self._saved(array, ...))
        self._segments.append(segment)
        self._undo_log.recent = segment.undo
        return len(self._segments) - 1

    def rewind(self, number: int) -> None:
        """From memory as that call has left it, to memory as it found it. The numbers of a sweep descend."""
        if not self._segments[number].rewrites:
            _apply(reversed(self._segments[number].firsts))
            return
        while self._stack[-1][0] > number:
            self._stack.pop()
        start = self._stack[-1][0]
        for segment in reversed(self._segments[start : number + 1]):
            _apply(reversed([*segment.firsts, *segment.undo]))
        _apply(self._stack[-1][1])
        while start < number:
            stop = start + advance(number + 1 - start, 1 + self._capacity - len(self._stack))
            for segment in self._segments[start:stop]:
                segment.repeat()
                _apply(segment.redo)
            if stop < number:
                self._stack.append((stop, copies_of(self._state.values())))
            start = stop

    @contextmanager
    def sweeping(self) -> Iterator[None]:
        """The first checkpoint takes no room, as the first contents and the undo log lead back to it."""
        if size := sum(array.nbytes for array in self._state.values()):
            assert self._ledger.limit is not None
            room = max(self._ledger.limit - self._ledger.total, 0)
            self._capacity = 1 + room // size
            warn_if_slow(len(self._segments), self._ledger.total, size, room, stacklevel=9)
        self._stack = [(0, [])]
        try:
            yield
        finally:
            self._stack = []

    def close(self) -> None:
        self._segments.clear()
        self._state.clear()

    def _saved(self, array: Array, index: Any) -> Restore:
        contents = np.array(array[index])
        self._ledger.count(contents.nbytes, "contents from which kernels run again")
        return Restore((array, index, contents))


def warn_if_slow(steps: int, first: int, checkpoint: int, room: int, stacklevel: int) -> None:
    """In bytes: what is kept in any case, a further checkpoint, and the room for those."""
    if checkpoint and (runs := repetitions(steps, 1 + room // checkpoint)) > _TOLERABLE_RUNS:
        enough = first + checkpoint * (snapshots_for(steps, FEW_RUNS) - 1)
        message = f"within its tape_limit, this tape runs each step up to {runs:,} times again"
        warning = NumbaPerformanceWarning(f"{message}; tape_limit={enough} makes that {FEW_RUNS}")
        warnings.warn(warning, stacklevel=stacklevel)


def copies_of(arrays: Iterable[Array]) -> list[Restore]:
    return [Restore((array, ..., array.copy("K"))) for array in arrays]


def _apply(entries: Iterable[Restore]) -> None:
    for entry in entries:
        entry.pull()

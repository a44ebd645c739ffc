"""The contents that steps read again on the way back.

A large array is not copied, but pinned. Whatever then overwrites part of it first logs that part, and the reverse sweep
puts it back in place as it passes the entry. So memory grows with what is overwritten, and native tapes may hold
addresses. When the sweep ends, every array has the contents that it had before.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .ledger import Ledger
from .places import Array, Buffer, Region
from .pool import Arena
from .steps import Step

SMALL = 2048
"""The bytes up to which a copy is cheaper than a pin."""
_EVERYWHERE = 0, 1 << 64
"""The pin of memory that a checkpoint may take back in time, and so has to bring forward again."""


def own_view(region: Region, array: Array) -> Array:
    """The array as it is now, since its shape can be assigned."""
    if region.view is None:
        region.view = np.ndarray.view(array, np.ndarray)
    return region.view


class Restore(tuple[Array, Any, Any], Step):
    """An array, an index and the contents there. As a tuple, it is made without running any Python."""

    __slots__ = ()

    def pull(self) -> None:
        array, index, contents = self
        array[index] = contents


class UndoLog:
    """It puts its entries among the `steps`."""

    def __init__(self, steps: deque[Step], ledger: Ledger) -> None:
        self._steps, self._ledger = steps, ledger
        self._owners: dict[Buffer, Array | None] = {}
        self._arena = Arena()
        self._copies: list[Array] = []
        self._overwritten: set[Buffer] = set()
        self._final: dict[Buffer, Array] = {}
        self.recent: list[Restore] | None = None
        """Once there are checkpoints, the entries since the last call that can run again."""

    def pin(self, region: Region) -> None:
        buffer = region.buffer
        buffer.is_fleeting = False
        buffer.readers += 1
        if buffer.pinned is not None:
            start, end = buffer.pinned
            if region.start < start or region.end > end:
                buffer.pinned = min(start, region.start), max(end, region.end)
            return
        buffer.pinned = region.extent
        if buffer not in self._owners:
            self.hold(buffer)

    def lend(self, region: Region, array: Array, may_copy: bool) -> Array:
        """The array, or a copy, for a native tape to read again.

        One that is overwritten or freed after a single use, as a time step's is, is copied at once. That saves copying
        it back, or the fresh pages that each of its successors would need.
        """
        buffer = region.buffer
        if not (buffer.is_fleeting and may_copy and array.flags.forc):
            self.pin(region)
            return array
        buffer.is_fleeting, buffer.readers = False, 1
        self._copies.append(copy := array.copy("A") if array.nbytes <= SMALL else self._arena.copy(array))
        if self._ledger.is_open:
            self._ledger.count(copy.nbytes, "contents that do not last")
        return copy

    def hold(self, buffer: Buffer) -> None:
        """Keeps it alive."""
        if buffer not in self._owners:
            self._owners[buffer] = buffer.owner()
            self._ledger.count(buffer.end - buffer.start, "arrays that are held, not copied")

    def before_write(self, region: Region, array: Array, index: Any = ..., earlier: Array | None = None) -> None:
        """Logs `array[index]` if a step needs it. Or after the write, given a copy of all the `earlier` contents."""
        buffer = region.buffer
        if buffer.on_write:
            buffer.on_write(region)
        if index is ... and 2 * (region.end - region.start) > buffer.end - buffer.start and buffer.readers:
            buffer.is_fleeting, buffer.readers = buffer.readers == 1, 0
        pinned = buffer.pinned
        if pinned is None or region.start >= pinned[1] or region.end <= pinned[0]:
            return
        self._overwritten.add(buffer)
        view = own_view(region, array) if region.view is None else region.view
        if index is not ...:
            earlier = np.array(view[index])
        else:
            if region.is_dense and region.start <= pinned[0] and pinned[1] <= region.end:
                buffer.pinned = None
            if earlier is None:
                earlier = view.copy() if view.nbytes <= SMALL else self._arena.copy(view)
        self._steps.append(restore := Restore((view, index, earlier)))
        if self.recent is not None:
            self.recent.append(restore)
            buffer.pinned = _EVERYWHERE
        if self._ledger.is_open:
            self._ledger.count(earlier.nbytes, "contents that are overwritten")

    def before_repeatable_write(self, region: Region) -> None:
        """It is not logged, but every other write to that buffer will be."""
        buffer = region.buffer
        if buffer.on_write:
            buffer.on_write(region)
        self.pin(region)
        buffer.pinned = _EVERYWHERE
        self._overwritten.add(buffer)

    def close(self) -> None:
        self._arena, self.recent = Arena(), None
        for table in (self._owners, self._copies, self._overwritten, self._final):
            table.clear()

    def seal(self) -> None:
        """For a tape that outlives the call, after which anyone may write."""
        self._final = {buffer: buffer.contents().copy() for buffer in self._owners if buffer.end > buffer.start}

    @contextmanager
    def rewinding(self) -> Iterator[None]:
        changed = {buffer for buffer, final in self._final.items() if not np.array_equal(buffer.contents(), final)}
        present = {buffer: buffer.contents().copy() for buffer in changed | self._overwritten}
        try:
            for buffer in changed:
                buffer.contents()[:] = self._final[buffer]
            yield
        finally:
            for buffer, contents in present.items():
                buffer.contents()[:] = contents

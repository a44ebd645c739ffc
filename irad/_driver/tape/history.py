"""The contents that steps read again on the way back.

A large array is not copied, but pinned. Whatever then overwrites part of it first logs that part, and the reverse sweep
puts it back in place as it passes the entry. So memory grows with what is overwritten, and native tapes may hold
addresses. When the sweep ends, every array has the contents that it had before.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .places import Array, Buffer, Region
from .pool import Arena
from .steps import Step

SMALL = 2048
"""The bytes up to which a copy is cheaper than a pin."""


class Restore(Step):
    __slots__ = ("array", "contents", "index")

    def __init__(self, array: Array, index: Any, contents: Any) -> None:
        self.array, self.index, self.contents = array, index, contents

    def pull(self) -> None:
        self.array[self.index] = self.contents


class UndoLog:
    def __init__(self) -> None:
        self._owners: dict[Buffer, Array | None] = {}
        self._arena = Arena()
        self._overwritten: set[Buffer] = set()
        self._final: dict[Buffer, Array] = {}

    def pin(self, region: Region) -> int:
        """Returns the bytes that it newly keeps alive."""
        buffer = region.buffer
        if buffer.pinned is not None:
            start, end = buffer.pinned
            if region.start < start or region.end > end:
                buffer.pinned = min(start, region.start), max(end, region.end)
            return 0
        buffer.pinned = region.start, region.end
        if buffer in self._owners:
            return 0
        self._owners[buffer] = buffer.owner()
        return buffer.end - buffer.start

    def entry(self, region: Region, array: Array, index: Any, earlier: Array | None) -> Restore | None:
        """For a write to `array[index]`, if a step needs it. Without the `earlier` contents, they are still there."""
        buffer, pinned = region.buffer, region.buffer.pinned
        if pinned is None or region.start >= pinned[1] or region.end <= pinned[0]:
            return None
        self._overwritten.add(buffer)
        view = np.ndarray.view(array, np.ndarray)  # of its own, since a shape can be assigned
        if index is not ...:
            return Restore(view, index, np.array(view[index]))
        if region.is_dense and region.start <= pinned[0] and pinned[1] <= region.end:
            buffer.pinned = None
        return Restore(view, ..., self._arena.copy(view) if earlier is None else earlier)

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

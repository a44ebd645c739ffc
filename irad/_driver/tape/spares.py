"""The shadows of native allocations that have ended, which later kernel calls use again.

As within one derivative, lifetimes stay disjoint when time is reversed, and the reverse of an allocation leaves its
shadow zero. A call lists the shadows of its temporaries by itself. Those of its results are added here.
"""

import ctypes
import sys
from collections import deque
from collections.abc import Hashable

from ...passes.runtime.layout import BLOCK_HEADER, Block
from .history import SMALL
from .memory import HostMemory
from .places import Array, Region

_MOST_WATCHED = 16


class _Result:
    def __init__(self, region: Region, array: Array, source: Hashable) -> None:
        self.region, self.source, self._allocation = region, source, array.base
        self._references = sys.getrefcount(self._allocation)

    def has_ended(self) -> bool:
        """Whether the array is gone, and neither Python nor compiled code has another on its memory."""
        is_last = self.region.array() is None and sys.getrefcount(self._allocation) < self._references
        return is_last and getattr(self._allocation, "refcount", None) == 1


class SpareShadows:
    def __init__(self, memory: HostMemory) -> None:
        self._memory = memory
        self.first = 0
        """The address of the first block of their list. It lies in a native tape, which a step has to hold."""
        self.results: deque[_Result] = deque(maxlen=_MOST_WATCHED)
        self._were_fleeting: dict[Hashable, bool] = {}

    def watch(self, region: Region, array: Array, source: Hashable) -> None:
        """For a result that the memory has adopted. It is expected to last as long as the last one from its source."""
        if array.nbytes > SMALL and hasattr(array.base, "refcount"):
            self.results.append(_Result(region, array, source))
            region.buffer.is_fleeting = self._were_fleeting.get(source, False)

    def collect(self) -> None:
        for result in [each for each in self.results if each.has_ended()]:
            self.results.remove(result)
            buffer = result.region.buffer
            self._were_fleeting[result.source] = buffer.readers == 1
            block = buffer.start + buffer.shadow_offset - BLOCK_HEADER
            ctypes.c_size_t.from_address(block + Block.NEXT.offset).value = self.first
            self.first = block
            self._memory.release(buffer)

"""Keeps freed device memory for the next launch, since the driver waits for the whole GPU when it frees any."""

import threading
import weakref
from collections import defaultdict
from typing import Any

from numba.cuda.cudadrv import driver

from ..._runtime.memory import on_release
from .._views import View

_MOST_IDLE_BYTES = 1 << 30
_SMALLEST = 512


class _Lease:
    """The owner of a view. Its memory goes back to the pool when the last view does."""

    def __init__(self, memory: Any) -> None:
        self.memory = memory


class Pool:
    """A block is reused only on the stream that had it, where earlier work is sure to come first."""

    def __init__(self) -> None:
        self._idle: dict[tuple[int, int, int], list[Any]] = defaultdict(list)  # by device, stream and size
        self._idle_bytes = 0
        self._lock = threading.RLock()  # a lease may end, in a collection, while this thread holds it

    def allocate(self, context: Any, stream: int, size: int) -> View:
        key = context.device.id, stream, _rounded_up(size)
        lease = _Lease(self._take(key) or self._create(context, key[-1]))
        weakref.finalize(lease, self._give_back, key, lease.memory).atexit = False
        return View.of_bytes(lease.memory.device_ctypes_pointer.value, size, lease)

    def empty(self) -> None:
        with self._lock:
            self._idle.clear()
            self._idle_bytes = 0

    def _take(self, key: tuple[int, int, int]) -> Any:
        with self._lock:
            while self._idle[key]:
                self._idle_bytes -= key[-1]
                if _is_alive(memory := self._idle[key].pop()):
                    return memory
        return None

    def _give_back(self, key: tuple[int, int, int], memory: Any) -> None:
        with self._lock:
            if self._idle_bytes + key[-1] <= _MOST_IDLE_BYTES:
                self._idle[key].append(memory)
                self._idle_bytes += key[-1]

    def _create(self, context: Any, size: int) -> Any:
        try:
            return allocate_unpooled(context, size)
        except MemoryError:
            self.empty()
            return allocate_unpooled(context, size)


def allocate_unpooled(context: Any, size: int) -> Any:
    try:
        return context.memalloc(max(size, 1))
    except driver.CudaAPIError as error:
        if "OUT_OF_MEMORY" in str(error):
            raise MemoryError(f"the GPU has no room for {size:,} bytes") from error
        raise


def _rounded_up(size: int) -> int:
    """By at most an eighth, so that nearby sizes share their blocks."""
    step = max(_SMALLEST, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // step), 1) * step


def _is_alive(memory: Any) -> bool:
    """A reset of the context frees all its memory."""
    try:
        return bool(memory.size)
    except ReferenceError:
        return False


POOL = Pool()
on_release(POOL.empty)

"""Orders irad's work with that on other streams, by events, so that the host never waits."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from numba import cuda
from numba.cuda.cudadrv import devicearray, driver


def handle_of(stream: Any) -> int:
    return int(driver._to_core_stream(stream).handle) if stream else 0


def borrowed(handle: int) -> Any:
    """A stream for numba-cuda's functions. It does not keep the real one alive."""
    return cuda.external_stream(handle) if handle else 0


def stream_of(array: Any) -> int:
    """The handle of that on which the array's library works on it. Zero for the default one, and for the host."""
    if devicearray.is_cuda_ndarray(array):
        return handle_of(array.stream)
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):  # its interface names no stream
        return int(torch.cuda.current_stream(array.device).cuda_stream) if array.is_cuda else 0
    return int(getattr(array, "__cuda_array_interface__", {}).get("stream") or 0)


def mark(stream: int) -> Any:
    """An event after what the stream has now."""
    event = cuda.event(timing=False)
    event.record(borrowed(stream))
    return event


def order(first: int, then: int) -> None:
    """What `then` gets from now on waits for what `first` has now."""
    if first != then:
        mark(first).wait(borrowed(then))


def follow(stream: int, arrays: Iterable[Any]) -> None:
    """Ahead of work on these arrays."""
    for other in _streams_of(arrays):
        order(other, stream)


def lead(stream: int, arrays: Iterable[Any]) -> None:
    """After work on these arrays."""
    for other in _streams_of(arrays):
        order(stream, other)


class StreamOrder:
    """Puts pieces of work in one order, whichever streams they are on."""

    def __init__(self) -> None:
        self.has_left_default = False
        self._stream = 0
        self._event: Any = None

    @contextmanager
    def turn(self, stream: int) -> Iterator[None]:
        if stream != self._stream:
            (self._event or mark(self._stream)).wait(borrowed(stream))
        self.has_left_default |= bool(stream)
        self._stream, self._event = stream, None
        try:
            yield
        finally:
            if self._stream != stream:  # another turn has been taken inside this one
                (self._event or mark(self._stream)).wait(borrowed(stream))
            self._stream = stream
            self._event = mark(stream) if stream else None  # any but the default stream may be gone by the next turn


def _streams_of(arrays: Iterable[Any]) -> set[int]:
    """The default stream is left out, as in a plain launch: waiting for it would tie all other streams together."""
    return {handle for handle in map(stream_of, arrays) if handle}

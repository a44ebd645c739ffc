"""The functions of the CUDA driver that numba-cuda calls, on host memory. Each has the name that it has there."""

import ctypes
import time
from collections import Counter
from typing import Any

from .._views import View
from .allocations import require_reachable
from .streams import DEFAULT, Clock, Streams


class EmulatedDriver:
    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._events: dict[int, tuple[Clock, float]] = {}

    def cuMemcpyHtoD(self, target: Any, source: Any, size: int, stream: Any = DEFAULT) -> None:
        self._streams.run(int(stream), "a copy to the device", [], [_on_device(target, size)])
        ctypes.memmove(_address(target), _address(source), size)

    def cuMemcpyDtoH(self, target: Any, source: Any, size: int, stream: Any = DEFAULT) -> None:
        self._streams.run(int(stream), "a copy to the host", [_on_device(source, size)], [])
        self._streams.synchronize(int(stream))
        ctypes.memmove(_address(target), _address(source), size)

    def cuMemcpyDtoD(self, target: Any, source: Any, size: int, stream: Any = DEFAULT) -> None:
        self._streams.run(int(stream), "a copy", [_on_device(source, size)], [_on_device(target, size)])
        ctypes.memmove(_address(target), _address(source), size)

    def cuMemsetD8(self, target: Any, byte: int, size: int, stream: Any = DEFAULT) -> None:
        self._streams.run(int(stream), "a fill", [], [_on_device(target, size)])
        ctypes.memset(_address(target), byte, size)

    cuMemcpyHtoDAsync = cuMemcpyHtoD
    cuMemcpyDtoHAsync = cuMemcpyDtoH
    cuMemcpyDtoDAsync = cuMemcpyDtoD
    cuMemsetD8Async = cuMemsetD8

    def cuStreamSynchronize(self, stream: Any) -> None:
        self._streams.synchronize(int(stream))

    def cuCtxSynchronize(self) -> None:
        self._streams.synchronize_all()

    def cuEventRecord(self, event: Any, stream: Any) -> None:
        self._events[int(event)] = self._streams.record(int(stream)), time.perf_counter()

    def cuEventSynchronize(self, event: Any) -> None:
        self._streams.wait_on_host(self._clock_of(event))

    cuEventQuery = cuEventSynchronize

    def cuStreamWaitEvent(self, stream: Any, event: Any, flags: int) -> None:
        self._streams.wait(int(stream), self._clock_of(event))

    def cuEventElapsedTime(self, start: Any, end: Any) -> float:
        return 1000 * (self._events[int(end)][1] - self._events[int(start)][1])

    def cuProfilerStart(self) -> None:
        """There is no profiler."""

    cuProfilerStop = cuProfilerStart

    def cuDriverGetVersion(self) -> int:
        return 12090

    def _clock_of(self, event: Any) -> Clock:
        """An event that was never recorded counts as done."""
        return self._events.get(int(event), (Counter(), 0.0))[0]


def _address(pointer: Any) -> int:
    return int(getattr(pointer, "value", pointer) or 0)


def _on_device(pointer: Any, size: int) -> View:
    return require_reachable(View.of_bytes(_address(pointer), size, None))

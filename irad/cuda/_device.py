"""What irad needs of a device, and which one is in use."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import numpy as np
from numba import cuda

from .._errors import IradError
from ._compile import CompiledKernel
from ._emulator.device import Emulator
from ._numba.configuration import Configuration
from ._numba.gpu import Gpu
from ._numba.stand_in import standing_in
from ._views import Mirror, View


class Device(Protocol):
    """A device and a stream of it. Work happens in the order of these calls."""

    handle: int
    """That of the stream."""

    def view(self, array: Any) -> View | None:
        """None for a host array that the device cannot reach."""

    def as_array(self, view: View) -> Any:
        """For a launch of irad's own on this stream."""

    def export(self, view: View, like: Any = None) -> Any:
        """A result for the user. In the emulator it is a NumPy array, unless `like` is one of numba-cuda's."""

    def allocate(self, size: int) -> View:
        """Bytes with any contents. Raises `MemoryError`."""

    def upload(self, span: View) -> View:
        """A copy of some bytes of the host."""

    def download(self, span: View) -> View:
        """Waits for some bytes, and copies them to the host."""

    def copy(self, target: View, source: View) -> None: ...

    def add(self, target: View, source: View) -> None:
        """Of real numbers. The target's entries may share memory."""

    def fill(self, target: View, value: Any) -> None: ...

    def checksum(self, view: View) -> View:
        """One number on the device, so that the host need not wait."""

    def synchronize(self) -> None:
        """Waits for all streams."""

    def shared_limit(self) -> int: ...

    def launch(self, configuration: Configuration, args: Sequence[Any]) -> None:
        """A plain launch."""

    def run(
        self,
        code: CompiledKernel,
        shape: Configuration,
        slots: Sequence[np.generic],
        read: Sequence[View],
        written: Sequence[View],
    ) -> None:
        """The code touches no memory but `read` and `written`."""


_SINGLE = np.dtype(np.float32)
_emulators: list[Emulator] = []


@contextmanager
def emulator(*, check_races: bool = True, seed: int = 0) -> Iterator[None]:
    """Run numba.cuda on the host, in all threads: launches, device arrays, streams, and irad's derivatives.

    A kernel's threads take turns in a random order, which `seed` chooses. An access outside all arrays and a deadlock
    raise `EmulationError`. A data race, between threads or between streams, raises `RaceError`.
    """
    _emulators.append(chosen := Emulator(check_races, seed))
    try:
        with standing_in(chosen):
            yield
    finally:
        _emulators.remove(chosen)


def current_device(stream: Any = 0) -> Device:
    if _emulators:
        return _emulators[-1].on(stream)
    if not cuda.is_available():
        raise IradError("there is no CUDA GPU here. To run on the host, slowly, use `with irad.cuda.emulator():`.")
    return Gpu(stream)


def zeros(device: Device, span: View) -> View:
    device.fill(fresh := device.allocate(span.size), 0)
    return fresh


def duplicate(device: Device, span: View) -> View:
    device.copy(fresh := device.allocate(span.size), span)
    return fresh


def zeros_like(device: Device, view: View) -> View:
    return Mirror([view], partial(zeros, device))[view]


def widened(device: Device, halves: Mapping[int, View]) -> dict[int, View]:
    """Copies in float32 of arrays of float16, with all distances doubled, so that they overlap alike."""
    mirror = Mirror(halves.values(), lambda span: device.allocate(2 * span.size))
    singles = {}
    for key, half in halves.items():
        if half.size:
            twin = mirror.twins[mirror.span_number(half)]
            strides = tuple(2 * stride for stride in half.strides)
            singles[key] = View(2 * mirror[half].address - twin.address, half.shape, strides, _SINGLE, twin.owner)
            device.copy(singles[key], half)
    return singles


def uploaded(device: Device, array: Any) -> View:
    host = View.of_host(array)
    return Mirror([host], device.upload)[host]


def downloaded(device: Device, view: View) -> Any:
    return Mirror([view], device.download)[view].as_numpy()


def assign(device: Device, target: View, source: View) -> None:
    device.copy(target, snapshot(device, source) if target.overlaps(source) else source)


def add_floats(device: Device, target: View, source: View) -> None:
    """Where only one of them is complex, its imaginary part is left out."""
    for part, amount in zip(target.real_parts(), source.real_parts(), strict=False):
        device.add(part, amount)


def snapshot(device: Device, view: View) -> View:
    if view.is_dense:
        return Mirror([view], partial(duplicate, device))[view]
    device.copy(dense := device.allocate(view.nbytes).as_array(view.dtype, view.shape), view)
    return dense

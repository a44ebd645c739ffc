"""What irad needs of a device, and which one is in use."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol

import numpy as np
from numba import cuda

from .._errors import IradError
from ._compile import CompiledKernel
from ._emulator.device import Emulator
from ._numba.configuration import Configuration
from ._numba.gpu import Gpu
from ._views import Mirror, View


class Device(Protocol):
    """A device and a stream of it. Work happens in the order of these calls."""

    def view(self, array: Any) -> View | None:
        """None for a host array that the device cannot reach."""

    def export(self, view: View) -> Any:
        """The device's own kind of array."""

    def allocate(self, size: int) -> View:
        """Bytes with any contents. Raises `MemoryError`."""

    def upload(self, span: View) -> View:
        """A copy of some bytes of the host."""

    def download(self, span: View) -> View:
        """Waits for some bytes, and copies them to the host."""

    def copy(self, target: View, source: View) -> None: ...

    def add(self, target: View, source: View) -> None: ...

    def fill(self, target: View, value: Any) -> None: ...

    def fingerprint(self, view: View) -> int: ...

    def synchronize(self) -> None:
        """Waits for all streams."""

    def shared_limit(self) -> int: ...

    def launch(self, configuration: Configuration, args: Sequence[Any]) -> None:
        """A plain launch."""

    def run(
        self, code: CompiledKernel, shape: Configuration, slots: Sequence[np.generic], views: Sequence[View]
    ) -> None:
        """`views` is all the memory that the code may touch."""


_emulator: ContextVar[Emulator | None] = ContextVar("emulator", default=None)


@contextmanager
def emulator(*, check_races: bool = True, seed: int = 0) -> Iterator[None]:
    """Run what irad launches on the host, with NumPy arrays for device arrays.

    Threads take turns in a random order, which `seed` chooses. An access outside all arrays and a deadlock raise
    `EmulationError`, and a data race raises `RaceError`.
    """
    token = _emulator.set(Emulator(check_races, seed))
    try:
        yield
    finally:
        _emulator.reset(token)


def current_device(stream: Any = 0) -> Device:
    if (chosen := _emulator.get()) is not None:
        return chosen
    if not cuda.is_available():
        raise IradError("there is no CUDA GPU here. To run on the host, slowly, use `with irad.cuda.emulator():`.")
    return Gpu(stream)


def zeros(device: Device, span: View) -> View:
    device.fill(fresh := device.allocate(span.size), 0)
    return fresh


def duplicate(device: Device, span: View) -> View:
    device.copy(fresh := device.allocate(span.size), span)
    return fresh


def snapshot(device: Device, view: View) -> View:
    if view.is_dense:
        return Mirror([view], partial(duplicate, device))[view]
    device.copy(dense := device.allocate(view.size * view.dtype.itemsize).as_array(view.dtype, view.shape), view)
    return dense

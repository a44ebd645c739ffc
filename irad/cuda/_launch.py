"""Launches and transfers that work on a GPU and in the emulator alike."""

from typing import Any

import numpy as np

from ._device import current_device, downloaded, uploaded
from ._numba.configuration import Configuration
from ._numba.streams import borrowed, stream_of


def launch(configured: Any, *args: Any) -> None:
    """`launch(kernel[grid, block], *args)` is `kernel[grid, block](*args)`, in the emulator too."""
    configuration = Configuration.of(configured)
    current_device(configuration.stream).launch(configuration, args)


def to_device(array: Any) -> Any:
    """A copy of a host array on the device. In the emulator that is a NumPy array."""
    device = current_device()
    return device.export(uploaded(device, np.array(array)))


def to_host(array: Any) -> Any:
    """A NumPy copy of a device array."""
    device = current_device(borrowed(stream_of(array)))
    if (view := device.view(array)) is None:
        return np.array(array)
    return np.array(downloaded(device, view))

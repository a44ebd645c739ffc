"""The host memory that stands for the device's. It outlasts an emulator, as a script's global device arrays do."""

import weakref
from typing import Any

import numpy as np

from .._views import View
from .errors import EmulationError

_ALIGNMENT = 256  # as from cuMemAlloc
_live: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def allocate(size: int) -> View:
    """Its bytes are NaN in either precision."""
    block = np.full(size + _ALIGNMENT, 0xFF, np.uint8)
    adopt(block)
    return View.of_bytes(block.ctypes.data + -block.ctypes.data % _ALIGNMENT, size, block)


def adopt(array: Any) -> None:
    """Lets the device reach a host array for as long as that lives."""
    _live[id(array)] = array


def require_reachable(span: View) -> View:
    """With its owner. Reading the memory of a real GPU, or any that has been freed, would end the process."""
    if not span.size:
        return span
    for block in list(_live.values()):
        whole = View.of_host(block).span
        if 0 <= span.address - whole.address <= whole.size - span.size:
            return View.of_bytes(span.address, span.size, block)
    raise EmulationError("this device array was not made in the emulator\n\nMake it inside `irad.cuda.emulator()`.")

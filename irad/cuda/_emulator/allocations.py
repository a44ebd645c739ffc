"""The host memory that stands for the device's. It outlasts an emulator, as a script's global device arrays do."""

import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from .._views import View
from .errors import EmulationError

_ALIGNMENT = 256  # as from cuMemAlloc
_PAGE = 1 << 16
_live: dict[int, weakref.WeakValueDictionary[tuple[int, int], Any]] = defaultdict(weakref.WeakValueDictionary)
"""For each page, the arrays that lie in it, by their start and end."""


def allocate(size: int) -> View:
    """Its bytes are NaN in either precision."""
    block = np.full(size + _ALIGNMENT, 0xFF, np.uint8)
    adopt(block)
    return View.of_bytes(block.ctypes.data + -block.ctypes.data % _ALIGNMENT, size, block)


def adopt(array: Any) -> None:
    """Lets the device reach a host array for as long as that lives."""
    whole = View.of_host(array).span
    start, end = whole.address, whole.address + whole.size
    for page in range(start // _PAGE, end // _PAGE + 1):
        _live[page][start, end] = array


def require_reachable(span: View) -> View:
    """With its owner. Reading the memory of a real GPU, or any that has been freed, would end the process."""
    if not span.size:
        return span
    for (start, end), block in list(_live[span.address // _PAGE].items()):
        if start <= span.address and span.address + span.size <= end:
            return View.of_bytes(span.address, span.size, block)
    raise EmulationError("this device array was not made in the emulator\n\nMake it inside `irad.cuda.emulator()`.")

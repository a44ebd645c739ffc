"""Memory for saved contents. It is kept between runs, since new pages cost more than the copy that fills them."""

import weakref

import numpy as np

from ..._runtime.memory import on_release
from .places import Array

_BLOCK = 1 << 24
_SMALLEST = 1 << 16
"""Below this, the allocator reuses memory by itself."""
_ALIGNMENT = 64

_idle: list[Array] = []
on_release(_idle.clear)


class Arena:
    def __init__(self) -> None:
        self._blocks: list[Array] = []
        self._used = _BLOCK
        weakref.finalize(self, _keep, self._blocks).atexit = False

    def copy(self, array: Array) -> Array:
        """It is valid for as long as the arena lives."""
        size = array.nbytes
        if not _SMALLEST <= size <= _BLOCK // 4:
            return array.copy()
        if self._used + size > _BLOCK:
            self._blocks.append(_new_block())
            self._used = 0
        copy = np.ndarray(array.shape, array.dtype, self._blocks[-1], self._used, order="F" if array.flags.fnc else "C")
        copy[...] = array
        self._used += -(-size // _ALIGNMENT) * _ALIGNMENT
        return copy


def _new_block() -> Array:
    try:
        return _idle.pop()
    except IndexError:
        return np.empty(_BLOCK, np.uint8)


def _keep(blocks: list[Array]) -> None:
    """Only those of the latest tape that had any, so that one large run does not hold memory for good."""
    if blocks:
        _idle[:] = blocks

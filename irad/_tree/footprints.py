"""Finds which of many NumPy arrays share memory, without comparing every pair."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def overlapping_pairs(arrays: Sequence[Any]) -> list[tuple[int, int]]:
    """Positions `(i, j)` with `i < j`, in order. Only arrays whose ranges of addresses meet are compared."""
    bounds = {position: _bounds(array) for position, array in enumerate(arrays) if array.size}
    pairs: list[tuple[int, int]] = []
    open_ranges: list[int] = []
    for position in sorted(bounds, key=bounds.__getitem__):
        open_ranges = [other for other in open_ranges if bounds[other][1] > bounds[position][0]]
        sharing = [other for other in open_ranges if np.shares_memory(arrays[other], arrays[position])]
        pairs += [(min(other, position), max(other, position)) for other in sharing]
        open_ranges.append(position)
    return sorted(pairs)


def _bounds(array: Any) -> tuple[int, int]:
    spans = [stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True)]
    address = array.ctypes.data
    return address + sum(min(span, 0) for span in spans), address + sum(max(span, 0) for span in spans) + array.itemsize

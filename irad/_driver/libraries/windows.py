"""The parts of filters over a moving window, as formulas."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays.equivalents import constant, varies
from ..tape.places import Array

Widths = Sequence[tuple[int, int]]


def extended(array: Any, widths: Widths, mode: Any, fill: Any) -> Array:
    """`mode` is one of `np.pad`."""
    if mode != "constant":
        return np.pad(array, widths, mode)
    return np.where(np.pad(np.ones(np.shape(array), bool), widths), np.pad(array, widths), fill)


def shifts(array: Array, footprint: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    """For each position in the footprint, what lies under it as the window moves within the array."""
    counts = np.subtract(array.shape, footprint.shape) + 1
    for position in np.argwhere(footprint).tolist():
        yield tuple(position), array[tuple(slice(start, start + n) for start, n in zip(position, counts, strict=True))]


def correlated(array: Array, weights: Array) -> Any:
    """Without a conjugate, and only where the weights lie wholly within the array."""
    footprint = np.ones(weights.shape, bool) if varies(weights) else constant(weights) != 0
    return sum(weights[position] * shifted for position, shifted in shifts(array, footprint))

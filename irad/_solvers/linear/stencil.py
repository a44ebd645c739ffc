"""Recovers a matrix whose entries lie on a few diagonals, as on a grid, from about one product per diagonal.

A product with the residual's derivative costs several with a stored matrix, so this pays even for a short iteration.
Columns that are equal modulo p share a product, where p is such that no two diagonals are.
"""

from typing import Any

import numpy as np

from .system import System, Vector, random_vectors

_MOST_DIAGONALS = 32
_PLACES = (0.137, 0.379, 0.611, 0.853)
"""Of the columns that are sampled. They are far apart, and unlikely all to be at the edge of a grid."""


class Stencil:
    def __init__(self, matrix: Any, epsilon: float) -> None:
        self.matrix = matrix
        self._magnitudes = abs(matrix)
        self._tolerance = epsilon**0.8

    def predicts(self, vector: Vector, image: Vector) -> bool:
        """Whether the true product of a vector is this matrix's, in every row and to rounding."""
        bound = self._tolerance * (self._magnitudes @ np.abs(vector)) + np.finfo(float).tiny
        return bool((np.abs(image - self.matrix @ vector) <= bound).all())


def recover_stencil(system: System) -> Stencil | None:
    size = system.size
    offsets = _sampled_offsets(system)
    if not 0 < len(offsets) <= _MOST_DIAGONALS:
        return None
    try:
        from scipy.sparse import dia_array
    except ImportError:
        return None
    period = len(offsets)
    while len({offset % period for offset in offsets}) < len(offsets):
        period += 1
    diagonals = np.zeros((len(offsets), size))  # entry j of each is in column j
    indicator = np.zeros(size)
    for colour in range(period):
        indicator[colour::period] = 1.0
        sums = system.product(indicator)
        indicator[colour::period] = 0.0
        for diagonal, offset in zip(diagonals, offsets, strict=True):
            start = max(offset, 0)
            start += (colour - start) % period
            stop = min(size, size + offset)
            diagonal[start:stop:period] = sums[start - offset : stop - offset : period]
    stencil = Stencil(dia_array((diagonals, offsets), shape=(size, size)), system.epsilon)
    probe, _ = random_vectors(size)
    return stencil if stencil.predicts(probe, system.signature) else None


def _sampled_offsets(system: System) -> list[int]:
    """Column minus row, for the entries of a few columns. An entry is taken to belong to the nearest."""
    columns = (np.array(_PLACES) * system.size).astype(np.intp)
    indicator = np.zeros(system.size)
    indicator[columns] = 1.0
    rows = np.flatnonzero(system.product(indicator))
    if rows.size > _MOST_DIAGONALS * columns.size:
        return []
    return sorted({int(min(columns - row, key=abs)) for row in rows})

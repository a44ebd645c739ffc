"""Recovers a matrix whose entries lie on a few diagonals, as on a grid, from about one product per diagonal.

A product with the residual's derivative costs several with a stored matrix, so this pays even for a short iteration.
Columns that are equal modulo p share a product, where p is such that no two diagonals are.
"""

from typing import Any

import numpy as np
from numba import njit

from .system import System, Vector, random_vectors

_MOST_DIAGONALS = 32
_BLOCK = 2048
"""As many rows as stay in the cache while each diagonal adds to them."""
_PLACES = (0.137, 0.379, 0.611, 0.853)
"""Of the columns that are sampled. They are far apart, and unlikely all to be at the edge of a grid."""


class Stencil:
    """Entry j of each diagonal is in column j, and an offset is a column minus its row."""

    def __init__(self, diagonals: Vector, offsets: list[int], epsilon: float) -> None:
        self.diagonals = diagonals
        self.offsets = np.array(offsets)
        self._tolerance = epsilon**0.8

    def product(self, vector: Vector) -> Vector:
        image = np.empty(vector.size)
        _multiply(self.diagonals, self.offsets, vector, image, False)
        return image

    def predicts(self, vector: Vector, image: Vector) -> bool:
        """Whether the true product of a vector is this matrix's, in every row and to rounding."""
        error = self.product(vector)
        error -= image
        bound = np.empty(vector.size)
        _multiply(self.diagonals, self.offsets, vector, bound, True)
        bound *= self._tolerance
        bound += np.finfo(float).tiny
        return bool((np.abs(error, out=error) <= bound).all())

    def as_sparse(self) -> Any:
        from scipy.sparse import dia_array

        size = self.diagonals.shape[1]
        return dia_array((self.diagonals, self.offsets), shape=(size, size)).tocsc()


@njit(nogil=True, fastmath=False)
def _multiply(diagonals: Vector, offsets: Any, vector: Vector, image: Vector, in_magnitudes: bool) -> None:
    size = vector.size
    for first in range(0, size, _BLOCK):
        end = min(first + _BLOCK, size)
        for row in range(first, end):
            image[np.uintp(row)] = 0.0
        for index in range(offsets.size):
            offset = offsets[index]
            for row in range(max(first, -offset), min(end, size - offset)):
                column = np.uintp(row + offset)  # unsigned, so that Numba does not test it for wrapping around
                term = diagonals[index, column] * vector[column]
                image[np.uintp(row)] += abs(term) if in_magnitudes else term


def recover_stencil(system: System) -> Stencil | None:
    size = system.size
    offsets = _sampled_offsets(system)
    if not 0 < len(offsets) <= _MOST_DIAGONALS:
        return None
    period = len(offsets)
    while len({offset % period for offset in offsets}) < len(offsets):
        period += 1
    diagonals = np.zeros((len(offsets), size))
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
    stencil = Stencil(diagonals, offsets, system.epsilon)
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

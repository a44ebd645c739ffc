"""A square matrix that is known by its products, and what two of those tell about it."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._once import once

Vector: TypeAlias = NDArray[np.float64]
Product: TypeAlias = Callable[[Vector], Vector]
"""It leaves its argument alone, and returns a new array."""


@lru_cache(maxsize=2)
def random_vectors(size: int) -> tuple[Vector, Vector]:
    """The same on every run, so that derivatives are too."""
    first, second = np.random.default_rng(0).standard_normal((2, size))
    return first, second


def norm(vector: Vector) -> float:
    return float(np.sqrt(vector @ vector))


class System:
    def __init__(self, product: Product, size: int, epsilon: float, is_symmetric: bool) -> None:
        """`epsilon` is the precision of the products."""
        self.product, self.size, self.epsilon = product, size, epsilon
        self.is_said_symmetric = is_symmetric
        self._probes = random_vectors(size)
        self.signature = product(self._probes[0])
        """Two matrices that agree on it are the same, but for a chance too small to matter."""

    @once
    def _second_image(self) -> Vector:
        return self.product(self._probes[1])

    @once
    def row_norms(self) -> Vector:
        """Rough estimates."""
        return np.sqrt(self.signature**2 + self._second_image**2)

    @once
    def is_symmetric(self) -> bool:
        if self.is_said_symmetric:
            return True
        first, second = self._probes
        asymmetry = abs(second @ self.signature - first @ self._second_image)
        return bool(asymmetry <= self.epsilon**0.7 * norm(self.row_norms))

    def better_row_norms(self) -> Vector:
        """Within a small factor, so that dividing by them does not spoil a matrix whose rows are alike."""
        random = np.random.default_rng(1)
        total = np.zeros(self.size)
        for _ in range(32):
            total += np.abs(self.product(random.standard_normal(self.size)))
        return total / 32

    def as_matrix(self) -> Vector:
        columns = np.empty((self.size, self.size))
        unit = np.zeros(self.size)
        for column in range(self.size):
            unit[column] = 1.0
            columns[column] = self.product(unit)
            unit[column] = 0.0
        return columns.T

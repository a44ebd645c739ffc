"""Direct solves, of a dense matrix by NumPy and of a sparse one by SciPy's SuperLU."""

from typing import Any

import numpy as np

from ..faults import Fault, SolveError
from .system import Vector, random_vectors

_SWEEPS = 8


class Balanced:
    """diag(rows) A diag(columns), whose magnitudes sum to about one along each, by Sinkhorn's iteration.

    That takes the units out of the equations and the unknowns.
    """

    def __init__(self, matrix: Any) -> None:
        magnitudes = abs(matrix)
        transposed = magnitudes.T
        self.columns: Vector = np.ones(matrix.shape[0])
        for _ in range(_SWEEPS):
            self.rows: Vector = 1 / (magnitudes @ self.columns)
            self.columns = 1 / (transposed @ self.rows)
        if not (np.isfinite(self.rows).all() and np.isfinite(self.columns).all()):  # a row or column of zeros
            raise SolveError(Fault.SINGULAR)
        self.matrix = matrix * self.rows[:, None] * self.columns


class Factors:
    """Of a balanced matrix that is not singular at the precision `epsilon`."""

    def __init__(self, balanced: Balanced, epsilon: float) -> None:
        self.rows, self.columns = balanced.rows, balanced.columns
        try:
            self._factors = (
                _Inverse(balanced.matrix) if isinstance(balanced.matrix, np.ndarray) else _lu(balanced.matrix)
            )
        except (np.linalg.LinAlgError, RuntimeError):  # SuperLU raises the latter for a pivot of zero
            raise SolveError(Fault.SINGULAR) from None
        if not self._condition(abs(balanced.matrix)) < 1 / (4 * epsilon):
            raise SolveError(Fault.SINGULAR)

    def solve(self, rhs: Vector) -> Vector:
        """The solution in balanced units: multiplied by `columns`, it solves the original system."""
        solution: Vector = self._factors.solve(self.rows * rhs, "N")
        return solution

    def _condition(self, magnitudes: Any) -> float:
        """Estimates the spectral radius of |A^-1| |A|, the condition number under the best scaling."""
        noise, _ = random_vectors(len(self.rows))
        # Near a singular matrix these are the signs of its left null vector, so that the sums below do not cancel.
        signs = np.copysign(1.0, self._factors.solve(noise, "T"))
        vector = np.ones_like(noise)
        growths = []
        for _ in range(3):
            vector = np.abs(self._factors.solve(signs * (magnitudes @ vector), "N"))
            growths.append(vector.max())
            vector /= vector.max()
        return float(np.min(growths[1:]))


class _Inverse:
    """NumPy keeps no LU factors. This has the interface of SuperLU's."""

    def __init__(self, matrix: Vector) -> None:
        self.inverse = np.linalg.inv(matrix)

    def solve(self, rhs: Vector, trans: str) -> Vector:
        return rhs @ self.inverse if trans == "T" else self.inverse @ rhs


def _lu(matrix: Any) -> Any:
    from scipy.sparse.linalg import splu

    return splu(matrix.tocsc())


def factoring_cost(matrix: Any) -> float:
    """A rough count of the products that take as long as factoring a sparse matrix.

    The band that a breadth-first order leaves is about as wide as the largest separator, which fills in densely.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    places = np.argsort(reverse_cuthill_mckee(matrix.tocsr()))
    entries = matrix.tocoo()
    # Not the greatest distance: a few long rows widen the band, but add little fill.
    width = float(np.quantile(np.abs(places[entries.row] - places[entries.col]), 0.6))
    return width**3 / float(matrix.nnz)

"""Gaussian elimination for a few unknowns, where a call of Python would cost more than the solve."""

from typing import Any

from .._rules.library.routes import jit

_SWEEPS = 8


@jit
def eliminate(work: Any, solution: Any, epsilon: float) -> bool:
    """Overwrites a right-hand side with the solution, or returns False for a singular matrix.

    `work` has room for two matrices and two vectors, and starts with the matrix by columns. An entry counts as zero if
    it is lost in the terms that were subtracted to form it, which no scaling of rows or columns changes.
    """
    n = solution.size
    bulk = n * n
    rows = 2 * n * n
    columns = 2 * n * n + n
    for place in range(n * n):
        work[bulk + place] = abs(work[place])

    # Sinkhorn's iteration takes the units out of the choice of pivots.
    for j in range(n):
        work[columns + j] = 1.0
    for _ in range(_SWEEPS):
        for i in range(n):
            total = 0.0
            for j in range(n):
                total += work[bulk + j * n + i] * work[columns + j]
            work[rows + i] = 1 / total
        for j in range(n):
            total = 0.0
            for i in range(n):
                total += work[bulk + j * n + i] * work[rows + i]
            work[columns + j] = 1 / total

    noise = epsilon**0.8
    for k in range(n):
        pivot = -1
        largest = 0.0
        for i in range(k, n):
            size = abs(work[k * n + i])
            if size > noise * work[bulk + k * n + i] and size * work[rows + i] > largest:
                pivot = i
                largest = size * work[rows + i]
        if pivot < 0:
            return False
        for start in range(0, columns, n):  # both matrices and the rows' scales
            work[start + k], work[start + pivot] = work[start + pivot], work[start + k]
        solution[k], solution[pivot] = solution[pivot], solution[k]
        for i in range(k + 1, n):
            factor = work[k * n + i] / work[k * n + k]
            solution[i] -= factor * solution[k]
            for j in range(k + 1, n):
                term = factor * work[j * n + k]
                work[j * n + i] -= term
                work[bulk + j * n + i] += abs(term)
    for k in range(n - 1, -1, -1):
        solution[k] /= work[k * n + k]
        for i in range(k):
            solution[i] -= work[k * n + i] * solution[k]
    return True

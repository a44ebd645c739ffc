"""Krylov methods, whose memory does not grow with their iterations. SciPy has them too, but is optional.

Each starts from zero and returns its last iterate, good or not. `refine` judges that by the true residual.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numba import njit

from .system import Product, Vector, norm, random_vectors

_BASIS_FLOATS = 2**25
_SHORTEST_BASIS, _LONGEST_BASIS = 20, 500
_MOST_REFINEMENTS = 6


class Progress:
    """Says when to stop: at the target, or once `patience` products have not gained a digit."""

    def __init__(self, start: float, target: float, patience: int) -> None:
        self.target, self.patience = target, patience
        self._milestone = start
        self._waited = 0
        self.is_stuck = False

    def is_over(self, residual: float) -> bool:
        """To be called after each product."""
        self._waited += 1
        if residual <= self._milestone / 10:
            self._milestone = residual
            self._waited = 0
        self.is_stuck = self._waited > self.patience or not np.isfinite(residual)
        return self.is_stuck or residual <= self.target


Method: TypeAlias = Callable[[Product, Vector, Progress], Vector]


@njit(nogil=True, fastmath={"reassoc"})
def _combine(target: Vector, own_weight: float, other: Vector, weight: float) -> float:
    """target = own_weight * target + weight * other, in one pass where NumPy takes three. Returns its square."""
    square = 0.0
    for i in range(target.size):
        target[i] = own_weight * target[i] + weight * other[i]
        square += target[i] * target[i]
    return square


def conjugate_gradients(product: Product, rhs: Vector, progress: Progress) -> Vector:
    solution = np.zeros_like(rhs)
    residual = rhs.copy()
    direction = rhs.copy()
    square = residual @ residual
    while True:
        image = product(direction)
        step = square / (direction @ image)
        previous = square
        square = _combine(residual, 1.0, image, -step)
        _combine(solution, 1.0, direction, step)
        if progress.is_over(np.sqrt(square)):
            return solution
        _combine(direction, square / previous, residual, 1.0)


def bicgstab(product: Product, rhs: Vector, progress: Progress) -> Vector:
    solution = np.zeros_like(rhs)
    residual = rhs.copy()
    direction = rhs.copy()
    # The usual choice, `rhs` itself, breaks down at once on a triangular matrix and a unit vector.
    shadow, _ = random_vectors(rhs.size)
    overlap = shadow @ residual
    while True:
        image = product(direction)
        step = overlap / (shadow @ image)
        _combine(solution, 1.0, direction, step)
        if progress.is_over(np.sqrt(_combine(residual, 1.0, image, -step))):
            return solution
        smoothed = product(residual)
        weight = (smoothed @ residual) / (smoothed @ smoothed)
        _combine(solution, 1.0, residual, weight)
        if progress.is_over(np.sqrt(_combine(residual, 1.0, smoothed, -weight))):
            return solution
        previous = overlap
        overlap = shadow @ residual
        _combine(direction, 1.0, image, -weight)
        _combine(direction, (overlap / previous) * (step / weight), residual, 1.0)


def gmres(product: Product, rhs: Vector, progress: Progress) -> Vector:
    """Restarted. An iteration costs the most of the three, but it never breaks down."""
    length = min(rhs.size, int(np.clip(_BASIS_FLOATS // rhs.size, _SHORTEST_BASIS, _LONGEST_BASIS)))
    basis = np.empty((length + 1, rhs.size))  # rows that stay untouched cost nothing
    solution = np.zeros_like(rhs)
    residual = rhs
    while True:
        correction, is_over = _gmres_cycle(product, residual, basis, progress)
        solution += correction
        if is_over:
            return solution
        previous = residual
        residual = rhs - product(solution)
        if not norm(residual) < 0.95 * norm(previous):
            return solution


def _gmres_cycle(product: Product, rhs: Vector, basis: Vector, progress: Progress) -> tuple[Vector, bool]:
    """Arnoldi's process, with a QR factorisation of its Hessenberg matrix that grows by one rotation a step."""
    length = len(basis) - 1
    rotations, triangle = np.zeros((2, length + 1, length + 1))
    rotations[0, 0] = 1.0
    start = norm(rhs)
    basis[0] = rhs / start
    count = 0
    is_over = False
    while count < length and not is_over:
        known = basis[: count + 1]
        image = product(known[count])
        size = norm(image)
        column = np.zeros(count + 1)
        for _ in range(2):  # once leaves the basis short of orthogonal
            overlaps = known @ image
            image -= overlaps @ known
            column += overlaps
        height = norm(image)
        column = rotations[: count + 1, : count + 1] @ column
        diagonal = np.hypot(column[count], height)
        if not diagonal > 1e-15 * size:  # the matrix is singular on this subspace
            break
        rotation = np.array([[column[count], height], [-height, column[count]]]) / diagonal
        rotations[count + 1, count + 1] = 1.0
        rotations[count : count + 2] = rotation @ rotations[count : count + 2]
        column[count] = diagonal
        triangle[: count + 1, count] = column
        count += 1
        basis[count] = image / height
        is_over = progress.is_over(start * abs(rotations[count, 0]))
    weights = np.linalg.solve(triangle[:count, :count], start * rotations[:count, 0])
    return weights @ basis[:count], is_over


@dataclass(frozen=True)
class Accuracy:
    """Relative residuals."""

    target: float
    """What a method is asked for. Its own idea of the residual drifts from the true one."""
    enough: float
    tolerable: float
    """Where rounding allows no better."""

    @classmethod
    def of_residual(cls, epsilon: float) -> "Accuracy":
        return cls(epsilon**0.8, epsilon**0.7, epsilon**0.45)

    @classmethod
    def of_error(cls, epsilon: float) -> "Accuracy":
        """For a matrix near the identity, where the residual is the error itself."""
        return cls(epsilon**0.9, epsilon**0.8, epsilon**0.2)


def refine(
    methods: Sequence[Method], product: Product, rhs: Vector, accuracy: Accuracy, patience: int, start: Vector | None
) -> tuple[Vector, Vector] | None:
    """A solution and its true residual, or None. Each method in turn corrects the best so far, while that helps."""
    solution = np.zeros_like(rhs) if start is None else start
    residual = rhs if start is None else rhs - product(start)
    scale = norm(rhs)
    for method in methods:
        for _ in range(_MOST_REFINEMENTS):
            before = norm(residual)
            if before <= accuracy.enough * scale:
                return solution, residual
            progress = Progress(before, min(accuracy.target * scale, before / 100), patience)
            candidate = solution + method(product, residual, progress)
            remainder = rhs - product(candidate)
            if norm(remainder) < before:
                solution, residual = candidate, remainder
            if progress.is_stuck:
                break
            if not norm(remainder) < before / 4:
                if norm(residual) <= accuracy.tolerable * scale:
                    return solution, residual
                break
    return (solution, residual) if norm(residual) <= accuracy.enough * scale else None

"""What the rules for eigenvalues and singular values share: ties, and the phases of complex vectors.

Values that agree to rounding form a tie. Their first derivatives split it equally, as `max` does. The vectors of a tie
are arbitrary, so whatever tells its members apart is refused, and so is every second derivative.
"""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import overload

from ..routes import constant_in, defjvp, defvjp, is_traced, jit, proxy
from .faults import FREE_BASIS, FREE_PHASE, NEARLY_REPEATED, REPEATED, SMOOTH, refuse
from .gaps import check_value_gaps, tie_width, unreliable_vectors
from .matrices import epsilon, largest, like
from .undefined import expect_marks, mark


@jit
def order() -> int:
    """In a rule: 1 for a first derivative, and 2 for any higher one."""
    return 2 if is_traced() else 1


@jit
def resolution(values: Any) -> Any:
    """How far rounding can move the values."""
    return tie_width(values) * largest(values)


@jit
def split_ties(site: int, values: Any, seed: Any) -> Any:
    shared, least = np.empty_like(seed), resolution(values)
    for i in range(values.size):
        total, count = 0.0, 0
        for j in range(values.size):
            if abs(values[i] - values[j]) <= least:
                total, count = total + seed[j], count + 1
        if count > 1 and is_traced():
            refuse(site, REPEATED)
        shared[i] = total / count
    if is_traced():
        check_value_gaps(site, values, seed)
    return shared


@jit
def over_gaps(coupling: Any, values: Any) -> Any:
    """coupling[i, j] / (values[j] - values[i]), and zero within a tie."""
    turns, least = np.zeros(coupling.shape, coupling.dtype), resolution(values)
    for i in range(values.size):
        for j in range(values.size):
            if abs(values[j] - values[i]) > least:
                turns[i, j] = coupling[i, j] / (values[j] - values[i])
    return turns


@jit
def with_diagonal(matrix: Any, diagonal: Any) -> Any:
    for i in range(diagonal.size):
        matrix[i, i] += diagonal[i]
    return matrix


@jit
def used_columns(cotangent: Any) -> Any:
    """All of them for an outer derivative, to which a zero cotangent need not be constant."""
    used = np.full(cotangent.shape[1], is_traced())
    for i in range(cotangent.shape[0]):
        for j in range(cotangent.shape[1]):
            used[j] |= cotangent[i, j] != 0
    return used


@jit
def check_cotangent(site: int, values: Any, dvalues: Any, used: Any, coupling: Any, scale: float) -> None:
    """`used` marks the vectors. The imaginary diagonal of `coupling`, V^H dV, is the slope along their phases."""
    least, noise = resolution(values), np.sqrt(epsilon(values))
    alike = noise * largest(dvalues)
    for i in range(values.size):
        if abs(coupling[i, i].imag) > noise * scale:
            refuse(site, FREE_PHASE)
        for j in range(values.size):
            if i != j and abs(values[j] - values[i]) <= least and (used[i] or abs(dvalues[i] - dvalues[j]) > alike):
                refuse(site, REPEATED)
    if is_traced():
        check_value_gaps(site, values, dvalues)


@jit
def settle(site: int, vectors: Any, values: Any, anchors: Any, fault: int) -> None:
    """Completes the derivative of the vectors that a rule has returned, if the result depends on them.

    The rules move each vector without turning its phase. LAPACK keeps one entry real instead, its anchor.
    """
    if not _hold_anchors(vectors, anchors):
        fault = FREE_PHASE
    least = resolution(values)
    for i in range(values.size):
        for j in range(i):
            if abs(values[i] - values[j]) <= least:
                fault = REPEATED
    expect_marks()
    _require_smooth(site, vectors, values, fault)


def _hold_anchors(vectors: Any, anchors: Any) -> bool:
    """Whether every anchor fixes its vector's phase."""
    noise, held = np.sqrt(epsilon(anchors)), 0
    for j in range(anchors.size):
        if abs(anchors[j].imag) <= noise < abs(anchors[j].real):
            held, turn = held + 1, np.conj(anchors[j]) * (np.copysign(1.0, anchors[j].real) / abs(anchors[j]))
            for i in range(len(vectors)):
                vectors[i, j] = proxy(vectors[i, j], vectors[i, j] * turn)
    return bool(held == anchors.size)


@overload(_hold_anchors, strict=False)
def _(vectors: Any, anchors: Any) -> Any:
    return _hold_anchors if isinstance(vectors.dtype, types.Complex) else lambda vectors, anchors: True


@jit
def has_free_basis(vectors: Any, count: int) -> bool:
    """Whether the extra vectors of a full svd, those beyond `count`, can turn among themselves or in phase."""
    return bool(vectors.shape[1] - count > (0 if np.iscomplexobj(vectors) else 1))


@jit
def _require_smooth(site: int, vectors: Any, values: Any, fault: int) -> None:
    """Only a cotangent shows which of the vectors are used."""


@defvjp(_require_smooth, out="vectors", wrt="vectors")
@jit
def _(site: int, vectors: Any, values: Any, fault: int, result: Any, cotangent: Any) -> Any:
    refuse(site, fault if is_traced() else SMOOTH)
    return cotangent


@defjvp(_require_smooth, wrt="vectors")
@jit
def _(site: int, vectors: Any, values: Any, fault: int, result: Any, tangent: Any) -> Any:
    refuse(site, fault)
    marked, unreliable = tangent.copy(), unreliable_vectors(values, vectors, tangent, order())
    for j in range(vectors.shape[1]):
        if unreliable[j] if j < values.size else has_free_basis(vectors, values.size):
            undefined = mark(site, NEARLY_REPEATED if j < values.size else FREE_BASIS)
            for i in range(len(vectors)):
                marked[i, j] = like(vectors, complex(undefined, undefined))
    return marked


constant_in(_require_smooth, "values")

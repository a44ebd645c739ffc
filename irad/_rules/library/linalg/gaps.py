"""Nearly repeated eigenvalues and singular values.

Two vectors turn into each other by their coupling over the gap between their values. A result that treats both alike
stays smooth as the gap closes, so its derivative is what remains when those large turns cancel, rounding and all. Any
other result has a derivative near 1 / gap, which is only as good as the gap. These estimates say when either error
passes the tolerance. They only decide refusals, so an outer derivative does not read them.
"""

from typing import Any

import numpy as np

from ..routes import constant_in, jit
from .faults import NEARLY_REPEATED, refuse
from .matrices import epsilon, largest

_DOMINANT = 1e3
"""A turn that exceeds the rest of the derivative by this factor has not cancelled."""


@jit
def tie_width(values: Any) -> float:
    """How far rounding can move the values, as a share of the largest."""
    return float(8 * np.sqrt(values.size) * epsilon(values))


@jit
def _greatest_gain(values: Any) -> float:
    """The factor by which rounding may grow, for seven right digits, or for two and a half in single precision."""
    return float((1e-7 if epsilon(values) < 1e-10 else 3e-3) / epsilon(values))


@jit
def _inner(a: Any, i: int, b: Any, j: int) -> complex:
    """The inner product of two columns."""
    total = 0j
    for k in range(len(a)):
        total += np.conj(a[k, i]) * complex(b[k, j])
    return total


@jit
def _gain(values: Any, vectors: Any, top: float, i: int, j: int, order: int) -> float:
    """The factor by which rounding grows in a pair's turns. It is larger where `eig` has nearly parallel vectors."""
    sine = np.sqrt(max(1 - abs(_inner(vectors, i, vectors, j)) ** 2, 1e-16))
    return float((top / abs(values[i] - values[j])) ** order / sine**2)


@jit
def _is_close(values: Any, top: float, i: int, j: int) -> bool:
    """Whether a pair is worth a look. Ties are dealt with elsewhere."""
    return bool(tie_width(values) * top < abs(values[i] - values[j]) < 0.01 * top)


@jit
def _blur(values: Any, vectors: Any, i: int, j: int) -> float:
    """How far rounding the matrix's entries moves the gap, in units of epsilon. For a diagonal one, not at all."""
    total = 0.0
    for k in range(values.size):
        left = right = 0.0
        for m in range(len(vectors)):
            left += abs(vectors[m, k] * vectors[m, i])
            right += abs(vectors[m, k] * vectors[m, j])
        total += abs(values[k]) * left * right
    return total


@jit
def check_gaps(site: int, values: Any, vectors: Any, cotangent: Any, turns: Any, order: int) -> None:
    """For a reverse rule. `turns` is the gradient in the basis of the vectors."""
    top = largest(values)
    allowed = _greatest_gain(values)
    whole = largest(turns)
    sizes = np.zeros(values.size)
    usual = 0.0
    for i in range(values.size):
        sizes[i] = np.sqrt(abs(_inner(cotangent, i, cotangent, i)))
        usual = max(usual, abs(turns[i, i]), sizes[i] / top if top else 0.0)
    for i in range(values.size):
        for j in range(i):
            if _is_close(values, top, i, j):
                gap = abs(values[i] - values[j])
                turn = max(abs(turns[i, j]), abs(turns[j, i]))
                residue = _gain(values, vectors, top, i, j, order) * max(sizes[i], sizes[j]) / top
                if residue > allowed * max(whole, usual):
                    refuse(site, NEARLY_REPEATED)
                is_exposed = turn > _DOMINANT * usual and turn * top / gap > allowed * whole
                if is_exposed and turn * _blur(values, vectors, i, j) / gap > allowed * whole:
                    refuse(site, NEARLY_REPEATED)


@jit
def check_value_gaps(site: int, values: Any, seed: Any) -> None:
    """For a second derivative of the values, which divides differences of the seed by the gaps."""
    top = largest(values)
    allowed = _greatest_gain(values) * largest(seed)
    for i in range(values.size):
        for j in range(values.size):
            if _is_close(values, top, i, j) and abs(seed[i]) * top / abs(values[i] - values[j]) > allowed:
                refuse(site, NEARLY_REPEATED)


@jit
def unreliable_vectors(values: Any, vectors: Any, tangent: Any, order: int) -> Any:
    """For a forward rule: those that turn into a neighbour so close that no cancellation could be trusted."""
    top = largest(values)
    allowed = _greatest_gain(values)
    found = np.zeros(values.size, np.bool_)
    for i in range(values.size):
        for j in range(values.size):
            if _is_close(values, top, i, j) and _gain(values, vectors, top, i, j, order) > allowed:
                found[j] |= order > 1 or _inner(vectors, i, tangent, j) != 0
    return found


constant_in(check_gaps, "values", "vectors", "cotangent", "turns")
constant_in(check_value_gaps, "values", "seed")
constant_in(unreliable_vectors, "values", "vectors", "tangent")

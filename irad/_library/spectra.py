"""Eigenvalues, singular values and their vectors.

Values that agree to rounding form a tie. Functions that return only values split it equally, as `max` does. The
vectors of a tie are arbitrary, so the full decompositions refuse a cotangent that tells its members apart.
"""

from typing import Any

import numpy as np
from numba.np.linalg import _compute_singular_values

from .._rules import defvjp
from .matrices import adjoint, epsilon, largest, like, onto_lower_triangle, scale_columns
from .routes import NoDerivativeError, jit, replaces


@jit
def _resolution(values: Any) -> Any:
    """How far rounding can move the values."""
    return 8 * np.sqrt(values.size) * epsilon(values) * largest(values)


@jit
def _split_ties(values: Any, cotangent: Any) -> Any:
    shared, resolution = np.empty_like(cotangent), _resolution(values)
    for i in range(values.size):
        total, count = 0.0, 0
        for j in range(values.size):
            if abs(values[i] - values[j]) <= resolution:
                total, count = total + cotangent[j], count + 1
        shared[i] = total / count
    return shared


@jit
def _over_gaps(site: int, coupling: Any, values: Any, dvalues: Any, used: Any) -> Any:
    """coupling[i, j] / conj(values[j] - values[i]), with `dvalues` on the diagonal. `used` marks the vectors."""
    core, resolution = np.zeros(coupling.shape, coupling.dtype), _resolution(values)
    noise = np.sqrt(epsilon(values)) * largest(dvalues)
    for i in range(values.size):
        for j in range(values.size):
            if i == j:
                core[i, i] = dvalues[i]
            elif abs(values[j] - values[i]) > resolution:
                core[i, j] = coupling[i, j] / np.conj(values[j] - values[i])
            elif used[i] or abs(dvalues[i] - dvalues[j]) > noise:
                raise NoDerivativeError(
                    "this decomposition has no derivative here, because an eigenvalue or singular value is repeated",
                    "Use eigvalsh or norm if the values are enough, or give the enclosing function a rule.",
                    site,
                )
    return core


@jit
def _used_columns(cotangent: Any) -> Any:
    used = np.zeros(cotangent.shape[1], np.bool_)
    for i in range(cotangent.shape[0]):
        for j in range(cotangent.shape[1]):
            used[j] |= cotangent[i, j] != 0
    return used


@jit
def _check_phases(site: int, coupling: Any, scale: float) -> None:
    """The imaginary diagonal of V^H dV is the slope along each vector's phase."""
    for i in range(len(coupling)):
        if abs(coupling[i, i].imag) > np.sqrt(epsilon(coupling)) * scale:
            raise NoDerivativeError(
                "the result depends on the phase of a complex eigenvector or singular vector, which is arbitrary",
                "Fix the phase first, for instance by dividing each vector by one of its entries.",
                site,
            )


@replaces(np.linalg.eigvalsh)
def _eigvalsh(a: Any) -> Any:
    return np.linalg.eigvalsh(a)


@defvjp(_eigvalsh)
@jit
def _(a: Any, w: Any, dw: Any) -> Any:
    v = np.linalg.eigh(a)[1]
    return onto_lower_triangle(scale_columns(v, _split_ties(w, dw)) @ adjoint(v))


@replaces(np.linalg.eigh)
def _eigh(site: int, a: Any) -> Any:
    return np.linalg.eigh(a)


@defvjp(_eigh)
@jit
def _(site: int, a: Any, result: Any, cotangent: Any) -> Any:
    (w, v), (dw, dv) = result, cotangent
    coupling = adjoint(v) @ dv
    _check_phases(site, coupling, largest(dv))
    return None, onto_lower_triangle(v @ _over_gaps(site, coupling, w, dw, _used_columns(dv)) @ adjoint(v))


@replaces(np.linalg.eig)
def _eig(site: int, a: Any) -> Any:
    return np.linalg.eig(a)


@defvjp(_eig)
@jit
def _through_eig(site: int, a: Any, result: Any, cotangent: Any) -> Any:
    (w, v), (dw, dv) = result, cotangent
    if largest(dw) == 0 and largest(dv) == 0:
        return None, None
    s = _compute_singular_values(v)
    if s[-1] <= 4 * np.sqrt(epsilon(s)) * s[0]:  # rounding splits a defective eigenvalue by about this much
        raise NoDerivativeError(
            "the eigenvalues have no derivative here, because the matrix is defective",
            "Use trace, det or solve where they can express the result.",
            site,
        )
    coupling = adjoint(v) @ dv
    _check_phases(site, coupling, largest(dv))
    coupling -= scale_columns(adjoint(v) @ v, np.diag(coupling).real)  # the vectors keep unit length
    core = _over_gaps(site, coupling, w, dw, _used_columns(dv))
    return None, like(a, np.linalg.solve(adjoint(v), core @ adjoint(v)))


@replaces(np.linalg.eigvals)
def _eigvals(site: int, a: Any) -> Any:
    return np.linalg.eigvals(a)


@defvjp(_eigvals)
@jit
def _(site: int, a: Any, values: Any, cotangent: Any) -> Any:
    w, v = np.linalg.eig(a)
    dw, unmatched = np.zeros_like(w), w.copy()
    for i in range(w.size):  # LAPACK may find them in another order when it also computes vectors
        nearest = np.argmin(np.abs(unmatched - values[i]))
        dw[nearest], unmatched[nearest] = cotangent[i], np.inf
    return _through_eig(site, a, (w, v), (dw, np.zeros_like(v)))


@replaces(_compute_singular_values)
def _singular_values(a: Any) -> Any:
    return _compute_singular_values(a)


@defvjp(_singular_values)
@jit
def through_singular_values(a: Any, s: Any, ds: Any) -> Any:
    """A singular value is a norm, so it has slope 0 at 0."""
    u, _, vh = np.linalg.svd(a, False)
    return scale_columns(u, _split_ties(s, ds) * (s > _resolution(s))) @ vh


@replaces(np.linalg.svd)
def _svd(site: int, a: Any, full_matrices: bool = True) -> Any:
    return np.linalg.svd(a, full_matrices)


@defvjp(_svd)
@jit
def _(site: int, a: Any, full_matrices: bool, result: Any, cotangent: Any) -> Any:
    s, ds, k = result[1], cotangent[1], result[1].size
    if largest(cotangent[0][:, k:]) != 0 or largest(cotangent[2][k:]) != 0:
        raise NoDerivativeError(
            "the result depends on the extra vectors of a full svd, which are arbitrary",
            "Pass full_matrices=False.",
            site,
        )
    u, du = result[0][:, :k].copy(), cotangent[0][:, :k].copy()
    v, dv = adjoint(result[2][:k]).copy(), adjoint(cotangent[2][:k]).copy()
    used, reciprocal = _used_columns(du) | _used_columns(dv), np.zeros_like(s)
    resolution, noise = _resolution(s), np.sqrt(epsilon(s)) * largest(ds)
    for i in range(k):
        if s[i] > resolution:
            reciprocal[i] = 1 / s[i]
        elif used[i] or abs(ds[i]) > noise:
            raise NoDerivativeError(
                "svd has no derivative here, because the result depends on a zero singular value or its vectors",
                "Keep only the leading singular values and vectors.",
                site,
            )
    left, right = adjoint(u) @ du, adjoint(v) @ dv
    _check_phases(site, left + right, largest(du) + largest(dv))
    coupling = np.zeros_like(left)
    for i in range(k):
        for j in range(k):
            if used[i] or used[j]:
                turn_left, turn_right = left[i, j] - np.conj(left[j, i]), right[i, j] - np.conj(right[j, i])
                coupling[i, j] = (turn_left * s[j] + s[i] * turn_right) / (s[i] + s[j])
    core = _over_gaps(site, coupling, s, ds, used)
    for i in range(k):
        core[i, i] += (left[i, i] - np.conj(left[i, i])) * reciprocal[i] / 2  # the phase of u against that of v
    outside_u, outside_v = scale_columns(du - u @ left, reciprocal), scale_columns(dv - v @ right, reciprocal)
    return None, (u @ core + outside_u) @ adjoint(v) + u @ adjoint(outside_v), None

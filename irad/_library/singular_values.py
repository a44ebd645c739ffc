"""Singular values and their vectors. A singular value is a norm, so it has slope 0 at 0."""

from typing import Any

import numpy as np
from numba.np.linalg import _compute_singular_values

from .._rules import defjvp, defvjp
from .matrices import adjoint, epsilon, largest, scale_columns
from .routes import NoDerivativeError, constant_in, is_traced, jit, jit_wrapper, proxy, replaces
from .ties import (
    SMOOTH,
    VANISHING,
    check_cotangent,
    over_gaps,
    refuse,
    resolution,
    settle,
    split_ties,
    used_columns,
    with_diagonal,
)


@jit_wrapper
def _svd(site: int, a: Any, full_matrices: bool) -> Any:
    return np.linalg.svd(a, full_matrices)


@replaces(np.linalg.svd)
def _settled_svd(site: int, a: Any, full_matrices: bool = True) -> Any:
    """LAPACK makes the first entries of the shorter vectors real, or of the right ones."""
    u, s, vh = _svd(site, a, full_matrices)
    anchors = np.conj(vh[:, 0]) if a.shape[0] >= a.shape[1] else u[0].copy()
    fault = VANISHING if s[-1] <= resolution(s) else SMOOTH
    settle(site, u, s, anchors, fault)
    settle(site, vh.T, s, np.conj(anchors), fault)
    return u, s, vh


@replaces(_compute_singular_values)
def _singular_values(site: int, a: Any) -> Any:
    return _compute_singular_values(a)


@jit
def known_singular_values(site: int, a: Any, known: Any) -> Any:
    """Gives their derivative to values that LAPACK has found on the way to something else."""
    return known.copy()


@jit
def _at_kinks(site: int, s: Any, seed: Any) -> Any:
    positive = s > resolution(s)
    if is_traced() and not positive.all():
        refuse(site, VANISHING)
    return split_ties(site, s, seed) * positive


@defvjp(_singular_values, wrt="a")
@jit
def _pull_values(site: int, a: Any, s: Any, ds: Any) -> Any:
    u, _, vh = _svd(site, a, False)
    return scale_columns(u, _at_kinks(site, s, ds)) @ vh


@defjvp(_singular_values, wrt="a")
@jit
def _push_values(site: int, a: Any, s: Any, da: Any) -> Any:
    u, _, vh = _svd(site, a, False)
    return _at_kinks(site, s, np.diag(adjoint(u) @ da @ adjoint(vh)).real)


defvjp(known_singular_values, wrt="a")(jit(lambda site, a, known, s, ds: _pull_values(site, a, s, ds)))
defjvp(known_singular_values, wrt="a")(jit(lambda site, a, known, s, da: _push_values(site, a, s, da)))
constant_in(known_singular_values, "known")


@jit
def _thin(u: Any, s: Any, vh: Any) -> Any:
    """U and V without the extra vectors of a full decomposition."""
    return u[:, : s.size].copy(), adjoint(vh[: s.size]).copy()


@jit
def _over_sums(coupling: Any, s: Any) -> Any:
    """coupling[i, j] / (s[i] + s[j]), and zero where both vanish."""
    turns, least = np.zeros(coupling.shape, coupling.dtype), resolution(s)
    for i in range(s.size):
        for j in range(s.size):
            if max(s[i], s[j]) > least:
                turns[i, j] = coupling[i, j] / (s[i] + s[j])
    return turns


@jit
def _over_values(a: Any, s: Any) -> Any:
    """A diag(s)^+."""
    reciprocal, least = np.zeros_like(s), resolution(s)
    for i in range(s.size):
        if s[i] > least:
            reciprocal[i] = 1 / s[i]
    return scale_columns(a, reciprocal)


@jit
def _without_extras(site: int, cotangent: Any) -> float:
    """Zero, for a cotangent of the extra vectors that is zero. Its derivative is finite only if that stays so."""
    if largest(cotangent) != 0:
        raise NoDerivativeError(
            "the result depends on the extra vectors of a full svd, which are arbitrary",
            "Pass full_matrices=False.",
            site,
        )
    total = 0.0
    for entry in cotangent.flat:
        total += np.inf * entry.real + np.inf * entry.imag
    return float(proxy(0.0, total))


@defvjp(_svd, wrt="a")
@jit
def _(site: int, a: Any, full_matrices: bool, result: Any, cotangent: Any) -> Any:
    """The transpose of the forward rule."""
    (u, v), (du, dv), s, ds = _thin(*result), _thin(*cotangent), result[1], cotangent[1]
    nothing = _without_extras(site, cotangent[0][:, s.size :]) + _without_extras(site, cotangent[2][s.size :])
    used, least, noise = used_columns(du) | used_columns(dv), resolution(s), np.sqrt(epsilon(s)) * largest(ds)
    for i in range(s.size):
        if s[i] <= least and (used[i] or abs(ds[i]) > noise):
            refuse(site, VANISHING)
    left, right = adjoint(u) @ du, adjoint(v) @ dv
    check_cotangent(site, s, ds, used, left + right, largest(du) + largest(dv))
    together, apart = over_gaps(left + right, s), _over_sums(left - right, s)
    core = with_diagonal((together + adjoint(together) + apart - adjoint(apart)) / 2, ds)
    return (
        (u @ core + _over_values(du - u @ left, s)) @ adjoint(v)
        + u @ adjoint(_over_values(dv - v @ right, s))
        + nothing
    )


@defjvp(_svd, wrt="a")
@jit
def _(site: int, a: Any, full_matrices: bool, result: Any, da: Any) -> Any:
    """The Hermitian part of U^H dA V turns U and V together, and the rest turns them apart. Extra vectors get NaN."""
    (u, v), s = _thin(*result), result[1]
    core = adjoint(u) @ da @ v
    together, apart = over_gaps(core + adjoint(core), s), _over_sums(core - adjoint(core), s)
    du = u @ (together + apart) / 2 + _over_values(da @ v - u @ core, s)
    dv = v @ (together - apart) / 2 + _over_values(adjoint(da) @ u - v @ adjoint(core), s)
    ds = _at_kinks(site, s, np.diag(core).real)
    return _padded(du, result[0].shape[1]), ds, adjoint(_padded(dv, len(result[2])))


@jit
def _padded(vectors: Any, count: int) -> Any:
    padded = np.full((len(vectors), count), np.nan, vectors.dtype)
    for i in range(vectors.shape[0]):
        for j in range(vectors.shape[1]):
            padded[i, j] = vectors[i, j]
    return padded

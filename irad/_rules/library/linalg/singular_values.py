"""Singular values and their vectors. A singular value is a norm, so it has slope 0 at 0."""

from typing import Any

import numpy as np

from ...._compat.functions import singular_values_of
from ...._tree.stop_gradient import stop_gradient
from ..routes import constant_in, defjvp, defvjp, is_traced, jit, jit_wrapper, proxy, replaces
from .faults import FREE_BASIS, SMOOTH, VANISHING, refuse
from .gaps import check_gaps
from .matrices import adjoint, epsilon, largest, scale_columns
from .ties import (
    check_cotangent,
    has_free_basis,
    order,
    over_gaps,
    resolution,
    settle,
    split_ties,
    used_columns,
    with_diagonal,
)
from .undefined import mark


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


@replaces(singular_values_of)
def _singular_values(site: int, a: Any) -> Any:
    return singular_values_of(a)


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
def _split(vectors: Any, count: int) -> Any:
    """The vectors that have a singular value, and the extra ones of a full decomposition."""
    return vectors[:, :count].copy(), vectors[:, count:].copy()


@jit
def _over_sums(coupling: Any, s: Any) -> Any:
    """coupling[i, j] / (s[i] + s[j]), and zero where both vanish."""
    turns = np.zeros(coupling.shape, coupling.dtype)
    least = resolution(s)
    for i in range(s.size):
        for j in range(s.size):
            if max(s[i], s[j]) > least:
                turns[i, j] = coupling[i, j] / (s[i] + s[j])
    return turns


@jit
def _over_values(a: Any, s: Any) -> Any:
    """A diag(s)^+."""
    reciprocal = np.zeros_like(s)
    least = resolution(s)
    for i in range(s.size):
        if s[i] > least:
            reciprocal[i] = 1 / s[i]
    return scale_columns(a, reciprocal)


@jit
def _require_fixed_span(site: int, extras: Any, cotangent: Any) -> float:
    """Zero, if turning the extra vectors among themselves leaves the result alone. That has to stay so nearby."""
    coupling = adjoint(stop_gradient(extras)) @ cotangent
    allowed = np.sqrt(epsilon(extras)) * largest(cotangent)
    undefined = mark(site, FREE_BASIS)
    total = 0.0
    for i in range(len(coupling)):
        for j in range(i + 1):
            slope = coupling[i, j] - np.conj(coupling[j, i])
            if not abs(slope) <= allowed:
                refuse(site, FREE_BASIS)
            total += undefined * slope.real + undefined * slope.imag
    return float(proxy(0.0, total))


@jit
def _pull_outside(site: int, whole: Any, s: Any, cotangent: Any) -> Any:
    """The gradient, times the other side's vectors, for the moves of these vectors out of their span."""
    u, extras = _split(whole, s.size)
    du, dextras = _split(cotangent, s.size)
    if len(u) == s.size:  # there is no outside, and its rounding would be divided by the values
        return np.zeros_like(u)
    outside = du - u @ (adjoint(u) @ du)
    is_used = largest(dextras) != 0
    if is_used and s[-1] <= resolution(s):
        refuse(site, VANISHING)
    if is_used or (is_traced() and extras.size):
        outside -= extras @ (adjoint(dextras) @ u)
        if has_free_basis(whole, s.size):
            outside += _require_fixed_span(site, extras, dextras)
    return _over_values(outside, s)


@defvjp(_svd, wrt="a")
@jit
def _(site: int, a: Any, full_matrices: bool, result: Any, cotangent: Any) -> Any:
    """The transpose of the forward rule."""
    s, ds = result[1], cotangent[1]
    whole_u = result[0].copy()
    whole_v = adjoint(result[2]).copy()
    whole_du = cotangent[0].copy()
    whole_dv = adjoint(cotangent[2]).copy()
    u, v = _split(whole_u, s.size)[0], _split(whole_v, s.size)[0]
    du, dv = _split(whole_du, s.size)[0], _split(whole_dv, s.size)[0]
    used = used_columns(du) | used_columns(dv)
    least = resolution(s)
    noise = np.sqrt(epsilon(s)) * largest(ds)
    for i in range(s.size):
        if s[i] <= least and (used[i] or abs(ds[i]) > noise):
            refuse(site, VANISHING)
    left, right = adjoint(u) @ du, adjoint(v) @ dv
    check_cotangent(site, s, ds, used, left + right, largest(du) + largest(dv))
    together = over_gaps(left + right, s + s)
    opposed = _over_sums(left - right, s + s)
    turns = with_diagonal(together + adjoint(together), ds)
    check_gaps(site, s, u, du, turns, order())
    check_gaps(site, s, v, dv, turns, order())
    core = turns + (opposed - adjoint(opposed))
    da = (u @ core + _pull_outside(site, whole_u, s, whole_du)) @ adjoint(v)
    return da + u @ adjoint(_pull_outside(site, whole_v, s, whole_dv))


@jit
def _push_side(whole: Any, s: Any, turns: Any, image: Any) -> Any:
    """The tangent of one side's vectors. `image` is dA times the other side's.

    The extra vectors only stay at right angles to the rest. Where they could also turn, `settle` marks them.
    """
    u, extras = _split(whole, s.size)
    if len(u) == s.size:
        return u @ turns
    outside = _over_values(image - u @ (adjoint(u) @ image), s)
    return np.hstack((u @ turns + outside, -u @ (adjoint(outside) @ extras)))


@defjvp(_svd, wrt="a")
@jit
def _(site: int, a: Any, full_matrices: bool, result: Any, da: Any) -> Any:
    """The Hermitian part of U^H dA V turns U and V together, and the rest turns them opposed."""
    whole_u = result[0].copy()
    s = result[1]
    whole_v = adjoint(result[2]).copy()
    u, v = _split(whole_u, s.size)[0], _split(whole_v, s.size)[0]
    image = da @ v
    core = adjoint(u) @ image
    together = over_gaps(core + adjoint(core), s + s)
    opposed = _over_sums(core - adjoint(core), s + s)
    du = _push_side(whole_u, s, together + opposed, image)
    dv = _push_side(whole_v, s, together - opposed, adjoint(da) @ u)
    return du, _at_kinks(site, s, np.diag(core).real), adjoint(dv)

"""Eigenvalues and eigenvectors."""

from typing import Any

import numpy as np

from ...._compat.functions import singular_values_of
from ..routes import NoDerivativeError, defjvp, defvjp, jit, jit_wrapper, replaces
from .faults import SMOOTH, TOLD_APART
from .gaps import check_gaps
from .matrices import adjoint, epsilon, from_lower_triangle, largest, like, onto_lower_triangle, scale_columns
from .ties import check_cotangent, order, over_gaps, resolution, settle, split_ties, used_columns, with_diagonal
from .undefined import expect_marks, mark


@replaces(np.linalg.eigvalsh)
def _eigvalsh(site: int, a: Any) -> Any:
    return np.linalg.eigvalsh(a)


@jit_wrapper
def _eigh(site: int, a: Any) -> Any:
    return np.linalg.eigh(a)


@replaces(np.linalg.eigh)
def _settled_eigh(site: int, a: Any) -> Any:
    w, v = _eigh(site, a)
    settle(site, v, w, v[:1].flatten(), SMOOTH)
    return w, v


@defvjp(_eigvalsh, wrt="a")
@jit
def _(site: int, a: Any, w: Any, dw: Any) -> Any:
    v = _eigh(site, a)[1]
    return onto_lower_triangle(scale_columns(v, split_ties(site, w, dw)) @ adjoint(v))


@defjvp(_eigvalsh, wrt="a")
@jit
def _(site: int, a: Any, w: Any, da: Any) -> Any:
    return _push_eigh(site, a, _eigh(site, a), da)[0]


@defvjp(_eigh, wrt="a")
@jit
def _(site: int, a: Any, result: Any, cotangent: Any) -> Any:
    (w, v), (dw, dv) = result, cotangent
    coupling = adjoint(v) @ dv
    check_cotangent(site, w, dw, used_columns(dv), coupling, largest(dv))
    turns = with_diagonal(over_gaps(coupling - adjoint(coupling), w + w), dw)  # the Hermitian part
    check_gaps(site, w, v, dv, turns, order())
    return onto_lower_triangle(v @ turns @ adjoint(v))


@defjvp(_eigh, wrt="a")
@jit
def _push_eigh(site: int, a: Any, result: Any, da: Any) -> Any:
    w, v = result
    coupling = from_lower_triangle(adjoint(v) @ from_lower_triangle(da) @ v)  # or its rounding would not cancel
    return split_ties(site, w, np.diag(coupling).real), v @ over_gaps(coupling, w)


@jit_wrapper
def _eig(site: int, a: Any) -> Any:
    return np.linalg.eig(a)


@replaces(np.linalg.eig)
def _settled_eig(site: int, a: Any) -> Any:
    """LAPACK makes the largest entry real."""
    w, v = _eig(site, a)
    anchors = np.zeros_like(w)
    for j in range(w.size):
        for entry in v[:, j]:
            if entry.imag == 0 and abs(entry) > abs(anchors[j]):
                anchors[j] = entry
    settle(site, v, w, anchors, SMOOTH)
    return w, v


@jit
def _check_defect(site: int, v: Any) -> None:
    s = singular_values_of(v)
    if s[-1] <= 4 * np.sqrt(epsilon(s)) * s[0]:  # rounding splits a defective eigenvalue by about this much
        raise NoDerivativeError(
            "the eigenvalues have no derivative here, because the matrix is defective",
            "Use trace, det or solve where they can express the result.",
            site,
        )


@defvjp(_eig, wrt="a")
@jit
def _pull_eig(site: int, a: Any, result: Any, cotangent: Any) -> Any:
    (w, v), (dw, dv) = result, cotangent
    _check_defect(site, v)
    coupling = adjoint(v) @ dv
    check_cotangent(site, w, dw, used_columns(dv), coupling, largest(dv))
    coupling -= scale_columns(adjoint(v) @ v, np.diag(coupling))  # each vector moves at right angles to itself
    turns = with_diagonal(over_gaps(coupling, np.conj(w)), dw)
    check_gaps(site, w, v, dv, turns, order())
    return like(a, np.linalg.solve(adjoint(v), turns @ adjoint(v)))


@defjvp(_eig, wrt="a")
@jit
def _push_eig(site: int, a: Any, result: Any, da: Any) -> Any:
    w, v = result
    _check_defect(site, v)
    coupling = np.linalg.solve(v, da.astype(v.dtype) @ v)  # from NumPy 2.5 on, v is always complex
    dv = v @ over_gaps(coupling, w)
    return _value_tangents(site, w, coupling), dv - scale_columns(v, np.diag(adjoint(v) @ dv))


@jit
def _value_tangents(site: int, w: Any, coupling: Any) -> Any:
    """These values are not sorted, so a tie that splits is no kink as that of `max` is."""
    dw = split_ties(site, w, np.diag(coupling))
    least = resolution(w)
    noise = np.sqrt(epsilon(w)) * largest(coupling)
    undefined = mark(site, TOLD_APART)
    for i in range(w.size):
        for j in range(w.size):
            spread = abs(coupling[i, j]) + abs(coupling[j, i]) + abs(coupling[i, i] - coupling[j, j])
            if i != j and abs(w[i] - w[j]) <= least and spread > noise:
                dw[i] = like(w, complex(undefined, undefined))
    return dw


@jit_wrapper
def _eigvals(site: int, a: Any) -> Any:
    return np.linalg.eigvals(a)


@replaces(np.linalg.eigvals)
def _watched_eigvals(site: int, a: Any) -> Any:
    expect_marks()
    return _eigvals(site, a)


@jit
def _eig_in_order(site: int, a: Any, values: Any) -> Any:
    """LAPACK may find the values in another order when it also computes vectors."""
    w, v = _eig(site, a)
    ordered = np.empty_like(v)
    unmatched = w.copy()
    for i in range(w.size):
        nearest = np.argmin(np.abs(unmatched - values[i]))
        unmatched[nearest] = np.inf
        for k in range(w.size):
            ordered[k, i] = v[k, nearest]
    return values, ordered


@defvjp(_eigvals, wrt="a")
@jit
def _(site: int, a: Any, values: Any, cotangent: Any) -> Any:
    return _pull_eig(site, a, _eig_in_order(site, a, values), (cotangent, np.zeros(a.shape, values.dtype)))


@defjvp(_eigvals, wrt="a")
@jit
def _(site: int, a: Any, values: Any, da: Any) -> Any:
    return _push_eig(site, a, _eig_in_order(site, a, values), da)[0]

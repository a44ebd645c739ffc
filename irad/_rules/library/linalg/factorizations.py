"""`cholesky` and `qr`, and the triangular systems that their rules solve."""

from typing import Any

import numpy as np

from ...registry import pulls_in_place
from ..routes import NoDerivativeError, defjvp, defvjp, jit, replaces
from .fortran import blas, fortran_copy
from .in_place import add_matrix, add_product, reverse_cholesky
from .matrices import adjoint, adjoint_if, epsilon, from_lower_triangle, largest, onto_lower_triangle

_BLOCK = 32  # beyond this order BLAS is faster than loops


@jit
def _divide(b: Any, upper: Any, is_adjoint: bool) -> Any:
    """B U^-1 or B U^-H, for an upper triangular U."""
    x = fortran_copy(b)
    triangle = np.asfortranarray(upper)
    m, n = x.shape
    if x.size and is_adjoint:
        blas("trsm", ("R", "U", "C", "N", m, n, 1.0, triangle, n, x, m))
    elif x.size:
        blas("trsm", ("R", "U", "N", "N", m, n, 1.0, triangle, n, x, m))
    return x


defvjp(_divide, wrt="b")(jit(lambda b, upper, is_adjoint, x, dx: _divide(dx, upper, not is_adjoint)))
defjvp(_divide, wrt="b")(jit(lambda b, upper, is_adjoint, x, db: _divide(db, upper, is_adjoint)))


@defvjp(_divide, wrt="upper")
@jit
def _(b: Any, upper: Any, is_adjoint: bool, x: Any, dx: Any) -> Any:
    return np.triu(adjoint_if(is_adjoint, adjoint(x) @ _divide(-dx, upper, not is_adjoint)))


@defjvp(_divide, wrt="upper")
@jit
def _(b: Any, upper: Any, is_adjoint: bool, x: Any, dupper: Any) -> Any:
    return _divide(x @ adjoint_if(is_adjoint, np.triu(-dupper)), upper, is_adjoint)


@replaces(np.linalg.cholesky)
def _cholesky(a: Any) -> Any:
    return np.linalg.cholesky(a)


@defvjp(_cholesky)
@jit
def _(a: Any, lower: Any, cotangent: Any) -> Any:
    """L^-H M L^-1 / 2, where M mirrors the lower triangle of L^H dL."""
    upper = adjoint(lower)
    half = _divide(from_lower_triangle(upper @ np.tril(cotangent)), upper, True)
    return onto_lower_triangle(_divide(adjoint(half), upper, True)) / 2


@pulls_in_place(_cholesky)
@jit
def _(a: Any, lower: Any, cotangent: Any, da: Any) -> None:
    if len(lower) <= _BLOCK:
        reverse_cholesky(lower, cotangent, da)
        return
    for start in range((len(lower) - 1) // _BLOCK * _BLOCK, -1, -_BLOCK):
        _reverse_block_column(lower, cotangent, da, start, min(start + _BLOCK, len(lower)))


@jit
def _reverse_block_column(lower: Any, dlower: Any, da: Any, start: int, stop: int) -> None:
    """The adjoint of one step of the blocked factorisation, which takes a sixth of the closed form's arithmetic.

    With D on the diagonal, C below it, and R and B to their left:  D D^H = A11 - R R^H,  C = (A21 - B R^H) D^-H.
    """
    width = stop - start
    diagonal, ddiagonal = lower[start:stop, start:stop], dlower[start:stop, start:stop]
    shares = np.zeros((len(lower) - start, width), lower.dtype)  # the cotangents of A11 and A21
    top, rest = shares[:width, :], shares[width:, :]
    add_matrix(rest, _divide(dlower[stop:, start:stop], adjoint(diagonal), True))
    add_product(ddiagonal, -1.0, adjoint(rest), lower[stop:, start:stop])
    reverse_cholesky(diagonal, ddiagonal, top)
    add_matrix(da[start:, start:stop], shares)
    for i in range(width):
        for j in range(i + 1):
            top[j, i] += np.conj(top[i, j])
    add_product(dlower[stop:, :start], -1.0, rest, lower[start:stop, :start])
    add_product(dlower[start:stop, :start], -1.0, adjoint(shares[:, :]), lower[start:, :start])


@defjvp(_cholesky)
@jit
def _(a: Any, lower: Any, da: Any) -> Any:
    """L times the lower half of L^-1 dA L^-H."""
    upper = adjoint(lower)
    half = _divide(from_lower_triangle(da), upper, False)
    return lower @ onto_lower_triangle(_divide(adjoint(half), upper, False)) / 2


@replaces(np.linalg.qr)
def _qr(site: int, a: Any) -> Any:
    return np.linalg.qr(a)


@jit
def _square_block(site: int, a: Any, r: Any) -> Any:
    """The leading columns of R. Those beyond it are Q^H A."""
    for i in range(len(r)):
        if abs(r[i, i]) <= 4 * len(a) * epsilon(a) * largest(r[:, i]):
            raise NoDerivativeError(
                "qr has no derivative where the matrix's leading columns are linearly dependent",
                "Remove the dependent columns, or regularise the matrix.",
                site,
            )
    return r[:, : len(r)].copy()


@defvjp(_qr, wrt="a")
@jit
def _(site: int, a: Any, result: Any, cotangent: Any) -> Any:
    """The square block has (dQ + Q M) R^-H, where M mirrors the lower triangle of R dR^H - dQ^H Q."""
    q = result[0].copy()
    r = _square_block(site, a, result[1])
    dr = np.triu(cotangent[1])
    k = len(result[1])
    dr_rest = dr[:, k:].copy()
    dq = cotangent[0] + a[:, k:].copy() @ adjoint(dr_rest)
    mirrored = from_lower_triangle(r @ adjoint(dr[:, :k].copy()) - adjoint(dq) @ q)
    return np.hstack((_divide(dq + q @ mirrored, r, True), q @ dr_rest))


@defjvp(_qr, wrt="a")
@jit
def _(site: int, a: Any, result: Any, da: Any) -> Any:
    """Q^H dA R^-1 is the sum of Q^H dQ, which is skew, and of dR R^-1, which is upper triangular."""
    q = result[0].copy()
    r = _square_block(site, a, result[1])
    k = len(result[1])
    quotient = _divide(da[:, :k].copy(), r, False)
    stretch = adjoint(onto_lower_triangle(adjoint(quotient) @ q))
    dq = quotient - q @ stretch
    return dq, np.hstack((stretch @ r, adjoint(dq) @ a[:, k:].copy() + adjoint(q) @ da[:, k:].copy()))

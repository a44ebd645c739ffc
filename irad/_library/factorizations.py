"""`cholesky` and `qr`."""

from typing import Any

import numpy as np

from .._rules import defvjp
from .fortran import divide_by_upper_adjoint
from .matrices import adjoint, epsilon, largest, onto_lower_triangle
from .routes import NoDerivativeError, jit, replaces


@jit
def _mirror_lower_triangle(a: Any) -> Any:
    """In place, making `a` Hermitian."""
    for i in range(len(a)):
        a[i, i] = a[i, i].real
        for j in range(i):
            a[j, i] = np.conj(a[i, j])
    return a


@replaces(np.linalg.cholesky)
def _cholesky(a: Any) -> Any:
    return np.linalg.cholesky(a)


@defvjp(_cholesky)
@jit
def _(a: Any, lower: Any, cotangent: Any) -> Any:
    """L^-H M L^-1 / 2, where M mirrors the lower triangle of L^H dL."""
    if largest(cotangent) == 0:
        return None
    upper = adjoint(lower)
    half = divide_by_upper_adjoint(_mirror_lower_triangle(upper @ np.tril(cotangent)), upper)
    return onto_lower_triangle(divide_by_upper_adjoint(adjoint(half), upper)) / 2


@replaces(np.linalg.qr)
def _qr(site: int, a: Any) -> Any:
    return np.linalg.qr(a)


@defvjp(_qr)
@jit
def _(site: int, a: Any, result: Any, cotangent: Any) -> Any:
    """The columns beyond a square block have R = Q^H A. The block has (dQ + Q M) R^-H, M mirroring R dR^H - dQ^H Q."""
    q, dq, dr = np.ascontiguousarray(result[0]), np.ascontiguousarray(cotangent[0]), np.triu(cotangent[1])
    if largest(dq) == 0 and largest(dr) == 0:
        return None, None
    k = q.shape[1]
    r, dr_rest = result[1][:, :k].copy(), dr[:, k:].copy()
    for i in range(k):
        if abs(r[i, i]) <= 4 * len(a) * epsilon(a) * largest(r[:, i]):
            raise NoDerivativeError(
                "qr has no derivative where the matrix's leading columns are linearly dependent",
                "Remove the dependent columns, or regularise the matrix.",
                site,
            )
    dq = dq + a[:, k:].copy() @ adjoint(dr_rest)
    mirrored = _mirror_lower_triangle(r @ adjoint(dr[:, :k].copy()) - adjoint(dq) @ q)
    return None, np.hstack((divide_by_upper_adjoint(dq + q @ mirrored, r), q @ dr_rest))

"""`pinv` and `lstsq`. Both jump where the rank changes, so only a matrix of full rank has a derivative."""

from typing import Any

import numpy as np

from .._rules import defvjp
from .matrices import adjoint, columns, largest, scale_columns
from .routes import NoDerivativeError, jit, replaces
from .spectra import through_singular_values


@jit
def _check_rank(site: int, a: Any, rank: int) -> None:
    if rank < min(a.shape):
        raise NoDerivativeError(
            "pinv and lstsq have no derivative with respect to a matrix of deficient rank",
            "Remove the dependent rows or columns, or add a ridge term.",
            site,
        )


@replaces(np.linalg.pinv)
def _pinv(site: int, a: Any, rcond: float = 1e-15) -> Any:
    return np.linalg.pinv(a, rcond)


@defvjp(_pinv)
@jit
def _(site: int, a: Any, rcond: float, p: Any, dp: Any) -> Any:
    if largest(dp) == 0:
        return None, None, None
    _check_rank(site, a, round((a * p.T).sum().real))  # the trace of the projector A P
    ph, dph = adjoint(p), adjoint(dp)
    if a.shape[0] >= a.shape[1]:
        outside = dph @ (p @ ph)
        return None, outside - a @ (p @ outside) - ph @ (dp @ ph), None
    outside = (ph @ p) @ dph
    return None, outside - (outside @ p) @ a - (ph @ dp) @ ph, None


@replaces(np.linalg.lstsq)
def _lstsq(site: int, a: Any, b: Any, rcond: float = -1.0) -> Any:
    return np.linalg.lstsq(a, b, rcond)


@jit
def _pseudoinverse(a: Any, rank: int) -> Any:
    u, s, vh = np.linalg.svd(a, False)
    return adjoint(scale_columns(u[:, :rank], 1 / s[:rank]) @ vh[:rank].copy())


@jit
def _through_right_side(p: Any, residual: Any, dx: Any, dsquares: Any) -> Any:
    """LAPACK gives the sums of squares only for an overdetermined system of full rank."""
    db = adjoint(p) @ dx
    if dsquares.size:
        db += scale_columns(residual, 2 * dsquares)
    return db


@defvjp(_lstsq, wrt="b")
@jit
def _(site: int, a: Any, b: Any, rcond: float, result: Any, cotangent: Any) -> Any:
    residual = columns(b) - a @ columns(result[0])
    db = _through_right_side(_pseudoinverse(a, result[2]), residual, columns(cotangent[0]), cotangent[1])
    return db.reshape(b.shape)


@defvjp(_lstsq, wrt="a")
@jit
def _(site: int, a: Any, b: Any, rcond: float, result: Any, cotangent: Any) -> Any:
    x, dx, rank = columns(result[0]), columns(cotangent[0]), result[2]
    da = through_singular_values(a, result[3], cotangent[3]) if largest(cotangent[3]) else np.zeros(a.shape, a.dtype)
    if largest(dx) == 0 and largest(cotangent[1]) == 0:
        return da
    _check_rank(site, a, rank)
    p, residual = _pseudoinverse(a, rank), columns(b) - a @ x
    da -= _through_right_side(p, residual, dx, cotangent[1]) @ adjoint(x)
    if a.shape[0] > a.shape[1]:
        da += residual @ adjoint(p @ (adjoint(p) @ dx))
    elif a.shape[0] < a.shape[1]:
        da += (adjoint(p) @ x) @ adjoint(dx - p @ (a @ dx))
    return da


defvjp(_lstsq, wrt="rcond")(lambda site, a, b, rcond, result, cotangent: None)

"""`pinv` and `lstsq`. Both jump where the rank changes, so only a matrix of full rank has a derivative."""

from typing import Any

import numpy as np

from .._rules import defjvp, defvjp
from .matrices import adjoint, columns, scale_columns
from .routes import NoDerivativeError, constant_in, jit, jit_wrapper, replaces
from .singular_values import known_singular_values


@jit
def _check_rank(site: int, a: Any, p: Any) -> None:
    if (a * p.T).sum().real < min(a.shape) - 0.5:  # the trace of the projector A P
        raise NoDerivativeError(
            "pinv and lstsq have no derivative with respect to a matrix of deficient rank",
            "Remove the dependent rows or columns, or add a ridge term.",
            site,
        )


@replaces(np.linalg.pinv)
def _pinv(site: int, a: Any, rcond: float = 1e-15) -> Any:
    return np.linalg.pinv(a, rcond)


@jit
def _pseudoinverse(site: int, a: Any, rank: int) -> Any:
    u, s, vh = np.linalg.svd(a, False)
    return adjoint(scale_columns(u[:, :rank], 1 / s[:rank]) @ vh[:rank].copy())


@defvjp(_pinv, wrt="a")
@defvjp(_pseudoinverse, wrt="a")
@jit
def _(site: int, a: Any, cutoff: float, p: Any, dp: Any) -> Any:
    _check_rank(site, a, p)
    ph, dph = adjoint(p), adjoint(dp)
    if a.shape[0] >= a.shape[1]:
        outside = dph @ (p @ ph)
        return outside - a @ (p @ outside) - ph @ (dp @ ph)
    outside = (ph @ p) @ dph
    return outside - (outside @ p) @ a - (ph @ dp) @ ph


@defjvp(_pinv, wrt="a")
@defjvp(_pseudoinverse, wrt="a")
@jit
def _push_pinv(site: int, a: Any, cutoff: float, p: Any, da: Any) -> Any:
    _check_rank(site, a, p)
    ph, dah = adjoint(p), adjoint(da)
    if a.shape[0] >= a.shape[1]:
        outside = (p @ ph) @ dah
        return outside - (outside @ a) @ p - (p @ da) @ p
    outside = dah @ (ph @ p)
    return outside - p @ (a @ outside) - p @ (da @ p)


@jit_wrapper
def _lstsq(site: int, a: Any, b: Any, rcond: float) -> Any:
    """Its rules leave out the singular values, which have kinks, so that those count only if they are used."""
    return np.linalg.lstsq(a, b, rcond)


@replaces(np.linalg.lstsq)
def _whole_lstsq(site: int, a: Any, b: Any, rcond: float = -1.0) -> Any:
    x, squares, rank, s = _lstsq(site, a, b, rcond)
    return x, squares, rank, known_singular_values(site, a, s)


@jit
def _parts(site: int, a: Any, b: Any, result: Any) -> Any:
    """The pseudoinverse, the solutions and their residuals."""
    x = columns(result[0])
    return _pseudoinverse(site, a, result[2]), x, columns(b) - a @ x


@jit
def _pull_right_side(p: Any, residual: Any, cotangent: Any) -> Any:
    """LAPACK gives the sums of squares only for an overdetermined system of full rank."""
    db = adjoint(p) @ columns(cotangent[0])
    if cotangent[1].size:
        db += scale_columns(residual, 2 * cotangent[1])
    return db


@defvjp(_lstsq, wrt="b")
@jit
def _(site: int, a: Any, b: Any, rcond: float, result: Any, cotangent: Any) -> Any:
    p, _, residual = _parts(site, a, b, result)
    return _pull_right_side(p, residual, cotangent).reshape(b.shape)


@defvjp(_lstsq, wrt="a")
@jit
def _(site: int, a: Any, b: Any, rcond: float, result: Any, cotangent: Any) -> Any:
    (p, x, residual), dx = _parts(site, a, b, result), columns(cotangent[0])
    _check_rank(site, a, p)
    da = -_pull_right_side(p, residual, cotangent) @ adjoint(x)
    if a.shape[0] > a.shape[1]:
        da += residual @ adjoint(p @ (adjoint(p) @ dx))
    elif a.shape[0] < a.shape[1]:
        da += (adjoint(p) @ x) @ adjoint(dx - p @ (a @ dx))
    return da


@jit
def _tangents(result: Any, dx: Any, residual: Any, dresidual: Any) -> Any:
    """A move of the solution is at right angles to the residual, so `dresidual` may leave it out."""
    dsquares = np.zeros(result[1].size)
    for j in range(dsquares.size):
        for i in range(len(residual)):
            dsquares[j] += 2 * (np.conj(residual[i, j]) * dresidual[i, j]).real
    return dx.reshape(result[0].shape), dsquares, None, None


@defjvp(_lstsq, wrt="b")
@jit
def _(site: int, a: Any, b: Any, rcond: float, result: Any, db: Any) -> Any:
    p, _, residual = _parts(site, a, b, result)
    return _tangents(result, p @ columns(db), residual, columns(db))


@defjvp(_lstsq, wrt="a")
@jit
def _(site: int, a: Any, b: Any, rcond: float, result: Any, da: Any) -> Any:
    p, x, residual = _parts(site, a, b, result)
    return _tangents(result, _push_pinv(site, a, rcond, p, da) @ columns(b), residual, -(da @ x))


constant_in(_pinv, "rcond")
constant_in(_lstsq, "rcond")

"""`pinv` and `lstsq`. Both jump where the rank changes, so their derivative is that at constant rank.

With P the pseudoinverse, dP = -P dA P + P P^H dA^H (I - A P) + (I - P A) dA^H P^H P. The last two terms multiply by
the square of the condition number, so their projections come from singular vectors and not from products with P.
"""

from typing import Any

import numpy as np

from ...._tree.stop_gradient import stop_gradient
from ..routes import NoDerivativeError, constant_in, defjvp, defvjp, jit, jit_wrapper, replaces
from .matrices import adjoint, columns, epsilon, largest, scale_columns
from .singular_values import known_singular_values
from .ties import resolution


@jit
def _spaces(a: Any, rcond: float, rank: int) -> Any:
    """Orthonormal bases of the column and row spaces, and all singular values. A negative rank is yet to be found."""
    u, s, vh = np.linalg.svd(a, False)
    kept = rank if rank >= 0 else np.count_nonzero(s > s[0] * rcond)
    return u[:, :kept].copy(), s, adjoint(vh[:kept]).copy()


constant_in(_spaces, "a", "rcond")


@jit
def _is_deficient(site: int, spaces: Any) -> bool:
    u, s, _ = spaces
    rank = u.shape[1]
    if 0 < rank < s.size and s[rank] > np.sqrt(epsilon(s)) * s[rank - 1]:
        raise NoDerivativeError(
            "no derivative is known for pinv or lstsq where rcond cuts off singular values that are not negligible",
            "Keep the leading values and vectors of svd instead, or add a ridge term.",
            site,
        )
    return bool(rank < s.size)


@jit
def _check_cutoff(site: int, spaces: Any, rcond: float) -> None:
    """Reverse mode sees no direction. A cutoff above rounding keeps the rank in all of them, for a short way."""
    u, s, _ = spaces
    if _is_deficient(site, spaces) and (u.shape[1] == 0 or rcond * s[0] <= resolution(s)):
        raise NoDerivativeError(
            "pinv and lstsq jump at a matrix of deficient rank, unless rcond keeps rounding from changing the rank",
            "If the rank cannot change, pass an rcond such as 1e-10 (1e-5 for float32). Else add a ridge term.",
            site,
        )


@jit
def _check_direction(site: int, spaces: Any, da: Any) -> None:
    if _is_deficient(site, spaces):
        gained = _project(spaces[2], adjoint(_project(spaces[0], da)).copy())
        if largest(gained) > np.sqrt(epsilon(da)) * largest(da):
            raise NoDerivativeError(
                "pinv and lstsq have no derivative in a direction that raises a deficient rank",
                "Build the matrix from factors that keep its rank, or add a ridge term.",
                site,
            )


constant_in(_check_direction, "spaces", "da")


@jit
def _project(basis: Any, b: Any) -> Any:
    """The part of B at right angles to the basis. The second pass removes the rounding of the first."""
    if basis.shape[1] == len(basis):
        return np.zeros_like(b)
    rest = b - basis @ (adjoint(basis) @ b)
    return rest - basis @ (adjoint(basis) @ rest)


@jit
def _outside(site: int, a: Any, p: Any, basis: Any, b: Any) -> Any:
    """(I - A P) B, given a basis of the columns of A."""
    return _project(basis, b)


defvjp(_outside, wrt="b")(jit(lambda site, a, p, basis, b, rest, seed: _outside(site, a, p, basis, seed)))
defjvp(_outside, wrt="b")(jit(lambda site, a, p, basis, b, rest, seed: _outside(site, a, p, basis, seed)))
constant_in(_outside, "p", "basis")


@defvjp(_outside, wrt="a")
@jit
def _(site: int, a: Any, p: Any, basis: Any, b: Any, rest: Any, cotangent: Any) -> Any:
    if basis.shape[1] < min(a.shape):  # it would hold only in directions that keep the rank, and none is seen here
        raise NoDerivativeError(
            "at a matrix of deficient rank, the second derivative of pinv or lstsq has to be taken in forward mode",
            "Use hvp or hessian.",
            site,
        )
    return -_outside(site, a, p, basis, cotangent) @ adjoint(p @ b) - rest @ adjoint(p @ cotangent)


@defjvp(_outside, wrt="a")
@jit
def _(site: int, a: Any, p: Any, basis: Any, b: Any, rest: Any, da: Any) -> Any:
    return -_outside(site, a, p, basis, da @ (p @ b)) - adjoint(p) @ (adjoint(da) @ rest)


@jit
def _off_columns(site: int, a: Any, p: Any, spaces: Any, b: Any) -> Any:
    """(I - A P) B."""
    return _outside(site, a.copy(), p.copy(), spaces[0], b.copy())


@jit
def _off_rows(site: int, a: Any, p: Any, spaces: Any, b: Any) -> Any:
    """(I - P A) B."""
    return _outside(site, adjoint(a).copy(), adjoint(p).copy(), spaces[2], b.copy())


@jit
def _pull(site: int, a: Any, rcond: float, spaces: Any, p: Any, dp: Any) -> Any:
    _check_cutoff(site, spaces, rcond)
    ph = adjoint(p)
    inside = ph @ (dp @ ph) if len(a) >= len(p) else (ph @ dp) @ ph  # through the smaller square, which rounds less
    da = (_off_columns(site, a, p, spaces, adjoint(dp)) @ p) @ ph - inside
    return da + ph @ (p @ adjoint(_off_rows(site, a, p, spaces, dp)))


@jit
def _push(site: int, a: Any, rcond: float, spaces: Any, p: Any, da: Any) -> Any:
    _check_direction(site, spaces, da)
    ph = adjoint(p)
    inside = (p @ da) @ p if len(a) >= len(p) else p @ (da @ p)
    dp = p @ (ph @ adjoint(_off_columns(site, a, p, spaces, da))) - inside
    return dp + (_off_rows(site, a, p, spaces, adjoint(da)) @ ph) @ p


@replaces(np.linalg.pinv)
def _pinv(site: int, a: Any, rcond: float = 1e-15) -> Any:
    return np.linalg.pinv(a, rcond)


@defvjp(_pinv, wrt="a")
@jit
def _(site: int, a: Any, rcond: float, p: Any, dp: Any) -> Any:
    return _pull(site, a, rcond, _spaces(stop_gradient(a), rcond, -1), p, dp) if a.size else None


@defjvp(_pinv, wrt="a")
@jit
def _(site: int, a: Any, rcond: float, p: Any, da: Any) -> Any:
    return _push(site, a, rcond, _spaces(stop_gradient(a), rcond, -1), p, da) if a.size else None


@jit
def _pseudoinverse(site: int, a: Any, rcond: float, spaces: Any) -> Any:
    u, s, v = spaces
    return scale_columns(v, 1 / s) @ adjoint(u)


defvjp(_pseudoinverse, wrt="a")(_pull)
defjvp(_pseudoinverse, wrt="a")(_push)
constant_in(_pseudoinverse, "rcond", "spaces")


@jit_wrapper
def _lstsq(site: int, a: Any, b: Any, rcond: float) -> Any:
    """Its rules leave out the singular values, which have kinks, so that those count only if they are used."""
    return np.linalg.lstsq(a, b, rcond)


@replaces(np.linalg.lstsq)
def _whole_lstsq(site: int, a: Any, b: Any, rcond: float = -1.0) -> Any:
    x, squares, rank, s = _lstsq(site, a, b, rcond)
    return x, squares, rank, known_singular_values(site, a, s)


@jit
def _parts(site: int, a: Any, b: Any, rcond: float, result: Any) -> Any:
    """The spaces, the pseudoinverse, the solutions and their residuals."""
    spaces = _spaces(stop_gradient(a), rcond, result[2])
    p = _pseudoinverse(site, a, rcond, spaces)
    return spaces, p, columns(result[0]), _off_columns(site, a, p, spaces, columns(b))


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
    _, p, _, residual = _parts(site, a, b, rcond, result)
    return _pull_right_side(p, residual, cotangent).reshape(b.shape)


@defvjp(_lstsq, wrt="a")
@jit
def _(site: int, a: Any, b: Any, rcond: float, result: Any, cotangent: Any) -> Any:
    spaces, p, x, residual = _parts(site, a, b, rcond, result)
    dx = columns(cotangent[0])
    _check_cutoff(site, spaces, rcond)
    da = residual @ adjoint(p @ (adjoint(p) @ dx)) - _pull_right_side(p, residual, cotangent) @ adjoint(x)
    return da + (adjoint(p) @ x) @ adjoint(_off_rows(site, a, p, spaces, dx))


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
    _, p, _, residual = _parts(site, a, b, rcond, result)
    return _tangents(result, p @ columns(db), residual, columns(db))


@defjvp(_lstsq, wrt="a")
@jit
def _(site: int, a: Any, b: Any, rcond: float, result: Any, da: Any) -> Any:
    spaces, p, x, residual = _parts(site, a, b, rcond, result)
    _check_direction(site, spaces, da)
    image = da @ x
    dx = p @ (adjoint(p) @ (adjoint(da) @ residual) - image)
    dx += _off_rows(site, a, p, spaces, adjoint(da) @ (adjoint(p) @ x))
    return _tangents(result, dx, residual, -image)


constant_in(_pinv, "rcond")
constant_in(_lstsq, "rcond")

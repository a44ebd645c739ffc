"""`solve`, `inv`, `det` and `slogdet`."""

from typing import Any

import numpy as np

from .._rules import defvjp
from .fortran import INTEGER, fortran_copy, lapack
from .matrices import adjoint, columns, largest, like, scale_columns
from .products import pull_back
from .routes import NoDerivativeError, jit, replaces


@replaces(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    return np.linalg.solve(a, b)


@jit
def _factor_and_solve(a: Any, b: Any) -> Any:
    """The LAPACK call that Numba makes, keeping the factors. Numba deals with empty and invalid systems."""
    n, factors, x = len(a), fortran_copy(a), fortran_copy(b)
    pivots, status = np.empty(n, INTEGER), np.ones(1, INTEGER)
    if x.size and n == a.shape[1] == len(b) and np.isfinite(largest(a)) and np.isfinite(largest(b)):
        lapack("gesv", (n, x.size // n, factors, n, pivots, x, n, status))
    return np.linalg.solve(a, b) if status[0] else x, (factors, pivots)


@defvjp(_solve, forward=_factor_and_solve, wrt="b")
@jit
def _solve_adjoint_system(a: Any, b: Any, x: Any, dx: Any, saved: Any) -> Any:
    n, db = len(a), fortran_copy(dx)
    if db.size:
        lapack("getrs", ("C", n, db.size // n, saved[0], n, saved[1], db, n, np.empty(1, INTEGER)))
    return db


@defvjp(_solve, forward=_factor_and_solve, wrt="a")
@jit
def _(a: Any, b: Any, x: Any, dx: Any, saved: Any) -> Any:
    return pull_back(columns(-_solve_adjoint_system(a, b, x, dx, saved)), adjoint(columns(x)))


@replaces(np.linalg.inv)
def _inverse(a: Any) -> Any:
    return np.linalg.inv(a)


@defvjp(_inverse)
@jit
def _(a: Any, inverse: Any, cotangent: Any) -> Any:
    return pull_back(pull_back(-cotangent, adjoint(inverse)).T, adjoint(inverse).T).T


@replaces(np.linalg.slogdet)
def _log_determinant(site: int, a: Any) -> Any:
    return np.linalg.slogdet(a)


@defvjp(_log_determinant)
@jit
def _(site: int, a: Any, result: Any, cotangent: Any) -> Any:
    weight = cotangent[1] + 1j * (np.conj(result[0]) * cotangent[0]).imag  # the sign turns with the phase
    if weight == 0:
        return None, None
    if result[0] == 0:
        raise NoDerivativeError("slogdet has no derivative at a singular matrix", "det has one.", site)
    return None, like(a, weight * adjoint(np.linalg.inv(a)))


@replaces(np.linalg.det)
def _determinant(a: Any) -> Any:
    return np.linalg.det(a)


@defvjp(_determinant)
@jit
def _(a: Any, determinant: Any, cotangent: Any) -> Any:
    if cotangent == 0 or a.size == 0:
        return None
    return cotangent * _cofactors(a, determinant)


@jit
def _cofactors(a: Any, determinant: Any) -> Any:
    """The adjoint of the adjugate. Near a singular matrix the errors of det and inv cancel, as both use one LU."""
    if determinant != 0:
        cofactors = np.conj(determinant) * adjoint(np.linalg.inv(a))
        if np.isfinite(largest(cofactors)):
            return cofactors
    u, s, vh = np.linalg.svd(a)
    others = np.ones(s.size)
    for i in range(s.size):
        for j in range(s.size):
            others[i] *= s[j] if j != i else 1.0
    return np.conj(np.linalg.det(u @ vh)) * (scale_columns(u, others) @ vh)

"""`solve`, `inv`, `det` and `slogdet`."""

from typing import Any

import numpy as np

from ...registry import pulls_in_place
from ..routes import NoDerivativeError, constant_in, defjvp, defvjp, is_traced, jit, jit_wrapper, replaces
from .fortran import INTEGER, fortran_copy, lapack
from .in_place import SMALL, add_cofactors, add_matrix, add_product, small_zeros, substitute_adjoint
from .matrices import adjoint, adjoint_if, as_column, columns, epsilon, largest, like, scale_columns
from .products import seed_times, times_seed


@replaces(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    """One factorisation serves every direction and every order."""
    x, factors = _solve_and_factor(a, b)
    return _solution(a, b, factors, False, x)


@jit_wrapper
def _solve_and_factor(a: Any, b: Any) -> Any:
    """The LAPACK call that Numba makes, keeping the factors. Numba deals with empty and invalid systems."""
    n = len(a)
    lu = fortran_copy(a)
    x = fortran_copy(b)
    pivots = np.ones(n + 1, INTEGER)
    status = pivots[n:]
    if x.size and n == a.shape[1] == len(b) and np.isfinite(largest(a)) and np.isfinite(largest(b)):
        lapack("gesv", (n, x.size // n, lu, n, pivots, x, n, status))
    return np.linalg.solve(a, b) if status[0] else x, (lu, pivots)


@jit
def _solution(a: Any, b: Any, factors: Any, is_adjoint: bool, known: Any) -> Any:
    """A^-1 B or A^-H B, from the factors of A unless it is known."""
    if known is not None:
        return known
    return _substitute(factors, b, is_adjoint)


@jit
def _substitute(factors: Any, b: Any, is_adjoint: bool) -> Any:
    lu, pivots = factors
    x = fortran_copy(b)
    n = len(lu)
    status = np.empty(1, INTEGER)
    if x.size and is_adjoint:
        lapack("getrs", ("C", n, x.size // n, lu, n, pivots, x, n, status))
    elif x.size:
        lapack("getrs", ("N", n, x.size // n, lu, n, pivots, x, n, status))
    return x


@defvjp(_solution, wrt="b")
@jit
def _(a: Any, b: Any, factors: Any, is_adjoint: bool, known: Any, x: Any, dx: Any) -> Any:
    return _solution(a, dx, factors, not is_adjoint, None)


@defjvp(_solution, wrt="b")
@jit
def _(a: Any, b: Any, factors: Any, is_adjoint: bool, known: Any, x: Any, db: Any) -> Any:
    return _solution(a, db, factors, is_adjoint, None)


@defvjp(_solution, wrt="a")
@jit
def _(a: Any, b: Any, factors: Any, is_adjoint: bool, known: Any, x: Any, dx: Any) -> Any:
    db = _solution(a, dx, factors, not is_adjoint, None)
    return adjoint_if(is_adjoint, seed_times(columns(-db), adjoint(columns(x))))


@defjvp(_solution, wrt="a")
@jit
def _(a: Any, b: Any, factors: Any, is_adjoint: bool, known: Any, x: Any, da: Any) -> Any:
    db = seed_times(adjoint_if(is_adjoint, -da), columns(x)).reshape(b.shape)
    return _solution(a, db, factors, is_adjoint, None)


constant_in(_solve_and_factor, "a", "b")
constant_in(_solution, "factors", "known")


@pulls_in_place(_solution)
@jit
def _(a: Any, b: Any, factors: Any, is_adjoint: bool, known: Any, x: Any, dx: Any, da: Any, db: Any) -> None:
    step = as_column(dx)
    if is_adjoint or len(step) > SMALL:
        step = _substitute(factors, step, not is_adjoint)
    else:
        substitute_adjoint(factors[0], factors[1], step)
    if db is not None:
        add_matrix(as_column(db), step)
    if da is not None:
        if is_adjoint:
            add_product(da.T, -1.0, adjoint(step.T), as_column(x).T)
        else:
            add_product(da, -1.0, step, adjoint(as_column(x)))


@replaces(np.linalg.inv)
def _inverse(a: Any) -> Any:
    return np.linalg.inv(a)


defvjp(_inverse)(jit(lambda a, inverse, seed: times_seed(adjoint(inverse), seed_times(-seed, adjoint(inverse)))))
defjvp(_inverse)(jit(lambda a, inverse, da: times_seed(inverse, seed_times(-da, inverse))))


@pulls_in_place(_inverse)
@jit
def _(a: Any, inverse: Any, cotangent: Any, da: Any) -> None:
    half = small_zeros(da) if len(da) <= SMALL else np.zeros(da.shape, da.dtype)
    add_product(half, 1.0, cotangent, adjoint(inverse))
    add_product(da.T, -1.0, half.T, adjoint(inverse.T))


@replaces(np.linalg.slogdet)
def _log_determinant(site: int, a: Any) -> Any:
    return np.linalg.slogdet(a)


@jit
def _log_slopes(site: int, a: Any, sign: Any) -> Any:
    if sign == 0:
        raise NoDerivativeError("slogdet has no derivative at a singular matrix", "det has one.", site)
    return adjoint(_inverse(a))


@jit
def _log_weight(a: Any, sign: Any, cotangent: Any) -> Any:
    """The cotangent of the complex logarithm, since the sign turns with the phase."""
    return like(a, cotangent[1] + 1j * (np.conj(sign) * cotangent[0]).imag)


@defvjp(_log_determinant, wrt="a")
@jit
def _(site: int, a: Any, result: Any, cotangent: Any) -> Any:
    weight = _log_weight(a, result[0], cotangent)
    if weight == 0 and not is_traced():
        return None
    return weight * _log_slopes(site, a, result[0])


@pulls_in_place(_log_determinant)
@jit
def _(site: int, a: Any, result: Any, cotangent: Any, da: Any) -> None:
    sign = result[0]
    weight = _log_weight(a, sign, cotangent)
    if weight != 0 and (sign == 0 or not add_cofactors(da, weight, a, True)):
        add_matrix(da, weight * _log_slopes(site, a, sign))


@defjvp(_log_determinant, wrt="a")
@jit
def _(site: int, a: Any, result: Any, da: Any) -> Any:
    change = (np.conj(_log_slopes(site, a, result[0])) * da).sum()
    return like(a, 1j * result[0] * change.imag), change.real


@replaces(np.linalg.det)
def _determinant(a: Any) -> Any:
    return np.linalg.det(a)


@jit
def _cofactors(a: Any, determinant: Any) -> Any:
    """The adjoint of the adjugate. Near a singular matrix the errors of det and inv cancel, as both use one LU.

    The errors of their derivatives do not.
    """
    if determinant != 0:
        inverse = _inverse(a)
        cofactors = (np.conj(determinant) * adjoint(inverse)).astype(a.dtype)
        is_ill_conditioned = largest(a) * largest(inverse) * np.sqrt(epsilon(a)) > 1
        if np.isfinite(largest(cofactors)) and not (is_traced() and is_ill_conditioned):
            return cofactors.copy()
    return _cofactors_by_minors(a) if is_traced() else _cofactors_by_svd(a)


@jit
def _cofactors_by_minors(a: Any) -> Any:
    """Slow, and smooth to every order."""
    n = len(a)
    cofactors = np.empty((n, n), a.dtype)
    minor = np.empty((n - 1, n - 1), a.dtype)
    for i in range(n):
        for j in range(n):
            for k in range(n - 1):
                for m in range(n - 1):
                    minor[k, m] = a[k if k < i else k + 1, m if m < j else m + 1]
            cofactors[i, j] = (1 - (i + j) % 2 * 2) * np.conj(_determinant(minor))
    return cofactors


@jit
def _cofactors_by_svd(a: Any) -> Any:
    u, s, vh = np.linalg.svd(a)
    others = np.full(s.size, np.conj(_determinant(u @ vh)))
    for i in range(s.size):
        for j in range(s.size):
            others[i] *= s[j] if j != i else 1.0
    return scale_columns(u, others) @ vh


defvjp(_determinant)(jit(lambda a, determinant, cotangent: cotangent * _cofactors(a, determinant)))
defjvp(_determinant)(jit(lambda a, determinant, da: (np.conj(_cofactors(a, determinant)) * da).sum()))
constant_in(_cofactors_by_svd, "a")  # an outer derivative never runs it, and need not read it


@pulls_in_place(_determinant)
@jit
def _(a: Any, determinant: Any, cotangent: Any, da: Any) -> None:
    if not add_cofactors(da, cotangent, a, False):
        add_matrix(da, cotangent * _cofactors(a, determinant))

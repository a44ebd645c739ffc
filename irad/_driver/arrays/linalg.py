"""Dense linear algebra. A solution is a root of its residual; a decomposition goes to the rules of compiled code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from ..calls import follow
from ..run import Run
from ..tape.places import Array
from .contractions import adjoint
from .equivalents import constant, evaluate, formula_for
from .screening import numeric

Solver = Callable[[Any, bool], Any]
"""Takes a right-hand side, and whether to use the conjugate transpose of the matrix."""


def as_solution(run: Run, x: Any, matrix: Any, b: Any, solve: Solver) -> Any:
    """From A x = b follows dx = solve(db - dA x): the change of the residual, with x held fixed."""
    residual = evaluate(_residual, matrix, constant(x), b)
    return run.link(x, [(residual, lambda tangent: solve(tangent, False), lambda cotangent: solve(cotangent, True))])


def _residual(matrix: Any, x: Array, b: Any) -> Any:
    return np.reshape(b, x.shape) - matrix @ x if np.size(b) == x.size else b - matrix @ x


@numeric(np.linalg.solve)
def _solve(run: Run, function: Any, a: Any, b: Any) -> Any:
    a, b = follow(np.asarray)(a), follow(np.asarray)(b)
    if b.ndim == 1 and a.ndim > 2:
        return follow(np.squeeze)(_solve(run, function, a, b.reshape((1,) * (a.ndim - 2) + (-1, 1))), -1)
    x, matrix = function(a, b), run.tape.keep(a)
    return as_solution(run, x, a, b, lambda rhs, is_adjoint: function(adjoint(matrix) if is_adjoint else matrix, rhs))


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs it as a kernel on each matrix of a stack."""
    kernel = njit(function)

    def on_stack(a: Any, *rest: Any) -> Any:
        a = np.array(a, np.result_type(np.asarray(a), 1.0), order="C")
        if a.ndim == 2:
            return kernel(a, *rest)
        parts = [on_stack(matrix, *rest) for matrix in a]
        return tuple(map(np.array, zip(*parts, strict=True))) if isinstance(parts[0], tuple) else np.array(parts)

    return on_stack


_det = _compiled(lambda a: np.linalg.det(a))
_slogdet = _compiled(lambda a: np.linalg.slogdet(a))
_cholesky = _compiled(lambda a: np.linalg.cholesky(a))
_eigh = _compiled(lambda a: np.linalg.eigh(a))
_eigvalsh = _compiled(lambda a: np.linalg.eigvalsh(a))
_eig = _compiled(lambda a: np.linalg.eig(a))
_svd = _compiled(lambda a, is_full: np.linalg.svd(a, is_full))
_qr = _compiled(lambda a: np.linalg.qr(a))
_pinv = _compiled(lambda a, cutoff: np.linalg.pinv(a, cutoff))
_lstsq = _compiled(lambda a, b, cutoff: np.linalg.lstsq(a, b, cutoff))


def phases(vectors: Array, actual: Array) -> Array:
    """What turns each column into that of the real call, whose LAPACK may have chosen another sign."""
    overlaps = np.sum(constant(vectors).conj() * actual, -2, keepdims=True)
    return overlaps / np.abs(overlaps)  # type: ignore[no-any-return]


def lower_half(a: Any, is_lower: bool) -> Any:
    return a if is_lower else adjoint(np.asarray(a))


formula_for(np.linalg.inv)(lambda a: np.linalg.solve(a, np.eye(np.shape(a)[-1])))
formula_for(np.linalg.det)(lambda a: _det(a))
formula_for(np.linalg.slogdet)(lambda a: _slogdet(a))
formula_for(np.linalg.eigvalsh)(lambda a, UPLO="L": _eigvalsh(lower_half(a, UPLO.upper() == "L")))
formula_for(np.linalg.pinv)(lambda a, rcond=1e-15: _pinv(a, float(rcond)))


@formula_for(np.linalg.cholesky)
def cholesky_factor(a: Any, *, upper: bool = False) -> Any:
    return lower_half(_cholesky(lower_half(a, not upper)), not upper)


@formula_for(np.linalg.eigh, takes_result=True)
def _symmetric_eigenpairs(result: Any, a: Any, UPLO: str = "L") -> Any:
    values, vectors = _eigh(lower_half(a, UPLO.upper() == "L"))
    return values, vectors * phases(vectors, result[1])


@formula_for(np.linalg.eig, np.linalg.eigvals, takes_result=True)
def eigenpairs(result: Any, a: Any) -> Any:
    """Before NumPy 2.5, Numba's version needs complex numbers to leave the reals. It may order the pairs otherwise."""
    actual = result[0] if isinstance(result, tuple) else result
    if actual.ndim > 1:
        return None
    has_real_vectors = isinstance(result, tuple) and np.isrealobj(a) and not actual.imag.any()
    values, vectors = _eig(np.asarray(a, actual.real.dtype if has_real_vectors else actual.dtype))
    order = np.argmin(np.abs(actual[:, None] - constant(values)), 1)
    if not has_real_vectors:
        return (values[order], None) if isinstance(result, tuple) else values[order]
    vectors = vectors[:, order].real
    return values[order], vectors * phases(vectors, result[1].real)


@formula_for(np.linalg.svd, takes_result=True)
def singular_triples(result: Any, a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    left, values, right = _svd(a, bool(full_matrices and compute_uv))
    if not compute_uv:
        return values
    return left * phases(left, result[0]), values, right * adjoint(phases(adjoint(right), adjoint(result[2])))


@formula_for(np.linalg.qr, takes_result=True)
def orthogonal_factors(result: Any, a: Any, mode: str = "reduced") -> Any:
    q, r = _qr(a)
    if mode != "reduced":
        return r if mode == "r" else None
    return q * phases(q, result[0]), r * adjoint(phases(q, result[0]))


@formula_for(np.linalg.lstsq)
def _least_squares(a: Any, b: Any, rcond: Any = None) -> Any:
    dtype = np.result_type(np.asarray(a), np.asarray(b), 1.0)
    cutoff = np.finfo(dtype).eps * max(np.shape(a)) if rcond is None else rcond
    return _lstsq(np.asarray(a, dtype), np.array(b, dtype, order="C"), float(cutoff))

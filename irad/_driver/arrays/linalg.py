"""Dense linear algebra. A solution is a root of its residual; a decomposition goes to the rules of compiled code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from ..calls import follow
from ..run import Run
from ..tape.places import Array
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
    x, matrix = function(a, b), run.tape.keep(a)
    if b.ndim == 1 and a.ndim > 2:
        return NotImplemented
    return as_solution(run, x, a, b, lambda rhs, is_adjoint: function(_adjoint(matrix) if is_adjoint else matrix, rhs))


def _adjoint(matrix: Array) -> Array:
    return matrix.conj().swapaxes(-1, -2)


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


def _phases(vectors: Array, actual: Array) -> Array:
    """What turns each column into that of the real call, whose LAPACK may have chosen another sign."""
    overlaps = np.sum(constant(vectors).conj() * actual, -2, keepdims=True)
    return overlaps / np.abs(overlaps)  # type: ignore[no-any-return]


def _lower(a: Any, is_lower: bool) -> Any:
    return a if is_lower else _adjoint(np.asarray(a))


def _hermitian(a: Any, is_lower: bool) -> Any:
    a = _lower(a, is_lower)
    return np.tril(a) + _adjoint(np.tril(a, -1))


formula_for(np.linalg.inv, "scipy.linalg:inv")(lambda a, check_finite=True: np.linalg.solve(a, np.eye(np.shape(a)[-1])))
formula_for(np.linalg.det, "scipy.linalg:det")(lambda a, check_finite=True: _det(a))
formula_for(np.linalg.slogdet)(lambda a: _slogdet(a))
formula_for(np.linalg.eigvalsh)(lambda a, UPLO="L": _eigvalsh(_lower(a, UPLO.upper() == "L")))
formula_for(np.linalg.pinv)(lambda a, rcond=1e-15: _pinv(a, float(rcond)))
formula_for("scipy.linalg:norm")(lambda a, *args, check_finite=True, **options: np.linalg.norm(a, *args, **options))


@formula_for(np.linalg.cholesky)
def _cholesky_factor(a: Any, *, upper: bool = False) -> Any:
    return _lower(_cholesky(_lower(a, not upper)), not upper)


formula_for("scipy.linalg:cholesky")(lambda a, lower=False, check_finite=True: _cholesky_factor(a, upper=not lower))


@formula_for("scipy.linalg:cho_factor")
def _factor_in_place(a: Any, lower: bool = False, check_finite: bool = True) -> Any:
    return _cholesky_factor(a, upper=not lower) + (np.triu(a, 1) if lower else np.tril(a, -1)), lower


@formula_for(np.linalg.eigh, takes_result=True)
def _symmetric_eigenpairs(result: Any, a: Any, UPLO: str = "L") -> Any:
    values, vectors = _eigh(_lower(a, UPLO.upper() == "L"))
    return values, vectors * _phases(vectors, result[1])


@formula_for("scipy.linalg:eigh", takes_result=True)
def _scipy_eigenpairs(
    result: Any, a: Any, *, lower: bool = True, eigvals_only: bool = False, check_finite: bool = True
) -> Any:
    return _eigvalsh(_lower(a, lower)) if eigvals_only else _symmetric_eigenpairs(result, a, "L" if lower else "U")


@formula_for(np.linalg.eig, np.linalg.eigvals, takes_result=True)
def _eigenpairs(result: Any, a: Any) -> Any:
    """Numba's version stays among the reals unless it is given complex numbers, and may order the pairs otherwise."""
    actual = result[0] if isinstance(result, tuple) else result
    if actual.ndim > 1:
        return None
    values, vectors = _eig(np.asarray(a, actual.dtype))
    order = np.argmin(np.abs(actual[:, None] - constant(values)), 1)
    if not isinstance(result, tuple):
        return values[order]
    is_real = actual.dtype.kind == "f"
    return values[order], vectors[:, order] * _phases(vectors[:, order], result[1]) if is_real else None


@formula_for(np.linalg.svd, takes_result=True)
def _singular_triples(result: Any, a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    left, values, right = _svd(a, bool(full_matrices and compute_uv))
    if not compute_uv:
        return values
    return left * _phases(left, result[0]), values, right * _adjoint(_phases(_adjoint(right), _adjoint(result[2])))


@formula_for(np.linalg.qr, takes_result=True)
def _orthogonal_factors(result: Any, a: Any, mode: str = "reduced") -> Any:
    q, r = _qr(a)
    if mode != "reduced":
        return r if mode == "r" else None
    return q * _phases(q, result[0]), r * _adjoint(_phases(q, result[0]))


@formula_for(np.linalg.lstsq)
def _least_squares(a: Any, b: Any, rcond: Any = None) -> Any:
    dtype = np.result_type(np.asarray(a), np.asarray(b), 1.0)
    cutoff = np.finfo(dtype).eps * max(np.shape(a)) if rcond is None else rcond
    return _lstsq(np.asarray(a, dtype), np.array(b, dtype, order="C"), float(cutoff))


@formula_for("scipy.linalg:solve")
def _scipy_solve(a: Any, b: Any, lower: bool = False, check_finite: bool = True, assume_a: Any = None) -> Any:
    reads_half = assume_a in ("pos", "sym", "her", "positive definite", "symmetric", "hermitian")
    return np.linalg.solve(_hermitian(a, lower) if reads_half else a, b)


@formula_for("scipy.linalg:solve_triangular")
def _triangular_solve(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False, check_finite: bool = True
) -> Any:
    a = np.tril(a) if lower else np.triu(a)
    a = np.where(np.eye(len(a), dtype=bool), 1, a) if unit_diagonal else a
    return np.linalg.solve(a if trans in (0, "N") else a.T if trans in (1, "T") else _adjoint(a), b)


@formula_for("scipy.linalg:cho_solve")
def _factored_solve(c_and_lower: Any, b: Any, check_finite: bool = True) -> Any:
    factor = np.tril(_lower(*c_and_lower))
    return np.linalg.solve(_adjoint(factor), np.linalg.solve(factor, b))


@formula_for("scipy.linalg:lu_factor", takes_result=True)
def _lu_factor(result: Any, a: Any, check_finite: bool = True) -> Any:
    """With the pivots of the real call."""
    packed = np.array(np.asarray(a)[_row_order(result[1])], result[0].dtype)
    for n in range(min(packed.shape)):
        packed[n + 1 :, n] /= packed[n, n]
        packed[n + 1 :, n + 1 :] -= np.outer(packed[n + 1 :, n], packed[n, n + 1 :])
    return packed, None


@formula_for("scipy.linalg:lu_solve")
def _lu_solve(lu_and_piv: Any, b: Any, check_finite: bool = True) -> Any:
    packed, pivots = lu_and_piv
    halfway = _triangular_solve(packed, np.asarray(b)[_row_order(pivots)], lower=True, unit_diagonal=True)
    return _triangular_solve(packed, halfway)


def _row_order(pivots: Array) -> list[int]:
    order = list(range(len(pivots)))
    for row, pivot in enumerate(pivots.tolist()):
        order[row], order[pivot] = order[pivot], order[row]
    return order


@formula_for("scipy.linalg:expm")
def _exponential(a: Any) -> Any:
    """Taylor's series of a small multiple, squared back."""
    a = np.asarray(a)
    squarings = int(np.log2(1 + np.abs(constant(a)).sum(-1).max())) + 3
    total = identity = np.eye(a.shape[-1])
    for order in range(12, 0, -1):
        total = identity + a @ total / (order * 2.0**squarings)
    for _ in range(squarings):
        total = total @ total
    return total

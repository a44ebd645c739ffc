"""`scipy.linalg`, in terms of `np.linalg`."""

import importlib
from typing import Any

import numpy as np

from ..arrays.contractions import adjoint
from ..arrays.equivalents import constant, formula_for
from ..arrays.linalg import cholesky_factor, eigenpairs, lower_half, orthogonal_factors, phases, singular_triples
from ..tape.places import Array

formula_for("scipy._lib.array_api_compat.numpy.linalg:solve")(lambda a, b: np.linalg.solve(a, b))
formula_for("scipy.linalg:inv")(lambda a, check_finite=True: np.linalg.inv(a))
formula_for("scipy.linalg:det")(lambda a, check_finite=True: np.linalg.det(a))
formula_for("scipy.linalg:norm")(lambda a, *args, check_finite=True, **options: np.linalg.norm(a, *args, **options))
formula_for("scipy.linalg:cholesky")(lambda a, lower=False, check_finite=True: cholesky_factor(a, upper=not lower))


def _mirrored(a: Any, is_lower: bool, conjugates: bool = True) -> Any:
    """The matrix of which one half is given."""
    half, strict = (np.tril(a), np.tril(a, -1)) if is_lower else (np.triu(a), np.triu(a, 1))
    return half + (adjoint(strict) if conjugates else strict.swapaxes(-1, -2))


@formula_for("scipy.linalg:cho_factor")
def _factor_in_place(a: Any, lower: bool = False, check_finite: bool = True) -> Any:
    """The other triangle is that of `a`, or from SciPy 1.18 on zero."""
    keeps_rest = importlib.import_module("scipy.linalg").cho_factor(np.eye(2) + 1)[0].all()
    return cholesky_factor(a, upper=not lower) + keeps_rest * (np.triu(a, 1) if lower else np.tril(a, -1)), lower


@formula_for("scipy.linalg:eigh", takes_result=True)
def _symmetric_eigenpairs(
    result: Any,
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: Any = None,
    type: int = 1,
    subset_by_value: Any = None,
    driver: Any = None,
    check_finite: bool = True,
) -> Any:
    """With b = L L*, the pencil has the eigenvalues of inv(L) a inv(L*)."""
    if type != 1 or subset_by_value is not None:
        return None
    a = _mirrored(a, lower)
    chosen = slice(None) if subset_by_index is None else slice(subset_by_index[0], subset_by_index[1] + 1)
    if b is not None:
        whitening = np.linalg.inv(np.linalg.cholesky(_mirrored(b, lower)))
        a = whitening @ a @ adjoint(whitening)
    if eigvals_only:
        return np.linalg.eigvalsh(a)[..., chosen]
    values, vectors = np.linalg.eigh(a)
    vectors = vectors[..., chosen] if b is None else adjoint(whitening) @ vectors[..., chosen]
    return values[..., chosen], vectors * phases(vectors, result[1])


@formula_for("scipy.linalg:eig eigvals", takes_result=True)
def _eigenpairs(result: Any, a: Any, *, check_finite: bool = True) -> Any:
    return eigenpairs(result, a)


@formula_for("scipy.linalg:svd", takes_result=True)
def _singular_triples(
    result: Any,
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    *,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    return singular_triples(result, a, full_matrices, compute_uv)


@formula_for("scipy.linalg:qr", takes_result=True)
def _orthogonal_factors(result: Any, a: Any, *, mode: str = "full", check_finite: bool = True) -> Any:
    is_reduced = mode == "economic" or (mode == "full" and np.shape(a)[-2] <= np.shape(a)[-1])
    return orthogonal_factors(result, a) if is_reduced else None


@formula_for("scipy.linalg:lstsq")
def _least_squares(a: Any, b: Any, cond: Any = None, *, check_finite: bool = True, lapack_driver: Any = None) -> Any:
    return np.linalg.lstsq(a, b, cond)


@formula_for("scipy.linalg:solve")
def _solve(
    a: Any, b: Any, lower: bool = False, *, check_finite: bool = True, assume_a: Any = None, transposed: bool = False
) -> Any:
    if assume_a in ("pos", "her", "positive definite", "hermitian", "sym", "symmetric"):
        a = _mirrored(a, lower, not assume_a.startswith("sym"))
    elif assume_a not in (None, "gen", "general"):
        return None
    return np.linalg.solve(np.swapaxes(a, -1, -2) if transposed else a, b)


@formula_for("scipy.linalg:solve_toeplitz")
def _toeplitz_solve(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    column, row = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, np.conj(c_or_cr))
    lags = np.subtract.outer(np.arange(len(column)), np.arange(len(column)))
    return np.linalg.solve(np.concatenate([column, row[:0:-1]])[lags], b)


@formula_for("scipy.linalg:solve_triangular")
def _triangular_solve(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False, check_finite: bool = True
) -> Any:
    a = np.tril(a) if lower else np.triu(a)
    a = np.where(np.eye(len(a), dtype=bool), 1, a) if unit_diagonal else a
    return np.linalg.solve(a if trans in (0, "N") else a.T if trans in (1, "T") else adjoint(a), b)


@formula_for("scipy.linalg:cho_solve")
def _factored_solve(c_and_lower: Any, b: Any, check_finite: bool = True) -> Any:
    factor = np.tril(lower_half(*c_and_lower))
    return np.linalg.solve(adjoint(factor), np.linalg.solve(factor, b))


@formula_for("scipy.linalg:lu_factor", takes_result=True)
def _lu_factor(result: Any, a: Any, check_finite: bool = True) -> Any:
    """With the pivots of the real call."""
    packed = np.array(np.asarray(a)[_row_order(result[1])], result[0].dtype)
    for n in range(min(packed.shape)):
        packed[n + 1 :, n] /= packed[n, n]
        packed[n + 1 :, n + 1 :] -= np.outer(packed[n + 1 :, n], packed[n, n + 1 :])
    return packed, None


@formula_for("scipy.linalg:lu_solve")
def _lu_solve(lu_and_piv: Any, b: Any, trans: int = 0, *, check_finite: bool = True) -> Any:
    packed, pivots = lu_and_piv
    if trans:
        halfway = _triangular_solve(packed, b, trans)
        return _triangular_solve(packed, halfway, trans, True, unit_diagonal=True)[np.argsort(_row_order(pivots))]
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

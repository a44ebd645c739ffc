"""Sparse linear systems. Whatever method finds the solution, its derivative comes from the system and LU factors."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._solvers.sparse import spsolve
from ..arrays.equivalents import evaluate, formula_for
from ..arrays.linalg import Solver, as_solution
from ..calls import call_library, follow
from ..frames import refused
from ..opaque import call_opaquely
from ..reach import reaches_tracked
from ..registry import handles
from ..run import Run
from ..tape.places import Array
from .sparse import is_stored, kept_matrix


class _Factored:
    def __init__(self) -> None:
        self.matrices: dict[int, Any] = {}
        """A copy of the differentiated matrix that each `SuperLU` has factored, by its id."""

    def clear(self) -> None:
        """It holds no derivatives."""


def _solver(factors: Callable[[], Any], dtype: Any, trans: str = "N") -> Solver:
    def solve(rhs: Array, is_adjoint: bool) -> Any:
        if np.iscomplexobj(rhs) and np.dtype(dtype).kind != "c":
            return solve(rhs.real, is_adjoint) + 1j * solve(rhs.imag, is_adjoint)
        rhs = np.asarray(rhs, dtype)
        if is_adjoint and trans == "T":
            return factors().solve(rhs.conj()).conj()
        return factors().solve(rhs, {"N": "H", "H": "N"}[trans] if is_adjoint else trans)

    return solve


def _canonical_copy(matrix: Any) -> Any:
    """SciPy's solvers sum the duplicates of their argument in place, which is better followed first."""
    if matrix.format in ("csr", "csc"):
        matrix.sum_duplicates()
    return matrix.tocsc(copy=True)


def _factored_later(run: Run, matrix: Any, dtype: Any) -> Solver:
    saved = kept_matrix(run, matrix)

    def factor() -> Any:
        return importlib.import_module("scipy.sparse.linalg").splu(saved.copy().astype(dtype).tocsc())

    return _solver(factor, dtype)


@handles(
    "scipy.sparse.linalg:spsolve", "scipy.sparse.linalg:cg gmres lgmres bicg bicgstab cgs minres qmr gcrotmk tfqmr"
)
def _solve(run: Run, function: Any, A: Any, b: Any, *args: Any, **options: Any) -> Any:
    is_matrix = hasattr(A, "tocsc") and not hasattr(b, "tocsc") and not options.get("shift")
    if not (is_matrix and run.quietly(reaches_tracked, run, A, b)):
        return call_library(run, function, A, b, *args, **options)
    if function.__name__ == "spsolve" and A.format in ("csr", "csc"):
        follow(A.sum_duplicates)()
    matrix, b = A if is_stored(A) else follow(A.tocsc)(), follow(np.asarray)(b)
    result = run.quietly(function, A, b, *args, **options)
    x, status = result if isinstance(result, tuple) else (result, 0)
    if status:
        problem = f"{function.__name__} has not converged, so its result does not solve the system"
        run.tape.block([run.memory.track(x)], refused(problem, "Allow it more iterations, or use spsolve."))
    else:
        run.quietly(as_solution, run, x, matrix, b, _factored_later(run, matrix, x.dtype))
    return result


@handles("scipy.sparse.linalg:splu")
def _factor(run: Run, function: Any, A: Any, *args: Any, **options: Any) -> Any:
    if not (hasattr(A, "tocsc") and run.quietly(reaches_tracked, run, A)):
        return call_library(run, function, A, *args, **options)
    matrix = run.quietly(evaluate, _canonical_copy, A)
    factors = run.quietly(function, A, *args, **options)
    run.memory.extras.setdefault(_Factored, _Factored()).matrices[id(factors)] = matrix
    problem = "irad follows these factors only through their method `solve`"
    run.strangers[id(factors)] = factors, refused(problem)
    return factors


@handles("scipy.sparse.linalg:SuperLU.solve")
def _solve_factored(run: Run, function: Any, factors: Any, rhs: Any, trans: str = "N") -> Any:
    matrix = run.memory.extras.get(_Factored, _Factored()).matrices.get(id(factors))
    if matrix is None and id(factors) in run.strangers:
        return call_opaquely(run, function, factors, rhs, trans)
    rhs = follow(np.asarray)(rhs)
    x = function(factors, rhs, trans)
    solve = _solver(lambda: factors, x.dtype, trans.upper())
    if matrix is None:
        return run.link(x, [(rhs, lambda tangent: solve(tangent, False), lambda cotangent: solve(cotangent, True))])
    return run.quietly(as_solution, run, x, evaluate(_transposed, matrix, trans.upper()), rhs, solve)


def _transposed(matrix: Any, trans: str) -> Any:
    return matrix if trans == "N" else matrix.T if trans == "T" else matrix.T.conj()


@formula_for("scipy.linalg:solve_banded")
def _banded_solve(l_and_u: Any, ab: Any, b: Any, check_finite: bool = True) -> Any:
    sparse, (below, above), ab = importlib.import_module("scipy.sparse"), l_and_u, np.asarray(ab)
    matrix = sparse.dia_array((ab, np.arange(above, -below - 1, -1)), shape=(ab.shape[1],) * 2)
    return solved(matrix, b)


@formula_for("scipy.linalg.lapack:dgbsv")
def _banded_routine(below: int, above: int, bands: Array, b: Array) -> Any:
    """The first rows are room for the factors."""
    return None, None, _banded_solve((below, above), bands[below:], b), None


@formula_for("scipy.linalg:solveh_banded")
def _hermitian_banded_solve(ab: Any, b: Any, lower: bool = False, check_finite: bool = True) -> Any:
    half = np.asarray(ab) if lower else np.asarray(ab)[::-1]
    mirrored = [np.roll(band, n if lower else -n).conj() for n, band in enumerate(half)][:0:-1]
    bands = np.array([*mirrored, *half])
    return _banded_solve((len(mirrored), len(mirrored)), bands if lower else bands[::-1], b)


@formula_for(spsolve)
def _solve_rows(data: Any, indices: Any, indptr: Any, b: Any) -> Any:
    sparse, size = importlib.import_module("scipy.sparse"), len(indptr) - 1
    return solved(sparse.csr_array((data, indices, indptr), shape=(size, size)), b)


def solved(matrix: Any, b: Any) -> Any:
    return importlib.import_module("scipy.sparse.linalg").spsolve(matrix.tocsc(copy=True), b)


@handles(solved)
def _solve_any_format(run: Run, function: Any, matrix: Any, b: Any) -> Any:
    """A conversion that is followed would drop zeros."""
    x = function(matrix, b)
    return as_solution(run, x, matrix, b, _factored_later(run, matrix, x.dtype))

"""The matrix equations of `scipy.linalg`. The change of each solution solves a Sylvester or a Stein equation."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays.contractions import adjoint
from ..arrays.equivalents import constant, evaluate
from ..arrays.screening import numeric
from ..run import Run
from ..tape.places import Array

Linearization = tuple[Any, Callable[..., Any], list[Array]]
"""The residual R with the solution held fixed, and a solver with its matrices, such that dX = solver(*matrices, dR).

The solver's transpose is the same solver with the adjoint of each matrix.
"""


def _equation(name: str) -> Callable[[Callable[..., Linearization]], None]:
    def register(linearize: Callable[..., Linearization]) -> None:
        def handle(run: Run, function: Any, *args: Any) -> Any:
            if len(args) != linearize.__code__.co_argcount - 1 or any(np.ndim(arg) != 2 for arg in args):
                return NotImplemented
            x = function(*args)
            residual, solve, matrices = evaluate(_on_arrays, linearize, constant(x), args)
            matrices = [np.array(matrix, np.result_type(matrix, x)) for matrix in matrices]
            return run.link(x, [(residual, _solver(solve, matrices), _solver(solve, list(map(adjoint, matrices))))])

        numeric(f"scipy.linalg:{name}")(handle)

    return register


def _on_arrays(linearize: Callable[..., Linearization], x: Array, args: Any) -> Linearization:
    return linearize(x, *map(np.asarray, args))


def _solver(solve: Callable[..., Any], matrices: list[Array]) -> Callable[[Array], Any]:
    """SciPy raises at NaN, which forward mode has to pass on."""
    return lambda rhs: solve(*matrices, rhs) if np.isfinite(rhs).all() else np.full_like(rhs, np.nan)


def _sylvester(a: Array, b: Array, q: Array) -> Any:
    return importlib.import_module("scipy.linalg").solve_sylvester(a, b, q)


def _stein(a: Array, q: Array) -> Any:
    return importlib.import_module("scipy.linalg").solve_discrete_lyapunov(a, q)


@_equation("solve_sylvester")
def _of_sylvester(x: Array, a: Array, b: Array, q: Array) -> Linearization:
    return q - a @ x - x @ b, _sylvester, [a, b]


@_equation("solve_continuous_lyapunov")
def _of_lyapunov(x: Array, a: Array, q: Array) -> Linearization:
    return q - a @ x - x @ adjoint(a), _sylvester, [a, adjoint(a)]


@_equation("sqrtm")
def _of_square_root(x: Array, a: Array) -> Linearization:
    return a - x @ x, _sylvester, [x, x]


@_equation("solve_continuous_are")
def _of_continuous_riccati(x: Array, a: Array, b: Array, q: Array, r: Array) -> Linearization:
    gain = np.linalg.solve(r, adjoint(b) @ x)
    closed = a - b @ gain
    return x @ b @ gain - adjoint(a) @ x - x @ a - q, _sylvester, [adjoint(closed), closed]


@_equation("solve_discrete_are")
def _of_discrete_riccati(x: Array, a: Array, b: Array, q: Array, r: Array) -> Linearization:
    closed = a - b @ np.linalg.solve(r + adjoint(b) @ x @ b, adjoint(b) @ x @ a)
    return adjoint(a) @ x @ closed + q - x, _stein, [adjoint(closed)]

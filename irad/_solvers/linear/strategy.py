"""Chooses how to solve a system, by its size, its sparsity and how fast an iteration gains digits.

    small                       factor it as a dense matrix
    on a few diagonals          store it, and go on with products that cost less
    large                       iterate, for as long as that converges fast
    sparse                      factor it; where that would take long, iterate for about as long first
    neither                     iterate; where the matrix fits in memory, factor it if that fails

Whichever it is, a solution counts only once the true products confirm it.
"""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from ..faults import Fault, SolveError
from .factors import Balanced, Factors, factoring_cost
from .krylov import Accuracy, Method, bicgstab, conjugate_gradients, gmres, refine
from .probing import Recovered, recover_sparse
from .stencil import Stencil, recover_stencil
from .system import Product, System, Vector, norm, random_vectors

_SMALL = 128
_LARGE = 4096
# The products that an iteration may spend on each digit.
_BRIEF, _PATIENT = 20, 3000
_DIGITS = 13


@dataclass
class _Findings:
    """What is kept of the last matrix. Lanes, higher orders and the steps of a linear model all meet it again."""

    signature: Vector
    factors: Factors | None = None
    stencil: tuple[Stencil, "_Strategy"] | None = None
    is_regular: bool = False


_last: dict[bool, _Findings] = {}


def forget_factors() -> None:
    _last.clear()
    random_vectors.cache_clear()


def solve_linear(
    product: Product, rhs: Vector, *, is_transposed: bool, is_symmetric: bool = False, epsilon: float = 2.0**-52
) -> Vector:
    """Solves A y = rhs, where `product(v)` is A v to a precision of `epsilon`, or raises `SolveError`.

    A is a residual's Jacobian, or with `is_transposed` its transpose. If it or `rhs` is not finite, y is NaN.
    """
    scale = np.abs(rhs).max(initial=0.0)
    if scale == 0:
        return np.zeros(rhs.size)
    with np.errstate(all="ignore"):  # an iteration that breaks down is told by its residual
        system = System(product, rhs.size, epsilon, is_symmetric)
        if not (np.isfinite(system.signature).all() and np.isfinite(scale)):
            return np.full(rhs.size, np.nan)
        findings = _last.pop(is_transposed, None)  # no other thread gets them meanwhile
        if findings is None or not np.array_equal(findings.signature, system.signature):
            findings = _Findings(system.signature)
        solver = _Strategy(system, findings)
        solution = solver.solve(rhs / scale)
        # Where a singular system has solutions at all, they give the same gradient, but each another tangent.
        if not is_transposed:
            solver.require_regular()
        _last[is_transposed] = findings
        solution *= scale
        return solution


class _Strategy:
    def __init__(self, system: System, findings: _Findings, stored: Stencil | None = None) -> None:
        """`stored` is the system's matrix, if that is what its products come from."""
        self.system, self.findings, self.stored = system, findings, stored
        self.accuracy = Accuracy.of_residual(system.epsilon)
        # Where the matrix fits, it takes `size` products to form.
        self._patience = _PATIENT if system.size > _LARGE else system.size // (2 * _DIGITS)

    def require_regular(self) -> None:
        """A random right-hand side has no solution if the matrix is singular."""
        if not self.findings.is_regular:
            _, noise = random_vectors(self.system.size)
            self.solve(noise * np.abs(self.system.signature))
            self.findings.is_regular = True

    def solve(self, rhs: Vector) -> Vector:
        if not self.system.signature.all() and not self.system.better_row_norms().all():
            raise SolveError(Fault.SINGULAR)
        attempts = self._with_factors, self._as_stencil, self._briefly, self._as_sparse, self._patiently, self._as_dense
        for attempt in attempts:
            if (solution := attempt(rhs)) is not None:
                return solution
        raise SolveError(Fault.SINGULAR if self.system.size <= _LARGE else Fault.NOT_CONVERGED)

    def _as_stencil(self, rhs: Vector) -> Vector | None:
        system, findings = self.system, self.findings
        if system.size <= _SMALL or self.stored:
            return None
        if findings.stencil is None:
            if (stencil := recover_stencil(system)) is None:
                return None
            stored = System(stencil.product, system.size, system.epsilon, system.is_said_symmetric)
            findings.stencil = stencil, _Strategy(stored, _Findings(stored.signature), stencil)
        stencil, solver = findings.stencil
        try:
            solution = solver.solve(rhs)
        except SolveError:  # it may lack an entry that is small, but multiplies an unknown in small units
            return None
        if not stencil.predicts(solution, system.product(solution)):
            return None
        findings.is_regular |= solver.findings.is_regular
        return solution

    def _with_factors(self, rhs: Vector) -> Vector | None:
        if (factors := self.findings.factors) is None:
            return None

        def preconditioned(vector: Vector) -> Vector:
            return factors.solve(self.system.product(factors.columns * vector))

        start = factors.solve(rhs)
        found = refine([gmres], preconditioned, start, Accuracy.of_error(self.system.epsilon), _BRIEF, start)
        if found is None:
            return None
        solution, correction = found
        return factors.columns * (solution + correction)

    def _briefly(self, rhs: Vector) -> Vector | None:
        system = self.system
        if system.size <= _LARGE:
            return None
        method = conjugate_gradients if system.is_symmetric else bicgstab
        if (found := refine([method], system.product, rhs, self.accuracy, _BRIEF, None)) is None:
            return None
        solution, residual = found
        # A norm overlooks the equations that are in small units.
        is_even = norm(residual / system.row_norms) <= system.epsilon**0.6 * norm(rhs / system.row_norms)
        return solution if is_even else None

    def _as_sparse(self, rhs: Vector) -> Vector | None:
        system = self.system
        if system.size <= _SMALL or not find_spec("scipy"):
            return None
        recovered = Recovered(self.stored.as_sparse(), is_complete=True) if self.stored else recover_sparse(system)
        if recovered is None:
            return None
        try:
            balanced = Balanced(recovered.matrix)
            patience = min(int(factoring_cost(recovered.matrix) / _DIGITS), self._patience)
            if patience > _BRIEF:
                solution = self._scaled(rhs, balanced.rows, balanced.columns, patience)
                if solution is not None:
                    return solution
            self.findings.factors = Factors(balanced, system.epsilon)
        except SolveError:
            if recovered.is_complete and system.size > _LARGE:
                raise
            return None
        self.findings.is_regular = recovered.is_complete
        return self._with_factors(rhs)

    def _patiently(self, rhs: Vector) -> Vector | None:
        system = self.system
        if system.size <= _SMALL:
            return None
        norms = system.better_row_norms()
        if norms.max() < 100 * norms.min():
            norms = np.ones(system.size)
        return self._scaled(rhs, 1 / norms, np.ones(system.size), self._patience)

    def _as_dense(self, rhs: Vector) -> Vector | None:
        if self.system.size > _LARGE:
            return None
        self.findings.factors = Factors(Balanced(self.system.as_matrix()), self.system.epsilon)
        self.findings.is_regular = True
        return self._with_factors(rhs)

    def _scaled(self, rhs: Vector, rows: Vector, columns: Vector, patience: int) -> Vector | None:
        system = self.system

        def iterate(methods: list[Method], left: Vector, right: Vector) -> Vector | None:
            def product(vector: Vector) -> Vector:
                return left * system.product(right * vector)

            found = refine(methods, product, left * rhs, self.accuracy, patience, None)
            return None if found is None else right * found[0]

        if system.is_symmetric:
            both = np.sqrt(rows * columns)  # which keeps the symmetry
            if (solution := iterate([conjugate_gradients], both, both)) is not None:
                return solution
        return iterate([bicgstab, gmres], rows, columns)

"""The refusals that a run may end in, and where it stops for them."""

from collections.abc import Collection
from dataclasses import dataclass

from ..analysis.views import OVERRUN
from ..calculus.formula import Term
from ..ir.ops import Location, Op
from ..ir.rewrite import Rewriter
from ..ir.values import FALSE
from ..program import Program
from .suspects.dependences import Dependences
from .terms import get, raise_flag, started

_PATH = "For the slope of the path as it ran, pass follow_path=True."
_SOLVER = f"Give the solver its equation with @irad.defroot. {_PATH}"


@dataclass(frozen=True)
class Reason:
    problem: str
    advice: str
    is_fatal: bool = False


UNCONVERGED = Reason(
    "the loop stops at this test, but its derivative has not converged, as after a warm start or an early end",
    _SOLVER,
)
IDLE_CONTROL = Reason(
    "this test accepts a step that is too long for the derivative, as for a system at rest or below the tolerance",
    f"Bound the step size or lower the tolerance, or give a steady state its equation with @irad.defroot. {_PATH}",
)
SEARCH = Reason("this comparison narrows a search, whose steps do not have the derivative of its answer", _SOLVER)
SPECIAL_CASE = Reason(
    "the special case that this test takes has another derivative than the formula for nearby values",
    "Write the special case as the first terms of a series in the tested value, such as `a + b * p` for `a` at "
    f"`p == 0`, or leave out a mere short cut. {_PATH}",
)
UNTOLD = Reason(
    "this test takes a special case beside a function with a rule, and irad cannot compare their derivatives",
    "Move the special case into that function and its rule, or let the sides hand on only numbers and declare the rule "
    f"pure=True. {_PATH}",
)
RADIUS = Reason(
    "this norm is zero, and the second derivative through it is lost, although the result is smooth there",
    f"Write the formula in terms of the sum of squares, with a series near zero. {_PATH}",
)
OUT_OF_ROOM = Reason(
    "there is no memory left for checking that a loop's derivative has converged", _PATH, is_fatal=True
)
FAILED_RULE = Reason(
    "the rule of this function fails on the tangent with which irad checks a later decision", _PATH, is_fatal=True
)
FAILED_AT_ANSWER = Reason("the function of a search fails here, at the search's answer", _SOLVER, is_fatal=True)
GENERAL_SIDE = Reason(
    "this short cut needs the derivative of its general side, which fails here or has another shape",
    f"Leave out the short cut, or keep the general side from failing. {_PATH}",
    is_fatal=True,
)


def refuse_if(program: Program, condition: Term, reason: Reason, location: Location | None) -> None:
    """A run that is only to be explained goes on, if it can."""
    error_at = program.request.runtime.error_at
    if error_at and (reason.is_fatal or not program.request.reports):
        error = error_at(program.module, reason.problem, reason.advice, location)
        condition.builder.op("exit", [condition.value, error], error_path=OVERRUN)


class Verdicts:
    """A solver forgets the errors of its earlier iterations. So within one, only the doubts of the last one count."""

    def __init__(self, dependences: Dependences, solvers: Collection[Op], rewriter: Rewriter) -> None:
        self.dependences = dependences
        self.solvers = solvers
        self.rewriter = rewriter

    def solver_around(self, op: Op) -> Op | None:
        """The outermost."""
        return next((outer for outer, _ in self.dependences.enclosing(op)[::-1] if outer in self.solvers), None)

    def refuse_if(self, condition: Term, near: Op, reason: Reason, location: Location | None) -> None:
        """The condition is computed next to `near`, or in one of its regions."""
        if solver := self.solver_around(near):
            doubt = started(self.rewriter.at_start(solver.body), FALSE)
            raise_flag(doubt, condition)
            condition = get(self.rewriter.after(solver), doubt)
        refuse_if(self.dependences.program, condition, reason, location)

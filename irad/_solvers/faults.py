"""The reasons for which a root has no derivative that irad can stand by."""

from enum import IntEnum
from typing import Any

from .._errors import IradError, definition_of, refusal


class Fault(IntEnum):
    NONE = 0
    TOO_FEW = 1
    TOO_MANY = 2
    SINGULAR = 3
    NOT_CONVERGED = 4
    WRONG_SOLUTION_SIZE = 5
    UNSOLVED = 6


class SolveError(Exception):
    """A linear system was not solved. Whoever knows the user's lines turns it into a refusal."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


_ONE_EACH = (
    "Return one equation for each float of the result and of the arguments in `out`; a complex number counts twice. "
    "To leave out a part of the result, return a tuple as long as the result, with None in that place."
)
_WORDS = {
    Fault.TOO_FEW: ("the residual of {} holds fewer floats than the result", _ONE_EACH),
    Fault.TOO_MANY: (
        "the residual of {} holds more floats than the result",
        _ONE_EACH + " For a least-squares fit, return the gradient of the sum of squares.",
    ),
    Fault.SINGULAR: (
        "the residual of {} does not determine the result here: its Jacobian is singular, to working precision",
        "If the equations leave something free, such as a constant or a boundary value, replace one of them by the "
        "condition that the solver chooses it by. At a double root or a turning point there is no derivative.",
    ),
    Fault.NOT_CONVERGED: (
        "the linear solve for the derivative of {} does not converge: the residual's Jacobian is singular or too "
        "ill-conditioned, and too large to factor",
        "Check that the equations determine the result. Then precondition the residual, or pass a solver of your own "
        "as defroot(..., solve=...). If the Jacobian is sparse, installing SciPy lets irad factor it.",
    ),
    Fault.WRONG_SOLUTION_SIZE: (
        "the linear solver of {} returns another number of floats than `rhs` holds",
        "Return the solution with the structure of `rhs`, or of the result.",
    ),
    Fault.UNSOLVED: (
        "the linear solver of {} does not solve the system of the residual's Jacobian, even when repeated",
        "Check its sign, its tolerance and its use of `transposed`, and that the Jacobian is not singular. Or leave "
        "out solve=, and irad solves the system itself.",
    ),
}


def refusal_for(fault: Fault, solver: Any, culprit: Any) -> IradError:
    """Both are Python functions. The culprit is the residual, or the user's linear solver."""
    problem, advice = _WORDS[fault]
    return refusal(problem.format(solver.__name__), advice, definition_of(culprit))

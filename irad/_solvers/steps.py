"""The linear part of a root's derivative, as functions with rules. `args` and `answer` say where the Jacobian is taken.

Vectors are as in `vectors`. A rule is traced only by an outer derivative, which then meets the rules of `_solution`.
"""

from collections.abc import Sequence
from typing import Any

from numba.extending import intrinsic

from .._capture.rule_calls.parts import call_own
from .._rules.library.routes import constant_in, defjvp, defvjp, jit, keeps_only_shapes
from .jacobian import require_square, transposed, typed, zeros_like
from .solve import solve


@jit
def correction(jacobian: Any, args: Any, answer: Any, unknowns: Any, residual: Any) -> Any:
    """J^-1 residual, where the residual counts as zero. `unknowns` only gives the size."""
    return zeros_like(unknowns)


@defjvp(correction, wrt="residual")
@jit
def _(jacobian: Any, args: Any, answer: Any, unknowns: Any, residual: Any, result: Any, tangent: Any) -> Any:
    require_square(jacobian, unknowns, residual)
    return _call_solution(jacobian, args, answer, tangent)


@defvjp(correction, wrt="residual")
@jit
def _(jacobian: Any, args: Any, answer: Any, unknowns: Any, residual: Any, result: Any, cotangent: Any) -> Any:
    require_square(jacobian, unknowns, residual)
    return _call_solution(transposed(jacobian), args, answer, cotangent)


@jit
def _solution(jacobian: Any, args: Any, answer: Any, rhs: Any) -> Any:
    return solve(jacobian, args, answer, rhs)


@intrinsic
def _call_solution(typing_context: Any, jacobian: Any, args: Any, answer: Any, rhs: Any) -> Any:
    """With a root inside a residual, `_solution` is still compiling, and Numba would take its name for a recursion."""

    def emit(context: Any, builder: Any, sig: Any, values: Sequence[Any]) -> Any:
        return call_own(context, builder, _solution, typed(sig, values))[1]

    return rhs(jacobian, args, answer, rhs), emit


@defjvp(_solution, wrt="rhs")
@jit
def _(jacobian: Any, args: Any, answer: Any, rhs: Any, result: Any, tangent: Any) -> Any:
    return _call_solution(jacobian, args, answer, tangent)


@defvjp(_solution, wrt="rhs")
@jit
def _(jacobian: Any, args: Any, answer: Any, rhs: Any, result: Any, cotangent: Any) -> Any:
    return _call_solution(transposed(jacobian), args, answer, cotangent)


constant_in(correction, "args", "answer", "unknowns")
constant_in(_solution, "args", "answer")
keeps_only_shapes(correction, "unknowns", "residual")
keeps_only_shapes(_solution, "rhs")

"""Refuses the steps of an ODE solver that suit its state, but are too long for the derivative.

The error estimate of a system at rest is zero, so its steps grow without bound, and a probe shows how large the error
of the tangent is then. A tangent that stays below the absolute tolerance, as that of a tiny state does, would pass with
any error. So its error is also held against its own size. If the state is that small too, a controller at work leaves
errors as large as either, whose changes with the steps swamp the derivative.
"""

import math

from ..analysis.effects import touched
from ..calculus.formula import where
from ..ir.ops import Cell, Op, Var
from ..ir.types import F64
from ..ir.values import FALSE, Value, const
from .convergence import Reading
from .gaps import Noise
from .probe import Probe
from .refusals import IDLE_CONTROL, Verdicts
from .suspects.dependences import LoopScope
from .suspects.tolerances import StepTest
from .terms import all_of, any_of, at_most, get, largest, negation, number, put, raise_flag, reading, smallest, started

STEP_NOISE = Noise(1e-5, 1e-3)
_TINY = 300
"""In tolerances."""
_CRUDE = 1e-4
"""A tolerance above this is not meant to give a derivative more than a digit or two."""


def check_step(test: StepTest, scope: LoopScope, probe: Probe, verdicts: Verdicts) -> None:
    """A tangent may outgrow its orbit by far, and its error with it. So a controller at work is trusted more."""
    op, rewriter = test.comparison.op, verdicts.rewriter
    tangents, states = (started(rewriter.before(scope.loop), const(F64, 0)) for _ in range(2))
    has_worked = started(rewriter.before(scope.loop), FALSE)
    needed = started(rewriter.before(scope.loop), const(F64, 0))  # the least size that makes up for the errors
    threshold = started(rewriter.before(scope.loop), const(F64, math.inf))
    scale = started(rewriter.before(scope.loop), const(F64, 1))
    for place, value in _updates(test, scope):
        builder = rewriter.after(place) if place else rewriter.at_start(scope.loop.body)
        put(tangents, largest(get(builder, tangents), abs(reading(builder, probe.tangent(value)))))
        put(states, largest(get(builder, states), abs(reading(builder, value))))
    for quotient in _scalings(test, scope):
        builder = rewriter.after(quotient)
        put(scale, smallest(get(builder, scale), abs(reading(builder, quotient.right))))

    builder = rewriter.after(op)
    seen = Reading.take(test, builder, probe, STEP_NOISE, Cell(const(F64, 0)), None)
    is_idle = at_most(seen.size, 1e-2 * seen.threshold)
    factor = where(is_idle, number(builder, 300), 1e5)
    verdicts.refuse_if(seen.exceeds(factor * seen.threshold), op, IDLE_CONTROL, test.comparison.location)
    share = where(is_idle, number(builder, 3e-4), 2e-2)
    put(needed, largest(get(builder, needed), where(seen.is_met, seen.derivative / (share * seen.threshold), 0)))
    raise_flag(has_worked, all_of(seen.is_met, negation(is_idle)))
    put(threshold, smallest(get(builder, threshold), seen.threshold))

    builder = rewriter.after(scope.loop)
    tolerance, tangent = get(builder, threshold) * get(builder, scale), get(builder, tangents)
    is_tiny = all_of(at_most(tolerance, _CRUDE), tangent > 0, tangent < _TINY * tolerance)
    is_rough = all_of(get(builder, has_worked), get(builder, states) < _TINY * tolerance)
    is_wrong = any_of(is_rough, tangent < get(builder, needed) * tolerance)
    verdicts.refuse_if(all_of(is_tiny, is_wrong), scope.loop, IDLE_CONTROL, test.comparison.location)


def _updates(test: StepTest, scope: LoopScope) -> list[tuple[Op | None, Value]]:
    """The values of the state: its variables, and what is stored in its arrays, each with its store."""
    tree = scope.dependences.tree(scope.loop)
    stores = [op for op in scope.ops if op.opcode == "store" and op in tree.region and touched(op) & test.state]
    variables = [each.param for each in scope.floats if each.param in test.state]
    return [*((None, each) for each in variables), *((op, op.value) for op in stores if op.value.type.is_float)]


def _scalings(test: StepTest, scope: LoopScope) -> list[Op]:
    """The quotients that put the error in units of the tolerance, as in `error / (atol + rtol * abs(y))`."""
    magnitude, tree = test.gap.magnitude, scope.dependences.tree(scope.loop)
    assert magnitude is not None
    measured = [each for leaf in magnitude.leaves for each in scope.origins(leaf, {*test.state})]
    values = {*measured, *(each for each in magnitude.chain if isinstance(each, Var))}
    return [op for op in scope.ops if op.opcode == "fdiv" and op.result in values and op in tree.region]

"""Refuses the steps of an ODE solver that suit its state, but are too long for the derivative.

The error estimate of a system at rest is zero, so its steps grow without bound, and a probe shows how large the error
of the tangent is then. A tangent that stays below the absolute tolerance, as that of a tiny state does, would pass with
any error. So its error is also held against its own size. If the state is that small too, a controller at work leaves
errors as large as either, whose changes with the steps swamp the derivative.
"""

import math
from collections.abc import Hashable, Iterable

from ..analysis.cfg import reverse_postorder
from ..analysis.effects import touched
from ..calculus.formula import Term, where
from ..ir.ops import Cell, Op, Var
from ..ir.types import BOOL, F64
from ..ir.values import FALSE, TRUE, Value, const
from .convergence import Reading, longest_run
from .gaps import Noise
from .probe import Probe
from .refusals import IDLE_CONTROL, Verdicts
from .suspects.dependences import Dependences, LoopScope, defined_by, with_callees
from .suspects.tolerances import StepTest
from .terms import (
    all_of,
    any_of,
    at_most,
    get,
    largest,
    negation,
    number,
    put,
    raise_flag,
    reading,
    smallest,
    started,
    truth,
)

STEP_NOISE = Noise(1e-5, 1e-3)
_ZERO = const(F64, 0)
_TINY = 300
"""In tolerances."""
_CRUDE = 1e-4
"""A tolerance above this is not meant to give a derivative more than a digit or two."""


def check_step(test: StepTest, scope: LoopScope, is_fresh: Value, probe: Probe, verdicts: Verdicts) -> None:
    """A tangent may outgrow its orbit by far, and its error with it. So a controller at work is trusted more."""
    op = test.comparison.op
    builder = verdicts.rewriter.after(op)
    seen = Reading.take(test, builder, probe, STEP_NOISE, Cell(_ZERO), None)
    factor = where(_is_idle(seen), number(builder, 300), 1e5)
    verdicts.refuse_if(seen.exceeds(factor * seen.threshold), op, IDLE_CONTROL, test.comparison.location)
    if is_fresh is not FALSE:
        _check_tiny(test, seen, scope, is_fresh, probe, verdicts)


def _is_idle(seen: Reading) -> Term:
    return at_most(seen.size, 1e-2 * seen.threshold)


def fresh_starts(tests: list[tuple[StepTest, LoopScope]]) -> dict[StepTest, Value]:
    """Whether each solver's state comes from no other call of it, in which a large one may have decayed.

    The derivative is right then, however small both have become. A solver that is not inlined gains a parameter.
    """
    found: dict[StepTest, Value] = {}
    for test, scope in tests:
        dependences = scope.dependences
        tree, root = dependences.tree(scope.loop), dependences.program.root.body
        copies = [each for each, _ in tests if _line_of(each) == _line_of(test)]
        if tree.root is root:
            earlier = [each for each in copies if tree.start.get(each.comparison.op, -1) < tree.start[scope.loop]]
            reached = _fed_by((node for each in earlier for node in each.state), set(), dependences)
            found[test] = TRUE if reached.isdisjoint(test.state) else FALSE
            continue
        calls = [op for op in dependences.program.walk() if op.opcode == "invoke" and op.invoked.body is tree.root]
        verdicts = [_is_fresh_call(call, calls, dependences) for call in calls]
        for call, is_fresh in zip(calls, verdicts, strict=True):
            call.args.append(TRUE if is_fresh else FALSE)
        tree.root.params.append(param := Var(BOOL))
        found[test] = param
    return found


def _line_of(test: StepTest) -> tuple[str, int]:
    return test.comparison.location.file, test.comparison.location.line


def _fed_by(starts: Iterable[Hashable], shunned: set[Hashable], dependences: Dependences) -> set[Hashable]:
    def targets(node: Hashable) -> list[Hashable]:
        return [each for each in dependences.flows.forward.get(node, []) if each not in shunned]

    return set(reverse_postorder(starts, targets))


def _is_fresh_call(call: Op, calls: list[Op], dependences: Dependences) -> bool:
    """The analyses merge the calls of a function, so this follows only what flows outside it."""
    tree, points_to = dependences.tree(call), dependences.points_to
    if tree.root is not dependences.program.root.body:
        return False
    ops = with_callees(call)
    written = {memory for op in ops for memory in points_to.changed(op)}
    earlier = [each for each in calls if each not in tree.region or tree.may_follow(call, each)]
    results = (memory for each in earlier for memory in points_to.exposed(each) & written)
    reached = _fed_by(results, {*ops, *defined_by([call, *ops])}, dependences)
    given = points_to.reachable(memory for arg in call.args[1:] for memory in points_to(arg))
    return reached.isdisjoint(each for each in (*call.args, *given) if each in dependences.varied)


def _check_tiny(
    test: StepTest, seen: Reading, scope: LoopScope, is_fresh: Value, probe: Probe, verdicts: Verdicts
) -> None:
    rewriter = verdicts.rewriter
    tangents, states = (started(rewriter.before(longest_run(test, scope.loop, verdicts)), _ZERO) for _ in range(2))
    for place, value in _updates(test, scope):
        builder = rewriter.after(place) if place else rewriter.at_start(scope.loop.body)
        put(tangents, largest(get(builder, tangents), abs(reading(builder, probe.tangent(value)))))
        put(states, largest(get(builder, states), abs(reading(builder, value))))
    ahead = rewriter.before(scope.loop)
    scale = started(ahead, const(F64, 1))
    for quotient in _scalings(test, scope):
        builder = rewriter.after(quotient)
        put(scale, smallest(get(builder, scale), abs(reading(builder, quotient.right))))

    builder = seen.size.builder
    has_worked = started(ahead, FALSE)
    threshold = started(ahead, const(F64, math.inf))
    needed = started(ahead, _ZERO)  # the least size of the tangent that makes up for its errors, in tolerances
    share = where(_is_idle(seen), number(builder, 3e-4), 2e-2)
    put(needed, largest(get(builder, needed), where(seen.is_met, seen.derivative / (share * seen.threshold), 0)))
    raise_flag(has_worked, all_of(seen.is_met, negation(_is_idle(seen))))
    put(threshold, smallest(get(builder, threshold), seen.threshold))

    builder = rewriter.after(scope.loop)
    tolerance, tangent = get(builder, threshold) * get(builder, scale), get(builder, tangents)
    is_tiny = all_of(at_most(tolerance, _CRUDE), tangent > 0, tangent < _TINY * tolerance)
    is_rough = all_of(get(builder, has_worked), get(builder, states) < _TINY * tolerance)
    is_wrong = any_of(is_rough, tangent < get(builder, needed) * tolerance)
    verdicts.refuse_if(
        all_of(truth(builder, is_fresh), is_tiny, is_wrong), scope.loop, IDLE_CONTROL, test.comparison.location
    )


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

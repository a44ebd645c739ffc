"""Makes a test on the change of an objective, `abs(cost - last_cost) < tol`, show the derivative of the minimiser.

A cost is flat at its minimum, so its tangent is right long before that of the state is, and at once after a warm
start. It changes with the square of a step. So where the cost has barely moved from the start, the square of the step
that the state's tangent takes is added to the test's derivative, in units of the cost.
"""

from collections.abc import Hashable

from ..analysis.effects import touched
from ..calculus.formula import Term, where
from ..ir.builder import Builder
from ..ir.memory import Memory
from ..ir.ops import Cell, Op, Var
from ..ir.rewrite import Rewriter
from ..ir.types import F64
from ..ir.values import TRUE, const
from .probe import Objective, Probe
from .suspects.dependences import LoopScope
from .suspects.tolerances import Change, Tolerance, change_in
from .terms import all_of, any_of, at_most, get, largest, number, put, reading, smallest, started, truth

_BARELY = 1e-4
_ZERO = const(F64, 0)


def sharpen(test: Tolerance, scope: LoopScope, probe: Probe, rewriter: Rewriter) -> None:
    """Comes ahead of the test's readings. Does nothing to another kind of test."""
    magnitude, op = test.gap.magnitude, test.comparison.op
    change = change_in(magnitude.leaves[0], scope) if magnitude and len(magnitude.leaves) == 1 else None
    if change is None or magnitude is None or magnitude.degree != 1 or not _runs_once(op, scope):
        return
    state = _moving_state(change, scope)
    if not state and not change.observes(scope):
        return
    builder = rewriter.after(op)
    scale = _scale(change, probe, builder, started(rewriter.before(scope.loop), _ZERO))
    is_warm = started(rewriter.before(scope.loop), TRUE)
    is_first = truth(builder, builder.compare("eq", scope.loop.loop_index, 0))  # its last cost may be made up
    is_small = at_most(abs(reading(builder, change.last) - reading(builder, change.now)), _BARELY * scale)
    put(is_warm, all_of(get(builder, is_warm), any_of(is_first, is_small)))
    step = _relative_step(state, change, scope, probe, rewriter, builder)
    square = step * step if change.is_relative else step * step * scale
    hidden = where(all_of(get(builder, is_warm), step > 0), square, 0)
    probe.objectives[op] = Objective(builder.get(is_warm), hidden.value)


def _runs_once(op: Op, scope: LoopScope) -> bool:
    tree = scope.dependences.tree(scope.loop)
    return op in tree.region and tree.loops_around(tree.region[op])[:1] == [scope.loop]


def _moving_state(change: Change, scope: LoopScope) -> set[Hashable]:
    """The unknowns, unless only the cost itself is used. A number that is its own objective needs no help."""
    dependences = scope.dependences
    state = scope.state(scope.slice([change.now]))
    arrays = {each for each in state if isinstance(each, Memory)}
    if arrays:
        return set[Hashable](arrays) if dependences.is_read_after(scope.loop, arrays) else set()
    answers = (scope.slice([each.following]) for each in scope.floats if each.final in dependences.useful)
    is_used = any(change.now not in nodes and not state.isdisjoint(nodes) for nodes in answers)
    return state if is_used and change.observes(scope) else set()


def _scale(change: Change, probe: Probe, builder: Builder, peak: Cell) -> Term:
    """The cost, or if that vanishes at its minimum what it would be with the tangent for a residual.

    For `c = r * r` that is `dc * dc / (4 * c)`. At an exact zero nothing tells it.
    """
    cost = smallest(*(abs(reading(builder, each)) for each in (change.last, change.now)))
    now, tangent = reading(builder, change.now), reading(builder, probe.tangent(change.now))
    scale = largest(cost, put(peak, largest(get(builder, peak), where(now > 0, tangent * tangent / (4 * now), 0))))
    return where(all_of(scale.equals(0), now.equals(0)), number(builder, 1), scale)


def _relative_step(
    state: set[Hashable], change: Change, scope: LoopScope, probe: Probe, rewriter: Rewriter, builder: Builder
) -> Term:
    """By how much the tangent of each number, and the largest that is read from each array, has changed."""
    tree = scope.dependences.tree(scope.loop)
    loads = [op for op in scope.ops if op.opcode == "load" and op in tree.region and op.result in probe.tangents]
    priced = scope.iteration_slice([change.now])
    sources = [
        [op.result for op in loads if memory in touched(op)]
        for memory in sorted((each for each in state if isinstance(each, Memory)), key=lambda each: each.name)
    ]
    for variable in (each for each in scope.floats if each.param in state):
        updates = [each for each in scope.alternatives(variable.following) if isinstance(each, Var) and each.op]
        sources.append([each for each in updates if each in priced and each in tree.region][:1] or [variable.param])
    step, highest = number(builder, 0), started(rewriter.before(scope.loop), _ZERO)
    for values in sources:
        now, before = (started(rewriter.before(scope.loop), _ZERO) for _ in range(2))
        for value in values:
            place = (
                rewriter.after(probe.ends.get(value.op, value.op)) if value.op in scope.inside and value.op else builder
            )
            put(now, largest(get(place, now), abs(reading(place, probe.tangent(value)))))
        step = largest(step, abs(get(builder, now) - get(builder, before)))
        put(highest, largest(get(builder, highest), put(before, get(builder, now))))
        builder.set(now, _ZERO)
    return step / get(builder, highest)

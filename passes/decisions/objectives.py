"""Makes a test on the change of an objective, `abs(cost - last_cost) < tol`, show the derivative of the minimiser.

A cost is flat at its minimum, so its tangent is right long before that of the state is, and at once after a warm
start. It changes with the square of a step. So where the cost has barely moved from the start, the square of the step
that the state's tangent takes is added to the gauge.
"""

from ..analysis.effects import touched
from ..calculus.formula import Term, where
from ..ir.builder import Builder
from ..ir.memory import Memory
from ..ir.ops import Cell, Op, Var, definition
from ..ir.rewrite import Rewriter
from ..ir.types import F64
from ..ir.values import TRUE, const
from .probe import Probe
from .suspects.dependences import LoopScope
from .suspects.tolerances import Tolerance
from .terms import (
    all_of,
    any_of,
    at_most,
    get,
    largest,
    number,
    put,
    reading,
    redefine,
    set_aside,
    smallest,
    started,
    truth,
)

_BARELY = 1e-4
_ZERO = const(F64, 0)


def sharpen(test: Tolerance, scope: LoopScope, probe: Probe, rewriter: Rewriter) -> None:
    """Does nothing to another kind of test, nor if only the cost itself is used."""
    if (found := _change_in(test, scope)) is None:
        return
    size, change = found
    gauge = probe.gauges.get(size.result)
    state = {each for each in scope.state(scope.slice([test.gap.left])) if isinstance(each, Memory)}
    if not (isinstance(gauge, Var) and gauge.op and scope.dependences.is_read_after(scope.loop, state)):
        return
    builder = rewriter.after(gauge.op)
    cost = smallest(*(abs(reading(builder, each)) for each in change.args))
    is_warm = started(rewriter.before(scope.loop), TRUE)
    is_first = truth(builder, builder.compare("eq", scope.loop.loop_index, 0))  # its last cost may be made up
    is_small = at_most(abs(reading(builder, change.result)), _BARELY * cost)
    put(is_warm, all_of(get(builder, is_warm), any_of(is_first, is_small)))
    step = _relative_step(state, scope, probe, rewriter, builder)
    is_relative = change.result is not size.value
    extra = where(all_of(get(builder, is_warm), step > 0), step * step if is_relative else step * step * cost, 0)
    plain = Term(set_aside(gauge.op, gauge), builder)
    redefine(builder, gauge, (plain + Term(builder.resize(extra.value, gauge.type), builder)).value)


def _change_in(test: Tolerance, scope: LoopScope) -> tuple[Op, Op] | None:
    """The absolute value that is tested, and the difference of a number from its last value under that."""
    magnitude, tree = test.gap.magnitude, scope.dependences.tree(scope.loop)
    if magnitude is None or len(magnitude.leaves) != 1:
        return None
    (leaf,) = magnitude.leaves
    change = definition(quotient.left if (quotient := definition(leaf, "fdiv")) else leaf, "fsub")
    if change is None or change not in tree.region or tree.loops_around(tree.region[change])[:1] != [scope.loop]:
        return None
    lasts = [(last, now) for last, now in (change.args, change.args[::-1]) if last in scope.following]
    sizes = [op for op in scope.ops if op.opcode == "math" and op.function == "fabs" and op.value is leaf]
    is_successive = any(now in scope.alternatives(scope.following[last]) for last, now in lasts)
    return (sizes[0], change) if is_successive and sizes else None


def _relative_step(state: set[Memory], scope: LoopScope, probe: Probe, rewriter: Rewriter, builder: Builder) -> Term:
    """By how much the largest tangent that is read from each array has changed since the last test."""
    tree = scope.dependences.tree(scope.loop)
    loads = [op for op in scope.ops if op.opcode == "load" and op in tree.region and op.result in probe.tangents]
    step = highest = number(builder, 0)
    for memory in sorted(state, key=lambda each: each.name):
        now, before = (started(rewriter.before(scope.loop), _ZERO) for _ in range(2))
        for load in (op for op in loads if memory in touched(op)):
            _keep_largest(now, load, probe, rewriter)
        step = largest(step, abs(get(builder, now) - get(builder, before)))
        highest = largest(highest, put(before, get(builder, now)))
        builder.set(now, _ZERO)
    return step / highest


def _keep_largest(cell: Cell, load: Op, probe: Probe, rewriter: Rewriter) -> None:
    builder = rewriter.after(probe.ends.get(load, load))
    put(cell, largest(get(builder, cell), abs(reading(builder, probe.tangent(load.result)))))

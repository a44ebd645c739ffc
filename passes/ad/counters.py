"""Inversion of conditional counters: the reverse sweep counts down again, where it would tape each count.

    for i in range(n):                  for i in reversed(range(n)):            for i in reversed(range(n)):
        if keep[i]:                         k = taped[i]                =>          k -= keep[i]
            y[k] = x[i]; k += 1             if keep[i]: dx[i] += dy[k]              if keep[i]: dx[i] += dy[k]

Selecting by a mask is such a loop. Integers wrap around, so subtracting a step undoes it exactly. It is done only where
the reverse sweep branches on the condition in any case.
"""

from typing import NamedTuple

from ..analysis.polynomials import Polynomials
from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.operations import LOOPS, PURE
from ..ir.ops import Carried, Op, definition
from ..ir.rewrite import Rewriter, clone
from ..ir.types import BOOL, I64
from ..ir.values import Value, i64
from ..program import Sweeps


class _Step(NamedTuple):
    condition: Value
    if_true: int
    if_false: int


def invert_counters(sweeps: Sweeps) -> None:
    """Ahead of the plan of the tape, while the reverse sweep still reads the forward sweep's values."""
    owners = Tree(sweeps.function.body).owner
    polynomials = Polynomials()
    for body, mirrored in sweeps.mirrors.items():
        loop, mirror = owners.get(body), owners.get(mirrored)
        if loop is None or mirror is None or loop.opcode not in LOOPS or loop.parallel:
            continue
        for counter in list(loop.carried()):
            step = _step_of(counter, polynomials) if counter.param.type is I64 else None
            if step and any(op.opcode == "if" and op.condition is step.condition for op in mirrored.ops):
                _count_down(loop, mirror, counter, step)


def _step_of(counter: Carried, polynomials: Polynomials) -> _Step | None:
    """If each iteration adds one of two constants."""
    following = counter.following
    if choice := definition(following, "select"):
        condition, outcomes = choice.condition, [choice.chosen, choice.otherwise]
    elif branch := definition(following, "if"):
        place = branch.results.index(following)  # type: ignore[arg-type]
        condition, outcomes = branch.condition, [arm.yields[place] for arm in branch.regions]
    else:
        return None
    if_true, if_false = ((polynomials(outcome) - polynomials(counter.param)).number for outcome in outcomes)
    if if_true is None or if_false is None or condition.type is not BOOL:
        return None
    return _Step(condition, if_true, if_false)


def _count_down(loop: Op, mirror: Op, counter: Carried, step: _Step) -> None:
    """The mirror gets its own copy of the indices and addresses that follow from the count."""
    derived: dict[Value, Op | None] = {counter.param: None}
    for op in loop.body.walk():
        if op.opcode in PURE and not op.result.type.holds_floats and any(arg in derived for arg in op.args):
            derived[op.result] = op
    users = [op for op in mirror.body.walk() if op.opcode != "undo" and any(arg in derived for arg in op.args)]
    if not users or step.condition in derived:  # the count would be needed to find itself
        return
    after, _ = mirror.carry(counter.final)
    with Rewriter(mirror.body) as rewriter:
        top = rewriter.at_start(mirror.body)
        before = top.sub(after, top.select(step.condition, i64(step.if_true), i64(step.if_false)))
        mirror.body.yields.append(before)
        for user in users:
            copies: dict[Value, Value] = {counter.param: before}
            user.args = [_copied(arg, derived, copies, rewriter.before(user)) for arg in user.args]


def _copied(value: Value, derived: dict[Value, Op | None], copies: dict[Value, Value], builder: Builder) -> Value:
    if value not in copies and (op := derived.get(value)):
        for arg in op.args:
            _copied(arg, derived, copies, builder)
        builder.ops.append(clone(op, copies))
    return copies.get(value, value)

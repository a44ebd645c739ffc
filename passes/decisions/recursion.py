"""Searches and tolerances in functions that call themselves. Those are only checked, and one call at a time."""

from dataclasses import dataclass

from ..analysis.cfg import reverse_postorder
from ..ir.operations import PURE
from ..ir.ops import Function, Op, definition
from ..ir.values import Value
from .gaps import NEGLIGIBLE, Gap
from .probe import Probe
from .refusals import SEARCH, UNCONVERGED, Verdicts
from .suspects.dependences import Comparison, Dependences, Scope, direct_comparisons, moved_from
from .suspects.tolerances import Form, Tolerance, as_tolerance
from .terms import all_of, at_most, largest, reading, truth

_LAG = 1e5
"""A call does not know how many came before it, so it allows for many."""


@dataclass(frozen=True)
class Halving:
    """A comparison that picks the bracket for the next call."""

    comparison: Comparison
    ends: tuple[Value, Value]

    @property
    def gap(self) -> Gap:
        return Gap(self.comparison.left, self.comparison.right)

    def check(self, probe: Probe, verdicts: Verdicts) -> None:
        op = self.comparison.op
        builder = verdicts.rewriter.after(op)
        low, high = (reading(builder, end) for end in self.ends)
        has_narrowed = at_most(abs(high - low), 1e-4 * largest(abs(low), abs(high)) + 1e-9)
        size = self.gap.size(builder)
        is_close = all_of(size > 0, self.gap.derivative(builder, probe, NEGLIGIBLE) > 1e3 * size)
        verdicts.refuse_if(all_of(has_narrowed, is_close), op, SEARCH, op.location)


@dataclass(frozen=True)
class LastCall:
    """A tolerance that spares a function its only call of itself, or that ends a search."""

    tolerance: Tolerance

    @property
    def comparison(self) -> Comparison:
        return self.tolerance.comparison

    @property
    def gap(self) -> Gap:
        return self.tolerance.gap

    def check(self, probe: Probe, verdicts: Verdicts) -> None:
        op, test = self.comparison.op, self.tolerance
        builder = verdicts.rewriter.after(op)
        threshold = self.gap.as_norm(abs(reading(builder, test.threshold)))
        is_met = truth(builder, op.result, test.outcome)
        if test.form is Form.BAND:
            is_met = all_of(is_met, at_most(self.gap.size(builder), threshold))
        is_open = self.gap.derivative(builder, probe, NEGLIGIBLE) > _LAG * threshold
        verdicts.refuse_if(all_of(is_met, is_open), op, UNCONVERGED, op.location)


def recursive_decisions(function: Function, dependences: Dependences) -> list[Halving | LastCall]:
    calls = [op for op in function.body.walk() if op.opcode == "invoke" and op.invoked is function]
    if not calls or dependences.useful.isdisjoint(m for op in calls for m in dependences.points_to.exposed(op)):
        return []
    halvings = _halvings(function, calls, dependences)
    if not halvings and len(calls) > 1:
        return []
    # A search may hit its answer long before it has narrowed.
    forms = (Form.SIZE, Form.BAND, Form.EXACT) if halvings else (Form.SIZE,)
    tolerances = {each: None for call in calls for each in _sparing(call, dependences) if each.form in forms}
    return [*halvings, *map(LastCall, tolerances)]


def _made_of(value: Value) -> list[Value]:
    def operands(each: Value) -> list[Value]:
        return op.args if (op := definition(each, *PURE)) else moved_from(each)

    return reverse_postorder([value], operands)


def _halvings(function: Function, calls: list[Op], dependences: Dependences) -> list[Halving]:
    passed = {
        param: [each for call in calls for each in reverse_postorder([call.args[place]], moved_from)]
        for place, param in enumerate(function.body.params)
        if param.type.is_float
    }
    ends = [param for param, values in passed.items() if param in values and any(v is not param for v in values)]
    trials = {each for end in ends for each in passed[end] if sum(other in _made_of(each) for other in ends) >= 2}
    if len(ends) < 2 or not trials:
        return []
    choices = [op for end in ends for each in passed[end] if (op := definition(each, "select", "if"))]
    for call in calls:  # not those of a function that goes on into both halves
        branches = (op for op, _ in dependences.enclosing(call) if op.opcode == "if")
        choices += [op for op in branches if all(any(each in calls for each in arm.walk()) for arm in op.regions)]
    comparisons = {each: None for op in choices for each in direct_comparisons(op.condition, dependences)}
    evaluating = [each for each in comparisons if trials.isdisjoint([each.left, each.right])]
    return [Halving(each, (ends[0], ends[1])) for each in evaluating if each.relation not in ("eq", "ne")]


def _sparing(call: Op, dependences: Dependences) -> list[Tolerance]:
    found = []
    for branch, arm in dependences.enclosing(call):
        if branch.opcode != "if":
            continue
        nested = Scope.ahead_of(branch, dependences).comparisons([branch.condition])
        for comparison, outcome in (nested | direct_comparisons(branch.condition, dependences)).items():
            is_met = None if outcome is None else outcome != (arm is branch.body)
            tolerance = None if is_met is None else as_tolerance(comparison, is_met, dependences)
            if tolerance:
                found.append(tolerance)
    return found

"""Finds the branches at an exact value whose special side has the right value and another slope than the general side.

Samples tell. A guard against a pole, a jump or a kink is no such case, nor is a special side with the right slope. If
the general side also works at the point itself, the special one is a mere short cut. If it is 0/0 there, it has to be
refused.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from ...analysis.effects import touched
from ...ir.locations import NamedLocation
from ...ir.ops import Op, Region, definition
from ...ir.rewrite import Rewriter
from ...ir.values import Value, is_undef, number_of
from ..gaps import Gap
from ..speculation import is_sum
from .dependences import Comparison, Dependences, LoopScope, direct_comparisons, moved_from
from .magnitudes import magnitude_of
from .sampling import RANGES, STEPS, Sample, Setting, order_of
from .tolerances import exit_tests

Outcome = Callable[[Sample], float]


@dataclass(frozen=True)
class Equality:
    comparison: Comparison
    gap: Gap
    outcome: bool
    """That of the comparison at the point."""
    partner: Op | None = None
    """A second comparison that fails there too, where the first is an inequality."""


@dataclass(frozen=True)
class SpecialCase:
    equality: Equality
    branch: Op
    """An `if` or a `select`, or the comparison itself if it ends a loop."""
    condition: bool
    """The value of its condition that takes the special side."""
    is_short_cut: bool
    is_direct: bool
    """Not if the comparison reaches it through an array, as with `np.where`, or through a loop's end."""
    reduction: Op | None = None
    """The loop over an array whose entries all have to be equal, as for `np.array_equal`."""

    @property
    def sides(self) -> tuple[Region, Region]:
        """The special one and the general one."""
        first, second = self.branch.regions
        return (first, second) if self.condition else (second, first)


def special_cases(dependences: Dependences) -> list[SpecialCase]:
    equality_of = cache(partial(equality_in, dependences=dependences))
    ops = dependences.program.walk()
    exits: set[Comparison] = set()
    cases = []
    for loop in (op for op in ops if op.opcode == "while"):
        if any((found := dependences.comparison(op)) and equality_of(found) for op in loop.body.walk()):
            scope = LoopScope(loop, dependences)
            solving = {test.comparison for test in exit_tests(scope)}
            ending = [each for each in scope.comparisons(loop.body.yields[:1]) if each.relation in ("eq", "ne")]
            leaving = (equality_of(each) for each in ending if each not in solving | exits and _is_written(each))
            cases += [_examine_exit(equality, loop, dependences) for equality in leaving if equality]
            exits.update(ending)
    for op in ops:
        if op.opcode == "if" or (op.opcode == "select" and op.result in dependences.useful):
            stored = _stored_conditions(op.condition, dependences)
            comparisons = [each for c in stored or [op.condition] for each in direct_comparisons(c, dependences)]
            for comparison in (each for each in comparisons if each not in exits and (stored or _is_written(each))):
                if equality := equality_of(comparison) or _three_way(comparison, op, dependences):
                    factors = range(2 if definition(equality.gap.left, "fmul") else 1)
                    attempts = (_examine(equality, op, not stored, factor, dependences) for factor in factors)
                    cases.append(next(filter(None, attempts), None))
    return [case for case in cases if case]


def _is_written(comparison: Comparison) -> bool:
    """By the user. Numba's own special cases only borrow a line, and the library's rules have mended them already."""
    return isinstance(comparison.location, NamedLocation)


def _three_way(comparison: Comparison, branch: Op, dependences: Dependences) -> Equality | None:
    """The last case of `if x > 0: ... elif x < 0: ... else: ...`."""
    if comparison.relation not in ("lt", "gt") or branch.condition is not comparison.op.result:
        return None
    rest = [branch.otherwise] if branch.opcode == "select" else branch.regions[1].yields
    choices = [*(definition(each, "select") for each in rest), *(branch.regions[1].ops if branch.regions else ())]
    for choice in (op for op in choices if op and op.opcode in ("if", "select")):
        other = definition(choice.condition, "fcmp")
        if other and other.args == comparison.op.args and {other.predicate[1:], comparison.relation} == {"lt", "gt"}:
            return Equality(comparison, Gap(comparison.left, comparison.right), outcome=False, partner=other)
    return None


def equality_in(comparison: Comparison, dependences: Dependences) -> Equality | None:
    left, right, relation = comparison.left, comparison.right, comparison.relation
    if number_of(left) is not None:
        left, right = right, left
        relation = {"lt": "gt", "ge": "le", "gt": "lt", "le": "ge"}.get(relation, relation)
    if math.isinf(number_of(right) or 0) or left is right:
        return None
    magnitude = magnitude_of(left, dependences) if number_of(right) == 0 else None
    if relation in ("eq", "ne") or (magnitude and relation in ("gt", "le")):
        return Equality(comparison, Gap(left, right, magnitude), relation in ("eq", "le"))
    return None


def expose_selections(dependences: Dependences) -> bool:
    """Has `np.where` on an equality choose between numbers, where LLVM has it choose between addresses. True if any."""

    def is_exact(condition: Value) -> bool:
        stored = _stored_conditions(condition, dependences)
        return any(equality_in(each, dependences) for c in stored for each in direct_comparisons(c, dependences))

    loads = (op for op in dependences.program.walk() if op.opcode == "load" and op.result in dependences.useful)
    choices = {op: each for op in loads if (each := definition(op.address, "select")) and is_exact(each.condition)}
    for load, choice in choices.items():
        with Rewriter(dependences.tree(load).root) as rewriter:
            builder = rewriter.before(load)
            arms = [load.copy([address]) for address in (choice.chosen, choice.otherwise)]
            builder.ops += arms
            rewriter.replace(load, builder.select(choice.condition, *(arm.result for arm in arms)))
    return bool(choices)


def _stored_conditions(condition: Value, dependences: Dependences) -> list[Value]:
    """Those that have filled the array of booleans from which it is read."""
    while step := definition(condition, "trunc", "xor", "icmp", "and"):
        condition = step.args[0]
    stores = dependences.stores_to(load) if (load := definition(condition, "load")) else []
    near = [store for store in stores if load and dependences.tree(store) is dependences.tree(load)]
    return [op.value for store in near if (op := definition(store.value, "zext"))]


def _outcomes(branch: Op, dependences: Dependences) -> Iterator[tuple[Outcome, Op | None]]:
    """What it hands on to the derivative: numbers, arrays, and what its stores leave, each of those with its store."""
    tree = dependences.tree(branch)

    def content(address: Value, sample: Sample) -> float:
        memories = dependences.points_to(address)
        stored = sample.stored(sample(address), memories, before=tree.end[branch])
        return sample.initial(sample(address), memories) if stored is None else float(sample(stored))

    def number(value: Value, sample: Sample) -> float:
        return float(sample(value))

    def term(sum: Op, sample: Sample) -> float:
        return float(sample(sum.arguments[1])) if sample.runs(sum) else 0.0

    for result in branch.results:
        arms = moved_from(result)
        if result.type.is_float and result in dependences.useful and not any(map(is_undef, arms)):
            yield partial(number, result), None
        elif any(definition(arm, "data") for arm in arms) and dependences.points_to(result) & dependences.useful:
            yield partial(content, result), None
    for op in (op for region in branch.regions for op in region.walk()):
        if is_sum(op, dependences.program) and op in dependences.useful:
            yield partial(term, op), None
        elif op.opcode == "store" and op.value.type.is_float:
            outer = [m for m in touched(op) if not (m.site and m.site in tree.start and tree.contains(branch, m.site))]
            if not dependences.useful.isdisjoint(set(outer) - dependences.argument_slots):
                yield partial(content, op.address), op


def _examine(
    equality: Equality, branch: Op, is_direct: bool, factor: int, dependences: Dependences
) -> SpecialCase | None:
    outcomes = list(_outcomes(branch, dependences))
    for bounds in RANGES if outcomes else ():
        setting = Setting(dependences, branch, branch if is_direct else None, bounds, factor=factor)
        sides = _Sides(setting, equality)
        condition = bool(sides.special(0.0)(branch.condition))
        if condition == bool(sides.general(STEPS[0])(branch.condition)) and not equality.partner:
            continue
        values = [outcome(side(STEPS[0])) for outcome, _ in outcomes for side in (sides.general, sides.special)]
        if not all(map(math.isfinite, values)):
            continue
        special = branch.regions[0 if condition else 1].walk() if branch.regions else []
        only_skips = not any(op.opcode in ("store", "fill") for op in special)
        orders = {outcome: sides.order(outcome, store is not None and only_skips) for outcome, store in outcomes}
        lost = [outcome for outcome, order in orders.items() if is_needed(order, dependences)]
        is_short_cut = not equality.partner and all(math.isfinite(outcome(sides.general(0.0))) for outcome in lost)
        if lost and (is_short_cut or None not in orders.values()):
            return SpecialCase(equality, branch, condition, is_short_cut, is_direct)
        return None
    return None


def _examine_exit(equality: Equality, loop: Op, dependences: Dependences) -> SpecialCase | None:
    """Its general side is the rest of the loop, so only the function's result shows the difference."""
    test = equality.comparison.op
    if dependences.tree(test).root is not dependences.program.root.body:
        return None
    counts = [op.result for op in loop.body.walk() if op.opcode == "icmp"]
    for bounds in RANGES:
        setting = Setting(dependences, test, None, bounds)
        sides = _Sides(setting, equality)
        for count in counts:  # so that this is the last iteration
            if sides.general(STEPS[0])(loop.body.yields[0]):
                sides = _Sides(setting, equality, {count: not _Sides(setting, equality).general(STEPS[0])(count)})
        if all(math.isfinite(side(STEPS[0]).result()) for side in (sides.general, sides.special)):
            is_lost = is_needed(sides.order(Sample.result, is_skipped_store=False), dependences)
            return SpecialCase(equality, test, True, is_short_cut=False, is_direct=False) if is_lost else None
    return None


def is_needed(order: float | None, dependences: Dependences) -> bool:
    """Whether a term of this order counts for the derivative. Each outer one takes its own look at the result."""
    return order is not None and order <= (2 if dependences.program.request.traceable else 1)


class _Sides:
    """Samples of each side of an equality, at any distance from it."""

    def __init__(self, setting: Setting, equality: Equality, given: dict[Value, bool] | None = None) -> None:
        test = equality.comparison.op
        way = {op.condition: arm is op.body for op, arm in setting.dependences.enclosing(test) if op.opcode == "if"}

        def sample(outcome: bool, offset: float) -> Sample:
            outcomes: dict[Value, bool] = {test.result: outcome}
            if equality.partner:  # the general sides are wherever the comparisons lead
                outcomes = {} if outcome else {test.result: False, equality.partner.result: False}
            return Sample(setting, equality.gap, offset, {**way, **(given or {}), **outcomes})

        self.special = cache(partial(sample, equality.outcome))
        self.general = cache(partial(sample, not equality.outcome))

    def order(self, outcome: Outcome, is_skipped_store: bool) -> float | None:
        """That of the first term in which they differ. What a skipped store leaves is compared at run time."""
        at_point = outcome(self.general(0.0))
        is_assumed = is_skipped_store and math.isfinite(at_point)

        def difference(offset: float) -> float:
            return outcome(self.general(offset)) - (at_point if is_assumed else outcome(self.special(offset)))

        return order_of(difference, abs(outcome(self.general(STEPS[0]))))

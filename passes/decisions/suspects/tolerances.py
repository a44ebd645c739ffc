"""Finds the loops that run until something is small enough, and those that control their step by an error estimate."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile

from ...analysis.cfg import reverse_postorder
from ...analysis.overwrites import base_of
from ...ir.operations import LOOPS
from ...ir.ops import Op, Region, Var, definition
from ...ir.values import Value, number_of, zero
from ..gaps import Gap
from .dependences import Comparison, Dependences, LoopScope, Scope, direct_comparisons, moved_from
from .magnitudes import Extremes, Magnitude, differences_in, magnitude_of

LOOSEST = 1e-2
"""A literal above this is a threshold of the model, and no tolerance."""
_LOOSEST_ONE_SIDED = 1e-4


class Form(Enum):
    SIZE = auto()  # abs(r) < tol
    BAND = auto()  # r < tol, beside r > -tol
    DESCENT = auto()  # last_cost - cost < tol
    ONE_SIDED = auto()  # r < tol, which is also how an event in a time loop looks
    EXACT = auto()  # r == 0, or new == old


@dataclass(frozen=True)
class Tolerance:
    comparison: Comparison
    form: Form
    gap: Gap
    threshold: Value
    outcome: bool
    """That of the comparison when the tolerance is met."""


@dataclass(frozen=True)
class StepTest(Tolerance):
    state: frozenset[Hashable]
    """The variables and arrays that are integrated."""


@dataclass(frozen=True)
class Guard:
    """A test ahead of a loop that skips it."""

    tolerance: Tolerance
    scope: LoopScope
    branch: Op
    skip: Region
    holder: Op | None = None
    """The branch or loop ahead of `branch` that makes the comparison, as in `np.allclose`, if that is out of scope."""


@dataclass(frozen=True)
class Change:
    """Of a number from its value in the last iteration."""

    last: Value
    now: Value
    is_relative: bool

    def observes(self, scope: LoopScope) -> bool:
        """Whether the number is computed afresh from the state, as a cost is."""
        return self.last not in scope.slice([self.now])


def change_in(value: Value, scope: LoopScope) -> Change | None:
    tree, quotient = scope.dependences.tree(scope.loop), definition(value, "fdiv")
    change = definition(quotient.left if quotient else value, "fsub")
    if change is None or change not in tree.region or tree.loops_around(tree.region[change])[:1] != [scope.loop]:
        return None
    for last, now in (change.args, change.args[::-1]):
        if last in scope.following and now in scope.alternatives(scope.following[last]):
            return Change(last, now, quotient is not None)
    return None


def exit_tests(scope: LoopScope) -> list[Tolerance]:
    if scope.loop.opcode != "while":
        return []
    found = []
    for comparison, goes_on in scope.comparisons(scope.loop.body.yields[:1]).items():
        tolerance = as_tolerance(comparison, None if goes_on is None else not goes_on, scope.dependences)
        if goes_on is not None and (tolerance is None or tolerance.form is Form.ONE_SIDED):
            tolerance = _as_descent(comparison, not goes_on, scope) or tolerance
        if tolerance and _may_end_iteration(tolerance, scope):
            found.append(tolerance)
    bands = [each for each in found if each.form is Form.BAND]
    bands.sort(key=lambda each: scope.ops.index(each.comparison.op))
    halves = {
        (each.comparison.location, frozenset(Extremes.of(each.gap.left, scope.dependences).sources())): each
        for each in bands
    }
    return [each for each in found if each.form is not Form.BAND or each in halves.values()]  # the later half decides


def _as_descent(comparison: Comparison, outcome: bool, scope: LoopScope) -> Tolerance | None:
    if comparison.relation not in ("lt", "le", "gt", "ge"):
        return None
    is_left = (comparison.relation in ("lt", "le")) == outcome
    size, threshold = (comparison.left, comparison.right) if is_left else (comparison.right, comparison.left)
    change, literal = change_in(size, scope), number_of(threshold)
    if change is None or not change.observes(scope) or not (literal is None or 0 < literal <= LOOSEST):
        return None
    gap = Gap.size_of(size, Magnitude(1.0, frozenset(), (size,)))
    return Tolerance(comparison, Form.DESCENT, gap, threshold, outcome)


def _may_end_iteration(tolerance: Tolerance, scope: LoopScope) -> bool:
    gap = tolerance.gap
    if not scope.state(scope.slice([gap.left, gap.right])):
        leaves = gap.magnitude.leaves if gap.magnitude else ()
        return any(_is_change(op, scope) for op in differences_in(leaves, scope.dependences) if op in scope.inside)
    if number_of(tolerance.threshold) == 1 and _shortens_step(gap, scope):
        return False
    if tolerance.form is Form.ONE_SIDED and not scope.is_invariant(tolerance.threshold):
        return False
    # A test of a pivot or a slope only keeps the next line from dividing by zero.
    size = definition(gap.left, "math")
    tested = size.value if size and size.function == "fabs" else gap.left
    is_one_number = gap.right is zero(gap.right.type) and (gap.magnitude is None or gap.magnitude.leaves == (tested,))
    return not (is_one_number and _is_divisor(tested, scope))


def _shortens_step(gap: Gap, scope: LoopScope) -> bool:
    """As step control does, until its error estimate is small enough."""
    state = scope.state(scope.slice([gap.left]))
    return any(each.param in state and scalings_of(each.param, scope) for each in scope.floats)


def _is_change(difference: Op, scope: LoopScope) -> bool:
    """Of an array from the last iteration's, which may have shaped it only through decisions, as in k-means."""
    loads = [op for arg in difference.args if (op := definition(arg, "load"))]
    are_apart = len({base_of(op.address) for op in loads}) == len(loads)
    left, right = ({*scope.origins(arg, set())} for arg in difference.args)
    return difference.opcode == "fsub" and bool(loads) and are_apart and not left.isdisjoint(right)


def _is_divisor(value: Value, scope: LoopScope) -> bool:
    divisors = [op.right for op in scope.ops if op.opcode == "fdiv"]
    load = definition(value, "load")
    again = (definition(divisor, "load") for divisor in divisors)
    return value in divisors or any(load and each and each.address is load.address for each in again)


def as_tolerance(
    comparison: Comparison, outcome: bool | None, dependences: Dependences, loosest: float = LOOSEST
) -> Tolerance | None:
    """`outcome` is the one that has to mean "small enough", if that is known."""
    left, right, relation = comparison.left, comparison.right, comparison.relation
    if relation in ("eq", "ne"):
        tests_infinity = any(math.isinf(number_of(side) or 0) for side in (left, right))
        is_entrywise = outcome is None and not tests_infinity and reductions_around(comparison.op, dependences)
        if outcome is not (relation == "eq") and not is_entrywise:
            return None
        if left not in dependences.varied:
            left, right = right, left
        magnitude = magnitude_of(left, dependences) if number_of(right) == 0 else None
        return Tolerance(comparison, Form.EXACT, Gap(left, right, magnitude), zero(left.type), relation == "eq")
    if relation not in ("lt", "le", "gt", "ge"):
        return None
    if band := _as_band(comparison, outcome, dependences, loosest):
        return band
    is_less = relation in ("lt", "le")
    readings = [(left, right, is_less), (right, left, not is_less)]
    # Of `abs(r) <= atol + rtol * abs(x)`, both sides are magnitudes.
    readings.sort(key=lambda each: definition(each[0], "fadd", "fmul") is not None)
    for size, threshold, is_met in readings:
        literal = number_of(threshold)
        if size not in dependences.varied or outcome not in (None, is_met):
            continue
        if (literal or 0) > loosest and not (literal == 1 and _is_in_tolerances(size, dependences)):
            continue
        if magnitude := magnitude_of(size, dependences):
            return Tolerance(comparison, Form.SIZE, Gap.size_of(size, magnitude), threshold, is_met)
        is_residual = definition(size, "fsub") is not None and threshold not in dependences.varied
        if outcome is not None and (is_residual if literal is None else 0 < literal <= _LOOSEST_ONE_SIDED):
            return Tolerance(comparison, Form.ONE_SIDED, Gap.size_of(size, None), threshold, is_met)
    return None


def _is_in_tolerances(size: Value, dependences: Dependences) -> bool:
    """Whether that is its unit, as in `abs(r) / (atol + rtol * abs(u))` and `norm(r / 1e-9)`."""

    def copies(value: Value) -> list[Value]:
        load = definition(value, "load")
        return [op.value for op in dependences.stores_to(load)] if load else moved_from(value)

    def is_tolerance(value: Value) -> bool:
        if op := definition(value, "fadd"):
            products = (product for arg in op.args if (product := definition(arg, "fmul")))
            is_mixed = any(magnitude_of(factor, dependences) for product in products for factor in product.args)
            return (is_mixed or any(map(is_tolerance, op.args))) and not any(map(is_large, op.args))
        if op := definition(value, "fmul"):
            return any(map(is_tolerance, op.args))
        return 0 < (number_of(value) or 0) <= _LOOSEST_ONE_SIDED

    def is_large(value: Value) -> bool:
        factors = op.args if (op := definition(value, "fmul")) else [value]
        return any((number_of(factor) or 0) > LOOSEST for factor in factors)

    magnitude = magnitude_of(size, dependences)
    parts = [*magnitude.chain, *reverse_postorder(magnitude.leaves, copies)] if magnitude else []
    quotients = (definition(each, "fdiv") for each in parts if isinstance(each, Var))
    return any(map(is_tolerance, reverse_postorder([op.right for op in quotients if op], copies)))


def reductions_around(op: Op, dependences: Dependences) -> list[Op]:
    """From the inside out, the loops that compute no floats, as those of `np.array_equal` and `np.any`."""

    def is_reduction(loop: Op) -> bool:
        stored = (each.value for each in loop.body.walk() if each.opcode == "store")
        return not any(each.type.is_float for each in (*loop.results, *stored))

    return [*takewhile(is_reduction, (outer for outer, _ in dependences.enclosing(op) if outer.opcode in LOOPS))]


def _as_band(
    comparison: Comparison, outcome: bool | None, dependences: Dependences, loosest: float
) -> Tolerance | None:
    """If another test on its line bounds the same numbers from the other side, as in `-tol < r < tol`."""
    ops = dependences.tree(comparison.op).root.walk()
    others = [op for op in ops if op.opcode == "fcmp" and op.location == comparison.op.location]
    for size, bound in (comparison.op.args, comparison.op.args[::-1]):
        pairs = (pair for op in others for pair in (op.args, op.args[::-1]))
        for other, opposite in pairs if size in dependences.varied else ():
            is_upper = _is_negative(opposite, bound)
            is_met = is_upper == ((comparison.relation in ("lt", "le")) == (size is comparison.left))
            if not (is_upper or _is_negative(bound, opposite)) or abs(number_of(bound) or 0) > loosest:
                continue
            extremes = Extremes.of(size, dependences)
            if outcome in (None, is_met) and extremes.sources() == Extremes.of(other, dependences).sources():
                return Tolerance(comparison, Form.BAND, Gap.size_of(size, extremes.as_magnitude()), bound, is_met)
    return None


def _is_negative(value: Value, of: Value) -> bool:
    if (literal := number_of(of)) is not None:
        return literal > 0 and number_of(value) == -literal
    return (negation := definition(value, "fneg")) is not None and negation.value is of


def guards_of(scope: LoopScope) -> list[Guard]:
    """From the inside out: LLVM's copies of its test, and the user's own tests of a residual."""
    dependences = scope.dependences
    lines = {op.location for op in scope.ops if op.opcode == "fcmp"}
    found = []
    for branch, arm in dependences.enclosing(scope.loop):
        if branch.opcode in LOOPS:
            break
        enters = arm is branch.body
        skip = branch.regions[1] if enters else branch.body
        direct = direct_comparisons(branch.condition, dependences)
        nested = Scope.ahead_of(branch, dependences).comparisons([branch.condition])
        for comparison, outcome in (nested | direct).items():
            holders = _holders(comparison.op, branch, dependences)
            if any(each.opcode in LOOPS and exit_tests(LoopScope(each, dependences)) for each in holders):
                continue  # the verdict of an earlier solver, which is checked there
            tolerance = as_tolerance(comparison, None if outcome is None else outcome != enters, dependences)
            if tolerance is None or (outcome is None and not holders):
                continue
            is_all_zero = tolerance.form is Form.EXACT and outcome is None and number_of(tolerance.gap.right) == 0
            if comparison.location in lines or is_all_zero or _tests_residual(tolerance, skip, dependences):
                found.append(Guard(tolerance, scope, branch, skip, holders[-1] if holders else None))
    return found


def _holders(op: Op, branch: Op, dependences: Dependences) -> list[Op]:
    """From the inside out, the operations around `op` that have ended by the time of `branch`."""
    tree = dependences.tree(branch)
    return [outer for outer, _ in dependences.enclosing(op) if not tree.contains(outer, branch)]


def _tests_residual(tolerance: Tolerance, skip: Region, dependences: Dependences) -> bool:
    """As opposed to one that picks another method for a small parameter."""
    magnitude = tolerance.gap.magnitude
    if tolerance.form is Form.ONE_SIDED or any(op.opcode == "while" for op in skip.walk()):
        return False
    leaves = magnitude.leaves if magnitude else (tolerance.gap.left,)
    is_norm = magnitude is not None and not magnitude.chain.isdisjoint(dependences.carried)
    return is_norm or bool(differences_in(leaves, dependences))


def step_tests(scope: LoopScope) -> list[StepTest]:
    """Those that accept a step, and so advance the time, where the step is only ever scaled up and down."""
    loop = scope.loop
    steps = {each.param for each in scope.floats if scalings_of(each.param, scope)}
    if loop.opcode != "while" or not steps:
        return []
    tests = (op for op in scope.ops if op.opcode == "fcmp")
    ending = _feeding_exit(scope)
    clocks = scope.slice(side for op in tests if op.result in ending for side in op.args)
    if steps.isdisjoint(clocks):
        return []
    choices = [value for each in scope.floats if each.param in clocks for value in scope.alternatives(each.following)]
    found = []
    for comparison in scope.comparisons(scope.conditions(choices)):
        tolerance = as_tolerance(comparison, None, scope.dependences, loosest=1.0)
        if tolerance is None or tolerance.gap.magnitude is None:
            continue
        estimate = scope.iteration_slice(tolerance.gap.magnitude.leaves)
        if not steps.isdisjoint(estimate) and (state := scope.state(estimate) - steps - _times(scope, ending)):
            found.append(StepTest(**vars(tolerance), state=frozenset(state)))
    return found


def _feeding_exit(scope: LoopScope) -> set[Value]:
    def operands(value: Value) -> list[Value]:
        op = definition(value, "and", "or", "xor", "select", "if")
        return [*op.args, *moved_from(value)] if op in scope.inside and op else []

    return set(reverse_postorder(scope.loop.body.yields[:1], operands))


def _times(scope: LoopScope, ending: set[Value]) -> set[Hashable]:
    """The variables that the loop's own test compares."""
    sides = {side for value in ending if (op := definition(value, "fcmp")) for side in op.args}
    return {
        each.param for each in scope.floats if not sides.isdisjoint([each.param, *scope.alternatives(each.following)])
    }


def scalings_of(param: Value, scope: LoopScope) -> list[Op]:
    """The products and quotients by which a variable's next value comes from its last."""

    def operands(value: Value) -> list[Value]:
        if value not in scope.inside or value in scope.following:
            return []
        if op := definition(value, "fmul", "fdiv", "math"):
            if op.opcode == "math":
                return op.rest if op.function == "extremum" else []
            return op.args if op.opcode == "fmul" else [op.left]
        return moved_from(value)

    products = (definition(value, "fmul", "fdiv") for value in reverse_postorder([scope.following[param]], operands))
    return [op for op in products if op and param in reverse_postorder(list[Value](op.results), operands)]

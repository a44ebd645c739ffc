"""Finds the loops that narrow down an answer by comparing a function's values, and the equation that each one solves.

A threshold in a simulation also decides the next state from the last. What marks a search is that its state is made of
trial points, which it keeps or drops: the ends of a bracket, a point and a shrinking step, or a simplex.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from ...analysis.cfg import reverse_postorder
from ...analysis.effects import touched
from ...ir.memory import Memory
from ...ir.ops import Carried, Op, Var, definition
from ...ir.values import Value, is_undef, number_of, zero
from .dependences import Comparison, LoopScope, moved_from
from .magnitudes import magnitude_of
from .tolerances import scalings_of

_ORDERINGS = ("lt", "le", "gt", "ge", "sign")


@dataclass(frozen=True)
class Evaluation:
    """`left - right`, as a function of one trial point. The search is for its zero, or else its extremum."""

    comparison: Comparison
    point: Value
    left: Value
    right: Value
    is_root: bool


@dataclass(frozen=True)
class Search:
    scope: LoopScope
    comparisons: list[Comparison]
    is_blind: bool
    """Whether the parameters reach its points only through comparisons, and not by interpolation as well."""
    variables: tuple[Carried, ...] = ()
    """Those that hold its points, if they are numbers."""
    step: Carried | None = None
    evaluations: tuple[Evaluation, ...] = ()
    """The most telling comes first."""
    hands_on_points: bool = True
    """Not if only the function's values leave the loop: at an extremum those are right along the path."""

    @property
    def ends(self) -> list[Carried]:
        """The variables that an iteration may leave as they are."""
        return [each for each in self.variables if each.param in self.scope.alternatives(each.following)]

    @property
    def interpolates_extremum(self) -> bool:
        """And hands on where that lies."""
        is_extremum = bool(self.evaluations) and not any(each.is_root for each in self.evaluations)
        useful = self.scope.dependences.useful
        return is_extremum and not self.is_blind and any(each.final in useful for each in self.variables)

    @property
    def points(self) -> set[Value]:
        return _points(self.variables, self.scope)


def search_in(scope: LoopScope) -> Search | None:
    found = next(_scalar_searches(scope), None)
    return found or max(_other_searches(scope), key=lambda search: search.hands_on_points, default=None)


def _points(variables: tuple[Carried, ...], scope: LoopScope) -> set[Value]:
    found = {value for each in variables for value in (each.param, *scope.alternatives(each.following))}
    return {value for value in found if value in scope.inside}


def _groups(scope: LoopScope) -> Iterator[tuple[Carried, ...]]:
    """The loop's variables that pass values to each other unchanged, or choose among combinations of each other."""
    held = {each: _points((each,), scope) for each in scope.floats}
    choosing = [each for each in held if each.param in scope.alternatives(each.following)]
    made_of = {each: scope.iteration_slice(held[each]) for each in choosing}
    combined = {each: nodes for each, nodes in made_of.items() if not scope.parameters(nodes)}

    def neighbours(one: Carried) -> list[Carried]:
        mutual = [each for each in combined if each.param in combined.get(one, ()) and one.param in combined[each]]
        return mutual + [each for each in held if held[each] & held[one]]

    remaining = dict.fromkeys(held)
    while remaining:
        group = reverse_postorder([next(iter(remaining))], neighbours)
        for each in group:
            del remaining[each]
        yield tuple(each for each in scope.floats if each in group)


def narrows(scope: LoopScope) -> bool:
    """Whether its variables have the shape of a search's, whatever decides between them."""
    return any(_shapes(scope))


def _shapes(scope: LoopScope) -> Iterator[Search]:
    """A bracket, or a point with a shrinking step. They have no comparisons yet."""
    steps = [each for each in scope.floats if _shrinks(each, scope)]
    for variables in _groups(scope):
        points = _points(variables, scope)
        made_of = scope.iteration_slice(points)
        used = [each for each in variables if each.param in made_of and _feeds_new_point(each.param, points, scope)]
        kept = [each for each in variables if each.param in scope.alternatives(each.following)]
        is_blind = not scope.parameters(scope.slice(points))
        step = next((each for each in steps if each.param in made_of and each not in variables), None)
        is_bracket = len(used) >= 2 and len(kept) >= (1 if len(used) >= 3 and not is_blind else 2)
        if is_bracket or (step and used and is_blind):
            yield Search(scope, [], is_blind, variables, None if is_bracket else step)


def _scalar_searches(scope: LoopScope) -> Iterator[Search]:
    dependences = scope.dependences
    found = []
    for shape in _shapes(scope):
        points = shape.points
        choices = scope.iteration_slice(points) if shape.step else points
        comparisons = [
            each
            for each in scope.comparisons(scope.conditions(choices))
            if each.relation in _ORDERINGS and not points.isdisjoint(scope.slice([each.left, each.right]))
        ]
        comparisons = [each for each in comparisons if not _looks_up(each, points, scope)]
        evaluations = _evaluations(comparisons, points, scope)
        is_useful = any(each.final in dependences.useful for each in scope.floats) or not scope.written.isdisjoint(
            dependences.useful
        )
        if not evaluations and not shape.is_blind:
            comparisons = [each for each in comparisons if _tests_sign_of_function(each, points, scope)]
        if is_useful and (evaluations or comparisons):
            found.append(replace(shape, comparisons=comparisons, evaluations=evaluations))
    yield from sorted(found, key=lambda search: not search.evaluations)


def _tests_sign_of_function(comparison: Comparison, points: set[Value], scope: LoopScope) -> bool:
    """Of one whose values cannot be tied to their points, as its calls all look alike or pass through work space.

    They come from a call, or are kept beside the ends of the bracket.
    """

    def sources(each: Value) -> list[Value]:
        return [scope.following[each]] if each in scope.following else moved_from(each)

    copies = {each for each in reverse_postorder([comparison.left], sources) if each in scope.inside}
    calls = [op for op in scope.ops if op.opcode == "invoke"]
    slots = {memory for op in calls for memory in scope.dependences.points_to(op.args[0])}
    is_returned = any((load := definition(each, "load")) and touched(load) & slots for each in copies)
    kept = (each.param for each in scope.floats if each.param in scope.alternatives(each.following))
    is_kept = copies.isdisjoint(points) and not copies.isdisjoint(reverse_postorder(list[Value](kept), sources))
    return number_of(comparison.right) == 0 and (is_returned or is_kept)


def _looks_up(comparison: Comparison, points: set[Value], scope: LoopScope) -> bool:
    """Whether it only places a given number among the points, which solves no equation."""
    sides = {comparison.left, comparison.right}
    return not points.isdisjoint(sides) and any(map(scope.is_invariant, sides))


def _feeds_new_point(param: Value, points: set[Value], scope: LoopScope) -> bool:
    new = [each for each in points if each not in scope.following and not moved_from(each)]
    return param in scope.iteration_slice(new)


def _shrinks(variable: Carried, scope: LoopScope) -> bool:
    def is_shrinking(op: Op) -> bool:
        factor = next((number for arg in op.args if (number := number_of(arg)) is not None), None)
        return factor is not None and (abs(factor) < 1 if op.opcode == "fmul" else abs(factor) > 1)

    return any(map(is_shrinking, scalings_of(variable.param, scope)))


def _evaluations(comparisons: list[Comparison], points: set[Value], scope: LoopScope) -> tuple[Evaluation, ...]:
    found = [each for comparison in comparisons for each in _Reader(points, scope).evaluations(comparison)]
    return tuple(sorted(_without_stopping_tests(found, scope), key=lambda each: not each.is_root))


def _without_stopping_tests(found: list[Evaluation], scope: LoopScope) -> list[Evaluation]:
    """`abs(value) < tolerance` reads like an equation, but is one only if no other comparison steers the search."""
    ending = scope.comparisons(scope.loop.body.yields[:1])

    def rank(evaluation: Evaluation) -> tuple[bool, bool]:
        test = evaluation.comparison
        return test in ending, any(magnitude_of(side, scope.dependences) for side in (test.left, test.right))

    ranks = {each: rank(each) for each in found}
    roots = [ranks[each] for each in found if each.is_root]
    # A root search compares sizes too, to find its better end. That is no search for an extremum.
    seeks_extremum = any(not each.is_root and not any(ranks[each]) for each in found)
    best = min([*roots, *[(False, True)] * seeks_extremum], default=None)
    return [each for each in found if not each.is_root or ranks[each] == best]


class _Reader:
    """Reads the function off a comparison, whose operands may be values that earlier iterations have saved."""

    def __init__(self, points: set[Value], scope: LoopScope) -> None:
        self.points = points
        self.scope = scope

    def evaluations(self, comparison: Comparison) -> list[Evaluation]:
        scope, left, right = self.scope, comparison.left, comparison.right
        if scope.is_invariant(left):
            left, right = right, left
        is_size = magnitude_of(left, scope.dependences) is not None
        if is_size and 0 < (number_of(right) or 0) < 1e-2:  # a tolerance
            return []
        if (point := self._point_of(left, right)) is not None:
            return [Evaluation(comparison, point, left, right, is_root=True)]
        if scope.is_invariant(right):
            product = definition(left, "fmul") if number_of(right) == 0 else None
            saved = [each for factor in (product.args if product else [left]) for each in self._saved(factor)]
            return [Evaluation(comparison, point, value, right, is_root=True) for point, value in saved]
        if self._saved(left) and self._saved(right):
            point, value = self._saved(left)[0]
            return [Evaluation(comparison, point, value, zero(value.type), is_root=False)]
        return []

    def _is_point(self, node: Hashable) -> bool:
        if node in self.points:
            return True
        arms = moved_from(node) if isinstance(node, Var) and node in self.scope.inside else []
        return bool(arms) and all(map(self._is_point, arms))

    def _point_of(self, *values: Value) -> Value | None:
        """The one trial point from which this iteration computes them, with the parameters."""
        scope = self.scope
        reached = scope.slice(values, stop=lambda node: node in scope.following or self._is_point(node))
        variables = [node for node in reached if isinstance(node, Var)]
        starts = [each for each in variables if each in scope.following or self._is_point(each)]
        if len(starts) != 1 or not self._is_point(starts[0]) or not scope.parameters(reached):
            return None
        return starts[0]

    def _saved(self, value: Value) -> list[tuple[Value, Value]]:
        """The function's values that this one may be a copy of, each after its point."""
        scope = self.scope

        def is_value(each: Value) -> bool:
            is_copy = any(map(is_undef, moved_from(each)))  # out of the branch that goes on with the loop
            return not is_copy and not self._is_point(each) and self._point_of(each) is not None

        def sources(each: Value) -> list[Value]:
            if each not in scope.inside or self._is_point(each) or is_value(each):
                return []
            return [scope.following[each]] if each in scope.following else moved_from(each)

        copies = filter(is_value, reverse_postorder([value], sources))
        return [(point, each) for each in copies if (point := self._point_of(each)) is not None]


def _other_searches(scope: LoopScope) -> Iterator[Search]:
    """Those whose points, in arrays or in several variables, are only ever combined with each other."""
    dependences = scope.dependences
    arrays = [each for each in dependences.writers if each in scope.written]
    for held in [*arrays, *(each.param for each in scope.floats)]:
        if held not in dependences.useful and not _is_answer(held, scope):
            continue
        made_of = scope.slice([held])
        if not _only_combines(made_of, scope) or not (state := scope.state(made_of)) or held not in state:
            continue
        if len(state) == 1 and not isinstance(held, Memory):
            continue
        candidates = [each for each in scope.comparisons(_choices(made_of, scope)) if each.relation in _ORDERINGS]
        candidates.sort(key=lambda each: -scope.ops.index(each.op))  # a refusal names the one that has the last word
        if comparisons := [each for each in candidates if _evaluates(each, held, made_of, scope)]:
            yield Search(scope, comparisons, is_blind=True, hands_on_points=_is_answer(held, scope))


def _choices(nodes: set[Hashable], scope: LoopScope) -> list[Value]:
    """The conditions and indices that pick these values, and what is stored in these arrays."""
    writers = scope.dependences.writers
    stores = [op for node in nodes if isinstance(node, Memory) for op in writers[node] if op in scope.inside]
    ops = [node.op for node in nodes if isinstance(node, Var) and node.op is not None and node.op in scope.inside]
    steps = [step for op in ops if op.opcode == "load" and (step := definition(op.address, "offset"))]
    indices = [*(op.value for op in ops if op.opcode == "sitofp"), *(step.index for step in steps)]
    return [*(each for op in stores for each in scope.guards_of(op)), *scope.conditions(nodes), *indices]


def _is_answer(held: Hashable, scope: LoopScope) -> bool:
    dependences = scope.dependences
    if not isinstance(held, Memory):
        finals = (each for each in scope.floats if each.final in dependences.useful)
        made_of = (scope.slice([each.following]) for each in finals)
        return any(held in nodes and not scope.parameters(nodes) for nodes in made_of)
    readers = (each for each in dependences.flows.forward.get(held, []) if each not in scope.inside)
    return held in dependences.flows.outputs or any(each in dependences.useful for each in readers)


def _only_combines(nodes: set[Hashable], scope: LoopScope) -> bool:
    ops = [node.op for node in nodes if isinstance(node, Var) and node.op in scope.inside and node.op]
    products = (op for op in ops if op.opcode == "fmul")
    is_linear = all(op.opcode != "math" for op in ops) and all(op.left is not op.right for op in products)
    return is_linear and any(op.opcode in ("fadd", "fsub") for op in ops) and not scope.parameters(nodes)


def _evaluates(comparison: Comparison, held: Hashable, made_of: set[Hashable], scope: LoopScope) -> bool:
    """Whether it compares a function of the points and of parameters, rather than the points themselves."""
    sides = [comparison.left, comparison.right]
    reached = scope.slice(sides)
    loads = (definition(side, "load") for side in sides)
    is_bare = not made_of.isdisjoint(sides) or any(load and touched(load) & made_of for load in loads)
    return held in reached and bool(scope.parameters(reached)) and not is_bare

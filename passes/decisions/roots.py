"""Gives the answer of a search for one number the derivative of the equation that it solves.

The compared function `f` is copied out of the loop. With `f' = 0` as the equation where the search is for an extremum,

    x = proxy(x, -f(stop(x)) / stop(f'(x)))

is the implicit function theorem, and each repeat of that Newton step makes one more order right. It is used only if the
step is tiny, and shorter than the way to the bracket's first ends. So a search that ends on a bound keeps its path.
"""

import math
from dataclasses import dataclass

from ..analysis.cfg import reverse_postorder
from ..calculus.formula import Term
from ..ir.builder import Builder
from ..ir.ops import Cell, Op, Region, Var
from ..ir.rewrite import Rewriter, clone_region, substitute, uses
from ..ir.types import F64
from ..ir.values import FALSE, Value, const, i64, is_undef, undef
from ..program import Program
from ..scalar.dead_code import remove_dead_code
from .probe import Probe, Route
from .refusals import FAILED_AT_ANSWER, SEARCH, refuse_if
from .speculation import Speculation
from .suspects.dependences import LoopScope, defined_by
from .suspects.searches import Evaluation, Search
from .terms import (
    all_of,
    any_of,
    at_most,
    largest,
    negation,
    proxy,
    reading,
    redefine,
    set_aside,
    smallest,
    stopped,
)
from .twins.mirrors import Temporaries

_HIGHEST_ORDER = 4
_COARSEST = 0.02
"""The share of its first bracket down to which a loop has to narrow, to count as a search."""


@dataclass(frozen=True)
class Equation:
    search: Search
    evaluation: Evaluation
    function: Region
    """From a point to the compared value."""
    answers: list[Var]

    @classmethod
    def of(cls, search: Search) -> "Equation | None":
        scope = search.scope
        speculation = Speculation([scope.loop], scope.dependences)
        if not search.evaluations or not speculation.hands_on_numbers():
            return None
        evaluation = search.evaluations[0]
        tree = scope.dependences.tree(scope.loop)
        if tree.loops_around(tree.region[evaluation.comparison.op], scope.loop.body):
            return None  # an iteration compares many values, as in counting, so no one of them is the equation
        answers = _answers(search, evaluation)
        function = _whole_iteration(evaluation, scope) if speculation.calls else _extract(evaluation, scope)
        return None if function is None or answers is None else cls(search, evaluation, function, answers)

    @property
    def top(self) -> Op:
        return self.search.scope.loop

    def write(self) -> None:
        dependences = self.search.scope.dependences
        with Rewriter(dependences.tree(self.top).root) as rewriter:
            _Polisher(self, rewriter.after(self.top)).write()
            for comparison in self.search.scope.ops:  # so that no later look, nor an outer derivative, suspects them
                if comparison in self._deciding():
                    builder = rewriter.before(comparison)
                    first = 1 if comparison.opcode == "math" else 0
                    comparison.args[first:] = [stopped(builder, arg) for arg in comparison.args[first:]]

    def _deciding(self) -> set[Op]:
        scope = self.search.scope
        ending = scope.comparisons(scope.loop.body.yields[:1])
        return {each.op for each in (*self.search.comparisons, *ending)}


def _answers(search: Search, evaluation: Evaluation) -> list[Var] | None:
    """The loop's results that are points. None if it also hands on what it has computed from them."""
    scope, points = search.scope, search.points
    answers = []
    for variable in scope.floats:
        if variable.final not in scope.dependences.useful:
            continue
        reached = scope.slice([variable.following], stop=points.__contains__)
        if points.isdisjoint(reached):
            continue
        if not scope.parameters(reached):
            answers.append(variable.final)
        elif evaluation.is_root or evaluation.left not in reached:  # an extreme value is right along the path
            return None
    return answers


def _extract(evaluation: Evaluation, scope: LoopScope) -> Region | None:
    point, tree = evaluation.point, scope.dependences.tree(scope.loop)

    def makers(op: Op) -> list[Op]:
        return [value.op for value in uses(op) if isinstance(value, Var) and is_made_here(value) and value.op]

    def is_made_here(value: Value) -> bool:
        return value in scope.inside and value is not point

    sides = [evaluation.left, evaluation.right]
    needed = reverse_postorder(
        [side.op for side in sides if isinstance(side, Var) and is_made_here(side) and side.op], makers
    )
    if any(op not in tree.region for op in needed):
        return None
    ops = [op for op in needed if not any(tree.contains(other, op) for other in needed if other.regions)]
    copies: dict[Value, Value] = {}
    function = Speculation(sorted(ops, key=tree.start.__getitem__), scope.dependences).copy(copies, Cell(FALSE))
    builder = Builder(function.ops, evaluation.comparison.location)
    function.yields = [builder.value("fsub", [copies.get(side, side) for side in sides])]
    function.params = [Var(point.type)]
    substitute(function, {copies.get(point, point): function.params[0]})
    remove_dead_code(function)
    is_closed = scope.inside.isdisjoint(value for op in function.ops for value in uses(op))
    return function if is_closed and function.yields[0].type is point.type else None


def _whole_iteration(evaluation: Evaluation, scope: LoopScope) -> Region | None:
    """For a function that makes temporary arrays, whose stores and releases no value leads to."""
    body, point = scope.loop.body, evaluation.point
    speculation = Speculation(body.ops, scope.dependences)
    in_scope = {*body.params, *(result for op in body.ops for result in op.results)}
    sides = [evaluation.left, evaluation.right]
    if not evaluation.is_root or any(each in scope.inside and each not in in_scope for each in (point, *sides)):
        return None
    if not Temporaries.suffice(speculation) or evaluation.left.type is not point.type:
        return None
    first = Builder([])
    copies: dict[Value, Value] = {body.params[0]: i64(0)}
    for variable in scope.loop.carried():
        is_float = variable.initial.type.is_float
        copies[variable.param] = stopped(first, variable.initial) if is_float else variable.initial

    def on_error(exit: Op, builder: Builder) -> None:
        refuse_if(scope.dependences.program, Term(exit.condition, builder), FAILED_AT_ANSWER, exit.location)

    function = speculation.copy(copies, Cell(FALSE), on_error=on_error)
    function.ops[:0] = first.ops
    function.yields = [Builder(function.ops).value("fsub", [copies.get(side, side) for side in sides])]
    function.params = [Var(point.type)]
    substitute(function, {copies[point]: function.params[0]})
    return function


def _derivative(function: Region, program: Program) -> Region:
    copy = clone_region(function, {})
    (point,), (value,) = copy.params, copy.yields
    route = Route(followed={*defined_by(copy.walk())}, twins=Temporaries(copy, program))
    probe = Probe(program, route, given={point: const(point.type, 1)})
    probe.write(copy)
    copy.yields = [probe.tangent(value)]
    remove_dead_code(copy)
    return copy


def _apply(builder: Builder, function: Region, point: Value) -> Value:
    copy = clone_region(function, {})
    substitute(copy, {copy.params[0]: point})
    builder.ops += copy.ops
    return copy.yields[0]


class _Polisher:
    def __init__(self, equation: Equation, builder: Builder) -> None:
        self.equation = equation
        self.builder = builder
        self.search = equation.search
        self.program = self.search.scope.dependences.program
        is_root = equation.evaluation.is_root
        self.residual = equation.function if is_root else _derivative(equation.function, self.program)
        self.slope = _derivative(self.residual, self.program)

    def write(self) -> None:
        ends = self.search.ends or self.search.variables
        starts = [each.initial for each in ends if not is_undef(each.initial)]
        lasts = [self._last(each.param) for each in ends]
        step = self._last(self.search.step.param) if self.search.step else None
        for answer in self.equation.answers:
            if answer.type is self.residual.params[0].type:
                found = set_aside(self.equation.top, answer)
                redefine(self.builder, answer, self._polish(found, starts, lasts, step))

    def _last(self, param: Var) -> Value:
        """Its value in the last iteration."""
        loop = self.equation.top
        _, final = loop.carry(undef(param.type))
        loop.body.yields.append(param)
        return final

    def _polish(self, found: Value, starts: list[Value], lasts: list[Value], step: Value | None) -> Value:
        builder = self.builder
        point = stopped(builder, builder.value("freeze", [found]))
        slope = stopped(builder, _apply(builder, self.slope, point))
        miss = abs(reading(builder, _apply(builder, self.residual, point)) / reading(builder, slope))

        here = reading(builder, point)
        distances = [abs(here - reading(builder, start)) for start in starts] or [abs(here)]
        nearest, farthest = smallest(*distances), largest(*distances)
        width = largest(*(abs(here - reading(builder, last)) for last in lasts))
        if step is not None:
            width = width + abs(reading(builder, step))
        epsilon = 2.0**-52 if found.type is F64 else 2.0**-23
        is_inside = at_most(miss, 0.5 * nearest + 16 * epsilon * abs(here))
        blur = 30 * math.sqrt(epsilon) * largest(farthest, abs(here))  # at an extremum, values tell points no better
        is_bracketed = at_most(miss, smallest(4 * width, _COARSEST * farthest))
        holds = all_of(is_inside, any_of(at_most(miss, blur), is_bracketed))
        has_narrowed = width < 1e-4 * nearest
        location = self.equation.evaluation.comparison.location
        refuse_if(self.program, all_of(has_narrowed, negation(holds)), SEARCH, location)

        branch = builder.branch(holds.value)
        with builder.inside(branch.body):
            branch.body.yields = [proxy(builder, found, self._newton_steps(point, slope))]
        branch.regions[1].yields = [found]
        return branch.add_result(found.type)

    def _newton_steps(self, point: Value, slope: Value) -> Value:
        builder = self.builder
        loop = builder.loop(i64(_HIGHEST_ORDER if self.program.request.traceable else 1))
        current, final = loop.carry(point)
        with builder.inside(loop.body):
            step = Term(_apply(builder, self.residual, current), builder) / Term(slope, builder)
            loop.body.yields.append(proxy(builder, point, (Term(current, builder) - step).value))
        return final

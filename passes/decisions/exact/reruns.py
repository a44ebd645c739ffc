"""Gives what a mask drops at an exact value its derivative, by running the code around the mask again without it.

    kept = w != 0                       kept = w != 0
    total = sum(w[kept] * x[kept])      total = sum(w[kept] * x[kept])
                                   =>   if an entry of w is zero, and moves with the inputs:
                                            kept = (w != 0) | moves
                                            total = proxy(total, sum(w[kept] * x[kept]))

The stretch that runs again reaches from the mask to where nothing but floats is left of it. The values stay those of
the first run. If the second one ends in NaN, as for data that a zero weight masks, the path keeps its slope.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ...analysis.effects import touched
from ...calculus.formula import Term
from ...ir.builder import Builder
from ...ir.memory import Origin
from ...ir.operations import PURE
from ...ir.ops import Cell, Op, Region, Var, definition
from ...ir.rewrite import Rewriter, substitute, uses
from ...ir.types import BOOL
from ...ir.values import FALSE, Value, const
from ..gaps import NEGLIGIBLE
from ..refusals import GENERAL_SIDE, SPECIAL_CASE, refuse_if
from ..speculation import Speculation, adopted_by, agrees, keep_alive
from ..suspects.dependences import Dependences
from ..suspects.special_cases import Equality
from ..terms import all_of, get, negation, proxy, raise_flag, reading, redefine, set_aside, started
from .movements import Movements


@dataclass(frozen=True)
class Rerun:
    equalities: Sequence[Equality]
    region: Region
    speculation: Speculation

    @classmethod
    def of(cls, equalities: Sequence[Equality], dependences: Dependences) -> "Rerun | None":
        """None if the stretch has effects, or hands on an array."""
        tests = [each.comparison.op for each in equalities]
        tree = dependences.tree(tests[0])
        if any(op not in tree.region for op in tests):
            return None
        members = tests
        while True:
            region = reduce(tree.common, (tree.region[op] for op in members))
            places = [region.ops.index(tree.ancestor_in(region, op)) for op in members]
            stretch = region.ops[min(places) : max(places) + 1]
            if not (more := _further(stretch, tests, dependences)):
                break
            if any(op not in tree.region for op in more):
                return None
            members = [*members, *more]
        speculation = Speculation(stretch, dependences, may_outgrow=True)
        is_apart = speculation.is_possible() and not speculation.passes_on_memory()
        return cls(equalities, region, speculation) if is_apart else None

    def write(self, movements: Movements) -> None:
        dependences, stretch = self.speculation.dependences, self.speculation.ops
        location = self.equalities[0].comparison.location
        first, last = (self.region.ops.index(op) for op in (stretch[0], stretch[-1]))
        rest = Region(ops=self.region.ops[last + 1 :], yields=self.region.yields)
        used = {*rest.yields, *(value for op in rest.ops for value in uses(op))}
        results = [each for op in stretch for each in op.results if each.type.is_float and each in used]
        results = [each for each in results if each in dependences.varied and each in dependences.useful]

        ahead, behind = Builder([], location), Builder([], location)
        is_met = started(ahead, FALSE)
        branch = behind.branch(behind.get(is_met))
        with behind.inside(branch.body):
            branch.body.yields = self._run_again(results, behind, movements)
        branch.regions[1].yields = [*results]
        substitute(rest, {result: branch.add_result(result.type) for result in results})
        keep_alive(stretch, ahead, behind, dependences.program)
        self.region.ops = [*self.region.ops[:first], *ahead.ops, *stretch, *behind.ops, *rest.ops]
        self.region.yields = rest.yields
        with Rewriter(self.region) as rewriter:
            for test in (each.comparison.op for each in self.equalities):
                raise_flag(is_met, movements.ask(rewriter.after(test), test))

    def _run_again(self, results: list[Var], builder: Builder, movements: Movements) -> list[Value]:
        program = self.speculation.program
        abandoned = started(builder, FALSE)
        copies: dict[Value, Value] = {}

        def on_error(exit: Op, inner: Builder) -> None:
            refuse_if(program, Term(exit.condition, inner), GENERAL_SIDE, builder.location)

        copy = self.speculation.copy(copies, abandoned, on_error=on_error)
        with Rewriter(copy) as rewriter:
            for equality in self.equalities:
                result = copies[equality.comparison.op.result]
                assert isinstance(result, Var) and result.op is not None
                test, inner = result.op, rewriter.after(result.op)
                written = set_aside(test, result)
                general = const(BOOL, not equality.outcome)
                redefine(inner, result, inner.select(movements.ask(inner, test).value, general, written))
        builder.ops += copy.ops
        return [self._merged(builder, each, copies[each], abandoned) for each in results]

    def _merged(self, builder: Builder, first: Value, second: Value, abandoned: Cell) -> Value:
        value, other = reading(builder, first), reading(builder, second)
        is_finite = all_of(abs(value) < math.inf, abs(other) < math.inf, negation(get(builder, abandoned)))
        differs = negation(agrees(value, other, NEGLIGIBLE.of(first)))
        refuse_if(self.speculation.program, all_of(is_finite, differs), SPECIAL_CASE, builder.location)
        return builder.select(is_finite.value, proxy(builder, first, second), first)


def _further(stretch: list[Op], tests: list[Op], dependences: Dependences) -> list[Op]:
    """What a stretch has to take in: the makers of the memory that it writes, and the users of what is no float."""
    tree = dependences.tree(stretch[0])
    region, inside = tree.region[stretch[0]], set(Region(ops=stretch).walk())
    written = {memory for op in inside for memory in dependences.points_to.changed(op)}
    makers = [memory.site for memory in written if memory.origin is Origin.HEAP and memory.site not in inside]
    slots = [load for op in inside if (load := definition(adopted_by(op) or FALSE, "load"))]
    makers += [op for load in slots for each in touched(load) for op in dependences.writers[each] if op not in inside]

    affected: set[Value] = set()
    for op in stretch:
        if op in tests or op.opcode not in PURE or not affected.isdisjoint(op.args):
            affected.update(each for each in op.results if not each.type.is_float)
    later = region.ops[region.ops.index(stretch[-1]) + 1 :]
    users = [op for op in later if not affected.isdisjoint(uses(op))]
    if region in tree.owner:
        return [*makers, *users, *([] if affected.isdisjoint(region.yields) else [tree.owner[region]])]
    outputs = [op for op in later if any(each.opcode == "output" for each in Region(ops=[op]).walk())]
    end = tree.end[outputs[-1]] if outputs else math.inf  # what the root then hands its caller has no derivative
    return [*makers, *(op for op in users if tree.start[op] < end)]

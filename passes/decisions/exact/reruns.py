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

from ...calculus.formula import Term
from ...ir.builder import Builder
from ...ir.ops import Cell, Op, Region, Var
from ...ir.rewrite import Rewriter, substitute
from ...ir.types import BOOL
from ...ir.values import FALSE, Value, const
from ..gaps import NEGLIGIBLE
from ..refusals import GENERAL_SIDE, SPECIAL_CASE, refuse_if
from ..speculation import Speculation, agrees, keep_alive
from ..suspects.dependences import Dependences
from ..suspects.special_cases import Equality
from ..suspects.stretches import Stretch
from ..terms import all_of, get, negation, proxy, raise_flag, reading, redefine, set_aside, started
from .movements import Movements


@dataclass(frozen=True)
class Rerun:
    equalities: Sequence[Equality]
    stretch: Stretch
    speculation: Speculation

    @classmethod
    def of(cls, equalities: Sequence[Equality], dependences: Dependences) -> "Rerun | None":
        """None if the stretch has effects, or hands on an array."""
        if (stretch := Stretch.around([each.comparison.op for each in equalities], dependences)) is None:
            return None
        speculation = Speculation(stretch.ops, dependences, may_outgrow=True)
        is_apart = speculation.is_possible() and not speculation.passes_on_memory()
        return cls(equalities, stretch, speculation) if is_apart else None

    def write(self, movements: Movements, may_jump: bool) -> None:
        """If the runs differ after all, that is refused, unless the function `may_jump` there."""
        dependences, region, ops = self.speculation.dependences, self.stretch.region, self.stretch.ops
        location = self.equalities[0].comparison.location
        earlier = region.ops[: region.ops.index(ops[0])]
        rest = Region(ops=[*self.stretch.later], yields=region.yields)
        results = self.stretch.results(dependences)

        ahead, behind = Builder([], location), Builder([], location)
        is_met = started(ahead, FALSE)
        branch = behind.branch(behind.get(is_met))
        with behind.inside(branch.body):
            abandoned = started(behind, FALSE)
            copies = self._run_again(abandoned, behind, movements)
            is_same = self._is_same({each: copies[each] for each in results}, abandoned, behind, may_jump)
            varied = [each for each in results if each in dependences.varied]
            proxies = [proxy(behind, each, copies[each]) for each in varied]
            branch.body.yields = [behind.select(is_same.value, *pair) for pair in zip(proxies, varied, strict=True)]
        branch.regions[1].yields = [*varied]
        substitute(rest, {result: branch.add_result(result.type) for result in varied})
        first = Region(ops=[*ops])
        keep_alive(first, ahead, behind, dependences.program)
        region.ops = [*earlier, *ahead.ops, *first.ops, *behind.ops, *rest.ops]
        region.yields = rest.yields
        with Rewriter(region) as rewriter:
            for test in (each.comparison.op for each in self.equalities):
                raise_flag(is_met, movements.ask(rewriter.after(test), test))

    def _run_again(self, abandoned: Cell, builder: Builder, movements: Movements) -> dict[Value, Value]:
        program = self.speculation.program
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
        return copies

    def _is_same(self, results: dict[Var, Value], abandoned: Cell, builder: Builder, may_jump: bool) -> Term:
        """All have to agree, or a mean would take the slope of the longer sum and keep its count."""
        is_finite = is_same = negation(get(builder, abandoned))
        for first, second in results.items():
            value, other = reading(builder, first), reading(builder, second)
            is_finite = all_of(is_finite, abs(value) < math.inf, abs(other) < math.inf)
            is_same = all_of(is_same, agrees(value, other, NEGLIGIBLE.of(first)))
        if not may_jump:
            refuse_if(self.speculation.program, all_of(is_finite, negation(is_same)), SPECIAL_CASE, builder.location)
        return all_of(is_finite, is_same)

"""Runs a loop that works on numbers again, until its derivative has met the tolerance too.

The second run lends its derivative to the results of the first:

    while abs(r) > tol: ...             while abs(r) > tol: ...
                                  =>    if abs(dr) > 100 * tol:
                                            while abs(r) > tol or abs(dr) > tol: ...     # from the same start
                                            x = proxy(x, x_again)

That is what the program does for nearby inputs, which do not meet the tolerance so soon. If `r` grows again, the test
was an event and no tolerance, and the path stands. A loop that cannot go on is refused.
"""

from dataclasses import dataclass, field

from ...calculus.formula import where
from ...ir.builder import Builder
from ...ir.ops import Cell, Op, Var
from ...ir.rewrite import Rewriter
from ...ir.types import F64
from ...ir.values import FALSE, TRUE, Value, const
from ..convergence import SPARE_ITERATIONS, Reading
from ..gaps import ROUNDING
from ..objectives import sharpen
from ..probe import Probe
from ..refusals import UNCONVERGED, refuse_if
from ..speculation import Speculation, agrees
from ..suspects.dependences import LoopScope
from ..suspects.tolerances import Guard, Tolerance
from ..terms import (
    all_of,
    any_of,
    at_most,
    get,
    largest,
    negation,
    proxy,
    put,
    raise_flag,
    reading,
    redefine,
    set_aside,
    started,
    stopped,
)

_ZERO = const(F64, 0)


@dataclass
class Continuation:
    """Of a loop that works on numbers, with as many of its guards as can be run again with it."""

    scope: LoopScope
    tests: list[Tolerance]
    guards: list[Guard]
    answers: list[Var] = field(init=False)

    def __post_init__(self) -> None:
        useful = self.scope.dependences.useful
        self.answers = [result for result in self.top.results if result.type.is_float and result in useful]

    @classmethod
    def of(cls, scope: LoopScope, tests: list[Tolerance], guards: list[Guard]) -> "Continuation | None":
        if not Speculation([scope.loop], scope.dependences).works_on_numbers():
            return None
        plain = (each for each in guards if each.holder is None)
        return cls(scope, tests, [g for g in plain if Speculation([g.branch], scope.dependences).works_on_numbers()])

    @property
    def top(self) -> Op:
        return self.guards[-1].branch if self.guards else self.scope.loop

    @property
    def tolerances(self) -> list[Tolerance]:
        return [*self.tests, *(guard.tolerance for guard in self.guards)]

    def write(self, probe: Probe) -> None:
        """The probe has reached the gaps."""
        _Continuer(self, probe).write()


class _Continuer:
    def __init__(self, continuation: Continuation, probe: Probe) -> None:
        self.continuation = continuation
        self.probe = probe
        self.top = continuation.top
        self.dependences = continuation.scope.dependences
        self.program = self.dependences.program
        self.has_higher_orders = self.program.request.traceable
        self.ahead = Builder([], self.top.location)
        """What watches the outermost guard."""
        self.is_second = Cell(FALSE)
        self.is_due = Cell(FALSE)
        self.is_wrong = Cell(FALSE)
        self.widest = Cell(_ZERO)
        self.abandoned = Cell(FALSE)
        self.has_strayed = Cell(FALSE)
        self.spare = Cell(const(F64, SPARE_ITERATIONS if self.has_higher_orders else 0))
        self.of_each_run = [self.abandoned, self.has_strayed, self.spare]

    def write(self) -> None:
        loop, body = self.continuation.scope.loop, self.dependences.tree(self.top).root
        with Rewriter(body) as rewriter:
            first = rewriter.before(self.top)
            first.set(self.is_second, FALSE)
            peaks = {test: started(first, _ZERO) for test in self.continuation.tolerances}
            for cell in (self.is_due, self.is_wrong):
                rewriter.at_start(loop.body).set(cell, FALSE)
            for test in self.continuation.tests:
                sharpen(test, self.continuation.scope, self.probe, rewriter)
            for guard in self.continuation.guards:
                branch = guard.branch
                builder = self.ahead if branch is self.top else rewriter.before(branch)
                goes_on = self._watch(guard.tolerance, builder, peaks[guard.tolerance], None)
                branch.condition = builder.select(
                    goes_on, FALSE if guard.skip is branch.body else TRUE, branch.condition
                )
            first.ops += self.ahead.ops
            for test in self.continuation.tests:
                op, builder = test.comparison.op, rewriter.after(test.comparison.op)
                outcome = op.result
                plain = set_aside(op, outcome)
                goes_on = self._watch(test, builder, peaks[test], loop)
                redefine(builder, outcome, builder.select(goes_on, FALSE if test.outcome else TRUE, plain))
            for test in self.continuation.tolerances:  # so that no later look, nor an outer derivative, suspects it
                op = test.comparison.op
                op.args = [stopped(rewriter.before(op), arg) for arg in op.args]
        with Rewriter(body) as rewriter:
            self._run_again(rewriter.after(self.top))

    def _watch(self, test: Tolerance, builder: Builder, peak: Cell, loop: Op | None) -> Value:
        """Gives whether the loop has to go on although the test is met."""
        seen = Reading.take(test, builder, self.probe, ROUNDING, peak, loop)
        rounding = ROUNDING.of(test.gap.left)
        noise = rounding * seen.peak
        is_due = seen.exceeds(seen.lag, noise)
        if self.has_higher_orders:
            is_due = any_of(is_due, all_of(seen.is_met, at_most(seen.iteration, SPARE_ITERATIONS)))
        raise_flag(self.is_due, is_due)
        raise_flag(self.is_wrong, seen.is_wrong(test))
        put(self.widest, largest(get(builder, self.widest), where(seen.is_met, seen.threshold, 0)))

        extending = Cell(FALSE)
        self.of_each_run.append(extending)
        is_extending = all_of(get(builder, self.is_second), get(builder, extending))
        leeway = 1e3 * seen.threshold + rounding * abs(reading(builder, test.gap.right))
        strays = all_of(is_extending, seen.size > leeway)
        raise_flag(self.has_strayed, strays)
        raise_flag(self.abandoned, strays)
        is_met = any_of(seen.is_met, all_of(is_extending, at_most(seen.size, seen.threshold)))
        is_open = all_of(is_met, seen.derivative > largest(seen.threshold, noise))
        spare = get(builder, self.spare)
        spends = all_of(is_met, negation(is_open), spare > 0)
        put(self.spare, where(spends, spare - 1, spare))
        goes_on = all_of(get(builder, self.is_second), any_of(is_open, spends))
        raise_flag(extending, goes_on)
        return goes_on.value

    def _run_again(self, builder: Builder) -> None:
        answers = self.continuation.answers
        firsts = [set_aside(self.top, answer) for answer in answers]
        was_wrong = get(builder, self.is_wrong)
        slack = 1e3 * get(builder, self.widest)
        branch = builder.branch(get(builder, self.is_due).value)
        with builder.inside(branch.body):
            copies = self._second_run(builder)
            is_finished = negation(get(builder, self.abandoned))
            agreements = []
            for first in firsts:
                value, again = (reading(builder, builder.value("freeze", [each])) for each in (first, copies[first]))
                agreements.append(agreement := all_of(is_finished, agrees(value, again, 1e-3, slack)))
                branch.body.yields.append(builder.select(agreement.value, proxy(builder, first, copies[first]), first))
            is_explained = any_of(get(builder, self.has_strayed), *agreements)
            location = self.continuation.tests[0].comparison.location
            refuse_if(self.program, all_of(was_wrong, negation(is_explained)), UNCONVERGED, location)
        branch.regions[1].yields = [*firsts]
        for answer in answers:
            redefine(builder, answer, branch.add_result(answer.type))

    def _second_run(self, builder: Builder) -> dict[Value, Value]:
        builder.set(self.is_second, TRUE)
        for cell in self.of_each_run:
            builder.set(cell, cell.initial)
        copies: dict[Value, Value] = {}
        builder.ops += Speculation([*self.ahead.ops, self.top], self.dependences).copy(copies, self.abandoned).ops
        return copies

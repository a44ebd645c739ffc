"""Has the derivative meet a loop's tolerance too.

A loop that stops at `abs(r) < tol` has a derivative that is as accurate as `dr` is small. From afar, `dr` shrinks along
with `r`, and lags by a modest factor. After a warm start or a lucky step it is as large as ever. A probe tells which.

A loop that works on numbers then runs again, until `dr` is small too, and lends its derivative to the first run's
results:

    while abs(r) > tol: ...             while abs(r) > tol: ...
                                  =>    if abs(dr) > 100 * tol:
                                            while abs(r) > tol or abs(dr) > tol: ...     # from the same start
                                            x = proxy(x, x_again)

That is what the program does for nearby inputs, which do not meet the tolerance so soon. If `r` grows again, the test
was an event and no tolerance, and the path stands. Any other loop, and one that cannot go on, is refused.
"""

import math
from dataclasses import dataclass, field

from ..analysis.effects import touched
from ..calculus.formula import Term, call, where
from ..ir.builder import Builder
from ..ir.ops import Cell, Op, Var, definition
from ..ir.rewrite import Rewriter
from ..ir.types import F64
from ..ir.values import FALSE, TRUE, Value, const
from .gaps import NEGLIGIBLE, ROUNDING, Gap, Noise
from .probe import Probe
from .refusals import IDLE_CONTROL, UNCONVERGED, Verdicts, refuse_if
from .speculation import Speculation, agrees
from .suspects.dependences import LoopScope
from .suspects.tolerances import Form, Guard, Tolerance
from .terms import (
    all_of,
    any_of,
    at_most,
    get,
    largest,
    negation,
    number,
    proxy,
    put,
    raise_flag,
    reading,
    redefine,
    set_aside,
    started,
    stopped,
    truth,
)

STEP_NOISE = Noise(1e-5, 1e-3)
_LAG, _LAG_PER_ITERATION = 100, 20
_SPARE_ITERATIONS = 3
"""For a derivative that is differentiated again, since each order converges an iteration after the one below."""
_ZERO = const(F64, 0)


@dataclass(frozen=True)
class Reading:
    """One test, as it is made."""

    is_met: Term
    size: Term
    threshold: Term
    derivative: Term
    peak: Term
    """The largest derivative so far."""
    iteration: Term

    @classmethod
    def take(
        cls, test: Tolerance, builder: Builder, probe: Probe, noise: Noise, peak: Cell, loop: Op | None
    ) -> "Reading":
        gap = test.gap
        size = gap.size(builder)
        threshold = gap.as_norm(abs(reading(builder, test.threshold)))
        derivative = gap.derivative(builder, probe, noise)
        highest = put(peak, largest(get(builder, peak), derivative))
        iteration = Term(builder.value("sitofp", [loop.loop_index], F64) if loop else _ZERO, builder)
        is_met = truth(builder, test.comparison.op.result, test.outcome)
        if test.form is Form.ONE_SIDED:  # a time loop passes its mark, or else has taken a while to reach it
            is_met = all_of(is_met, at_most(size, threshold), at_most(iteration, 1))
        return cls(is_met, size, threshold, derivative, highest, iteration)

    @property
    def lag(self) -> Term:
        return (_LAG + _LAG_PER_ITERATION * self.iteration) * self.threshold

    def exceeds(self, *allowances: Term) -> Term:
        return all_of(self.is_met, self.derivative > largest(*allowances))

    def allowance(self, test: Tolerance) -> Term:
        half_the_digits = call("sqrt", self.threshold * self.peak)
        return largest(self.lag, half_the_digits, NEGLIGIBLE.of(test.gap.left) * self.peak)

    def is_wrong(self, test: Tolerance) -> Term:
        return self.exceeds(self.allowance(test))

    def for_outer(self, test: Tolerance, probe: Probe) -> Term:
        """Marks the derivative as a gap of its own, for `check_settled`. The false result keeps the mark alive."""
        builder = self.size.builder
        size = test.gap.as_norm(Term(builder.resize(probe.gauge(builder, test.gap.left).value, F64), builder))
        allowance = where(self.is_met, largest(_LAG * self.allowance(test), 1e-3 * self.peak), math.inf)
        return call("settled", size, allowance) < 0

    def is_warm(self, widest: Cell) -> Term:
        """Whether a loop that no probe can follow has had next to nothing to do, and so cannot have converged one."""
        size = put(widest, largest(get(self.size.builder, widest), self.size))
        return all_of(self.is_met, self.derivative.differs(self.derivative), at_most(size, 30 * self.threshold))


def _doubts_warm_start(scope: LoopScope, probe: Probe) -> bool:
    """Not if it adds what a rule returns to its state, as Newton's method does: one such step is enough."""
    return bool(probe.route.unknown) and not steps_by_rules(scope, probe)


def steps_by_rules(scope: LoopScope, probe: Probe) -> list[Op]:
    """The sums of a loop's state and of what a rule returns."""
    unknown = probe.route.unknown

    def is_step(value: Value) -> bool:
        scaled = definition(value, "fmul", "fneg")
        return value in unknown or (scaled is not None and not unknown.isdisjoint(scaled.args))

    def is_state(value: Value) -> bool:
        load = definition(value, "load")
        return bool(scope.state({value, *(touched(load) if load else ())}))

    steps = [op for op in scope.ops if op.opcode in ("fadd", "fsub") and is_step(op.right) and is_state(op.left)]
    kept = scope.slice(scope.state({*scope.written, *scope.following}))
    return [op for op in steps if op.result in kept]


def longest_run(test: Tolerance, op: Op, verdicts: Verdicts) -> Op:
    """The outermost loop around `op` that goes on from its answer, such as a time loop, or else `op` itself.

    A late solve in such a loop has little left to do, and its derivative is measured against those of the early ones.
    """
    dependences = verdicts.dependences
    for outer, _ in dependences.enclosing(op)[::-1]:
        if outer.opcode != "if":
            scope = LoopScope(outer, dependences)
            if outer in verdicts.solvers or any(map(scope.is_stepped, scope.state(scope.slice([test.gap.left])))):
                return outer
    return op


def check_exit(test: Tolerance, scope: LoopScope, probe: Probe, verdicts: Verdicts) -> None:
    rewriter, loop = verdicts.rewriter, scope.loop
    peak = started(rewriter.before(longest_run(test, loop, verdicts)), _ZERO)
    doubt = started(rewriter.at_start(loop.body), FALSE)
    builder = rewriter.after(test.comparison.op)
    seen = Reading.take(test, builder, probe, NEGLIGIBLE, peak, loop)
    raise_flag(doubt, seen.is_wrong(test))
    if scope.dependences.program.request.traceable and test.form is not Form.EXACT:
        raise_flag(doubt, seen.for_outer(test, probe))
    if _doubts_warm_start(scope, probe):
        raise_flag(doubt, seen.is_warm(started(rewriter.before(loop), _ZERO)))
    verdicts.refuse_if(get(rewriter.after(loop), doubt), loop, UNCONVERGED, test.comparison.location)


def check_settled(mark: Op, gap: Gap, probe: Probe, verdicts: Verdicts) -> None:
    """Each order converges after the one below: one step of Newton's method makes only the first right."""
    builder = verdicts.rewriter.after(mark)
    is_open = gap.derivative(builder, probe, NEGLIGIBLE) > reading(builder, mark.rest[0])
    verdicts.refuse_if(is_open, mark, UNCONVERGED, mark.location)


def check_guard(guard: Guard, probe: Probe, verdicts: Verdicts) -> None:
    rewriter, test = verdicts.rewriter, guard.tolerance
    builder = rewriter.before(guard.branch)
    peak = started(rewriter.before(longest_run(test, guard.branch, verdicts)), _ZERO)
    skips = truth(builder, guard.branch.condition, guard.skip is guard.branch.body)
    seen = Reading.take(test, builder, probe, NEGLIGIBLE, peak, None)
    is_wrong = seen.is_wrong(test)
    if _doubts_warm_start(guard.scope, probe):
        is_wrong = any_of(is_wrong, seen.is_warm(Cell(_ZERO)))
    verdicts.refuse_if(all_of(skips, is_wrong), guard.branch, UNCONVERGED, test.comparison.location)


def check_step(test: Tolerance, probe: Probe, verdicts: Verdicts) -> None:
    """A tangent may outgrow its orbit by far, and its error with it. So a controller at work is trusted more."""
    op = test.comparison.op
    builder = verdicts.rewriter.after(op)
    seen = Reading.take(test, builder, probe, STEP_NOISE, Cell(_ZERO), None)
    factor = where(at_most(seen.size, 1e-2 * seen.threshold), number(builder, 300), 1e5)
    verdicts.refuse_if(seen.exceeds(factor * seen.threshold), op, IDLE_CONTROL, test.comparison.location)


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
        return cls(scope, tests, [g for g in guards if Speculation([g.branch], scope.dependences).works_on_numbers()])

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
        self.spare = Cell(const(F64, _SPARE_ITERATIONS if self.has_higher_orders else 0))
        self.of_each_run = [self.abandoned, self.has_strayed, self.spare]

    def write(self) -> None:
        loop, body = self.continuation.scope.loop, self.dependences.tree(self.top).root
        with Rewriter(body) as rewriter:
            first = rewriter.before(self.top)
            first.set(self.is_second, FALSE)
            peaks = {test: started(first, _ZERO) for test in self.continuation.tolerances}
            for cell in (self.is_due, self.is_wrong):
                rewriter.at_start(loop.body).set(cell, FALSE)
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
            is_due = any_of(is_due, all_of(seen.is_met, at_most(seen.iteration, _SPARE_ITERATIONS)))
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

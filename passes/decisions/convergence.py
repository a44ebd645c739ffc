"""Checks that the derivative has met a loop's tolerance too.

A loop that stops at `abs(r) < tol` has a derivative that is as accurate as `dr` is small. From afar, `dr` shrinks along
with `r`, and lags by a modest factor. After a warm start or a lucky step it is as large as ever. A probe tells which.

What `continuation` cannot mend is refused.
"""

import math
from dataclasses import dataclass

from ..calculus.formula import Term, call, where
from ..ir.builder import Builder
from ..ir.ops import Cell, Op
from ..ir.types import F64
from ..ir.values import FALSE, TRUE, const
from .gaps import NEGLIGIBLE, Gap, Noise
from .probe import Probe
from .refusals import UNCONVERGED, Verdicts
from .suspects.dependences import LoopScope
from .suspects.tolerances import Form, Guard, Tolerance
from .terms import (
    all_of,
    any_of,
    at_most,
    get,
    largest,
    put,
    raise_flag,
    reading,
    started,
    truth,
)

_LAG, _LAG_PER_ITERATION = 100, 20
SPARE_ITERATIONS = 3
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
        is_warm = truth(builder, FALSE)
        if objective := probe.objectives.get(test.comparison.op):
            derivative, is_warm = derivative + Term(objective.hidden, builder), truth(builder, objective.is_warm)
        highest = put(peak, largest(get(builder, peak), derivative))
        iteration = Term(builder.value("sitofp", [loop.loop_index], F64) if loop else _ZERO, builder)
        is_met = truth(builder, test.comparison.op.result, test.outcome)
        if test.form in (Form.BAND, Form.ONE_SIDED, Form.DESCENT):
            is_met = all_of(is_met, at_most(size, threshold))
        if test.form is Form.ONE_SIDED:  # a time loop passes its mark, or else has taken a while to reach it
            is_met = all_of(is_met, at_most(iteration, 1))
        if test.form is Form.DESCENT:
            is_met = all_of(is_met, any_of(at_most(iteration, 1), is_warm))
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
    if probe.route.may_be_lost:
        raise_flag(doubt, seen.is_warm(started(rewriter.before(loop), _ZERO)))
    verdicts.refuse_if(get(rewriter.after(loop), doubt), loop, UNCONVERGED, test.comparison.location)


def check_settled(mark: Op, gap: Gap, probe: Probe, verdicts: Verdicts) -> None:
    """Each order converges after the one below: one step of Newton's method makes only the first right."""
    builder = verdicts.rewriter.after(mark)
    is_open = gap.derivative(builder, probe, NEGLIGIBLE) > reading(builder, mark.rest[0])
    verdicts.refuse_if(is_open, mark, UNCONVERGED, mark.location)


def check_guard(guard: Guard, probe: Probe, verdicts: Verdicts) -> None:
    rewriter, test = verdicts.rewriter, guard.tolerance
    first = guard.holder or guard.branch
    peak = started(rewriter.before(longest_run(test, first, verdicts)), _ZERO)
    doubt, all_met = (started(rewriter.before(first), initial) for initial in (FALSE, TRUE))
    builder = rewriter.after(test.comparison.op) if guard.holder else rewriter.before(guard.branch)
    seen = Reading.take(test, builder, probe, NEGLIGIBLE, peak, None)
    put(all_met, all_of(get(builder, all_met), seen.is_met))
    raise_flag(doubt, seen.is_wrong(test))
    if probe.route.may_be_lost:
        raise_flag(doubt, seen.is_warm(Cell(_ZERO)))
    builder = rewriter.before(guard.branch)
    skips = truth(builder, guard.branch.condition, guard.skip is guard.branch.body)
    is_wrong = all_of(skips, get(builder, all_met), get(builder, doubt))
    verdicts.refuse_if(is_wrong, guard.branch, UNCONVERGED, test.comparison.location)

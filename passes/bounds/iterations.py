"""Narrows the iterations of a loop to those in which the conditions around an access can hold."""

from ..analysis.addresses import AddRecurrence
from ..analysis.polynomials import Polynomial
from ..ir.ops import Op
from ..ir.values import Value
from ..loops.comparisons import NEGATED, implied_comparisons
from .drafts import Drafts
from .indices import IndexRecurrences


class IterationRange:
    """A range of indices with every iteration that passes the guards, provided that none of `doubts` holds.

    A guard that is not understood is left out, which can only widen the range.
    """

    def __init__(self, drafts: Drafts, loop: Op) -> None:
        self.drafts = drafts
        self.recurrences = IndexRecurrences(drafts, loop)
        self.first = Polynomial()
        self.last = Polynomial.of(loop.count) - 1
        self.doubts: list[Value] = []

    def ends(self, number: AddRecurrence) -> list[Polynomial]:
        return [number.at(self.first), number.at(self.last)]

    def assume_natural(self, number: AddRecurrence) -> None:
        ends = [end for end in self.ends(number) if not self.drafts.is_natural(end)]
        self.doubts += [self.drafts.compare("slt", end, Polynomial()) for end in ends]

    def require(self, condition: Value, truth: bool) -> None:
        for test, outcome in implied_comparisons(condition, truth):
            self._compare(test, outcome)

    def _compare(self, test: Op, truth: bool) -> None:
        small, large = map(self.recurrences, test.args)
        if small is None or large is None or (large - small).step.number not in (1, -1):
            return
        relation = test.predicate[-2:] if truth else NEGATED[test.predicate[-2:]]
        if relation in ("gt", "ge"):
            small, large = large, small
        if relation == "ne":
            self._skip_zero(large - small)
        elif relation == "eq":
            self._keep_natural(large - small)
            self._keep_natural(small - large)
        else:
            if test.predicate.startswith("u"):  # then this means 0 <= small < large
                self.assume_natural(large)
                self._keep_natural(small)
            gap = large - small
            self._keep_natural(AddRecurrence(gap.start - 1, gap.step) if relation in ("lt", "gt") else gap)
        # An overflow in this arithmetic would show as an empty range.
        self.doubts.append(self.drafts.compare("sgt", self.first, self.last))

    def _keep_natural(self, number: AddRecurrence) -> None:
        if number.step.number == 1:
            self.first = self.drafts.most(self.first, -number.start)
        elif number.step.number == -1:
            self.last = self.drafts.least(self.last, number.start)

    def _skip_zero(self, number: AddRecurrence) -> None:
        drafts = self.drafts
        root = -number.start * number.step  # the step is its own inverse
        self.first = drafts.choose(drafts.compare("eq", self.first, root), self.first + 1, self.first)
        self.last = drafts.choose(drafts.compare("eq", self.last, root), self.last - 1, self.last)

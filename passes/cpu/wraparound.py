"""Loop versioning: a copy of an innermost loop without negative indices, broadcast axes or checks of bounds.

    for i in range(n):                          if k >= 0 and k + n - 1 >= 0:
        j = k + i                                   for i in range(n): ... x[k + i] ...
        ... x[j + size if j < 0 else j] ...  =>   else:
                                                    the loop as it was

The copy's addresses are add-recurrences, so it can vectorise. It runs only where a test ahead of the loop shows that
every iteration would choose as it assumes: an add-recurrence that cannot wrap has the sign that both its ends have.
Where the lower end is a known number, no test or copy is needed.
"""

from typing import NamedTuple

from ..analysis.addresses import AddRecurrence
from ..analysis.polynomials import Polynomial, Polynomials
from ..analysis.tree import Tree
from ..analysis.views import is_overrun
from ..ir.ops import Op, Region, definition
from ..ir.rewrite import substitute
from ..ir.types import I64
from ..ir.values import FALSE, TRUE, Value, i64, integer_of
from ..loops.bodies import version_loop
from ..loops.inner_loops import InnerLoop, for_each_inner_loop

_LONGEST_STEP = 1 << 12  # no loop runs long enough for such steps to wrap around
_WIDEST_HALO = 8  # a test against a larger number is rather the function's own, and may well go either way


def remove_wraparound(body: Region) -> None:
    for_each_inner_loop(body, lambda loop: _Specialization(loop).apply())


def fold_natural_indices(body: Region) -> None:
    """In any loop, for an index that is known not to be negative. Ahead of analysis, that makes whole nests affine."""
    tree, polynomials = Tree(body), Polynomials()
    known: dict[Value, Value] = {}
    for op in body.walk():
        if (test := _SignTest.of(op)) is None:
            continue
        lowest = polynomials(op.left) - test.least
        for loop in tree.loops_around(tree.region[op]):
            rest, step = lowest.linear_in(loop.loop_index) or (lowest, Polynomial())
            if step.number and abs(step.number) <= _LONGEST_STEP:
                lowest = rest if step.number > 0 else rest + step * (polynomials(loop.count) - 1)
        if lowest.number is not None and 0 <= lowest.number < 1 << 32:
            known[op.result] = test.outcome
    substitute(body, known)


class _Specialization:
    def __init__(self, loop: InnerLoop) -> None:
        self.loop = loop
        self.usually: dict[Value, Value] = {}
        self.unclamped: dict[Value, Polynomial] = {}
        self.is_usual: Value = TRUE

    def apply(self) -> None:
        loop = self.loop
        for suspicion in dict.fromkeys(arg for op in loop.inside for arg in op.args if _is_suspicion(arg)):
            self.usually[suspicion] = FALSE
            self._require(loop.before.negate(suspicion))
        wrapping = {op.condition for op in loop.inside if op.opcode == "select" and i64(0) in op.args}
        for op in loop.inside:
            if op.opcode == "select":
                self._assume_no_broadcast(op)
            elif op.callee == "llvm.umin.i64":
                self._assume_no_clamp(op)
            elif self.unclamped and is_overrun(op) and (check := definition(op.condition, "icmp")):
                self._assume_in_bounds(check)
            elif (test := _SignTest.of(op)) and abs(test.least) <= (_WIDEST_HALO if op.result in wrapping else 0):
                self._assume_natural(loop.recurrence(loop.polynomials(op.left) - test.least), op.result, test.outcome)
        if self.usually:
            substitute(version_loop(loop.op, self.is_usual).body, self.usually)

    def _require(self, condition: Value) -> None:
        self.is_usual = self.loop.before.value("and", [self.is_usual, condition])

    def _assume_no_broadcast(self, choice: Op) -> None:
        """For a choice, the same in the whole loop, between a moving index and zero."""
        varying = self.loop.varying
        if choice.condition in varying:
            return
        if choice.chosen in varying and choice.otherwise is i64(0):
            self.usually[choice.result] = choice.chosen
            self._require(choice.condition)
        elif choice.otherwise in varying and choice.chosen is i64(0):
            self.usually[choice.result] = choice.otherwise
            self._require(self.loop.before.negate(choice.condition))

    def _assume_no_clamp(self, clamp: Op) -> None:
        """An assignment to a slice reads its source at `min(i, length - 1)`, which broadcasts a single entry."""
        loop = self.loop
        for index, limit in (clamp.arguments, clamp.arguments[::-1]):
            last = loop.polynomials(loop.count) - 1
            upwards = Polynomial.of(loop.index)
            if limit not in loop.varying and loop.polynomials(index) in (upwards, last - upwards):
                self.usually[clamp.result] = index
                self.unclamped[clamp.result] = loop.polynomials(index)
                self._require(loop.before.compare("ule", last.build(loop.before), limit))

    def _assume_in_bounds(self, check: Op) -> None:
        """For a position that only the clamp has kept from being checked ahead of the loop."""
        loop = self.loop
        if check.predicate != "uge" or check.left.type is not I64 or check.right in loop.varying:
            return
        position = loop.recurrence(loop.polynomials(check.left).substituted(self.unclamped))
        if position and 0 < (position.step.number or 0) <= _LONGEST_STEP:
            builder = loop.before
            first, last = (position.at(end).build(builder) for end in (Polynomial(), loop.polynomials(loop.count) - 1))
            self.usually[check.result] = FALSE
            self._require(builder.compare("ule", first, last))
            self._require(builder.compare("ult", last, check.right))

    def _assume_natural(self, index: AddRecurrence | None, test: Value, outcome: Value) -> None:
        loop = self.loop
        if index is None or not (step := index.step.number) or abs(step) > _LONGEST_STEP:
            return
        first, last = index.at(Polynomial()), index.at(loop.polynomials(loop.count) - 1)
        lowest, highest = (first, last) if step > 0 else (last, first)
        if lowest.terms:
            self.usually[test] = outcome
            for end in (lowest, highest):
                self._require(loop.before.compare("sge", end.build(loop.before), 0))


def _is_suspicion(value: Value) -> bool:
    op = definition(value, "freeze")
    return op is not None and op.is_suspicion


class _SignTest(NamedTuple):
    """An operation has the result `outcome` if its left operand is at least `least`."""

    least: int
    outcome: Value

    @staticmethod
    def of(op: Op) -> "_SignTest | None":
        """LLVM writes `j - 2 < 0` as `j < 2`."""
        if op.opcode not in ("icmp", "ashr") or op.left.type is not I64 or (bound := integer_of(op.right)) is None:
            return None
        if op.opcode == "ashr":
            return _SignTest(0, i64(0)) if bound == 63 else None
        tests = {"slt": _SignTest(bound, FALSE), "sgt": _SignTest(bound + 1, TRUE)}
        return tests.get(op.predicate) if abs(bound) <= _LONGEST_STEP else None

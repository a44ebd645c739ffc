"""Loop versioning: a copy of an innermost loop without negative indices, broadcast axes or checks of bounds.

    for i in range(n):                          if k >= 0 and k + n - 1 >= 0:
        j = k + i                                   for i in range(n): ... x[k + i] ...
        ... x[j + size if j < 0 else j] ...  =>   else:
                                                    the loop as it was

The copy's addresses are add-recurrences, so it can vectorise. It runs only where a test ahead of the loop shows that
every iteration would choose as it assumes: an add-recurrence that cannot wrap has the sign that both its ends have.
"""

from ..analysis.addresses import AddRecurrence
from ..analysis.polynomials import Polynomial
from ..ir.ops import Op, Region, definition
from ..ir.rewrite import substitute
from ..ir.types import BOOL, I64
from ..ir.values import FALSE, TRUE, Value, const, i64, integer_of
from ..loops.bodies import version_loop
from ..loops.comparisons import sign_test
from ..loops.inner_loops import InnerLoop, for_each_inner_loop

_LONGEST_STEP = 1 << 12  # no loop runs long enough for such steps to wrap around


def remove_wraparound(body: Region) -> None:
    for_each_inner_loop(body, lambda loop: _Specialization(loop).apply())


class _Specialization:
    def __init__(self, loop: InnerLoop) -> None:
        self.loop = loop
        self.always: dict[Value, Value] = {}
        self.usually: dict[Value, Value] = {}
        self.is_usual: Value = TRUE

    def apply(self) -> None:
        loop = self.loop
        for suspicion in dict.fromkeys(arg for op in loop.inside for arg in op.args if _is_suspicion(arg)):
            self.usually[suspicion] = FALSE
            self._require(loop.before.negate(suspicion))
        for op in loop.inside:
            if op.opcode == "select":
                self._assume_no_broadcast(op)
            elif (outcome := _outcome_if_natural(op)) and (index := loop.recurrence(op.left)):
                self._assume_natural(index, op.result, outcome)
        substitute(loop.op.body, self.always)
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

    def _assume_natural(self, index: AddRecurrence, test: Value, outcome: Value) -> None:
        loop, step = self.loop, index.step.number
        if not step or abs(step) > _LONGEST_STEP:
            return
        first, last = index.at(Polynomial()), index.at(loop.polynomials(loop.count) - 1)
        lowest, highest = (first, last) if step > 0 else (last, first)
        if lowest.terms:
            self.usually[test] = outcome
            for end in (lowest, highest):
                self._require(loop.before.compare("sge", end.build(loop.before), 0))
        elif 0 <= lowest.constant < 1 << 32:
            self.always[test] = outcome


def _is_suspicion(value: Value) -> bool:
    op = definition(value, "freeze")
    return op is not None and op.is_suspicion


def _outcome_if_natural(op: Op) -> Value | None:
    """The result of an operation that only looks at the sign of its left operand."""
    if op.opcode not in ("icmp", "ashr") or op.left.type is not I64:
        return None
    if op.opcode == "ashr":
        return i64(0) if integer_of(op.right) == 63 else None
    holds = sign_test(op)
    return None if holds is None else const(BOOL, holds)

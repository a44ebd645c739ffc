"""What the passes over innermost loops share."""

from collections.abc import Callable

from ..analysis.addresses import AccessPattern, Recurrences
from ..analysis.polynomials import Polynomials
from ..ir.ops import Op, Region
from ..ir.rewrite import Rewriter
from .bodies import defined_in, is_innermost


class InnerLoop:
    """A counted loop with no other inside it. What is written to `before` and `after` comes to stand around it."""

    def __init__(self, op: Op, rewriter: Rewriter, polynomials: Polynomials) -> None:
        self.op = op
        self.index = op.loop_index
        self.count = op.count
        self.inside = op.body.walk()
        self.varying = defined_in(op)
        self.rewriter = rewriter
        self.before = rewriter.before(op)
        self.after = rewriter.after(op)
        self.polynomials = polynomials
        self.recurrence = Recurrences(polynomials, op, lambda value: value not in self.varying)

    def pattern(self, access: Op) -> AccessPattern | None:
        return AccessPattern.of(access, [self.op], self.polynomials, self.recurrence.is_invariant)

    def stride(self, access: Op) -> int | None:
        """The bytes by which an access moves in each iteration, if that is a constant."""
        address = self.recurrence(access.address)
        return address.step.number if address else None


def for_each_inner_loop(body: Region, change: Callable[[InnerLoop], None]) -> None:
    """Leaves out the cold ones."""
    polynomials = Polynomials()
    with Rewriter(body) as rewriter:
        for op in body.walk():
            if op.opcode == "for" and not op.is_cold and is_innermost(op):
                change(InnerLoop(op, rewriter, polynomials))

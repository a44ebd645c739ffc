"""What the passes over innermost loops share."""

from collections.abc import Callable

from ..analysis.addresses import AccessPattern, Recurrences
from ..analysis.polynomials import Polynomial, Polynomials
from ..ir.builder import Builder
from ..ir.operations import LOOPS
from ..ir.ops import Op, Region
from ..ir.rewrite import clone
from ..ir.values import Value

SELDOM = "seldom"
"""The name of a loop that is not worth optimising, such as a fallback."""

MASKED = "masked"
"""The name of a loop whose last vector is to be masked, which leaves no scalar rounds."""


class InnerLoop:
    def __init__(self, op: Op, before: Builder, polynomials: Polynomials) -> None:
        self.op = op
        self.before = before
        self.after = Builder([], op.location)
        self.polynomials = polynomials
        self.index = op.body.params[0]
        self.count = op.args[0]
        self.inside = op.body.walk()
        self.varying: set[Value] = {*op.body.params, *(result for inner in self.inside for result in inner.results)}
        self.recurrence = Recurrences(polynomials, op, lambda value: value not in self.varying)

    def progression(self, value: Value) -> tuple[Polynomial, int] | None:
        """The start and step of an add-recurrence whose step is a constant."""
        found = self.recurrence(value)
        return (found.start, found.step.constant) if found and not found.step.terms else None

    def pattern(self, access: Op) -> AccessPattern | None:
        return AccessPattern.of(access, [self.op], self.polynomials, self.recurrence.is_invariant)


def for_each_inner_loop(body: Region, change: Callable[[InnerLoop], Op | None]) -> None:
    """`change` may return an operation to take the loop's place."""
    polynomials = Polynomials()
    for region in body.regions():
        ops, region.ops = region.ops, []
        for op in ops:
            if op.opcode == "for" and not op.is_cold and not any(o.opcode in LOOPS for o in op.body.walk()):
                loop = InnerLoop(op, Builder(region.ops, op.location), polynomials)
                region.ops += [change(loop) or op, *loop.after.ops]
            else:
                region.ops.append(op)


def two_versions(loop: InnerLoop, condition: Value) -> tuple[Op, Op, Op]:
    """A branch to take the loop's place, the loop itself for when `condition` holds, and a copy for otherwise."""
    op, copy = loop.op, clone(loop.op, {})
    choice = Op(
        "if", [condition], regions=(Region([], [op]), Region([], [copy], [*copy.results])), location=op.location
    )
    choice.results, op.results = op.results, []
    for result in choice.results:
        result.op = choice
        choice.body.yields.append(op.add_result(result.type))
    return choice, op, copy


def may_meet(left: Op, right: Op) -> bool:
    return left.access is None or right.access is None or left.access.may_alias(right.access)

"""What the passes over innermost loops share."""

from collections.abc import Callable

from ..analysis.affine import Affine, AffineForms
from ..ir.builder import Builder
from ..ir.ops import LOOPS, Op, Region
from ..ir.rewrite import clone
from ..ir.values import Value

SELDOM = "seldom"
"""The name of a loop that is not worth optimising, such as a fallback."""

MASKED = "masked"
"""The name of a loop whose last vector is to be masked, which leaves no scalar rounds."""


class InnerLoop:
    def __init__(self, op: Op, before: Builder, affine: AffineForms) -> None:
        self.op, self.before, self.affine = op, before, affine
        self.after = Builder([], op.location)
        self.index, self.count = op.body.params[0], op.args[0]
        self.inside = op.body.walk()
        self.varying: set[Value] = {*op.body.params, *(result for inner in self.inside for result in inner.results)}

    def progression(self, value: Value) -> tuple[Affine, int] | None:
        """The first value and the constant step of something that changes linearly with the index."""
        form = self.affine(value)
        first = form.without(self.index)
        return (first, form.terms.get(self.index, 0)) if self.varying.isdisjoint(first.terms) else None


def for_each_inner_loop(body: Region, change: Callable[[InnerLoop], Op | None]) -> None:
    """`change` may return an operation to take the loop's place."""
    affine = AffineForms()
    for region in body.regions():
        ops, region.ops = region.ops, []
        for op in ops:
            if op.opcode == "for" and op.name != SELDOM and not any(o.opcode in LOOPS for o in op.body.walk()):
                loop = InnerLoop(op, Builder(region.ops, op.location), affine)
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
    return left.access is None or right.access is None or left.access.may_meet(right.access)

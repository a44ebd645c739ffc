"""Second derivatives exactly at kinks that cancel.

At a kink a slope is the mean of its two sides. That is right for the first derivative of a smooth function with kinks
inside it, but the mean of two squares is not the square of the mean. So where samples show that the result is smooth,
all kinks at the point take the slope of one side. A norm has no sides, but its square is a plain sum.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

from ..calculus.formula import Term, where
from ..ir.builder import Builder
from ..ir.ops import Op, Var, definition
from ..ir.rewrite import Rewriter
from ..ir.values import Value, number_of, zero
from .gaps import Gap
from .suspects.dependences import Dependences, moved_from
from .suspects.magnitudes import magnitude_of
from .suspects.sampling import RANGES, STEPS, Sample, Setting, order_of
from .terms import proxy, redefine, set_aside, stopped

_MOST_STEPS = 75_000
"""Of sampling, which takes the whole function for each kink."""
_NORMS = ("sqrt", "hypot", "zeronorm")


def _active(dependences: Dependences, *opcodes: str) -> list[Op]:
    ops = (op for op in dependences.program.walk() if op.opcode in opcodes)
    return [op for op in ops if op.result in dependences.varied and op.result in dependences.useful]


def unfold_squares(dependences: Dependences) -> bool:
    """Gives the square of an absolute value or a norm the derivative of its sum of squares. True if there are any."""
    squares = [
        op for op in _active(dependences, "fmul", "math") if _is_square(op) and _is_root(op.args[0], dependences)
    ]
    for op in squares:
        with Rewriter(dependences.tree(op).root) as rewriter:
            builder, result = rewriter.after(op), op.result
            redefine(builder, result, proxy(builder, set_aside(op, result), _squared(op.args[0], builder, dependences)))
    return bool(squares)


def _is_square(op: Op) -> bool:
    if op.opcode == "fmul":
        return op.left is op.right
    return op.function == "pow" and number_of(op.rest[0]) == 2


def _is_root(value: Value, dependences: Dependences) -> bool:
    if definition(value, "if", "select"):
        return any(_is_root(arm, dependences) for arm in moved_from(value))
    op = definition(value, "math")
    return op is not None and op.function in ("fabs", *_NORMS) and magnitude_of(value, dependences) is not None


def _squared(value: Value, builder: Builder, dependences: Dependences) -> Value:
    if not _is_root(value, dependences):
        return builder.value("fmul", [value, value])
    assert isinstance(value, Var) and value.op is not None
    op = value.op
    if op.opcode == "if":
        place = op.results.index(value)
        for region in op.regions:
            region.yields.append(_squared(region.yields[place], Builder(region.ops, op.location), dependences))
        return op.add_result(value.type)
    if op.opcode == "select":
        return builder.select(op.condition, *(_squared(arm, builder, dependences) for arm in op.args[1:]))
    if op.function in ("sqrt", "zeronorm"):
        return op.args[-1]
    first, *others = (_squared(arg, builder, dependences) for arg in op.args)
    return builder.value("fadd", [first, *others]) if others else first


class Kinks:
    def __init__(self, dependences: Dependences) -> None:
        self.dependences = dependences
        self.steps = 0
        root = dependences.program.root.body
        self.ops = [op for op in _active(dependences, "math") if dependences.tree(op).root is root]

    def _settings(self, op: Op) -> Iterator[Setting]:
        for bounds in RANGES:
            if self.steps > _MOST_STEPS:
                return
            yield (setting := Setting(self.dependences, op, None, bounds))
            self.steps += setting.steps

    def take_sides(self) -> bool:
        """True if any has."""
        kinks = {op: gap for op in self.ops if (gap := _gap_of(op))}
        pairs = [frozenset((gap.left, gap.right)) for gap in kinks.values()]
        sides: dict[Op, bool] = {}
        for op, pair in zip(kinks, pairs, strict=True):
            # With one maximum alone, the mean of its slopes is itself that of a smooth function.
            if op not in sides and (op.function == "fabs" or pairs.count(pair) > 1):
                sides = self._sides_at(op, kinks) | sides
        for op, is_first in sides.items():
            with Rewriter(self.dependences.program.root.body) as rewriter:
                _take_side(op, kinks[op], is_first, rewriter.after(op))
        return bool(sides)

    def _sides_at(self, op: Op, kinks: dict[Op, Gap]) -> dict[Op, bool]:
        """For each kink that coincides with this one, whether to follow its first piece. None unless they cancel."""
        step = STEPS[0]
        for setting in self._settings(op):
            sample = cache(partial(Sample, setting, kinks[op]))
            at_kink = sample(0.0).result()
            nudged = Sample(setting, kinks[op], 0.0, {op.result: sample(0.0)(op.result) + step}).result()
            if not math.isfinite(at_kink):
                continue
            if nudged == at_kink or not _is_smooth(lambda offset: sample(offset).result()):  # noqa: B023
                return {}
            side = min((step, -step), key=lambda each: self._flips(sample(0.0), sample(each), kinks))
            tied = (each for each, gap in kinks.items() if _difference(sample(0.0), gap) == 0)
            beside = sample(side)
            parted = [each for each in tied if _difference(beside, kinks[each])]
            return {each: beside(each.result) == beside(kinks[each].left) for each in parted}
        return {}

    def _flips(self, here: Sample, there: Sample, kinks: dict[Op, Gap]) -> int:
        """How many of the user's own branches go another way. Those have taken their side already."""
        inner = {choice.condition for op in kinks if (choice := definition(op.value, "select"))}
        tests = (value for value in list(here.values) if definition(value, "fcmp") and value not in inner)
        return sum(here(value) != there(value) for value in tests)

    def lost_radii(self) -> list[tuple[Op, Gap]]:
        """The norms in whose square the result is smooth, other than through `unfold_squares`."""
        found = []
        for op in self.ops:
            magnitude = magnitude_of(op.result, self.dependences) if op.function in _NORMS else None
            is_users = op.function == "zeronorm" or self.dependences.is_users(op)
            if magnitude and magnitude.degree == 1 and is_users:
                gap = Gap.size_of(op.result, magnitude)
                if self._order_in_radius(op, gap) == 2:
                    found.append((op, gap))
        return found

    def _order_in_radius(self, op: Op, gap: Gap) -> float | None:
        for setting in self._settings(op):

            def difference(offset: float, setting: Setting = setting) -> float:
                frozen = Sample(setting, gap, offset, {op.result: 0.0})
                return Sample(setting, gap, offset).result() - frozen.result()

            if math.isfinite(scale := Sample(setting, gap, STEPS[0]).result()):
                return order_of(difference, abs(scale))
        return None


def _gap_of(op: Op) -> Gap | None:
    if op.function == "fabs":
        return Gap(op.value, zero(op.value.type))
    return Gap(op.rest[0], op.rest[1]) if op.function == "extremum" else None


def _difference(sample: Sample, gap: Gap) -> float:
    return float(sample(gap.left) - sample(gap.right))


def _is_smooth(function: Callable[[float], float]) -> bool:
    """Whether neither its slope nor its curvature jumps at zero."""
    scale = abs(function(0.0)) + abs(function(STEPS[0]))

    def even_part(t: float) -> float:
        return function(t) + function(-t) - 2 * function(0.0)

    def odd_part(t: float) -> float:
        """Less its linear term."""
        return function(t) - function(-t) - 2 * (function(t / 2) - function(-t / 2))

    return (order_of(even_part, scale) or 0) >= 2 and (order_of(odd_part, scale) or 0) >= 3


def _take_side(op: Op, gap: Gap, is_first: bool, builder: Builder) -> None:
    result = op.result
    value = set_aside(op, result)
    left, right = Term(gap.left, builder), Term(gap.right, builder)
    is_tied = Term(stopped(builder, gap.left), builder).equals(Term(stopped(builder, gap.right), builder))
    second = -left if op.function == "fabs" else right
    piece = left if is_first else second
    redefine(
        builder, result, where(is_tied, Term(proxy(builder, value, piece.value), builder), Term(value, builder)).value
    )

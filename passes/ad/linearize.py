"""Computes, beside each active operation, its slope with respect to each active operand.

The slopes are ordinary values of the forward sweep. So the tape planner can save a slope, its operands, or nothing.
"""

from dataclasses import dataclass, replace

from ..analysis.activity import Activity
from ..calculus.formula import Gated, Product, Ratio, Term, call, where
from ..calculus.partials import partials_of
from ..interface import Request
from ..ir.builder import Builder
from ..ir.ops import Op, Region
from ..ir.values import Value, const
from .expand import define_beside_slopes, expanded


@dataclass(frozen=True)
class Slope:
    operand: Value
    factors: tuple[Value, ...]
    divisor: Value | None = None  # of the only factor
    gate: Value | None = None
    op: Op | None = None


def linearize(body: Region, activity: Activity, request: Request) -> dict[Op, list[Slope]]:
    slopes = {}
    for region in body.regions():
        ops = region.detach()
        builder = Builder(region.ops)
        for op in ops:
            builder.location = op.location
            builder.ops.append(op)
            if not op.regions and op.results and op.result in activity:
                slopes[op] = slopes_of(op, builder, activity, request)
    return slopes


def slopes_of(op: Op, builder: Builder, activity: Activity, request: Request) -> list[Slope]:
    """`op` is the builder's last operation. It may be spelled out too, to share work with its slopes."""
    start = len(builder.ops) - 1
    slopes = [replace(slope, op=op) for slope in _slopes(op, builder, activity, request) if slope.operand in activity]
    if not request.traceable:
        builder.ops[start:] = expanded(builder.ops[start:], define_beside_slopes)
    return slopes


def _slopes(op: Op, builder: Builder, activity: Activity, request: Request) -> list[Slope]:
    one = (const(op.result.type, 1),)
    if op.opcode == "select":
        return [Slope(op.chosen, one, gate=op.condition), Slope(op.otherwise, one, gate=builder.negate(op.condition))]
    if (partials := partials_of(op)) is None:  # it passes a value on, perhaps in another precision
        return [Slope(getattr(op, name), one) for name in op.operation.linear_in]
    result, *operands = (Term(value, builder) for value in (op.result, *op.args))
    return [
        _slope(operand, partial(result, *operands), result, request)
        for operand, partial in zip(op.args, partials, strict=False)
        if partial is not None and operand in activity
    ]


def _slope(operand: Value, formula: Term | Product | Ratio | Gated | float, result: Term, request: Request) -> Slope:
    if isinstance(formula, Gated):
        slope = _slope(operand, formula.slope, result, request)
        if not (formula.is_smooth and request.traceable):
            return replace(slope, gate=formula.condition.value)
        (factor,) = (Term(each, result.builder) for each in slope.factors)
        return replace(slope, factors=(call("proxy", where(formula.condition, factor, 0), factor).value,))
    if isinstance(formula, Product):
        return Slope(operand, (formula.first.value, formula.second.value))
    if not isinstance(formula, Ratio):
        return Slope(operand, (result.lift(formula),))
    if formula.is_in_range and not request.traceable:
        return Slope(operand, ((formula.numerator / formula.denominator).value,))
    return Slope(operand, (result.lift(formula.numerator),), divisor=formula.denominator.value)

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


def linearize(body: Region, activity: Activity, request: Request) -> dict[Op, list[Slope]]:
    slopes = {}
    for region in body.regions():
        ops, region.ops = region.ops, []
        for op in ops:
            region.ops.append(op)
            if not op.regions and op.results and op.result in activity:
                slopes[op] = slopes_of(op, Builder(region.ops, op.location), activity, request)
    return slopes


def slopes_of(op: Op, builder: Builder, activity: Activity, request: Request) -> list[Slope]:
    """`op` is the builder's last operation."""
    start = len(builder.ops) - 1
    slopes = [slope for slope in _slopes(op, builder, activity, request) if slope.operand in activity]
    if not request.traceable:
        builder.ops[start:] = expanded(builder.ops[start:], define_beside_slopes)
    return slopes


def _slopes(op: Op, builder: Builder, activity: Activity, request: Request) -> list[Slope]:
    one = (const(op.result.type, 1),)
    if op.opcode == "select":
        condition, chosen, otherwise = op.args
        return [Slope(chosen, one, gate=condition), Slope(otherwise, one, gate=builder.negate(condition))]
    if op.opcode in ("fpext", "fptrunc", "freeze", "input"):
        return [Slope(op.args[0], one)]
    result, *operands = (Term(value, builder) for value in (op.result, *op.args))
    return [
        _slope(operand, partial(result, *operands), result, request)
        for operand, partial in zip(op.args, partials_of(op) or (), strict=False)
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

"""Computes, beside each active operation, its slope with respect to each active operand.

The slopes are ordinary values of the forward sweep. So the tape planner can save a slope, its operands, or nothing.
"""

from dataclasses import dataclass

from ..analysis.activity import Activity
from ..formula import Gated, Term, call, where
from ..interface import Request
from ..ir.builder import Builder
from ..ir.ops import Op, Region
from ..ir.values import Value, const
from ..rules import partials_of


@dataclass(frozen=True)
class Slope:
    operand: Value
    factor: Value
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
    return [slope for slope in _slopes(op, builder, activity, request.traceable) if slope.operand in activity]


def _slopes(op: Op, builder: Builder, activity: Activity, traceable: bool) -> list[Slope]:
    one = const(op.result.type, 1)
    if op.opcode == "select":
        return [Slope(op.args[1], one, op.args[0]), Slope(op.args[2], one, builder.negate(op.args[0]))]
    if op.opcode in ("fpext", "fptrunc", "freeze", "input"):
        return [Slope(op.args[0], one)]
    result, *operands = (Term(value, builder) for value in (op.result, *op.args))
    slopes = []
    for operand, partial in zip(op.args, partials_of(op) or (), strict=False):
        if partial is not None and operand in activity:
            slope = partial(result, *operands)
            if isinstance(slope, Gated) and slope.is_smooth and traceable:
                formula = Term(result.lift(slope.slope), builder)
                slopes.append(Slope(operand, call("proxy", where(slope.condition, formula, 0), formula).value))
            elif isinstance(slope, Gated):
                slopes.append(Slope(operand, result.lift(slope.slope), slope.condition.value))
            else:
                slopes.append(Slope(operand, result.lift(slope)))
    return slopes

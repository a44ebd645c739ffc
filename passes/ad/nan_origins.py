"""Has a derivative tell where its NaNs and infinities began, for `check_nan`.

Wherever finite numbers give one that is not, the program calls `NOTE`. That records the place and the operands, and
answers with a NaN that has the record's number in its spare bits:

    r = f(x, y)              r = f(x, y);  if x and y are finite and r is not:  r = NOTE(site, r, x, y)
    dx += dr * f_x           t = dr * f_x;  if dr is finite and t is not:  t = NOTE(site, t, x, y);  dx += t

Arithmetic hands a NaN's bits on, through memory and BLAS too. So a NaN in the result names an origin that has reached
it, and never one in a branch or lane that was dropped. Finite results stay the same, since a derivative is linear in
`t`, and `NOTE` leaves an infinite `r` as it is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ..ir.builder import Builder
from ..ir.ops import Location, Op, Var
from ..ir.types import F64
from ..ir.values import Value, const, i64
from ..program import Program

NOTE = "irad_note_nan"
"""`double (i64 site, double result, double, double, double)`: the last are the operands, or zeros."""
MOST_OPERANDS = 3
_ARITHMETIC = {"fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/", "frem": "%"}


@dataclass(frozen=True)
class NanSite:
    location: Location | None
    operation: str
    """A function's name, or an operator."""
    operand_count: int
    is_slope: bool


@dataclass(frozen=True)
class RuleCall:
    """Its rule runs as it was compiled, so a NaN from there has no number."""

    location: Location | None


def watch_values(program: Program, sites: list[object]) -> None:
    """Ahead of all analysis. From now on the products with slopes are watched too."""
    program.nan_sites = sites
    for region in [region for function in program.functions for region in function.body.regions()]:
        ops = region.detach()
        builder = Builder(region.ops)
        for op in ops:
            builder.location = op.location
            builder.ops.append(op)
            if _operation(op):
                _watch_value(builder, sites, op)
            elif (external := program.external(op)) and (external.adjoint or external.tangent):
                sites.append(RuleCall(op.location))


def _watch_value(builder: Builder, sites: list[object], op: Op) -> None:
    """The operation gets a new result, and its users a value with the same derivative."""
    seen = op.result
    op.results = [result := Var(seen.type, op)]
    operands = _operands(op)
    had_nan = _any(builder, [builder.compare("uno", operand, operand) for operand in operands])
    had_infinity = _any(builder, [builder.negate(_is_finite(builder, operand)) for operand in operands])
    is_new_nan = builder.value("and", [builder.compare("uno", result, result), builder.negate(had_nan)])
    is_first = builder.value("and", [builder.negate(_is_finite(builder, result)), builder.negate(had_infinity)])
    noted = _noted(builder, sites, op, False, _any(builder, [is_new_nan, is_first]), result)
    proxy = builder.op("math", [noted, result], function="proxy")
    proxy.results, seen.op = [seen], proxy


def watch_product(builder: Builder, sites: list[object], op: Op, amount: Value, product: Value) -> Value:
    """What takes the place of `product`, which is `amount` times a slope of `op`."""
    if not _operation(op):
        return product
    begins = builder.value("and", [_is_finite(builder, amount), builder.negate(_is_finite(builder, product))])
    return _noted(builder, sites, op, True, begins, product)


def _noted(builder: Builder, sites: list[object], op: Op, is_slope: bool, condition: Value, value: Value) -> Value:
    operands = _operands(op)
    sites.append(NanSite(op.location, _operation(op), len(operands), is_slope))
    branch = builder.branch(condition)
    rare, usual = branch.regions
    with builder.inside(rare):
        numbers = [builder.resize(each, F64) for each in (value, *operands)]
        padding = [const(F64, 0)] * (MOST_OPERANDS - len(operands))
        answer = builder.call(NOTE, [i64(len(sites) - 1), *numbers, *padding], F64).result
        rare.yields = [builder.resize(answer, value.type)]
    usual.yields = [value]
    return branch.add_result(value.type)


def _operation(op: Op) -> str:
    """Empty for what only passes a value on."""
    if op.opcode == "math":
        return op.function if op.result.type.is_float and op.function not in ("proxy", "stop") else ""
    return _ARITHMETIC[op.opcode] if op.opcode in _ARITHMETIC and op.result.type.is_float else ""


def _operands(op: Op) -> list[Value]:
    return [arg for arg in op.args if arg.type.is_float][:MOST_OPERANDS]


def _is_finite(builder: Builder, value: Value) -> Value:
    return builder.value("and", [builder.compare("olt", value, math.inf), builder.compare("ogt", value, -math.inf)])


def _any(builder: Builder, conditions: Sequence[Value]) -> Value:
    return reduce(lambda left, right: builder.value("or", [left, right]), conditions)

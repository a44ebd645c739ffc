"""What a derivative carries beside each value: a number, one number per lane, or only which inputs it depends on.

With several lanes a shadow is as many times as large as its memory, and each float's lanes lie side by side.
"""

import math
from functools import reduce

from ..interface import JOIN_SETS, Request, Structure
from ..ir.builder import Builder
from ..ir.ops import Op
from ..ir.types import I32, I64, Type, vector
from ..ir.values import FALSE, Value, const, number_of, zero
from ..program import Program
from ..rules import GUARDED_PRODUCT
from .instructions import RELAXED, SUM_FLAGS
from .linearize import Slope

_ODD = 0x9E3779B1


class Numbers:
    def __init__(self, request: Request) -> None:
        self.request = request

    def type(self, primal: Type) -> Type:
        return primal if self.request.lanes == 1 else vector(primal, self.request.lanes)

    def exported(self, builder: Builder, tangent: Value) -> Value:
        return tangent

    def combine(self, builder: Builder, op: Op, terms: list[tuple[Value, Slope]]) -> Value:
        """The tangent of the result of `op`, from those of its operands."""
        type = self.type(op.result.type)
        if op.opcode == "select" and len(terms) == 2:
            return builder.select(op.args[0], terms[0][0], terms[1][0])
        parts = [self.scale(builder, builder.resize(tangent, type), slope) for tangent, slope in terms]
        return reduce(lambda left, right: builder.value("fadd", [left, right], flags=SUM_FLAGS), parts)

    def scale(self, builder: Builder, amount: Value, slope: Slope) -> Value:
        known, gate, factor = number_of(slope.factor), slope.gate, slope.factor
        if known in (1, -1):
            product = amount if known == 1 else builder.value("fneg", [amount], flags=RELAXED)
        elif (known and math.isfinite(known)) or not self.request.guarded:
            product = builder.value("fmul", [amount, builder.spread(factor, amount.type)], flags=RELAXED)
        elif self.request.traceable:  # its own derivative is not zero just because a factor is
            product = builder.value("math", [amount, factor], name=GUARDED_PRODUCT, flags=RELAXED)
        else:
            product = _guarded_product(builder, amount, factor)
        return product if gate is None else builder.select(gate, product, zero(product.type))


def _guarded_product(builder: Builder, amount: Value, factor: Value) -> Value:
    product = builder.value("fmul", [amount, builder.spread(factor, amount.type)], flags=RELAXED)
    counts, has_slope, nothing = builder.compare("une", amount, 0), builder.compare("une", factor, 0), zero(amount.type)
    if amount.type is factor.type:
        return builder.select(builder.select(counts, has_slope, FALSE), product, nothing)
    return builder.select(has_slope, builder.select(counts, product, nothing), nothing)


def expand_products(program: Program) -> None:
    """The outermost derivative spells out the guarded products that inner ones have left."""
    guarded = program.request.guarded or program.request.guards_inner
    for region in [] if program.request.traceable else [r for f in program.functions for r in f.body.regions()]:
        ops, region.ops = region.ops, []
        for op in ops:
            if op.opcode == "math" and op.name == GUARDED_PRODUCT:
                op.opcode, op.name, op.payload = "fmul", "", None
                if guarded:
                    _guarded_product(Builder(region.ops, op.location), *op.args)
                    last = region.ops.pop()
                    op.opcode, op.args, op.flags = last.opcode, last.args, ""
            region.ops.append(op)


class Dependence:
    """An i32 in place of each tangent. Slopes and gates do not count, so it changes only with branches and indices."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure

    def type(self, primal: Type) -> Type:
        return I32 if primal.is_float else primal

    def exported(self, builder: Builder, tangent: Value) -> Value:
        return builder.resize(tangent, I64, signed=False)

    def combine(self, builder: Builder, op: Op, terms: list[tuple[Value, Slope]]) -> Value:
        def join(left: Value, right: Value) -> Value:
            if self.structure is Structure.SETS:
                return builder.call(JOIN_SETS, [left, right], I32).result
            spread = builder.mul(left, _ODD)  # one to one in either operand, so that no later step hides a change
            return builder.add(builder.value("xor", [spread, builder.value("lshr", [spread, const(I32, 15)])]), right)

        return reduce(join, (tangent for tangent, _ in terms))


def algebra_for(request: Request) -> Numbers | Dependence:
    return Dependence(request.structure) if request.structure else Numbers(request)

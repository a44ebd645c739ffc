"""What a derivative carries beside each value: a number, one number per lane, or only which inputs it depends on.

With several lanes a shadow is as many times as large as its memory, and each float's lanes lie side by side.
"""

from functools import partial, reduce

from ..calculus.partials import STRONG_PRODUCT, STRONG_RATIO
from ..codegen.instructions import RELAXED, SUM_FLAGS
from ..interface import JOIN_SETS, Goal, Structure
from ..ir.builder import Builder
from ..ir.ops import Op
from ..ir.types import I32, I64, Type, vector
from ..ir.values import Value, const, number_of, zero
from ..program import Program
from .expand import define, expanded
from .linearize import Slope
from .nan_origins import watch_product
from .products import factors_of, is_harmless, multiply

_ODD = 0x9E3779B1
_UNFUSED = "reassoc nsz"


class Numbers:
    """Where `is_hopeful` holds as the code runs, products do without their strong zeros."""

    def __init__(self, program: Program, is_hopeful: Value | None = None) -> None:
        self.request = program.request
        self.is_hopeful = is_hopeful
        self.has_strong_zeros = program.has_strong_zeros
        self.nan_sites = program.nan_sites
        self.is_nested = _is_nested(program)

    def type(self, primal: Type) -> Type:
        return primal if self.request.lanes == 1 else vector(primal, self.request.lanes)

    def exported(self, builder: Builder, tangent: Value) -> Value:
        return tangent

    def combine(self, builder: Builder, op: Op, terms: list[tuple[Value, Slope]]) -> Value:
        """The tangent of the result of `op`, from those of its operands."""
        type = self.type(op.result.type)
        if op.opcode == "select" and len(terms) == 2:
            (chosen, _), (otherwise, _) = terms
            return builder.select(op.condition, chosen, otherwise)
        parts = [self.scale(builder, builder.resize(tangent, type), slope) for tangent, slope in terms]
        return reduce(partial(self.add, builder, may_cancel=not op.flags), parts)

    def add(self, builder: Builder, left: Value, right: Value, may_cancel: bool = True) -> Value:
        """In a second derivative, terms that cancel may meet an infinite slope. Fused, they would leave a remainder."""
        return builder.value("fadd", [left, right], flags=_UNFUSED if may_cancel and self.is_nested else SUM_FLAGS)

    def scale(self, builder: Builder, amount: Value, slope: Slope) -> Value:
        """amount * slope."""
        product = self._product(builder, amount, slope, self.has_strong_zeros)
        if self.is_hopeful is not None:
            hasty = self._product(builder, amount, slope, has_strong_zeros=False)
            product = builder.select(self.is_hopeful, hasty, product)
        if slope.gate is not None:
            product = builder.select(slope.gate, product, zero(product.type))
        if self.nan_sites is not None and slope.op is not None:
            product = watch_product(builder, self.nan_sites, slope.op, amount, product)
        return product

    def _product(self, builder: Builder, amount: Value, slope: Slope, has_strong_zeros: bool) -> Value:
        is_traceable = self.request.traceable
        factors = slope.factors
        divisor = slope.divisor
        if divisor is not None and is_traceable and number_of(divisor) is None:
            return builder.value("math", [amount, *factors, divisor], function=STRONG_RATIO, flags=RELAXED)
        if divisor is not None:
            factors = factors_of(builder, factors[0], divisor, may_overflow=not has_strong_zeros)
        if is_traceable:  # the derivative of a strong product is not zero just because a factor is
            return reduce(partial(_traceable_product, builder), factors, amount)
        return multiply(builder, amount, factors, has_strong_zeros)


def _is_nested(program: Program) -> bool:
    """Whether its derivative will be differentiated again, or it holds the products of an inner one."""
    if program.is_nested is None:
        functions = {op.function for op in program.walk() if op.opcode == "math"}
        program.is_nested = program.request.traceable or bool(functions & {STRONG_PRODUCT, STRONG_RATIO})
    return program.is_nested


def _traceable_product(builder: Builder, amount: Value, factor: Value) -> Value:
    if is_harmless(factor):
        return multiply(builder, amount, [factor], has_strong_zeros=False)
    return builder.value("math", [amount, factor], function=STRONG_PRODUCT, flags=RELAXED)


def expand_products(program: Program) -> None:
    """The outermost derivative spells out the products with strong zeros, and the slopes, that inner ones have left."""
    has_strong_zeros = program.has_strong_zeros or program.request.goal is not Goal.TRY_ALL

    def spell(op: Op, builder: Builder) -> Value | None:
        if op.opcode == "math" and op.function == "proxy":  # so that the work of its surrogate is seen to be dead
            return op.value
        if op.opcode != "math" or op.function not in (STRONG_PRODUCT, STRONG_RATIO):
            return define(op, builder)
        amount, factor, *divisors = op.args
        # An overflow in an inner derivative could go unseen.
        factors = factors_of(builder, factor, divisors[0], may_overflow=False) if divisors else (factor,)
        return multiply(builder, amount, factors, has_strong_zeros)

    for region in (region for function in program.functions for region in function.body.regions()):
        region.ops = expanded(region.ops, spell)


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


def algebra_for(program: Program) -> Numbers | Dependence:
    structure = program.request.structure
    return Dependence(structure) if structure else Numbers(program)

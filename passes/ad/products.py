"""Multiplies a derivative by a slope, so that zero times infinity is zero and no step leaves the range needlessly."""

import math
from collections.abc import Sequence

from ..calculus.formula import Term, constant_like, where
from ..codegen.instructions import RELAXED
from ..ir.builder import Builder
from ..ir.values import FALSE, Value, const, number_of, zero

_FRACTION_BITS = {16: 10, 32: 23, 64: 52}


def is_harmless(factor: Value) -> bool:
    """Whether it is a constant that is neither zero nor infinite."""
    known = number_of(factor)
    return known is not None and known != 0 and math.isfinite(known)


def multiply(builder: Builder, amount: Value, factors: Sequence[Value], has_strong_zeros: bool) -> Value:
    """With strong zeros the product is zero where the amount or a factor is, even if another is infinite or NaN."""
    product = amount
    for factor in factors:
        if number_of(factor) == -1:
            product = builder.value("fneg", [product], flags=RELAXED)
        elif number_of(factor) != 1:
            product = builder.value("fmul", [product, builder.spread(factor, amount.type)], flags=RELAXED)
    if not has_strong_zeros or all(map(is_harmless, factors)):
        return product
    has_slope, *others = (builder.compare("une", factor, 0) for factor in factors)
    for other in others:
        has_slope = builder.select(has_slope, other, FALSE)
    counts = builder.compare("une", amount, 0)
    nothing = zero(amount.type)
    if amount.type is factors[0].type:
        return builder.select(builder.select(counts, has_slope, FALSE), product, nothing)
    return builder.select(has_slope, builder.select(counts, product, nothing), nothing)


def factors_of(builder: Builder, dividend: Value, divisor: Value, may_overflow: bool) -> tuple[Value, ...]:
    """What to multiply by, in this order, in place of a quotient that may itself be out of range.

    `may_overflow` saves most of the work, for a caller that sees an infinite derivative and then starts again.
    """
    numerator, denominator = Term(dividend, builder), Term(divisor, builder)
    tiny = denominator.tiny
    known = denominator.known
    if numerator.known == 1 and known is not None and tiny < abs(known) < 1 / tiny:
        return (const(divisor.type, 1 / known),)
    is_reciprocal = numerator.known is not None and 0.25 < abs(numerator.known) < 4
    factors: tuple[Term, ...]
    if may_overflow:
        factors = (numerator / denominator,) if is_reciprocal else _without_underflow(numerator, denominator)
    else:
        # The reciprocal of a subnormal number would overflow.
        lift = where(abs(denominator) < tiny, constant_like(denominator, 2.0 ** _FRACTION_BITS[divisor.type.bits]), 1)
        lifted = denominator * lift
        factors = (numerator / lifted, lift) if is_reciprocal else _in_range(numerator * lift, 1 / lifted)
    return tuple(factor.value for factor in factors)


def _without_underflow(numerator: Term, denominator: Term) -> tuple[Term, ...]:
    """The reciprocal comes first if it enlarges, and last if it shrinks."""
    inverse = 1 / denominator
    enlarges = abs(denominator) < 1
    return where(enlarges, inverse, numerator), where(enlarges, numerator, inverse)


def _in_range(first: Term, second: Term) -> tuple[Term, ...]:
    """Their product if that is a normal float. If it is not, they lie on one side of 1, and serve as they are."""
    product = first * second
    is_normal = where(abs(product) > first.tiny, abs(product) < 1 / first.tiny, 0)
    return where(is_normal, product, first), where(is_normal, constant_like(second, 1), second)

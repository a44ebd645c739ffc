"""`**`, for complex numbers and for integer exponents."""

import cmath
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from ..._emit import markers
from ..._emit.overrides import Lowering, overrides, overrides_ufuncs
from .routes import amended_foreign, constant, jit, proxy

_LARGEST_BY_SQUARING = 0x10000  # beyond which Numba calls `pow`


@overrides_ufuncs(np.power, np.float_power, kinds="FD")
@amended_foreign
def _complex_power(value: Any, z: Any, w: Any) -> Any:
    underflows = w.real > 1 and abs(value.real) + abs(value.imag) < np.finfo(type(value.real)).tiny
    if z != 0 and not underflows:
        return proxy(value, cmath.exp(w * _logarithm(z)))
    power = z + 0j
    for whole in range(1, 9):  # beyond which only a ninth derivative would not be zero
        if w == whole:
            return proxy(value, power)
        power *= z
    if z != 0:  # two terms of the Taylor series, whose coefficients may be in range though the value is not
        logarithm, step = _logarithm(constant(z)), z - constant(z)
        slope, curvature = w * cmath.exp((w - 1) * logarithm), w * (w - 1) * cmath.exp((w - 2) * logarithm)
        return proxy(value, step * (slope + 0.5 * curvature * step))
    return value if w == 0 or w.real > 1 else proxy(value, z * math.inf)


@jit
def _logarithm(z: Any) -> Any:
    return cmath.log(complex(z.real, z.imag))  # adding 0j would lose a -0.0


def _by_squaring(builder: Any, base: Any, exponent: int) -> Any:
    """Numba's multiplications in Numba's order, without its loop, whose every step would be taped."""
    product = base.type(1)
    for bit in reversed(f"{exponent:b}"):
        product = builder.fmul(product, base) if bit == "1" else product
        base = builder.fmul(base, base)
    return product


def _integer_power(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Numba inverts a positive power, whose cotangent is out of range long before the slope is."""
    type, known = sig.return_type, args[1].constant if isinstance(args[1], ir.Constant) else None
    base, exponent = (context.cast(builder, arg, given, type) for arg, given in zip(args, sig.args, strict=True))
    zero, one = base.type(0), base.type(1)
    if not isinstance(known, int) or abs(known) > _LARGEST_BY_SQUARING:
        value, is_inverse = original(context, builder, sig, args), builder.fcmp_ordered("<", exponent, zero)
        inverse = markers.math(builder, "inversepower", value, builder.select(is_inverse, base, one), exponent)
        return builder.select(is_inverse, inverse, value)
    product = _by_squaring(builder, base, abs(known))
    if known >= 0:
        return product
    value = context.get_function(operator.truediv, type(type, type))(builder, (one, product))
    return markers.math(builder, "inversepower", value, base, exponent)


@overrides(operator.pow, operator.ipow, pow, when=lambda sig: isinstance(sig.return_type, types.Float | types.Complex))
def _power(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    if isinstance(sig.return_type, types.Complex):
        return _complex_power(original, context, builder, sig, args)
    if isinstance(sig.args[1], types.Integer):
        return _integer_power(original, context, builder, sig, args)
    return original(context, builder, sig, args)

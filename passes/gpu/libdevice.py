"""Fits CUDA's math library to the engine's table of derivatives, and the engine's math to that library."""

import math
import re
from collections.abc import Callable
from functools import reduce

from ..calculus.formula import Term, call, constant_like, polynomial, where
from ..calculus.partials import FIRST_OPERAND
from ..ir.builder import Builder
from ..ir.ops import Op, Region
from ..ir.types import F32, I32, Type
from ..ir.values import Value, const
from .emit import calls, expand

PREFIX = "__nv_"
_SCAFFOLD = "irad.slope"
_ROOT_PI, _ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)
_NATIVE = frozenset(
    {"sqrt", "fabs", "copysign", "fma", "floor", "ceil", "trunc", "rint", "nearbyint", "roundeven"}
    | {"minnum", "maxnum", "minimum", "maximum"}
)
_ROUNDED = re.compile(r"(?:(fma|double2float)f?|[fd](add|sub|mul|div|rcp|r?sqrt))_r[nzud]")
_STEPS = re.compile(r"isnan|isinf|isfinite|finite|signbit|llr|i?logb|(double|float)2u?(int|ll)_")


def _power_slope(r: Term, x: Term, n: Term) -> Term:
    exponent = Term(x.builder.value("sitofp", [n.value], x.value.type), x.builder)
    return where(exponent.equals(0), exponent, exponent * call("pow", x, exponent - 1))


def _library(name: str, x: Term, *leading: Value) -> Term:
    """A call of libdevice in the precision of `x`, which comes last."""
    symbol = PREFIX + name + ("f" if x.value.type is F32 else "")
    return Term(x.builder.call(symbol, [*leading, x.value], x.value.type, pure=True).result, x.builder)


def _bessel_slope(name: str, n: Value, x: Term) -> Term:
    """The mean of the neighbouring orders, where order -1 is the negative of order 1."""
    builder = x.builder
    is_first = builder.compare("eq", n, 0)
    above = _library(name, x, builder.add(n, 1))
    below = _library(name, x, builder.select(is_first, n, builder.sub(n, 1)))
    return where(Term(is_first, builder), -above, 0.5 * (below - above))


def _erfcx_slope(r: Term, x: Term) -> Term:
    """Far out the formula cancels, so its asymptotic series takes over."""
    is_near = x.is_before(8 if x.value.type is F32 else 25)
    inverse = 1 / where(is_near, constant_like(x, 1), x)
    series = polynomial(0.5 * inverse * inverse, (1, -3, 15, -105, 945, -10395, 135135))
    return where(is_near, 2 * x * r - 2 / _ROOT_PI, series * inverse * inverse / -_ROOT_PI)


def _indicator(condition: Term, model: Term) -> Term:
    return where(condition, constant_like(model, 1), 0)


# As in `calculus.partials`: one partial derivative per operand, from the result `r` and the operands.
_PARTIALS: dict[str, tuple[Callable[..., Term | float] | None, ...]] = {
    "add": (lambda r, x, y: 1, lambda r, x, y: 1),
    "sub": (lambda r, x, y: 1, lambda r, x, y: -1),
    "mul": (lambda r, x, y: y, lambda r, x, y: x),
    **dict.fromkeys(("div", "fast_fdivide"), (lambda r, x, y: 1 / y, lambda r, x, y: -r / y)),
    "fma": (lambda r, x, y, z: y, lambda r, x, y, z: x, lambda r, x, y, z: 1),
    "rcp": (lambda r, x: -r * r,),
    "sqrt": (lambda r, x: 0.5 / r,),
    "double2float": (lambda r, x: 1,),
    "rsqrt": (lambda r, x: -0.5 * r * r * r,),
    "rcbrt": (lambda r, x: r * r * r * r / -3,),
    "powi": (_power_slope, None),
    "scalbn": (lambda r, x, n: call("ldexp", constant_like(x, 1), n), None),
    "remainder": (lambda r, x, y: 1, lambda r, x, y: call("rint", (r - x) / y)),
    "fdim": (lambda r, x, y: _indicator(x > y, x), lambda r, x, y: -_indicator(x > y, x)),
    "saturate": (lambda r, x: _indicator(x > 0, x) * _indicator(x < 1, x),),
    "sinpi": (lambda r, x: math.pi * _library("cospi", x),),
    "cospi": (lambda r, x: -math.pi * _library("sinpi", x),),
    "normcdf": (lambda r, x: call("exp", -0.5 * x * x) / _ROOT_TWO_PI,),
    "normcdfinv": (lambda r, x: _ROOT_TWO_PI * call("exp", 0.5 * r * r),),
    "erfinv": (lambda r, x: _ROOT_PI / 2 * call("exp", r * r),),
    "erfcinv": (lambda r, x: -_ROOT_PI / 2 * call("exp", r * r),),
    "erfcx": (_erfcx_slope,),
    "j0": (lambda r, x: -_library("j1", x),),
    "y0": (lambda r, x: -_library("y1", x),),
    "j1": (lambda r, x: 0.5 * (_library("j0", x) - _library("jn", x, const(I32, 2))),),
    "y1": (lambda r, x: _library("y0", x) - r / x,),
    "jn": (None, lambda r, n, x: _bessel_slope("jn", n.value, x)),
    "yn": (None, lambda r, n, x: _bessel_slope("yn", n.value, x)),
}


def function_name(symbol: str, type: Type) -> str:
    """`rsqrt` for `__nv_rsqrt`, `__nv_rsqrtf` and `__nv_frsqrt_rn`."""
    name = symbol.removeprefix(PREFIX)
    if rounded := _ROUNDED.fullmatch(name):
        return rounded[1] or rounded[2]
    return name.removesuffix("f" if type is F32 else "")


def give_slopes(body: Region) -> None:
    """For the functions that only libdevice has. Any other stays unknown, and is refused if it is active."""
    expand(body, lambda op: op.opcode == "pure_call" and calls(op, PREFIX), _with_slopes)


def _with_slopes(op: Op, builder: Builder) -> Value:
    name = function_name(op.callee or "", op.result.type)
    operands = op.arguments
    if _STEPS.match(name):
        operands = [builder.value("math", [operand], function="stop") for operand in operands]
    builder.ops.append(twin := op.copy([op.target, *operands]))
    if name not in _PARTIALS:
        return twin.result
    result, *terms = (Term(value, builder) for value in (twin.result, *operands))
    products = []
    for operand, partial in zip(operands, _PARTIALS[name], strict=True):
        if partial:
            slope = builder.value("math", [result.lift(partial(result, *terms))], function="stop", symbol=_SCAFFOLD)
            products.append(Term(builder.resize(operand, slope.type), builder) * Term(slope, builder))
    tangent_plane = reduce(Term.__add__, products)
    return builder.value("math", [result.value, tangent_plane.value], function="proxy", symbol=_SCAFFOLD)


def release_slopes(body: Region) -> None:
    """Undoes `give_slopes` once it has served, since the next derivative must not take the slopes for constants."""
    expand(body, lambda op: op.opcode == "math" and op.symbol == _SCAFFOLD, lambda op, _: op.value)


def choose_symbols(body: Region) -> None:
    """The GPU has instructions for few functions, and its `frem` is inexact."""
    for op in body.walk():
        if op.opcode == "frem":
            op.become("math", op.args, function="fmod")
        if op.opcode != "math" or op.function in FIRST_OPERAND:
            continue
        if op.function in _NATIVE:
            op.symbol = None
        elif not (op.symbol or "").startswith(PREFIX):
            op.symbol = PREFIX + op.function + ("f" if op.result.type is F32 else "")

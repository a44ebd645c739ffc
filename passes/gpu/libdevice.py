"""Fits CUDA's math library to the engine's table of derivatives, and the engine's math to that library."""

import math
import re
from collections.abc import Callable
from functools import reduce

from ..calculus.formula import Term, call, where
from ..calculus.partials import FIRST_OPERAND
from ..ir.builder import Builder
from ..ir.ops import Op, Region
from ..ir.types import F32, Type
from ..ir.values import Value
from .emit import calls, expand

PREFIX = "__nv_"
_SCAFFOLD = "irad.slope"
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_NATIVE = frozenset(
    {"sqrt", "fabs", "copysign", "fma", "floor", "ceil", "trunc", "rint", "nearbyint", "roundeven"}
    | {"minnum", "maxnum", "minimum", "maximum"}
)
_STEPS = re.compile(r"isnan|isinf|isfinite|finite|signbit|llr|i?logb|(double|float)2u?(int|ll)_")


def _power_slope(r: Term, x: Term, n: Term) -> Term:
    exponent = Term(x.builder.value("sitofp", [n.value], x.value.type), x.builder)
    return where(exponent.equals(0), exponent, exponent * call("pow", x, exponent - 1))


# As in `rules`: one partial derivative per float operand, from the result `r` and the operands.
_PARTIALS: dict[str, tuple[Callable[..., Term | float], ...]] = {
    "fast_fdivide": (lambda r, x, y: 1 / y, lambda r, x, y: -r / y),
    "rsqrt": (lambda r, x: -0.5 * r * r * r,),
    "rcbrt": (lambda r, x: r * r * r * r / -3,),
    "powi": (_power_slope,),
    "remainder": (lambda r, x, y: 1, lambda r, x, y: call("rint", (r - x) / y)),
    "normcdf": (lambda r, x: call("exp", -0.5 * x * x) / _ROOT_TWO_PI,),
}


def function_name(symbol: str, type: Type) -> str:
    """`rsqrt` for both `__nv_rsqrt` and `__nv_rsqrtf`."""
    return symbol.removeprefix(PREFIX).removesuffix("f" if type is F32 else "")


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
    partials = (result.lift(partial(result, *terms)) for partial in _PARTIALS[name])
    slopes = [Term(builder.value("math", [each], function="stop", symbol=_SCAFFOLD), builder) for each in partials]
    tangent_plane = reduce(Term.__add__, map(Term.__mul__, terms, slopes))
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

"""The pure operations, on Python's numbers. Integers are signed, pointers are integers, and a boolean is 0 or 1."""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

from ...calculus.partials import STRONG_PRODUCT, STRONG_RATIO
from ...ir.operations import CASTS
from ...ir.ops import Op
from ...ir.types import BOOL, Type
from ...ir.values import Value

_ON_FLOATS: dict[str, Callable[..., float]] = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
    "frem": math.fmod,
    "fneg": operator.neg,
}
_ON_INTEGERS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "sdiv": lambda x, y: int(x / y),
    "srem": lambda x, y: int(math.fmod(x, y)),
    "udiv": operator.floordiv,
    "urem": operator.mod,
    "shl": lambda x, n: x << min(n, 64),
    "lshr": operator.rshift,
    "ashr": operator.rshift,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
_UNSIGNED = ("udiv", "urem", "lshr", "zext", "uitofp")
_INTRINSICS: dict[str, Callable[..., Any]] = {
    "smax": max,
    "umax": max,
    "smin": min,
    "umin": min,
    **dict.fromkeys(("sadd.with.overflow", "uadd.with.overflow"), lambda x, y: {(0,): x + y, (1,): 0}),
    **dict.fromkeys(("smul.with.overflow", "umul.with.overflow"), lambda x, y: {(0,): x * y, (1,): 0}),
    "usub.sat": lambda x, y: max(x - y, 0),
    "abs": lambda x, _: abs(x),
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("maxnum", "maximum"), max),
    **dict.fromkeys(("minnum", "minimum"), min),
    **dict.fromkeys(("rint", "nearbyint", "round", "roundeven"), round),
    "tgamma": math.gamma,
    "exp10": lambda x: 10.0**x,
    "fma": lambda x, y, z: x * y + z,
    "zeronorm": lambda _, squares: math.sqrt(squares),
    "inversepower": lambda _, base, exponent: math.pow(base, exponent),
    STRONG_PRODUCT: lambda x, y: x * y if x and y else 0.0,
    STRONG_RATIO: lambda x, y, z: x * y / z if x and y else 0.0,
    "sech2": lambda x, tanh: 1 - tanh * tanh,
    "direction": lambda x, y: x / math.hypot(x, y),
}
_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_PASSED_ON = ("extremum", "stop", "settled")
_FORMATS = {32: ("f", "i"), 64: ("d", "q")}


def stands_for(op: Op) -> Value | None:
    """The operand that its result counts as. For a proxy, that is whatever gives it its derivative."""
    if op.opcode == "math":
        return op.rest[0] if op.function == "proxy" else op.value if op.function in _PASSED_ON else None
    return op.value if op.opcode in ("freeze", "input", "fpext", "fptrunc") else None


def operand_for(opcode: str, wanted: float, other: float, is_left: bool) -> float | None:
    """The one that gives a sum, difference, product or quotient the wanted result."""
    if opcode == "fadd":
        return wanted - other
    if opcode == "fsub":
        return wanted + other if is_left else other - wanted
    if opcode == "fmul":
        return wanted / other if other else None
    return wanted * other if is_left else other / wanted if wanted else None


def compute(op: Op, operands: Sequence[Any]) -> Any:
    """None for an operation that is not known here. Where Python would raise, a float is NaN."""
    try:
        return _compute(op, operands)
    except (ArithmeticError, ValueError, TypeError):
        return math.nan if op.result.type.is_float else 0


def _compute(op: Op, operands: Sequence[Any]) -> Any:
    opcode = op.opcode
    if opcode in _ON_FLOATS:
        return _ON_FLOATS[opcode](*operands)
    if opcode == "offset":
        base, index = operands
        return base + index * op.stride
    if opcode in _UNSIGNED or (opcode == "icmp" and op.predicate[0] == "u"):
        operands = [each % (1 << op.args[0].type.bits) for each in operands]
    if opcode in _ON_INTEGERS:
        return _wrapped(_ON_INTEGERS[opcode](*operands), op.result.type)
    if opcode == "icmp":
        return int(_RELATIONS[op.predicate[-2:]](*operands))
    if opcode == "fcmp":
        return int(_compare(op, *operands))
    if opcode == "math":
        function = _FUNCTIONS.get(op.function) or getattr(math, op.function, None)
        return float(function(*operands)) if function else None
    if opcode == "pure_call":
        intrinsic = _INTRINSICS.get((op.callee or "").removeprefix("llvm.").rpartition(".")[0])
        return intrinsic(*operands[1:]) if intrinsic else None
    return _cast(op, *operands) if opcode in CASTS else None


def _wrapped(number: int, type: Type) -> int:
    half = 1 << (type.bits - 1)
    return number & 1 if type is BOOL else (number + half) % (2 * half) - half


def _compare(op: Op, left: float, right: float) -> bool:
    if op.is_zero_check:  # the division then gives NaN, where the program would raise
        return False
    if math.isnan(left) or math.isnan(right):
        return op.predicate[0] == "u"
    relation = _RELATIONS.get(op.predicate[1:])
    return bool(relation(left, right)) if relation else op.predicate == "ord"


def _cast(op: Op, operand: Any) -> Any:
    source, type = op.value.type, op.result.type
    if op.opcode == "bitcast" and source.is_float != type.is_float:
        if type.bits not in _FORMATS or source.kind == "vector":
            return None
        as_float, as_integer = _FORMATS[type.bits]
        given, wanted = (as_float, as_integer) if source.is_float else (as_integer, as_float)
        return struct.unpack(wanted, struct.pack(given, operand))[0]
    if op.opcode == "sext" and source is BOOL:
        return -operand
    return float(operand) if type.is_float else _wrapped(int(operand), type)

"""Local identities. Those on floats hold bit for bit, and for derivatives, unless flags allow more."""

import math
import operator
from collections.abc import Callable

from ..ir.ops import Op, definition
from ..ir.types import BOOL
from ..ir.values import FALSE, TRUE, Value, const, integer_of, is_undef, number_of

_ARITHMETIC: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fneg": operator.neg,
    "fdiv": lambda x, y: x / y,
    "fpext": float,
    "fptrunc": float,
    "trunc": int,
}
_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "offset": 0, "mul": 1, "udiv": 1, "fmul": 1}


def fold(op: Op) -> Value | None:
    """An existing value that equals the result of a pure operation, which may be put in a simpler form."""
    opcode, args = op.opcode, op.args
    numbers = [number_of(arg) for arg in args]
    if opcode == "select":
        return _fold_select(*args)
    if None not in numbers and (known := _evaluate(op, [n for n in numbers if n is not None])):
        return known
    if len(args) != 2:
        return None
    if opcode in ("add", "mul", "and", "or", "xor", "fmul") and numbers[0] is not None:
        args.reverse()
        numbers.reverse()
    if numbers[1] is not None and _RIGHT_IDENTITY.get(opcode) == numbers[1]:
        return args[0]
    if opcode == "fadd" and "nsz" in op.flags and 0 in numbers:
        return args[1 - numbers.index(0)]
    if opcode == "offset" and not op.scale:
        return args[0]
    inner = definition(args[0], "add") if opcode == "add" else None
    if inner and numbers[1] is not None and (earlier := integer_of(inner.args[1])) is not None:
        op.args, op.flags = [inner.args[0], const(op.result.type, earlier + numbers[1])], ""
        return fold(op)
    if opcode in ("mul", "and") and numbers[1] == 0:
        return args[1]
    if args[1] is TRUE and opcode in ("and", "or"):
        return args[0] if opcode == "and" else TRUE
    if opcode in ("and", "or") and args[0] is args[1]:
        return args[0]
    if opcode == "xor" and (inner := definition(args[0], "xor")) and inner.args[1] is args[1]:
        return inner.args[0]
    return None


def _fold_select(condition: Value, chosen: Value, otherwise: Value) -> Value | None:
    if condition is TRUE or chosen is otherwise or is_undef(otherwise):
        return chosen
    if condition is FALSE or is_undef(chosen):
        return otherwise
    return condition if (chosen, otherwise) == (TRUE, FALSE) else None


def _evaluate(op: Op, numbers: list[float]) -> Value | None:
    if op.result.type.bits == 16 and op.result.type.is_float:
        return None
    if op.opcode in _ARITHMETIC and (op.opcode != "fdiv" or numbers[1]):
        result = _ARITHMETIC[op.opcode](*numbers)
        return None if result != result else const(op.result.type, result)  # the hardware chooses a NaN's sign
    if op.opcode == "icmp" and op.args[0].type is not BOOL:
        if op.name[0] == "u":
            numbers = [(integer_of(arg) or 0) % (1 << arg.type.bits) for arg in op.args]
        return const(BOOL, _RELATIONS[op.name[-2:]](*numbers))
    if op.opcode == "fcmp" and op.name[1:] in _RELATIONS:
        unordered = any(map(math.isnan, numbers))
        return const(BOOL, op.name[0] == "u" if unordered else _RELATIONS[op.name[1:]](*numbers))
    return None

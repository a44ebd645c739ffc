"""Local identities. Those on floats hold bit for bit, and for derivatives, unless flags allow more."""

import math
import operator
from collections.abc import Callable

from ..ir.ops import Op, definition
from ..ir.types import BOOL
from ..ir.values import FALSE, TRUE, Const, Value, const, integer_of, is_undef, number_of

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
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "mul": 1, "udiv": 1, "fmul": 1}
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "fmul"})
_WITH_IDENTITIES = {*_RIGHT_IDENTITY, *_COMMUTATIVE, "fadd"}


def fold(op: Op) -> Value | None:
    """An existing value that equals the result of a pure operation, which may be put in a simpler form."""
    if op.opcode == "select":
        return _fold_select(op.condition, op.chosen, op.otherwise)
    numbers = [arg.number for arg in op.args if isinstance(arg, Const) and arg.number is not None]
    if len(numbers) == len(op.args) and (known := _evaluate(op, numbers)):
        return known
    if op.opcode == "offset":
        return op.base if not op.stride or number_of(op.index) == 0 else None
    if op.opcode not in _WITH_IDENTITIES:
        return None
    if op.opcode in _COMMUTATIVE and number_of(op.left) is not None:
        op.args.reverse()
    return _fold_binary(op, *op.args)


def _fold_binary(op: Op, left: Value, right: Value) -> Value | None:
    """Of a commutative operation, a constant operand is on the right."""
    opcode = op.opcode
    number = number_of(right)
    if number is not None and _RIGHT_IDENTITY.get(opcode) == number:
        return left
    if opcode == "fadd" and "nsz" in op.flags:
        return right if number_of(left) == 0 else left if number == 0 else None
    inner = definition(left, opcode)
    if opcode == "add" and inner and number is not None and (earlier := integer_of(inner.right)) is not None:
        op.args = [inner.left, const(op.result.type, earlier + number)]  # (x + a) + b = x + (a + b)
        op.flags = ""
        return fold(op)
    if opcode in ("mul", "and") and number == 0:
        return right
    if opcode in ("and", "or") and right is TRUE:
        return left if opcode == "and" else TRUE
    if opcode in ("and", "or") and left is right:
        return left
    if opcode == "xor" and inner and inner.right is right:
        return inner.left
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
    if op.opcode == "icmp" and op.left.type is not BOOL:
        if op.predicate[0] == "u":
            numbers = [(integer_of(arg) or 0) % (1 << arg.type.bits) for arg in op.args]
        return const(BOOL, _RELATIONS[op.predicate[-2:]](*numbers))
    if op.opcode == "fcmp" and op.predicate[1:] in _RELATIONS:
        unordered = any(map(math.isnan, numbers))
        return const(BOOL, op.predicate[0] == "u" if unordered else _RELATIONS[op.predicate[1:]](*numbers))
    return None

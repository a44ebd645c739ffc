"""SSA values, and constants, which are interned so that `is` compares them. Variables are in `ops`."""

import math
import re
import struct
from functools import cache

from .types import BOOL, F32, I64, PTR, Type


class Value:
    __slots__ = ("type",)
    type: Type


class Const(Value):
    __slots__ = ("elements", "number", "symbol", "text")

    def __init__(self, type: Type, text: str) -> None:
        self.type = type
        self.text = text
        self.number: float | None = None
        self.symbol: str | None = None  # the global that a constant address lies in
        self.elements: tuple[Const, ...] | None = None

    def __repr__(self) -> str:
        return f"{self.type} {self.text}"


@cache
def literal(type: Type, text: str) -> Const:
    return Const(type, text)


def undef(type: Type) -> Const:
    return literal(type, "undef")


def is_undef(value: Value) -> bool:
    return isinstance(value, Const) and value.text == "undef"


def const(type: Type, number: float) -> Const:
    """An integer wrapped to its width, or a float rounded to its precision."""
    if type.kind == "vector":
        return literal(type, f"splat ({const(type.member(0), number)!r})")
    if type.is_float:
        number = _to_single(number) if type is F32 else float(number)
        text = "0x" + struct.pack(">d", number).hex().upper()
    elif type is BOOL:
        number = int(number) & 1
        text = "true" if number else "false"
    else:
        half = 1 << (type.bits - 1)
        number = (int(number) + half) % (2 * half) - half
        text = str(number)
    result = literal(type, text)
    result.number = number
    return result


def _to_single(number: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)


def i64(number: int) -> Const:
    return const(I64, number)


def zero(type: Type) -> Const:
    if type.is_int or type.is_float:
        return const(type, 0)
    return literal(type, "null" if type.is_pointer else "zeroinitializer")


def symbol(name: str, type: Type = PTR) -> Const:
    result = literal(type, "@" + quote(name))
    result.symbol = name
    return result


def number_of(value: Value) -> float | None:
    return value.number if isinstance(value, Const) else None


def integer_of(value: Value) -> int | None:
    number = number_of(value)
    return number if isinstance(number, int) else None


def quote(name: str) -> str:
    """A name as LLVM spells it. Escaping keeps any name a name."""
    if re.fullmatch(r"[A-Za-z._][A-Za-z._0-9]*|[0-9]+", name):
        return name
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in name.encode()) + '"'


def escaped_bytes(text: str) -> bytes:
    escape = re.compile(rb"\\(\\|[0-9A-Fa-f]{2})")
    return escape.sub(lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode())


def unquote(text: str) -> str:
    return escaped_bytes(text[1:-1]).decode(errors="replace") if text.startswith('"') else text


TRUE, FALSE, NULL = const(BOOL, 1), const(BOOL, 0), zero(PTR)

"""Emits calls of the runtime, which `protocol` lists, as the operation `tape.call`."""

from ..ir.builder import Builder
from ..ir.ops import Var
from ..ir.types import I64, Type
from ..ir.values import Value, i64
from .protocol import PREFIX


def ask(builder: Builder, name: str, *args: Value | int) -> Var:
    return builder.value("tape.call", _values(args), I64, routine=PREFIX + name)


def holds(builder: Builder, name: str, *args: Value | int) -> Var:
    return builder.compare("ne", ask(builder, name, *args), 0)


def require(builder: Builder, name: str, *args: Value | int, type: Type = I64) -> Var:
    """The derivative ends if the answer is zero."""
    return builder.value("tape.call", _values(args), type, routine=PREFIX + name, is_fallible=True)


def _values(args: tuple[Value | int, ...]) -> list[Value]:
    return [i64(arg) if isinstance(arg, int) else arg for arg in args]

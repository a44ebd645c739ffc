"""Appends operations to a list."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .ops import CallAbi, Cell, Location, Op, Region, Var
from .types import BOOL, I32, I64, PTR, VOID, Type, vector
from .values import TRUE, Value, const, i64, integer_of, symbol, undef, zero


class Builder:
    def __init__(self, ops: list[Op], location: Location | None = None) -> None:
        self.ops = ops
        self.location = location

    def op(self, opcode: str, args: Sequence[Value] = (), types: Sequence[Type] = (), **attributes: Any) -> Op:
        self.ops.append(Op(opcode, args, types, location=self.location, **attributes))
        return self.ops[-1]

    def value(self, opcode: str, args: Sequence[Value], type: Type | None = None, **attributes: Any) -> Var:
        """An operation with one result, by default of its first operand's type."""
        return self.op(opcode, args, [type or args[0].type], **attributes).result

    def add(self, left: Value, right: Value | int, flags: str = "") -> Value:
        return left if right == 0 else self.value("add", [left, _like(left, right)], flags=flags)

    def sub(self, left: Value, right: Value | int, flags: str = "") -> Value:
        return left if right == 0 else self.value("sub", [left, _like(left, right)], flags=flags)

    def mul(self, left: Value, right: Value | int, flags: str = "") -> Value:
        return left if right == 1 else self.value("mul", [left, _like(left, right)], flags=flags)

    def compare(self, predicate: str, left: Value, right: Value | float) -> Var:
        type = vector(BOOL, left.type.count) if left.type.kind == "vector" else BOOL
        opcode = "fcmp" if left.type.holds_floats else "icmp"
        return self.value(opcode, [left, _like(left, right)], type, predicate=predicate)

    def negate(self, condition: Value) -> Var:
        return self.value("xor", [condition, TRUE])

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Var:
        return self.value("select", [condition, chosen, otherwise], chosen.type)

    def resize(self, value: Value, type: Type, signed: bool = True) -> Value:
        if value.type is type:
            return value
        if type.holds_floats:
            return self.value("fpext" if type.size > value.type.size else "fptrunc", [value], type)
        return self.value("trunc" if type.bits < value.type.bits else "sext" if signed else "zext", [value], type)

    def spread(self, value: Value, type: Type) -> Value:
        """A scalar in every lane of `type`, if that is a vector."""
        if type.kind != "vector":
            return value
        first = self.value("insertelement", [undef(type), value, i64(0)])
        return self.value("shufflevector", [first, undef(type), zero(vector(I32, type.count))])

    def offset(self, pointer: Value, index: Value | int, stride: int = 1) -> Value:
        known = index if isinstance(index, int) else integer_of(index)
        if known is None:
            assert isinstance(index, Value)
            return self.value("offset", [pointer, self.resize(index, I64)], stride=stride)
        return self.value("offset", [pointer, i64(known * stride)], stride=1) if known * stride else pointer

    def load(self, type: Type, pointer: Value, **attributes: Any) -> Var:
        return self.value("load", [pointer], type, **attributes)

    def store(self, value: Value, pointer: Value, **attributes: Any) -> Op:
        return self.op("store", [value, pointer], **attributes)

    def accumulate(self, value: Value, pointer: Value, **attributes: Any) -> Op:
        return self.op("accumulate", [value, pointer], **attributes)

    def alloca(self, element: Type, alignment: int) -> Var:
        return self.value("alloca", [i64(1)], PTR, element=element, alignment=alignment)

    def call(self, name: str, args: Sequence[Value], type: Type = VOID, pure: bool = False) -> Op:
        return self.op("pure_call" if pure else "call", [symbol(name), *args], [type], abi=CallAbi())

    def get(self, cell: Cell) -> Var:
        return self.value("get", [], cell.initial.type, cell=cell)

    def set(self, cell: Cell, value: Value) -> None:
        self.op("set", [value], cell=cell)

    def branch(self, condition: Value) -> Op:
        return self.op("if", [condition], regions=(Region(), Region()))

    def loop(self, count: Value, opcode: str = "for") -> Op:
        return self.op(opcode, [count], [I64], regions=(Region([Var(I64)], [], [TRUE]),))

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        outer, self.ops = self.ops, region.ops
        try:
            yield region
        finally:
            self.ops = outer


def _like(model: Value, value: Value | float) -> Value:
    return value if isinstance(value, Value) else const(model.type, value)

"""Integers and pointers as sums of multiples of other values, in wrapping arithmetic."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..ir.builder import Builder
from ..ir.ops import definition
from ..ir.types import I64, Type
from ..ir.values import Value, const, integer_of


@dataclass(frozen=True)
class Affine:
    constant: int = 0
    terms: Mapping[Value, int] = field(default_factory=dict)

    def __add__(self, other: "Affine") -> "Affine":
        terms = dict(self.terms)
        for value, factor in other.terms.items():
            terms[value] = terms.get(value, 0) + factor
        return Affine(self.constant + other.constant, {value: f for value, f in terms.items() if f})

    def __mul__(self, factor: int) -> "Affine":
        return Affine(self.constant * factor, {value: f * factor for value, f in self.terms.items() if factor})

    def __sub__(self, other: "Affine") -> "Affine":
        return self + other * -1

    def without(self, value: Value) -> "Affine":
        return Affine(self.constant, {other: f for other, f in self.terms.items() if other is not value})

    def build(self, builder: Builder, type: Type) -> Value:
        """Compute the sum. It may hold one pointer, as its base."""
        total: Value = const(I64 if type.is_pointer else type, self.constant)
        for value, factor in self.terms.items():
            if not value.type.is_pointer:
                total = builder.add(builder.mul(value, factor), total)
        base = next((value for value in self.terms if value.type.is_pointer), None)
        return total if base is None else builder.offset(base, total)


class AffineForms:
    def __init__(self) -> None:
        self._known: dict[Value, Affine] = {}

    def __call__(self, value: Value) -> Affine:
        if value not in self._known:
            self._known[value] = self._derive(value) or Affine(0, {value: 1})
        return self._known[value]

    def _derive(self, value: Value) -> Affine | None:
        if (number := integer_of(value)) is not None:
            return Affine(number)
        op = definition(value, "add", "sub", "mul", "shl", "or", "xor", "offset")
        if op is None or value.type.bits < 8:
            return None
        left, right = map(self, op.args)
        if op.opcode == "add" or (op.opcode == "or" and "disjoint" in op.flags):
            return left + right
        if op.opcode == "sub":
            return left - right
        if op.opcode == "offset":
            return left + right * op.scale
        if op.opcode == "mul" and not (left.terms and right.terms):
            return right * left.constant if right.terms else left * right.constant
        if op.opcode == "shl" and not right.terms and 0 <= right.constant < value.type.bits:
            return left * (1 << right.constant)
        if op.opcode == "xor" and right == Affine(-1):
            return right - left
        return None

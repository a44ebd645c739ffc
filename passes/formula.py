"""Python's operators on IR values, so that a derivative rule reads as its mathematics."""

from dataclasses import dataclass

from .ir.builder import Builder
from .ir.values import Value, const

FLAGS = "contract arcp"  # not `contract` alone, which stands for the user's fast-math flags


@dataclass(frozen=True, eq=False)
class Term:
    value: Value
    builder: Builder

    def lift(self, other: "Term | float") -> Value:
        return other.value if isinstance(other, Term) else const(self.value.type, other)

    def _apply(self, opcode: str, *operands: "Term | float") -> "Term":
        return Term(self.builder.value(opcode, [self.lift(operand) for operand in operands], flags=FLAGS), self.builder)

    def __add__(self, other: "Term | float") -> "Term":
        return self._apply("fadd", self, other)

    def __radd__(self, other: float) -> "Term":
        return self._apply("fadd", other, self)

    def __sub__(self, other: "Term | float") -> "Term":
        return self._apply("fsub", self, other)

    def __rsub__(self, other: float) -> "Term":
        return self._apply("fsub", other, self)

    def __mul__(self, other: "Term | float") -> "Term":
        return self._apply("fmul", self, other)

    def __rmul__(self, other: float) -> "Term":
        return self._apply("fmul", self, other)

    def __truediv__(self, other: "Term | float") -> "Term":
        return self._apply("fdiv", self, other)

    def __rtruediv__(self, other: float) -> "Term":
        return self._apply("fdiv", other, self)

    def __neg__(self) -> "Term":
        return self._apply("fneg", self)

    def compare(self, predicate: str, other: "Term | float") -> "Term":
        return Term(self.builder.compare(predicate, self.value, self.lift(other)), self.builder)

    def __lt__(self, other: "Term | float") -> "Term":
        return self.compare("olt", other)

    def equals(self, other: "Term | float") -> "Term":
        return self.compare("oeq", other)

    def differs(self, other: "Term | float") -> "Term":
        return self.compare("une", other)


@dataclass(frozen=True)
class Gated:
    """A slope that is exactly zero unless `condition` holds, whatever it is multiplied by."""

    condition: Term
    slope: Term | float
    is_smooth: bool = False
    """Whether the gate only keeps zero times infinity out of a formula that holds on both sides of it."""


def call(function: str, *operands: Term | float) -> Term:
    model = next(operand for operand in operands if isinstance(operand, Term))
    values = [model.lift(operand) for operand in operands]
    return Term(model.builder.value("math", values, name=function, flags=FLAGS), model.builder)


def where(condition: Term, chosen: Term, otherwise: Term | float) -> Term:
    return Term(chosen.builder.select(condition.value, chosen.value, chosen.lift(otherwise)), chosen.builder)


def constant_like(model: Term, number: float) -> Term:
    return Term(model.lift(number), model.builder)


def polynomial(x: Term, coefficients: tuple[float, ...]) -> Term:
    """The coefficients go from the constant term up."""
    total = constant_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total

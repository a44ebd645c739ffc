"""Python's operators on IR values, so that a derivative rule reads as its mathematics."""

from dataclasses import dataclass

from ..ir.builder import Builder
from ..ir.types import BOOL
from ..ir.values import Value, const, number_of

FLAGS = "contract arcp"  # not `contract` alone, which stands for the user's fast-math flags


@dataclass(frozen=True, eq=False)
class Term:
    value: Value
    builder: Builder

    def lift(self, other: "Term | float") -> Value:
        return other.value if isinstance(other, Term) else const(self.value.type, other)

    @property
    def known(self) -> float | None:
        return number_of(self.value)

    @property
    def tiny(self) -> float:
        """The smallest normal number of its type."""
        return {16: 2.0**-14, 32: 2.0**-126, 64: 2.0**-1022}[self.value.type.bits]

    def _apply(self, opcode: str, *operands: "Term | float") -> "Term":
        flags = "" if opcode == "fdiv" else FLAGS  # `arcp` would allow a reciprocal, which overflows sooner
        return Term(self.builder.value(opcode, [self.lift(operand) for operand in operands], flags=flags), self.builder)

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

    def __abs__(self) -> "Term":
        return call("fabs", self)

    def compare(self, predicate: str, other: "Term | float") -> "Term":
        return Term(self.builder.compare(predicate, self.value, self.lift(other)), self.builder)

    def __lt__(self, other: "Term | float") -> "Term":
        return self.compare("olt", other)

    def __gt__(self, other: "Term | float") -> "Term":
        return self.compare("ogt", other)

    def is_before(self, seam: float) -> "Term":
        """As `<`, where that only chooses between formulas for one function."""
        test = self.builder.value("fcmp", [self.value, self.lift(seam)], BOOL, predicate="olt", is_seam=True)
        return Term(test, self.builder)

    def equals(self, other: "Term | float") -> "Term":
        return self.compare("oeq", other)

    def differs(self, other: "Term | float") -> "Term":
        return self.compare("une", other)


@dataclass(frozen=True)
class Product:
    """A slope that may be out of range on its own. A derivative is multiplied by one factor, then by the other.

    That is safe if the factors lie on the same side of 1, as the first product then lies between the two ends.
    """

    first: Term
    second: Term


@dataclass(frozen=True)
class Ratio:
    """A slope that is a quotient. Neither it nor its own slope is formed where that could be out of range."""

    numerator: Term | float
    denominator: Term
    is_in_range: bool = False
    """Whether a float holds the quotient itself, wherever it is finite."""


@dataclass(frozen=True)
class Gated:
    """A slope that is exactly zero unless `condition` holds, whatever it is multiplied by."""

    condition: Term
    slope: Term | Product | Ratio | float
    is_smooth: bool = False
    """Whether the gate only keeps zero times infinity out of a formula that holds on both sides of it."""


def call(function: str, *operands: Term | float) -> Term:
    model = next(operand for operand in operands if isinstance(operand, Term))
    values = [model.lift(operand) for operand in operands]
    return Term(model.builder.value("math", values, function=function, flags=FLAGS), model.builder)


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

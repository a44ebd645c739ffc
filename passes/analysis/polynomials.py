"""Integers and pointers as polynomials in other values: the lower half of the address algebra.

The address of `u[i + 1, j]` is `u + 8*i*n + 8*n + 8*j`, so it lies `8*n` after that of `u[i, j]`. Sums and products
obey the same laws in wrapping arithmetic, so equal polynomials are equal values. An inequality, as from `LowerBounds`,
also needs that nothing wraps, which holds for the offsets of accesses that stay within their arrays.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..ir.builder import Builder
from ..ir.ops import Op, definition
from ..ir.types import I64, Type
from ..ir.values import Value, const, integer_of

_MOST_TERMS, _HIGHEST_DEGREE = 64, 12  # a larger product stays one atom, or repeated squaring would explode


class Monomial:
    """A product of atoms. Their order does not count, but is kept so that emitted code is the same on every run."""

    __slots__ = ("_key", "factors")

    def __init__(self, *factors: Value) -> None:
        self.factors = factors
        self._key = tuple(sorted(factors, key=id))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Monomial) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __mul__(self, other: "Monomial") -> "Monomial":
        return Monomial(*self.factors, *other.factors)

    def divided_by(self, other: "Monomial") -> "Monomial | None":
        rest = list(self.factors)
        for factor in other.factors:
            if factor not in rest:
                return None
            rest.remove(factor)
        return Monomial(*rest)


_UNIT = Monomial()


@dataclass(frozen=True)
class Polynomial:
    """A constant plus multiples of monomials. One that stands for a pointer has its `base` as a term."""

    constant: int = 0
    terms: Mapping[Monomial, int] = field(default_factory=dict)

    @staticmethod
    def of(value: Value) -> "Polynomial":
        """The value as it is, without a look at its definition."""
        number = integer_of(value)
        return Polynomial(0, {Monomial(value): 1}) if number is None else Polynomial(number)

    @staticmethod
    def total(terms: Iterable[tuple[Monomial, int]]) -> "Polynomial":
        sums: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            sums[monomial] = sums.get(monomial, 0) + coefficient
        constant = sums.pop(_UNIT, 0)
        return Polynomial(constant, {monomial: coefficient for monomial, coefficient in sums.items() if coefficient})

    def items(self) -> list[tuple[Monomial, int]]:
        """The terms, and last the constant."""
        return [*self.terms.items(), (_UNIT, self.constant)]

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    def __bool__(self) -> bool:
        return bool(self.constant or self.terms)

    def __add__(self, other: "Polynomial | int") -> "Polynomial":
        if isinstance(other, int):
            return Polynomial(self.constant + other, self.terms)
        return Polynomial.total([*self.items(), *other.items()])

    def __neg__(self) -> "Polynomial":
        return self * -1

    def __sub__(self, other: "Polynomial | int") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "Polynomial | int") -> "Polynomial":
        if isinstance(other, int):
            return Polynomial.total((monomial, coefficient * other) for monomial, coefficient in self.items())
        return Polynomial.total((left * right, a * b) for left, a in self.items() for right, b in other.items())

    def __divmod__(self, divisor: "Polynomial") -> tuple["Polynomial", "Polynomial"]:
        """The quotient takes the terms that the divisor's leading term divides exactly."""
        leading, scale = divisor.leading
        quotient = Polynomial.total(
            (cofactor, coefficient // scale)
            for monomial, coefficient in self.items()
            if (cofactor := monomial.divided_by(leading)) is not None and coefficient % scale == 0
        )
        return quotient, self - quotient * divisor

    @property
    def number(self) -> int | None:
        return None if self.terms else self.constant

    @property
    def symbolic(self) -> "Polynomial":
        """Without the constant: what neighbouring addresses have in common."""
        return Polynomial(0, self.terms)

    @property
    def leading(self) -> tuple[Monomial, int]:
        """The first term of the highest degree."""
        return max(self.items(), key=lambda term: len(term[0].factors))

    @property
    def degree(self) -> int:
        return len(self.leading[0].factors)

    @property
    def atoms(self) -> list[Value]:
        return list(dict.fromkeys(atom for monomial in self.terms for atom in monomial.factors))

    @property
    def base(self) -> Value | None:
        return next((atom for atom in self.atoms if atom.type.is_pointer), None)

    def linear_in(self, atom: Value) -> tuple["Polynomial", "Polynomial"] | None:
        """`rest` and `slope`, both free of the atom, such that this is `rest + slope * atom`."""
        slope, rest = divmod(self, Polynomial.of(atom))
        return None if atom in slope.atoms else (rest, slope)

    def substituted(self, replacements: Mapping[Value, "Polynomial"]) -> "Polynomial":
        if not replacements:
            return self
        total = Polynomial(self.constant)
        for monomial, coefficient in self.terms.items():
            product = Polynomial(coefficient)
            for atom in monomial.factors:
                product *= replacements[atom] if atom in replacements else Polynomial.of(atom)
            total += product
        return total

    def build(self, builder: Builder, type: Type = I64) -> Value:
        """Emits the arithmetic. With a base, the result is a pointer."""
        base = self.base
        total: Value = const(I64 if base else type, self.constant)
        for monomial, coefficient in self.terms.items():
            product, *others = monomial.factors
            if product is not base:
                for factor in others:
                    product = builder.mul(product, factor)
                total = builder.add(builder.mul(product, coefficient), total)
        return builder.offset(base, total) if base else total


class Polynomials:
    """The polynomial of each value. Its atoms are the values that are no sum or product."""

    def __init__(self) -> None:
        self._known: dict[Value, Polynomial] = {}

    def __call__(self, value: Value) -> Polynomial:
        if value not in self._known:
            expanded = self.expand(value)
            self._known[value] = Polynomial.of(value) if expanded is None else expanded
        return self._known[value]

    def expand(self, value: Value) -> Polynomial | None:
        """None for an atom. A target that knows more overrides this."""
        op = definition(value, "add", "sub", "mul", "shl", "or", "xor", "offset")
        if op is None or value.type.bits < 8:
            return None
        return apply(op, *map(self, op.args))


def apply(op: Op, left: Polynomial, right: Polynomial) -> Polynomial | None:
    """The result of an operation on two integers or pointers, if that is a polynomial."""
    match op.opcode:
        case "add":
            return left + right
        case "or" if "disjoint" in op.flags:
            return left + right
        case "sub":
            return left - right
        case "offset":
            return left + right * op.stride
        case "mul" if _is_small_product(left, right):
            return left * right
        case "shl" if not right.terms and 0 <= right.constant < op.result.type.bits:
            return left * (1 << right.constant)
        case "xor" if right.number == -1:
            return right - left
    return None


def _is_small_product(left: Polynomial, right: Polynomial) -> bool:
    return len(left.terms) * len(right.terms) <= _MOST_TERMS and left.degree + right.degree <= _HIGHEST_DEGREE


@dataclass(frozen=True)
class LowerBounds:
    """The least values of some atoms, from which the signs of polynomials follow."""

    least: Mapping[Value, int] = field(default_factory=dict)

    @staticmethod
    def of_positive(numbers: Iterable[Polynomial]) -> "LowerBounds":
        """From numbers that are at least one, such as the counts of loops: `n - 2` tells that `n >= 3`."""
        least: dict[Value, int] = {}
        for number in numbers:
            for atom in number.atoms[:1]:
                if number.symbolic == Polynomial.of(atom):
                    least[atom] = max(1 - number.constant, least.get(atom, 1 - number.constant))
        return LowerBounds(least)

    def is_natural(self, number: Polynomial) -> bool:
        """Whether it is surely not negative: with each atom counted from its bound, no coefficient is."""
        if not all(atom in self.least for atom in number.atoms):
            return False
        counted_from_bounds = number.substituted({a: Polynomial.of(a) + self.least[a] for a in number.atoms})
        return all(coefficient >= 0 for _, coefficient in counted_from_bounds.items())

    def magnitude(self, number: Polynomial) -> Polynomial | None:
        """The absolute value, if the sign is known."""
        return next((each for each in (number, -number) if self.is_natural(each)), None)

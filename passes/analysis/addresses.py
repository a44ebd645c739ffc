"""How integers and addresses move in loops: the upper half of the address algebra.

An `AddRecurrence` describes a value in one loop. An `AccessPattern` describes a load or store in a nest of loops, with
strides and counts that may be symbolic:

    for i in range(m - 2):
        for j in range(n - 2):          base u, start 8*n + 16, width 8,
            load u[i + 1, j + 2]        axes (stride 8*n, count m - 2) and (stride 8, count n - 2)

A base is a value that is fixed in the nest, so it lies in one instance of an allocation, even if the site makes many.
Patterns on one base are compared here. Whether two bases can alias is for `points_to` and `noalias` to say.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from ..ir.operations import PURE
from ..ir.ops import Op, definition
from ..ir.values import Value
from .cfg import reverse_postorder
from .polynomials import LowerBounds, Polynomial, Polynomials


@dataclass(frozen=True)
class AddRecurrence:
    """`start + step * index`, where neither part changes in the loop."""

    start: Polynomial
    step: Polynomial

    def at(self, index: Polynomial) -> Polynomial:
        return self.start + self.step * index

    def __sub__(self, other: "AddRecurrence") -> "AddRecurrence":
        return AddRecurrence(self.start - other.start, self.step - other.step)


class Recurrences:
    """The add-recurrences of one loop."""

    def __init__(self, polynomials: Polynomials, loop: Op, is_invariant: Callable[[Value], bool]) -> None:
        self.polynomials = polynomials
        self.loop = loop
        self.index = loop.loop_index
        self.is_invariant = is_invariant

    def __call__(self, number: Value | Polynomial) -> AddRecurrence | None:
        form = self.polynomials(number) if isinstance(number, Value) else number
        closed_forms: dict[Value, Polynomial] = {}
        for atom in form.atoms:
            if atom is not self.index and not self.is_invariant(atom):
                if (recurrence := self.of_atom(atom)) is None:
                    return None
                closed_forms[atom] = recurrence.at(Polynomial.of(self.index))
        parts = form.substituted(closed_forms).linear_in(self.index)
        return AddRecurrence(*parts) if parts else None

    def of_atom(self, atom: Value) -> AddRecurrence | None:
        """For a varying atom other than the index. A client that knows more overrides this."""
        return None


@dataclass(frozen=True)
class Axis:
    """One loop of a nest, as an access sees it. The count is None if it is not known ahead of the nest."""

    stride: Polynomial
    count: Polynomial | None


@dataclass(frozen=True)
class AccessPattern:
    """`width` bytes at `base + start + sum(stride * index)`. The axes go from the outermost loop in."""

    base: Value
    start: Polynomial
    axes: tuple[Axis, ...]
    width: int

    @staticmethod
    def of(
        access: Op, nest: Sequence[Op], polynomials: Polynomials, is_invariant: Callable[[Value], bool]
    ) -> "AccessPattern | None":
        """None unless the address is affine in the indices of `nest`, with all else invariant in its outermost loop."""

        def is_fixed(number: Polynomial) -> bool:
            return all(map(is_invariant, number.atoms))

        address = polynomials(access.address)
        width = access.accessed_type.size
        axes = []
        for loop in nest:
            if (parts := address.linear_in(loop.loop_index)) is None:
                return None
            address, stride = parts
            count = polynomials(loop.count)
            axes.append(Axis(stride, count if loop.opcode == "for" and is_fixed(count) else None))
        base = address.base
        if base is None or not is_fixed(address) or not all(is_fixed(axis.stride) for axis in axes):
            return None
        return AccessPattern(base, address - Polynomial.of(base), tuple(axes), width)

    def address(self, *indices: Polynomial) -> Polynomial:
        moves = (axis.stride * index for axis, index in zip(self.axes, indices, strict=True))
        return sum(moves, Polynomial.of(self.base) + self.start)

    @property
    def bounds(self) -> LowerBounds:
        """What is known wherever the access runs, as each loop has at least one iteration."""
        return LowerBounds.of_positive(axis.count for axis in self.axes if axis.count)

    def is_injective(self) -> bool:
        """Whether no two iterations touch the same byte."""
        return is_injective(self.axes, self.width, self.bounds)

    def ascending(self) -> "AccessPattern":
        """The same bytes in another order: a counted loop that seems to go downwards is turned around."""
        start, axes = self.start, []
        for axis in self.axes:
            if axis.count is not None and axis.stride.leading[1] < 0:
                start += axis.stride * (axis.count - 1)
                axes.append(Axis(-axis.stride, axis.count))
            else:
                axes.append(axis)
        return AccessPattern(self.base, start, tuple(axes), self.width)

    def dense_size(self) -> Polynomial | None:
        """The bytes from `start` on, if it touches each of them once and no others."""
        size = Polynomial(self.width)
        for axis in _from_finest(self.axes):
            if axis.stride != size or axis.count is None:
                return None
            size *= axis.count
        return size

    def distance_to(self, other: "AccessPattern") -> Polynomial | None:
        """The bytes from this address to the other, if they are as many in every iteration."""
        return other.start - self.start if (self.base, self.axes) == (other.base, other.axes) else None

    def shift_to(self, other: "AccessPattern") -> tuple[int, ...] | None:
        """A distance vector: this many iterations of each loop later, this access is where the other is now.

        Where rows follow each other, other vectors lead there too, by way of a row's end.
        """
        if (rest := self.distance_to(other)) is None:
            return None
        shifts = [0] * len(self.axes)
        for place, axis in sorted(enumerate(self.axes), key=lambda each: _coarseness(each[1]), reverse=True):
            if axis.stride:
                monomial, scale = axis.stride.leading
                shifts[place] = round(Fraction(dict(rest.items()).get(monomial, 0), scale))
                rest -= axis.stride * shifts[place]
        return None if rest else tuple(shifts)

    def is_disjoint_from(self, other: "AccessPattern") -> bool:
        """Whether one lies wholly beyond the other, as two rows of a matrix do in the loop along them."""
        distance, bounds = self.distance_to(other), self.bounds
        span = Polynomial(max(self.width, other.width))
        for axis in self.axes:
            if (stride := bounds.magnitude(axis.stride)) is None or axis.count is None:
                return False
            span += stride * (axis.count - 1)
        return distance is not None and any(bounds.is_natural(gap - span) for gap in (distance, -distance))


def is_injective(axes: Iterable[Axis], width: int, bounds: LowerBounds) -> bool:
    """Reads an address as a number in a mixed radix: if each stride spans all finer axes, it tells every index."""
    span: Polynomial | None = Polynomial(width)
    for axis in _from_finest(axes):
        stride = bounds.magnitude(axis.stride)
        if span is None or stride is None or not bounds.is_natural(stride - span):
            return False
        span = None if axis.count is None else span + stride * (axis.count - 1)
    return True


def _coarseness(axis: Axis) -> tuple[int, int]:
    return axis.stride.degree, abs(axis.stride.leading[1])


def _from_finest(axes: Iterable[Axis]) -> list[Axis]:
    return sorted(axes, key=_coarseness)


def sources(address: Value, through: Collection[str] = PURE, within: Collection[Value] | None = None) -> list[Value]:
    """For an address of any form: what it is computed from by those opcodes, as far as the values `within` go."""

    def operands(value: Value) -> list[Value]:
        op = definition(value, *through) if within is None or value in within else None
        return op.args if op else []

    return reverse_postorder([address], operands)

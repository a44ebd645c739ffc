"""Reads an address as one index for each axis of an array, and finds what keeps each index within its axis.

Whether a guard such as `j < y.shape[1]` does that for another array is known only at the launch. So the answer is a
premise, which the host checks.
"""

from collections.abc import Iterable, Iterator

from ...analysis.polynomials import Monomial, Polynomial
from ...analysis.tree import Tree
from ...ir.ops import Op, Region
from ...ir.types import I64
from ...ir.values import integer_of
from ...loops.comparisons import NEGATED, guards_of, implied_comparisons
from ..interface import ArrayLayout
from ..premises import Premise
from .coordinates import Register, ThreadPolynomials
from .formulas import Formulas


class Axes:
    def __init__(self, body: Region, tree: Tree, polynomials: ThreadPolynomials) -> None:
        self.params, self.tree, self.polynomials = body.params, tree, polynomials
        self.formulas = Formulas(body)

    def indices(self, offset: Polynomial, size: int, layout: ArrayLayout) -> list[Polynomial] | None:
        """For an access of `size` bytes, if that lies within one entry."""
        within = offset.constant % layout.itemsize
        if within + size > layout.itemsize:
            return None
        rest = offset - within
        indices = []
        for scale, positions in layout.steps:
            stride = Monomial(*(self.params[position] for position in positions))
            index, rest = divmod(rest, Polynomial.total([(stride, scale)]))
            indices.append(index)
        return None if rest else indices

    def premises(self, rows: Iterable[tuple[Op, list[Polynomial]]], layout: ArrayLayout) -> list[Premise] | None:
        """That the indices of each access stay within their axes."""
        needed = [
            self.premise(op, index, Polynomial.of(self.params[extent]))
            for op, indices in rows
            for index, extent in zip(indices, layout.extents, strict=True)
            if extent is not None
        ]
        return list(filter(None, needed)) if all(needed) else None

    def premise(self, op: Op, index: Polynomial, extent: Polynomial) -> Premise | None:
        """That `index` is natural and below `extent` wherever `op` runs. It must be linear."""
        if not any(self.polynomials.is_natural(index - least) for least in (Polynomial(), *self._naturals(op))):
            return None
        return self.at_most(extent, self._beyond_all_values(index), *self._guards(op, index))

    def at_most(self, limit: Polynomial, *bounds: Polynomial) -> Premise | None:
        """That one of the bounds is, if the host can tell."""
        formula, known = self.formulas(limit), tuple(filter(None, map(self.formulas, bounds)))
        return Premise(formula, known) if formula and known else None

    def _naturals(self, op: Op) -> Iterator[Polynomial]:
        """What the guards keep from being negative, where they compare a natural number with a constant."""
        for guard in guards_of(op, self.tree):
            for test, truth in implied_comparisons(*guard):
                number, limit = self.polynomials.unsigned(test.left), integer_of(test.right)
                if number is None or limit is None or limit < 0 or not self.polynomials.is_natural(number):
                    continue
                relation = test.predicate[-2:] if truth else NEGATED[test.predicate[-2:]]
                if relation == "gt" or (relation == "ne" and limit == 0):
                    yield number - limit - 1
                elif relation == "ge":
                    yield number - limit

    def _beyond_all_values(self, index: Polynomial) -> Polynomial:
        moving = [atom for atom in index.atoms if not (isinstance(atom, Register) and atom.is_extent)]
        return index.substituted({atom: self.polynomials.count(atom) - 1 for atom in moving}) + 1

    def _guards(self, op: Op, index: Polynomial) -> Iterator[Polynomial]:
        for guard in guards_of(op, self.tree):
            for test, truth in implied_comparisons(*guard):
                if (bound := self._bound_from(test, truth, index)) is not None:
                    yield bound

    def _bound_from(self, test: Op, truth: bool, index: Polynomial) -> Polynomial | None:
        """What `index` is below, if the comparison has this truth."""
        if test.left.type is not I64 or test.predicate in ("eq", "ne"):
            return None
        relation = test.predicate[1:] if truth else NEGATED[test.predicate[1:]]
        smaller, larger = self.polynomials(test.left), self.polynomials(test.right)
        if relation in ("gt", "ge"):
            smaller, larger = larger, smaller
        shift, is_strict = smaller - index, relation in ("lt", "gt")
        if test.predicate.startswith("u"):
            return larger if is_strict and not shift else None
        if shift.terms:
            return None
        return larger - shift if is_strict else larger - shift + 1

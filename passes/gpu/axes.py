"""Reads an address as one index for each axis of an array, and finds what keeps each index within its axis.

Whether a guard such as `j < y.shape[1]` does that for another array is known only at the launch. So the answer is a
premise, which the host checks.
"""

from collections.abc import Iterator

from ..analysis.polynomials import Monomial, Polynomial
from ..analysis.tree import Tree
from ..ir.ops import Op, Region, definition
from ..ir.types import I64
from ..ir.values import FALSE, TRUE, Value
from .coordinates import Register, ThreadPolynomials
from .interface import ArrayLayout, Formula, Premise


class Axes:
    def __init__(self, body: Region, tree: Tree, polynomials: ThreadPolynomials) -> None:
        self.params, self.tree, self.polynomials = body.params, tree, polynomials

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

    def premise(self, op: Op, index: Polynomial, extent: int) -> Premise | None:
        """That `index` is below the root's parameter `extent` wherever `op` runs. Its terms must be linear."""
        if not self.polynomials.is_natural(index):
            return None
        bounds = [self._beyond_all_values(index), *self._guards(op, index)]
        formulas = tuple(formula for bound in bounds if (formula := self._formula(bound)) is not None)
        return Premise(extent, formulas) if formulas else None

    def _beyond_all_values(self, index: Polynomial) -> Polynomial:
        moving = [atom for atom in index.atoms if not (isinstance(atom, Register) and atom.is_extent)]
        return index.substituted({atom: self.polynomials.count(atom) - 1 for atom in moving}) + 1

    def _guards(self, op: Op, index: Polynomial) -> Iterator[Polynomial]:
        region = self.tree.region[op]
        while owner := self.tree.owner.get(region):
            facts = self._facts(owner.args[0], region is owner.body) if owner.opcode == "if" else ()
            for smaller, larger, is_signed in facts:
                shift = smaller - index
                if not (shift.symbolic if is_signed else shift):
                    yield larger - shift
            region = self.tree.region[owner]

    def _facts(self, condition: Value, truth: bool) -> Iterator[tuple[Polynomial, Polynomial, bool]]:
        """Pairs of which the first is less than the second, if `condition` has this truth."""
        op = definition(condition, "and", "or", "xor", "select", "icmp")
        if op is None:
            return
        if op.opcode == "icmp" and op.args[0].type is I64 and op.predicate not in ("eq", "ne"):
            is_less, is_strict = (op.predicate[1] == "l") == truth, (op.predicate[2] == "t") == truth
            smaller, larger = map(self.polynomials, op.args if is_less else op.args[::-1])
            if is_strict or op.predicate[0] == "s":
                yield smaller, larger if is_strict else larger + 1, op.predicate[0] == "s"
        elif op.opcode == "xor" and op.args[1] is TRUE:
            yield from self._facts(op.args[0], not truth)
        elif op.opcode == ("and" if truth else "or"):
            for part in op.args:
                yield from self._facts(part, truth)
        elif op.opcode == "select" and (ruled_out := FALSE if truth else TRUE) in op.args[1:]:
            takes_first = op.args[2] is ruled_out
            yield from self._facts(op.args[0], takes_first)
            yield from self._facts(op.args[1 if takes_first else 2], truth)

    def _formula(self, bound: Polynomial) -> Formula | None:
        terms = []
        for monomial, factor in bound.items():
            names = [self._name(atom) for atom in monomial.factors]
            if None in names:
                return None
            terms.append((factor, tuple(name for name in names if name is not None)))
        return tuple(terms)

    def _name(self, atom: Value) -> int | str | None:
        if isinstance(atom, Register):
            return atom.name if atom.is_extent else None
        value = widening.args[0] if (widening := definition(atom, "sext")) else atom
        return next((position for position, param in enumerate(self.params) if param is value), None)

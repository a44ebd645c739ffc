"""Reads an address as one index for each axis of an array, and finds what keeps each index within its axis.

Whether a guard such as `j < y.shape[1]` does that for another array is known only at the launch. So the answer is a
premise, which the host checks.
"""

from collections.abc import Iterator

from ..analysis.tree import Tree
from ..ir.ops import Op, Region, definition
from ..ir.types import I64
from ..ir.values import FALSE, TRUE, Value
from .interface import ArrayLayout, Formula, Premise
from .polynomials import ONE, Atom, Polynomial, Polynomials, difference, times, total_of


class Axes:
    def __init__(self, body: Region, tree: Tree, polynomials: Polynomials) -> None:
        self.params, self.tree, self.polynomials = body.params, tree, polynomials

    def indices(self, offset: Polynomial, size: int, layout: ArrayLayout) -> list[Polynomial] | None:
        """For an access of `size` bytes, if that lies within one entry."""
        within = offset.get(ONE, 0) % layout.itemsize
        if within + size > layout.itemsize:
            return None
        rest, indices = difference(offset, {ONE: within}), []
        for scale, positions in layout.steps:
            step = frozenset((self.params[position], 1) for position in positions)
            mine = {monomial: factor for monomial, factor in rest.items() if step <= monomial and not factor % scale}
            indices.append({monomial - step: factor // scale for monomial, factor in mine.items()})
            rest = difference(rest, mine)
        return None if rest else indices

    def premise(self, op: Op, index: Polynomial, extent: int) -> Premise | None:
        """That `index` is below the root's parameter `extent` wherever `op` runs. Its terms must be linear."""
        if not self.polynomials.is_natural(index):
            return None
        bounds = [self._beyond_all_values(index), *self._guards(op, index)]
        formulas = tuple(formula for bound in bounds if (formula := self._formula(bound)) is not None)
        return Premise(extent, formulas) if formulas else None

    def _beyond_all_values(self, index: Polynomial) -> Polynomial:
        terms = [(ONE, 1)]
        for monomial, factor in index.items():
            moving = [atom for atom, _ in monomial if not (isinstance(atom, str) and atom.startswith("n"))]
            last = difference(self.polynomials.count(moving[0]), {ONE: 1}) if moving else {ONE: 1}
            weight = monomial - {(atom, 1) for atom in moving}
            terms += [(times(weight, other), factor * scale) for other, scale in last.items()]
        return total_of(terms)

    def _guards(self, op: Op, index: Polynomial) -> Iterator[Polynomial]:
        region = self.tree.region[op]
        while owner := self.tree.owner.get(region):
            facts = self._facts(owner.args[0], region is owner.body) if owner.opcode == "if" else ()
            for smaller, larger, is_signed in facts:
                shift = difference(smaller, index)
                if shift.keys() <= ({ONE} if is_signed else set()):
                    yield difference(larger, shift)
            region = self.tree.region[owner]

    def _facts(self, condition: Value, truth: bool) -> Iterator[tuple[Polynomial, Polynomial, bool]]:
        """Pairs of which the first is less than the second, if `condition` has this truth."""
        op = definition(condition, "and", "or", "xor", "select", "icmp")
        if op is None:
            return
        if op.opcode == "icmp" and op.args[0].type is I64 and op.name not in ("eq", "ne"):
            is_less, is_strict = (op.name[1] == "l") == truth, (op.name[2] == "t") == truth
            smaller, larger = map(self.polynomials, op.args if is_less else op.args[::-1])
            if is_strict or op.name[0] == "s":
                yield smaller, difference(larger, {ONE: is_strict - 1}), op.name[0] == "s"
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
            names = [self._name(atom) for atom, power in monomial for _ in range(power)]
            if None in names:
                return None
            terms.append((factor, tuple(name for name in names if name is not None)))
        return tuple(terms)

    def _name(self, atom: Atom) -> int | str | None:
        if isinstance(atom, str):
            return atom if atom.startswith("n") else None
        value = widening.args[0] if (widening := definition(atom, "sext")) else atom
        return next((position for position, param in enumerate(self.params) if param is value), None)

"""The arithmetic of the checks is only drafted at first. It goes into the program once its place is known."""

from collections.abc import Hashable
from functools import reduce
from typing import Any

from ..analysis.polynomials import Polynomial, Polynomials
from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.operations import LOOPS, PURE
from ..ir.ops import Op, Var, definition
from ..ir.types import BOOL, I64, Type
from ..ir.values import Value, i64
from ..scalar.simplify import may_run_early


class Drafts:
    """Pure operations that are in no region yet. Equal ones are shared, so that equal forms compare equal."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.polynomials = Polynomials()
        self.indices = {op.loop_index for op in tree.owner.values() if op.opcode in LOOPS}
        self._made: dict[Hashable, Var] = {}
        self._invariant: dict[tuple[Value, Op], bool] = {}
        self._placed: dict[tuple[Value, Op], Value] = {}

    def make(self, opcode: str, *args: Value, type: Type = I64, **attributes: Any) -> Var:
        key = (opcode, *attributes.values(), *args)
        if key not in self._made:
            self._made[key] = Op(opcode, args, [type], **attributes).result
        return self._made[key]

    def value(self, number: Polynomial) -> Value:
        parts: list[Value] = []
        for monomial, coefficient in number.terms.items():
            factors = monomial.factors if coefficient == 1 else (*monomial.factors, i64(coefficient))
            parts.append(reduce(lambda left, right: self.make("mul", left, right), factors))
        if number.constant or not parts:
            parts.append(i64(number.constant))
        return reduce(lambda left, right: self.make("add", left, right), parts)

    def expanded(self, number: Polynomial) -> Polynomial:
        return number.substituted({atom: self.polynomials(atom) for atom in number.atoms})

    def compare(self, predicate: str, left: Polynomial, right: Polynomial) -> Value:
        return self.make("icmp", self.value(left), self.value(right), type=BOOL, predicate=predicate)

    def choose(self, condition: Value, chosen: Polynomial, otherwise: Polynomial) -> Polynomial:
        if chosen == otherwise:
            return chosen
        return Polynomial.of(self.make("select", condition, self.value(chosen), self.value(otherwise)))

    def least(self, left: Polynomial, right: Polynomial) -> Polynomial:
        return self.choose(self.compare("slt", left, right), left, right)

    def most(self, left: Polynomial, right: Polynomial) -> Polynomial:
        return self.choose(self.compare("sgt", left, right), left, right)

    def is_natural(self, number: Polynomial) -> bool:
        """Whether it is never negative and cannot wrap, being a sum of small multiples of indices."""
        total = self.expanded(number)
        is_sum = total.degree <= 1 and self.indices.issuperset(total.atoms)
        return is_sum and all(0 < each < 2**16 for each in total.terms.values()) and 0 <= total.constant < 2**32

    def is_invariant(self, value: Value, loop: Op) -> bool:
        """Whether it can be computed ahead of the loop."""
        if self._is_ahead(value, loop):
            return True
        if (value, loop) not in self._invariant:
            op = definition(value, *PURE)
            args = op.args if op and may_run_early(op) else []
            self._invariant[value, loop] = bool(args) and all(
                arg.type.is_int and self.is_invariant(arg, loop) for arg in args
            )
        return self._invariant[value, loop]

    def place(self, value: Value, anchor: Op, before: Builder) -> Value:
        """The value just ahead of `anchor`. Copies lose their flags, whose promises may hold only where they were."""
        if self._is_ahead(value, anchor):
            return value
        if (value, anchor) not in self._placed:
            assert isinstance(value, Var) and value.op is not None
            copy = value.op.copy([self.place(arg, anchor, before) for arg in value.op.args])
            copy.flags = ""
            before.ops.append(copy)
            self._placed[value, anchor] = copy.result
        return self._placed[value, anchor]

    def _is_ahead(self, value: Value, anchor: Op) -> bool:
        return not isinstance(value, Var) or (value in self.tree.start and not self.tree.contains(anchor, value))

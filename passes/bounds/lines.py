"""Integers as linear functions of a loop's index, with coefficients that can be computed ahead of the loop.

The arithmetic that this takes is only drafted. `Drafts.place` puts it into the program once its place is known.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from ..analysis.affine import Affine, AffineForms
from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.ops import LOOPS, PURE, Op, definition
from ..ir.types import BOOL, I64, Type
from ..ir.values import Value, Var, i64, integer_of
from ..scalar.simplify import may_run_early
from .extents import term

_SIGN_TESTS = {("slt", 0): False, ("sgt", -1): True}  # and their outcomes without a negative operand


@dataclass(frozen=True)
class Line:
    first: Affine
    step: Affine

    def __add__(self, other: "Line") -> "Line":
        return Line(self.first + other.first, self.step + other.step)

    def __mul__(self, factor: int) -> "Line":
        return Line(self.first * factor, self.step * factor)

    def __sub__(self, other: "Line") -> "Line":
        return self + other * -1


class Drafts:
    """Pure operations that are in no region yet. Equal ones are shared, so that equal forms compare equal."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.affine = AffineForms()
        self.indices = {op.body.params[0] for op in tree.owner.values() if op.opcode in LOOPS}
        self._made: dict[Hashable, Var] = {}
        self._fixed: dict[tuple[Value, Op], bool] = {}
        self._placed: dict[tuple[Value, Op], Value] = {}

    def make(self, opcode: str, *args: Value, type: Type = I64, name: str = "") -> Var:
        key = (opcode, name, *args)
        if key not in self._made:
            self._made[key] = Op(opcode, args, [type], name=name).result
        return self._made[key]

    def value(self, form: Affine) -> Value:
        parts = [value if factor == 1 else self.make("mul", value, i64(factor)) for value, factor in form.terms.items()]
        total, *others = [*parts, i64(form.constant)] if form.constant or not parts else parts
        for part in others:
            total = self.make("add", total, part)
        return total

    def product(self, left: Affine, right: Affine) -> Affine:
        if not left.terms:
            return right * left.constant
        return term(self.make("mul", self.value(left), self.value(right))) if right.terms else left * right.constant

    def compare(self, predicate: str, left: Affine, right: Affine) -> Value:
        return self.make("icmp", self.value(left), self.value(right), type=BOOL, name=predicate)

    def choose(self, condition: Value, chosen: Affine, otherwise: Affine) -> Affine:
        if chosen == otherwise:
            return chosen
        return term(self.make("select", condition, self.value(chosen), self.value(otherwise)))

    def least(self, left: Affine, right: Affine) -> Affine:
        return self.choose(self.compare("slt", left, right), left, right)

    def most(self, left: Affine, right: Affine) -> Affine:
        return self.choose(self.compare("sgt", left, right), left, right)

    def is_natural(self, form: Affine) -> bool:
        """Whether it plainly is never negative, being a sum of small multiples of indices."""
        total = sum((self.affine(value) * factor for value, factor in form.terms.items()), Affine(form.constant))
        is_sum = all(value in self.indices and 0 < factor < 2**16 for value, factor in total.terms.items())
        return is_sum and 0 <= total.constant < 2**32

    def is_fixed(self, value: Value, loop: Op) -> bool:
        """Whether it can be computed ahead of the loop."""
        if self._is_ahead(value, loop):
            return True
        if (value, loop) not in self._fixed:
            op = definition(value, *PURE)
            args = op.args if op and may_run_early(op) else []
            self._fixed[value, loop] = bool(args) and all(arg.type.is_int and self.is_fixed(arg, loop) for arg in args)
        return self._fixed[value, loop]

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


class Lines:
    """With `hopes`, an index that would wrap around if negative is taken not to be, and is listed there."""

    def __init__(self, drafts: Drafts, loop: Op, hopes: list[Line] | None = None) -> None:
        self.drafts, self.loop, self.hopes = drafts, loop, hopes
        self._known: dict[Value, Line | None] = {}

    def __call__(self, form: Affine) -> Line | None:
        total = Line(Affine(form.constant), Affine())
        for value, factor in form.terms.items():
            if (line := self.of(value)) is None:
                return None
            total += line * factor
        return total

    def of(self, value: Value) -> Line | None:
        if value not in self._known:
            self._known[value] = self._derive(value) if value.type is I64 else None
        return self._known[value]

    def at(self, line: Line, index: Affine) -> Affine:
        return line.first + self.drafts.product(line.step, index)

    def _derive(self, value: Value) -> Line | None:
        drafts = self.drafts
        if drafts.is_fixed(value, self.loop):
            return Line(term(value), Affine())
        if value is self.loop.body.params[0]:
            return Line(Affine(), Affine(1)) if self.loop.opcode == "for" else None
        if (form := drafts.affine(value)) != term(value):
            return self(form)
        if op := definition(value, "mul"):
            return self._product(*op.args) or self._product(*op.args[::-1])
        if op := definition(value, "select"):
            return self._choice(*op.args)
        signs = [definition(arg, "ashr") for arg in op.args] if (op := definition(value, "and")) else []
        if any(sign and integer_of(sign.args[1]) == 63 and self._is_natural(sign.args[0]) for sign in signs):
            return Line(Affine(), Affine())
        return None

    def _product(self, factor: Value, varying: Value) -> Line | None:
        line = self.of(varying) if self.drafts.is_fixed(factor, self.loop) else None
        return line and Line(*(self.drafts.product(part, term(factor)) for part in (line.first, line.step)))

    def _choice(self, condition: Value, chosen: Value, otherwise: Value) -> Line | None:
        drafts = self.drafts
        if drafts.is_fixed(condition, self.loop):  # as for an axis that may be broadcast
            left, right = self.of(chosen), self.of(otherwise)
            if left is None or right is None:
                return None
            first = drafts.choose(condition, left.first, right.first)
            return Line(first, drafts.choose(condition, left.step, right.step))
        test = definition(condition, "icmp")
        bound = integer_of(test.args[1]) if test else None
        if test and bound is not None and (test.name, bound) in _SIGN_TESTS and self._is_natural(test.args[0]):
            return self.of(chosen if _SIGN_TESTS[test.name, bound] else otherwise)
        return None

    def _is_natural(self, value: Value) -> bool:
        if value.type is I64 and self.drafts.is_natural(term(value)):
            return True
        if self.hopes is None or (line := self.of(value)) is None:
            return False
        self.hopes.append(line)
        return True

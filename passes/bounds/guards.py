"""Narrows the rounds of a loop to those in which the conditions around an access can hold."""

from ..analysis.affine import Affine
from ..ir.ops import Op, definition
from ..ir.values import FALSE, TRUE, Value
from .extents import term
from .lines import Drafts, Line, Lines

_NEGATED = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


class Rounds:
    """A range of indices with every round that passes the guards, provided that none of `doubts` holds.

    A guard that is not understood is left out, which can only widen the range.
    """

    def __init__(self, drafts: Drafts, loop: Op) -> None:
        self.drafts, self.lines = drafts, Lines(drafts, loop)
        self.first, self.last = Affine(), term(loop.args[0]) + Affine(-1)
        self.doubts: list[Value] = []

    def ends(self, line: Line) -> list[Affine]:
        return [self.lines.at(line, index) for index in (self.first, self.last)]

    def hope_natural(self, line: Line) -> None:
        ends = [end for end in self.ends(line) if not self.drafts.is_natural(end)]
        self.doubts += [self.drafts.compare("slt", end, Affine()) for end in ends]

    def require(self, condition: Value, truth: bool) -> None:
        op = definition(condition, "xor", "and", "or", "select", "icmp")
        if op is None:
            return
        if op.opcode == "icmp":
            self._compare(op, truth)
        elif op.opcode == "xor" and op.args[1] is TRUE:
            self.require(op.args[0], not truth)
        elif op.opcode == ("and" if truth else "or"):
            self._require_all(op.args, truth)
        elif op.opcode == "select" and truth and op.args[2] is FALSE:
            self._require_all(op.args[:2], truth)
        elif op.opcode == "select" and not truth and op.args[1] is TRUE:
            self._require_all(op.args[::2], truth)

    def _require_all(self, conditions: list[Value], truth: bool) -> None:
        for condition in conditions:
            self.require(condition, truth)

    def _compare(self, test: Op, truth: bool) -> None:
        small, large = map(self.lines.of, test.args)
        if small is None or large is None or (large - small).step not in (Affine(1), Affine(-1)):
            return
        relation = test.name[-2:] if truth else _NEGATED[test.name[-2:]]
        if relation in ("gt", "ge"):
            small, large = large, small
        if relation == "ne":
            self._skip_zero(large - small)
        elif relation == "eq":
            self._keep_natural(large - small)
            self._keep_natural(small - large)
        else:
            if test.name.startswith("u"):  # then this means 0 <= small < large
                self.hope_natural(large)
                self._keep_natural(small)
            self._keep_natural(large - small - Line(Affine(1 if relation in ("lt", "gt") else 0), Affine()))
        # An overflow in this arithmetic would show as an empty range.
        self.doubts.append(self.drafts.compare("sgt", self.first, self.last))

    def _keep_natural(self, line: Line) -> None:
        if line.step == Affine(1):
            self.first = self.drafts.most(self.first, line.first * -1)
        elif line.step == Affine(-1):
            self.last = self.drafts.least(self.last, line.first)

    def _skip_zero(self, line: Line) -> None:
        drafts, root = self.drafts, line.first * -line.step.constant
        self.first = drafts.choose(drafts.compare("eq", self.first, root), self.first + Affine(1), self.first)
        self.last = drafts.choose(drafts.compare("eq", self.last, root), self.last + Affine(-1), self.last)

"""Writes induction variables in terms of their loop's index, and counts the rounds of loops ahead where possible.

The reverse sweep can then recompute counters and walking pointers, and a loop's tape can be sized before it starts.
"""

from ..analysis.affine import Affine, AffineForms
from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.ops import LOOPS, Op, Region, definition
from ..ir.rewrite import substitute
from ..ir.types import I64
from ..ir.values import TRUE, Value, const, integer_of, is_undef

_NEGATED = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def canonicalize_inductions(body: Region) -> None:
    tree, affine = Tree(body), AffineForms()
    closed_forms: dict[Value, Value] = {}
    for region in body.regions():
        ops, region.ops = region.ops, []
        for op in ops:
            if op.opcode in LOOPS:
                _Inductions(op, tree, affine, Builder(region.ops, op.location)).rewrite(closed_forms)
            region.ops.append(op)
    substitute(body, closed_forms)


class _Inductions:
    def __init__(self, loop: Op, tree: Tree, affine: AffineForms, before: Builder) -> None:
        self.loop, self.tree, self.affine, self.before = loop, tree, affine, before
        self.starts: dict[Value, Value] = {}
        self.steps: dict[Value, Affine] = {}
        for initial, param, following, _ in loop.carried():
            choice = definition(following, "select")
            if choice and not tree.contains(loop, choice.args[0]) and param in choice.args[1:]:
                # Either it is set anew in every round or it never is, as the index into a broadcast axis.
                choice.args = [initial if arg is param else arg for arg in choice.args]
            if param.type.is_pointer or param.type.is_int:
                step = affine(_when_defined(following)) - affine(param)
                if self._invariant(step) and not any(term.type.is_pointer for term in step.terms):
                    self.starts[param], self.steps[param] = initial, step
        for initial, param, following, _ in loop.carried():
            # One that trails another by a round, as LLVM leaves the index of an array's iterator.
            line = param.type.is_int and param not in self.steps and self._progression(following)
            if line and line[1] and line[0] - affine(initial) == Affine(line[1]):
                self.starts[param], self.steps[param] = initial, Affine(line[1])

    def _invariant(self, form: Affine) -> bool:
        return not any(self.tree.contains(self.loop, term) for term in form.terms)

    def rewrite(self, closed_forms: dict[Value, Value]) -> None:
        loop, top = self.loop, Builder([], self.loop.location)
        if loop.opcode == "while" and (count := self._count()) is not None:
            loop.opcode, loop.args[0], loop.body.yields[0] = "for", count, TRUE
        index = loop.body.params[0]
        for param, step in self.steps.items():
            start = self.starts[param]
            if param.type.is_pointer:
                by_constant = not step.terms and step.constant > 0
                moved = index if by_constant else top.mul(index, step.build(self.before, I64))
                closed_forms[param] = top.offset(start, moved, step.constant if by_constant else 1)
            else:
                # No loop runs long enough for a small counter to overflow.
                small = param.type is I64 and not step.terms and abs(step.constant) < 1024
                moved = top.mul(top.resize(index, param.type), step.build(self.before, param.type), "nsw" * small)
                from_small = small and (first := integer_of(start)) is not None and abs(first) < 2**32
                closed_forms[param] = top.add(start, moved, "nsw" * from_small)
        loop.body.ops[:0] = top.ops

    def _progression(self, value: Value) -> tuple[Affine, int] | None:
        """The first value and the constant step of something that changes linearly."""
        first, step = Affine(self.affine(value).constant), Affine()
        for term, factor in self.affine(value).terms.items():
            first += (self.affine(self.starts[term]) if term in self.steps else Affine(0, {term: 1})) * factor
            step += self.steps.get(term, Affine()) * factor
        return (first, step.constant) if self._invariant(first) and not step.terms else None

    def _count(self) -> Value | None:
        condition, negated = self.loop.body.yields[0], False
        if (negation := definition(condition, "xor")) and negation.args[1] is TRUE:
            condition, negated = negation.args[0], True
        test = definition(condition, "icmp")
        if test is None or not test.args[0].type.is_int or not 8 <= test.args[0].type.bits <= 64:
            return None
        left, right = map(self._progression, test.args)
        if left is None or right is None or bool(left[1]) == bool(right[1]):
            return None
        sign, relation = test.name[:-2], _NEGATED[test.name[-2:]] if negated else test.name[-2:]
        if right[1]:
            left, right, relation = right, left, _MIRRORED[relation]
        step, type, builder = left[1], test.args[0].type, self.before
        approaches = relation == "ne" or relation[0] == ("l" if step > 0 else "g")
        # A longer stride could jump over the bound and wrap, which only a signed 64-bit test rules out in practice.
        if not approaches or (abs(step) != 1 and (sign != "s" or type is not I64)):
            return None
        first, bound = left[0].build(builder, type), right[0].build(builder, type)
        distance = ((right[0] - left[0]) * (1 if step > 0 else -1)).build(builder, type)
        if relation != "ne":
            distance = builder.add(distance, abs(step) - (relation[1] == "t"))
            distance = builder.value("udiv", [distance, const(type, abs(step))])
            distance = builder.select(builder.compare(sign + relation, first, bound), distance, const(type, 0))
        return builder.add(builder.resize(distance, I64, signed=False), 1)


def _when_defined(value: Value) -> Value:
    """Looks through branches whose other side leaves the loop, and so yields nothing."""
    while op := definition(value, "if"):
        position = op.results.index(value)  # type: ignore[arg-type]
        defined = [region.yields[position] for region in op.regions if not is_undef(region.yields[position])]
        if len(defined) != 1:
            break
        value = defined[0]
    return value

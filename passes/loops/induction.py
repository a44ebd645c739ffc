"""Writes induction variables in terms of their loop's index, and counts the rounds of loops ahead where possible.

The reverse sweep can then recompute counters and walking pointers, and a loop's tape can be sized before it starts.
"""

from ..analysis.addresses import AddRecurrence, Recurrences
from ..analysis.polynomials import Polynomial, Polynomials
from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.operations import LOOPS
from ..ir.ops import Op, Region, definition
from ..ir.rewrite import substitute
from ..ir.types import I64
from ..ir.values import TRUE, Value, const, integer_of, is_undef
from .comparisons import MIRRORED, NEGATED


def canonicalize_inductions(body: Region) -> None:
    tree = Tree(body)
    polynomials = Polynomials()
    closed_forms: dict[Value, Value] = {}
    for region in body.regions():
        ops, region.ops = region.ops, []
        for op in ops:
            if op.opcode in LOOPS:
                _Inductions(op, tree, polynomials, Builder(region.ops, op.location)).rewrite(closed_forms)
            region.ops.append(op)
    substitute(body, closed_forms)


class _Inductions(Recurrences):
    def __init__(self, loop: Op, tree: Tree, polynomials: Polynomials, before: Builder) -> None:
        super().__init__(polynomials, loop, lambda value: not tree.contains(loop, value))
        self.before = before
        self.starts: dict[Value, Value] = {}
        self.steps: dict[Value, Polynomial] = {}
        for initial, param, following, _ in loop.carried():
            choice = definition(following, "select")
            if choice and not tree.contains(loop, choice.args[0]) and param in choice.args[1:]:
                # Either it is set anew in every round or it never is, as the index into a broadcast axis.
                choice.args = [initial if arg is param else arg for arg in choice.args]
            if param.type.is_pointer or param.type.is_int:
                step = polynomials(_when_defined(following)) - polynomials(param)
                if step.base is None and all(map(self.is_invariant, step.atoms)):
                    self.starts[param] = initial
                    self.steps[param] = step
        for initial, param, following, _ in loop.carried():
            # One that trails another by an iteration, as LLVM leaves the index of an array's iterator.
            leader = self(following) if param.type.is_int and param not in self.steps else None
            if leader and leader.step.number and leader.start - polynomials(initial) == leader.step:
                self.starts[param] = initial
                self.steps[param] = leader.step

    def of_atom(self, atom: Value) -> AddRecurrence | None:
        return AddRecurrence(self.polynomials(self.starts[atom]), self.steps[atom]) if atom in self.steps else None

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
                stride = step.build(self.before, param.type)
                moved = top.mul(top.resize(index, param.type), stride, "nsw" if small else "")
                from_small = small and (first := integer_of(start)) is not None and abs(first) < 2**32
                closed_forms[param] = top.add(start, moved, "nsw" if from_small else "")
        loop.body.ops[:0] = top.ops

    def _count(self) -> Value | None:
        condition, negated = self.loop.body.yields[0], False
        if (negation := definition(condition, "xor")) and negation.args[1] is TRUE:
            condition, negated = negation.args[0], True
        test = definition(condition, "icmp")
        if test is None or not test.args[0].type.is_int or not 8 <= test.args[0].type.bits <= 64:
            return None
        counter, limit = map(self, test.args)
        if counter is None or limit is None:
            return None
        sign, relation = test.predicate[:-2], test.predicate[-2:]
        if negated:
            relation = NEGATED[relation]
        if limit.step:
            counter, limit, relation = limit, counter, MIRRORED[relation]
        if limit.step or not (step := counter.step.number):
            return None
        type, builder = test.args[0].type, self.before
        approaches = relation == "ne" or relation[0] == ("l" if step > 0 else "g")
        # A longer stride could jump over the bound and wrap, which only a signed 64-bit test rules out in practice.
        if not approaches or (abs(step) != 1 and (sign != "s" or type is not I64)):
            return None
        first, bound = counter.start.build(builder, type), limit.start.build(builder, type)
        distance = ((limit.start - counter.start) * (1 if step > 0 else -1)).build(builder, type)
        if relation != "ne":
            distance = builder.add(distance, abs(step) - 1 if relation in ("lt", "gt") else abs(step))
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

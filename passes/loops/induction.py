"""Induction variable simplification: writes them in terms of their loop's index, and counts iterations ahead.

    while k != n:                               for i in range(n - k0):
        ... *p ...; p += 8; k += 1      =>          ... *(p0 + 8 * i) ...

The reverse sweep can then recompute counters and walking pointers, and a loop's tape can be sized before it starts.
A variable whose step is invariant has that closed form in wrapping arithmetic too.
"""

from ..analysis.addresses import AddRecurrence, Recurrences
from ..analysis.polynomials import Polynomial, Polynomials
from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.operations import LOOPS
from ..ir.ops import Op, Region, definition
from ..ir.rewrite import Rewriter
from ..ir.types import I64
from ..ir.values import TRUE, Value, const, integer_of, is_undef
from .comparisons import MIRRORED, NEGATED


def canonicalize_inductions(body: Region) -> None:
    tree = Tree(body)
    polynomials = Polynomials()
    with Rewriter(body) as rewriter:
        for op in body.walk():
            if op.opcode in LOOPS:
                _Inductions(op, tree, polynomials, rewriter).rewrite()


class _Inductions(Recurrences):
    def __init__(self, loop: Op, tree: Tree, polynomials: Polynomials, rewriter: Rewriter) -> None:
        super().__init__(polynomials, loop, lambda value: not tree.contains(loop, value))
        self.rewriter = rewriter
        self.before = rewriter.before(loop)
        self.starts: dict[Value, Value] = {}
        self.steps: dict[Value, Polynomial] = {}
        for initial, param, following, _ in loop.carried():
            choice = definition(following, "select")
            if choice and not tree.contains(loop, choice.condition) and param in (choice.chosen, choice.otherwise):
                # Either it is set anew in every iteration or it never is, as the index into a broadcast axis.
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

    def rewrite(self) -> None:
        loop = self.loop
        if loop.opcode == "while" and (count := self._count()) is not None:
            loop.become("for", [count, *loop.rest])
            loop.body.yields[0] = TRUE
        top = self.rewriter.at_start(loop.body)
        top.location = loop.location
        for param, step in self.steps.items():
            self.rewriter.substitute(param, self._closed_form(top, self.starts[param], step))

    def _closed_form(self, top: Builder, start: Value, step: Polynomial) -> Value:
        type = start.type
        if type.is_pointer and (step.number or 0) > 0:
            return top.offset(start, self.index, step.constant)
        if type.is_pointer:
            return top.offset(start, top.mul(self.index, step.build(self.before)))
        # No loop runs long enough for a small counter to overflow.
        is_small = type is I64 and not step.terms and abs(step.constant) < 1024
        starts_small = (first := integer_of(start)) is not None and abs(first) < 2**32
        moved = top.mul(top.resize(self.index, type), step.build(self.before, type), "nsw" if is_small else "")
        return top.add(start, moved, "nsw" if is_small and starts_small else "")

    def _count(self) -> Value | None:
        condition, negated = self.loop.body.yields[0], False
        if (negation := definition(condition, "xor")) and negation.right is TRUE:
            condition, negated = negation.left, True
        test = definition(condition, "icmp")
        if test is None or not test.left.type.is_int or not 8 <= test.left.type.bits <= 64:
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
        type, builder = test.left.type, self.before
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

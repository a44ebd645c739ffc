"""Loop fission: takes products, maxima and minima out of a parallel nest, into a light loop that follows it.

    for i in prange(n):                             for i in prange(n):
        top = max(top, sum_of_row(i))       =>          terms[i] = sum_of_row(i)
                                                    for i in range(n):
                                                        top = max(top, terms[i])

The slope of such a reduction in one term depends on the others, which would keep both sweeps on one thread. Every
operation has the operands that it had, as nothing but the reduction's own steps uses its running value. A loop that
can raise is left whole, since nothing would free the terms.
"""

from ..analysis.reductions import Reductions
from ..decisions.twins.mirrors import allocate
from ..ir.builder import Builder
from ..ir.operations import PURE
from ..ir.ops import Carried, Op
from ..ir.rewrite import Rewriter, clone, uses
from ..ir.values import Value
from ..loops.bodies import defined_in, is_innermost
from ..program import Program
from ..scalar.dead_code import remove_dead_code
from .marks import ParallelLines

_MOST_TERMS = 4


def split_off_reductions(program: Program, lines: ParallelLines) -> None:
    for function in program.functions:
        loops = [op for op in function.body.walk() if op.opcode == "for" and _is_parallel_nest(op, lines)]
        tails = [tail for tail in map(_Tail, loops) if tail.can_leave()]
        for tail in tails:
            with Rewriter(function.body) as rewriter:
                tail.move(program, rewriter)
        if tails:
            remove_dead_code(function.body)


def _is_parallel_nest(loop: Op, lines: ParallelLines) -> bool:
    line = loop.location
    return line is not None and (line.file, line.line) in lines and not is_innermost(loop)


class _Tail:
    """The variables of a loop that are no sums, and the steps that depend on them."""

    def __init__(self, loop: Op) -> None:
        self.loop = loop
        reductions, used = Reductions(loop), set(uses(loop))
        self.places = [
            place
            for place, each in enumerate(loop.carried())
            if each.param.type.is_float and each.param in used and reductions.additions(each.param) is None
        ]
        self.running: set[Value] = {each.param for each in self._variables()}
        self.steps: list[Op] = []
        for op in loop.body.ops:
            if not self.running.isdisjoint(uses(op)):
                self.steps.append(op)
                self.running.update(op.results)

    def _variables(self) -> list[Carried]:
        return [each for place, each in enumerate(self.loop.carried()) if place in self.places]

    def _terms(self) -> list[Value]:
        """What the steps take from the rest of an iteration."""
        needed = [*(arg for op in self.steps for arg in op.args), *(each.following for each in self._variables())]
        rest = defined_in(self.loop) - self.running - {self.loop.loop_index}
        return [value for value in dict.fromkeys(needed) if value in rest]

    def can_leave(self) -> bool:
        if not self.steps or any(op.opcode not in PURE for op in self.steps):
            return False
        if any(op.opcode in ("exit", "invoke") for op in self.loop.body.walk()):
            return False
        others = [each.following for place, each in enumerate(self.loop.carried()) if place not in self.places]
        terms = self._terms()
        return self.running.isdisjoint(others) and len(terms) <= _MOST_TERMS and all(t.type.is_float for t in terms)

    def move(self, program: Program, rewriter: Rewriter) -> None:
        """What is left of it in the loop is dead."""
        loop = self.loop
        before, after = rewriter.before(loop), rewriter.after(loop)
        serial = after.loop(loop.count)
        serial.location = None  # its line is what makes a loop parallel
        storing, loading = (Builder(each.body.ops, loop.location) for each in (loop, serial))
        copies: dict[Value, Value] = {loop.loop_index: serial.loop_index}
        for term in self._terms():
            handle = allocate(program, before, before.mul(loop.count, term.type.size))
            terms = before.value("data", [handle], layout="uniform")
            storing.store(term, storing.offset(terms, loop.loop_index, term.type.size))
            copies[term] = loading.load(term.type, loading.offset(terms, serial.loop_index, term.type.size))
            after.call(program.request.runtime.release, [handle])
        for variable in self._variables():
            copies[variable.param], final = serial.carry(variable.initial)
            rewriter.substitute(variable.final, final)
        serial.body.ops += [clone(op, copies) for op in self.steps]
        serial.body.yields += [copies.get(each.following, each.following) for each in self._variables()]

"""Shows a driver the residual behind a kernel's result, where the loop around the kernel is in Python.

A verdict has no derivative, and a norm has none at zero. So `gauge(result)` gets that of a sum of the residual's
entries, with weights that cannot cancel. Its value is the tolerance that a verdict has met, 1 for a norm, and else 0.
"""

import math

from ..analysis.effects import touched
from ..calculus.formula import Term, where
from ..ir.builder import Builder
from ..ir.memory import Memory
from ..ir.operations import LOOPS
from ..ir.ops import Cell, Op, Var
from ..ir.rewrite import Rewriter
from ..ir.types import F64
from ..ir.values import TRUE, Value, const
from .suspects.dependences import Dependences, LoopScope, Scope
from .suspects.magnitudes import Magnitude, magnitude_of
from .suspects.tolerances import LOOSEST, Form, Tolerance, as_tolerance, exit_tests
from .terms import all_of, at_most, get, largest, proxy, put, reading, started, truth

_ZERO = const(F64, 0)


def write_gauge(dependences: Dependences) -> bool:
    """True if the program has one."""
    body = dependences.program.root.body
    marks = [op for op in body.walk() if op.opcode == "math" and op.function == "gauge"]
    with Rewriter(body) as rewriter:
        for mark in marks:
            rewriter.replace(mark, _Gauge(dependences, rewriter).of(mark))
    return bool(marks)


class _Gauge:
    def __init__(self, dependences: Dependences, rewriter: Rewriter) -> None:
        self.dependences = dependences
        self.rewriter = rewriter
        self.body = dependences.program.root.body
        self.tree = dependences.tree(self.body.ops[0])

    def of(self, mark: Op) -> Value:
        first = self.rewriter.at_start(self.body)
        self.weight = started(first, const(F64, 0.3))
        is_met, threshold, sums = started(first, TRUE), started(first, _ZERO), []
        if (size := magnitude_of(mark.value, self.dependences)) and self._is_last_residual(size):
            first.set(threshold, const(F64, 1))
            sums.append(self._sum(size, None))
        for test in self._tolerances(mark):
            assert test.gap.magnitude is not None
            self._read(test, is_met, threshold)
            sums.append(self._sum(test.gap.magnitude, test.comparison.op))
        builder = self.rewriter.before(mark)
        total = sum((get(builder, each) for each in sums), Term(_ZERO, builder))
        return proxy(builder, where(get(builder, is_met), get(builder, threshold), 0).value, total.value)

    def _tolerances(self, mark: Op) -> list[Tolerance]:
        comparisons = Scope(self.body.walk(), self.dependences).comparisons([mark.value])
        tests = (as_tolerance(each, None, self.dependences) for each in comparisons)
        sized = [test for test in tests if test and test.form in (Form.SIZE, Form.BAND)]
        return [test for test in sized if test.gap.magnitude and self._is_last_residual(test.gap.magnitude)]

    def _is_last_residual(self, size: Magnitude) -> bool:
        """Not that of a solver within the kernel, which is checked there."""
        loops = (loop for leaf in self._leaves(size) for loop in self._loops_around(leaf))
        return not any(exit_tests(LoopScope(loop, self.dependences)) for loop in loops)

    def _leaves(self, size: Magnitude) -> list[Var]:
        made = (leaf for leaf in size.leaves if isinstance(leaf, Var) and leaf.op in self.tree.region)
        return [leaf for leaf in made if leaf in self.dependences.varied]

    def _loops_around(self, leaf: Var) -> list[Op]:
        assert leaf.op is not None
        return [op for op, _ in self.dependences.enclosing(leaf.op) if op.opcode in LOOPS]

    def _read(self, test: Tolerance, is_met: Cell, threshold: Cell) -> None:
        builder = self.rewriter.after(test.comparison.op)
        bound = abs(reading(builder, test.threshold))
        holds = truth(builder, test.comparison.op.result, test.outcome)
        is_within = at_most(test.gap.size(builder), test.gap.as_norm(bound))
        put(is_met, all_of(get(builder, is_met), holds, is_within, at_most(bound, LOOSEST)))
        put(threshold, largest(get(builder, threshold), test.gap.as_norm(bound)))

    def _sum(self, size: Magnitude, test: Op | None) -> Cell:
        total = started(self.rewriter.at_start(self.body), _ZERO)
        for leaf in self._leaves(size):
            assert leaf.op is not None
            for loop in self._loops_around(leaf):
                if not self._gathers(loop, size, test):
                    self.rewriter.at_start(loop.body).set(total, _ZERO)
            builder = self.rewriter.after(leaf.op)
            entry = Term(builder.resize(leaf, F64), builder)
            put(total, get(builder, total) + self._next_weight(builder) * where(abs(entry) < math.inf, entry, 0))
        return total

    def _gathers(self, loop: Op, size: Magnitude, test: Op | None) -> bool:
        """Whether its iterations add entries to the residual, as opposed to replacing it, as repeated sweeps do."""
        scope = LoopScope(loop, self.dependences)
        stored = {memory for op in scope.ops if op.opcode == "store" for memory in touched(op)} & size.chain
        is_spread = any(isinstance(memory, Memory) and not scope.is_stepped(memory) for memory in stored)
        return is_spread or test in scope.inside or any(each.param in size.chain for each in scope.floats)

    def _next_weight(self, builder: Builder) -> Term:
        """Chebyshev's map wanders over [-1, 1] without a pattern."""
        last = get(builder, self.weight)
        return put(self.weight, 1 - 2 * last * last)

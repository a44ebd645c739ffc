"""Refuses two kinds of warm start in a loop where the probe is lost at a rule, as at `np.linalg.solve`.

One step of Newton's method makes the derivative right, so such a loop is trusted, unless its values show otherwise:

- It converges at a steady rate, as with an approximate Jacobian. The derivative of its residual then shrinks no faster
  than the residual, from the last size that the probe knew.
- It hands on its start as it is, and that does not depend on some input of its equation.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from ..analysis.cfg import reverse_postorder
from ..analysis.effects import touched
from ..analysis.overwrites import base_of
from ..calculus.formula import Term, where
from ..ir.builder import Builder
from ..ir.memory import Memory
from ..ir.operations import LOOPS
from ..ir.ops import Cell, Op, Var, definition
from ..ir.types import F64, I64
from ..ir.values import FALSE, TRUE, Const, Value, const, i64
from .convergence import Reading, longest_run, steps_by_rules
from .gaps import NEGLIGIBLE, Noise
from .probe import Probe
from .refusals import UNCONVERGED, Verdicts
from .suspects.dependences import LoopScope
from .suspects.tolerances import Form, Guard, Tolerance
from .terms import all_of, any_of, get, negation, put, started, truth

_FLOOR = Noise(1e-14, 1e-6)
"""A residual below this share of its first derivative may be rounding noise, which has no rate."""
_UNSTEADINESS = 3
_ZERO, _NAN = const(F64, 0), const(F64, math.nan)


def check_warm_start(test: Tolerance, guards: list[Guard], scope: LoopScope, probe: Probe, verdicts: Verdicts) -> None:
    around = (outer for outer, _ in scope.dependences.enclosing(test.comparison.op) if outer.opcode in LOOPS)
    if not probe.route.unknown or test.form is not Form.SIZE or next(around, None) is not scope.loop:
        return
    copies = [guard for guard in guards if guard.tolerance.comparison.location == test.comparison.location]
    watch = _Watch(test, copies[-1:], scope, probe, verdicts)
    watch.check_rate()
    watch.check_idleness()


@dataclass
class _Watch:
    test: Tolerance
    guards: list[Guard]
    """LLVM's copy of the test ahead of the loop, if there is one."""
    scope: LoopScope
    probe: Probe
    verdicts: Verdicts

    @property
    def top(self) -> Op:
        return self.guards[0].branch if self.guards else self.scope.loop

    def _readings(self) -> list[Reading]:
        """In the order in which they run. The cells that they fill have to be started first."""
        rewriter, test = self.verdicts.rewriter, self.test
        peak = started(rewriter.before(longest_run(test, self.top, self.verdicts)), _ZERO)
        places = [(guard.tolerance, rewriter.before(guard.branch), None) for guard in self.guards]
        ahead = [Reading.take(each, builder, self.probe, NEGLIGIBLE, peak, loop) for each, builder, loop in places]
        builder = rewriter.after(test.comparison.op)
        return [*ahead, Reading.take(test, builder, self.probe, NEGLIGIBLE, peak, self.scope.loop)]

    def check_rate(self) -> None:
        rewriter, loop = self.verdicts.rewriter, self.scope.loop
        last, last_rate, derivative_per_size = (started(rewriter.before(self.top), _NAN) for _ in range(3))
        doubt = started(rewriter.before(self.top), FALSE)
        for seen in self._readings():
            builder = seen.size.builder
            is_lost = seen.derivative.differs(seen.derivative)
            ratio = where(is_lost, get(builder, derivative_per_size), seen.derivative / seen.size)
            rate, earlier = seen.size / get(builder, last), get(builder, last_rate)
            is_steady = all_of(earlier < 1, rate < _UNSTEADINESS * earlier, earlier < _UNSTEADINESS * rate)
            is_above_noise = seen.size > _FLOOR.of(self.test.gap.left) * seen.peak
            is_open = ratio * seen.size > seen.allowance(self.test)
            put(doubt, all_of(seen.is_met, is_lost, is_steady, is_above_noise, is_open))
            put(derivative_per_size, ratio)
            put(last_rate, rate)
            put(last, seen.size)
        self._refuse_if(get(rewriter.after(loop), doubt), loop)

    def check_idleness(self) -> None:
        scope, rewriter = self.scope, self.verdicts.rewriter
        loads = (definition(step.left, "load") for step in steps_by_rules(scope, self.probe))
        state = {memory for load in loads if load for memory in touched(load)}
        if not state or not self._runs_once() or not self._lacks_an_input(state):
            return
        answers = self._read_later(state)
        is_rebound = any(memory.site in scope.inside for memory in state)
        if answers is None or (is_rebound and len(answers) != 1):
            return
        answer = answers.pop() if is_rebound else None
        place = answer.op if isinstance(answer, Var) else self.top
        if place is None or scope.dependences.tree(place).end[place] < scope.dependences.tree(place).end[scope.loop]:
            return

        is_idle = Cell(FALSE)
        is_first = started(rewriter.before(self.top), TRUE)
        has_stored = started(rewriter.before(self.top), FALSE)
        for seen in self._readings():
            is_lost = seen.derivative.differs(seen.derivative)
            put(is_idle, all_of(get(seen.size.builder, is_first), seen.is_met, is_lost))
            seen.size.builder.set(is_first, FALSE)
        for op in scope.ops:
            if op.opcode == "store" and touched(op) & state and not self._is_new(op.address):
                rewriter.after(op).set(has_stored, TRUE)
        builder = rewriter.after(place)
        conditions = [get(builder, is_idle), negation(get(builder, has_stored))]
        if answer is not None:
            conditions.append(self._is_start(answer, state, builder))
        self._refuse_if(all_of(*conditions), place)

    def _refuse_if(self, condition: Term, near: Op) -> None:
        self.verdicts.refuse_if(condition, near, UNCONVERGED, self.test.comparison.location)

    def _runs_once(self) -> bool:
        """So that its start is no earlier answer of its own, and all that it calls is in sight."""
        dependences = self.scope.dependences
        is_in_root = dependences.tree(self.top).root is dependences.program.root.body
        is_looped = any(outer.opcode in LOOPS for outer, _ in dependences.enclosing(self.top))
        return is_in_root and not is_looped and all(op.opcode != "invoke" for op in self.scope.ops)

    def _lacks_an_input(self, state: set[Memory]) -> bool:
        dependences, inside = self.scope.dependences, self.scope.inside

        def earlier(node: Hashable) -> list[Hashable]:
            return [each for each in dependences.sources(node) if each not in inside]

        of_equation = set(reverse_postorder(list[Hashable]([self.test.gap.left]), dependences.sources))
        of_start = set(reverse_postorder(list[Hashable](state), earlier))
        return any(each in of_equation and each not in of_start for each in dependences.flows.inputs)

    def _read_later(self, state: set[Memory]) -> set[Value] | None:
        """The arrays of its state that the derivative goes on from. None if the loop hands on anything else."""
        dependences = self.scope.dependences
        tree, useful = dependences.tree(self.top), dependences.useful
        if any(result.type.is_float and result in useful for result in self.scope.loop.results):
            return None
        found = set()
        for op in tree.root.walk():
            is_reader = op.opcode == "invoke" or op in useful or (op.opcode == "load" and op.result in useful)
            for pointer in op.args if is_reader and tree.start[op] > tree.end[self.scope.loop] else ():
                memories = dependences.points_to(pointer) & self.scope.written & dependences.varied
                if not memories <= state:
                    return None
                if memories:
                    found.add(base_of(pointer))
        return found

    def _is_new(self, pointer: Value) -> bool:
        allocation = definition(base_of(pointer), "call")
        return allocation is not None and allocation in self.scope.inside

    def _is_start(self, answer: Value, state: set[Memory], builder: Builder) -> Term:
        """A new array may get the address of the start, once that is freed, so it is compared with both."""
        scope, rewriter = self.scope, self.verdicts.rewriter

        def of_state(values: Iterable[Value]) -> list[Value]:
            pointers = (each for each in values if each.type.is_pointer and not isinstance(each, Const))
            return [each for each in pointers if scope.dependences.points_to(each) & state]

        def equals(pointer: Value, where_it_is: Builder) -> Term:
            cell = Cell(i64(0))
            where_it_is.set(cell, where_it_is.value("ptrtoint", [pointer], I64))
            return truth(builder, builder.compare("eq", builder.get(cell), address))

        address = builder.value("ptrtoint", [answer], I64)
        starts = of_state(variable.initial for variable in scope.loop.carried())
        is_old = [equals(each, rewriter.before(self.top)) for each in starts if self._precedes(each)]
        made = (op for op in scope.ops if op.opcode in ("call", "data"))
        is_new = [
            equals(each, rewriter.after(op)) for op in made for each in of_state(op.results) if self._is_new(each)
        ]
        never = truth(builder, FALSE)
        return all_of(any_of(never, *is_old), negation(any_of(never, *is_new)))

    def _precedes(self, value: Value) -> bool:
        tree = self.scope.dependences.tree(self.top)
        return tree.start[value] < tree.start[self.top]

"""Keeps a loop on arrays going until its derivative has met the tolerance too, and then puts its values back.

    while True:                         while True:
        ...                                 ...
        if norm(r) < tol: break   =>        if norm(r) < tol and norm(dr) is large and nothing is saved:
                                                saved = copies of what the loop hands on
                                            if norm(r) < tol and (nothing is saved or norm(dr) < tol): break
                                        x[:] = proxy(saved_x, x)

That is what the program does for nearby inputs, which do not meet the tolerance so soon. It is tried only where the
loop would be refused, so whatever goes wrong on the way is that refusal: an error, an effect that cannot be undone, a
derivative that makes no progress, or an answer that moves on.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from ...analysis.cfg import reverse_postorder
from ...analysis.views import is_overrun
from ...calculus.formula import Term, call, where
from ...ir.builder import Builder
from ...ir.operations import LOOPS, PURE
from ...ir.ops import Cell, Op, definition
from ...ir.rewrite import Rewriter
from ...ir.types import F64
from ...ir.values import FALSE, TRUE, Value, const, i64, undef, zero
from ..convergence import SPARE_ITERATIONS, Reading, longest_run
from ..gaps import NEGLIGIBLE, ROUNDING, Noise
from ..probe import Probe
from ..refusals import UNCONVERGED, Verdicts, refuse_if
from ..suspects.dependences import LoopScope, with_callees
from ..suspects.tolerances import Guard, Tolerance
from ..terms import (
    all_of,
    any_of,
    at_most,
    get,
    largest,
    negation,
    put,
    raise_flag,
    redefine,
    set_aside,
    started,
    truth,
)
from .footprint import Footprint
from .gates import Gate, exit_gates, guard_gates
from .snapshots import Extents, Snapshot

_PATIENCE = 200
"""Iterations without progress, beyond as many as it has taken to get that far."""
_CANCELLATION = Noise(1e-8, 1e-3)
"""The share of the largest derivative on the way that may be left as rounding error."""
_ZERO = const(F64, 0)


@dataclass
class _Tally:
    """The readings of one gate in one iteration."""

    is_met: Cell = field(default_factory=lambda: Cell(TRUE))
    is_wrong: Cell = field(default_factory=lambda: Cell(FALSE))
    derivative: Cell = field(default_factory=lambda: Cell(_ZERO))
    threshold: Cell = field(default_factory=lambda: Cell(_ZERO))
    peak: Cell = field(default_factory=lambda: Cell(_ZERO))

    def add(self, seen: Reading, test: Tolerance) -> None:
        builder = seen.size.builder
        put(self.is_met, all_of(get(builder, self.is_met), seen.is_met))
        raise_flag(self.is_wrong, seen.is_wrong(test))
        put(self.derivative, call("maximum", get(builder, self.derivative), seen.derivative))
        put(self.threshold, largest(get(builder, self.threshold), seen.threshold))
        put(self.peak, seen.peak)


@dataclass(eq=False)
class Extension:
    """Of one loop. It is planned ahead of the probe, whose variables and arrays are not to be put back."""

    scope: LoopScope
    snapshots: list[Snapshot]
    """One for each gate, in program order."""
    outer: "Extension | None"
    """That of the solver around it, which forgets its earlier errors. So this one runs only while that one does."""
    opener: Cell = field(default_factory=lambda: Cell(i64(0)))
    """While it runs, the number of the gate that has started it."""

    @classmethod
    def of(
        cls,
        scope: LoopScope,
        tests: list[Tolerance],
        guards: list[Guard],
        solvers: Collection[Op],
        others: dict[Op, "Extension"],
    ) -> "Extension | None":
        """`others` are those of the earlier and the outer loops."""
        dependences = scope.dependences
        around = next((op for op, _ in dependences.enclosing(scope.loop) if op in solvers), None)
        is_derivative = any(op.opcode == "math" and op.function == "settled" for op in scope.ops)
        if is_derivative or (around and around not in others) or not (exits := exit_gates(scope, tests, solvers)):
            return None
        taken = {snapshot.gate.op for other in others.values() for snapshot in other.snapshots}
        entries = {gate.op: gate for gate in guard_gates(guards) if gate.op not in taken}
        gates = sorted([*entries.values(), *exits], key=lambda gate: dependences.tree(gate.op).start[gate.op])
        footprints = {top: Footprint(top, dependences) for top in {gate.top for gate in gates}}
        snapshots = [each for gate in gates if (each := Snapshot(gate, footprints[gate.top])).is_possible]
        has_exit = any(not snapshot.gate.is_guard for snapshot in snapshots)
        return cls(scope, snapshots, others[around] if around else None) if has_exit else None

    def write(self, probe: Probe, verdicts: Verdicts, extents: Extents) -> None:
        """The probe has reached the gaps."""
        _Writer(self, probe, verdicts, extents).write()


class _Writer:
    def __init__(self, extension: Extension, probe: Probe, verdicts: Verdicts, extents: Extents) -> None:
        self.extension = extension
        self.probe = probe
        self.verdicts = verdicts
        self.extents = extents
        self.rewriter = verdicts.rewriter
        self.dependences = verdicts.dependences
        self.loop = extension.scope.loop
        self.opener = extension.opener
        self.numbers = {snapshot: number for number, snapshot in enumerate(extension.snapshots, 1)}
        self.guard_count = sum(snapshot.gate.is_guard for snapshot in self.numbers)
        self.location = extension.snapshots[-1].gate.tests[0].comparison.location
        first = extension.snapshots[0].gate
        ahead = self.rewriter.before(first.start)
        self.first_index = started(ahead, i64(0))
        self.scale = started(ahead, _ZERO)
        self.slack = started(ahead, _ZERO)
        self.has_converged = Cell(FALSE)

    def write(self) -> None:
        self.rewriter.at_start(self.loop.body).set(self.has_converged, FALSE)
        for snapshot in self.numbers:
            self._write_gate(snapshot)
        for top in dict.fromkeys(snapshot.gate.top for snapshot in self.numbers):
            snapshots = [snapshot for snapshot in self.numbers if snapshot.gate.top is top]
            self._restore_after(top, snapshots)
            for op in dict.fromkeys(map(self._place_for_refusal, self._irreversible(snapshots[0].footprint))):
                builder = self.rewriter.before(op)
                self._refuse_if(any_of(*(self._is_opener(builder, snapshot) for snapshot in snapshots)))
        for region in self.extension.snapshots[0].gate.top.regions:
            for op in filter(self._may_newly_fail, region.walk()):
                builder = self.rewriter.before(op)
                self._refuse_if(all_of(truth(builder, op.condition), _is_running(builder, self.extension)))

    def _refuse_if(self, condition: Term) -> None:
        refuse_if(self.dependences.program, condition, UNCONVERGED, self.location)

    def _is_opener(self, builder: Builder, snapshot: Snapshot) -> Term:
        return truth(builder, builder.compare("eq", builder.get(self.opener), self.numbers[snapshot]))

    def _write_gate(self, snapshot: Snapshot) -> None:
        gate = snapshot.gate
        verdicts = gate.detach()
        tally = self._read(gate)
        builder = self.rewriter.after(gate.op)
        conditions = [get(builder, tally.is_wrong), negation(_is_running(builder, self.extension))]
        if outer := self.extension.outer:
            conditions.append(_is_running(builder, outer))
        self._open(snapshot, tally)
        builder.branch(all_of(*conditions).value).body.ops += gate.outlook.region.ops
        holds = started(builder, FALSE)
        with builder.inside(builder.branch(_is_running(builder, self.extension).value).body):
            builder.set(holds, TRUE)
            if not gate.is_guard:
                is_guard = truth(builder, builder.compare("sle", builder.get(self.opener), self.guard_count))
                with builder.inside(builder.branch(any_of(is_guard, self._is_opener(builder, snapshot)).value).body):
                    has_converged = self._has_converged(builder, tally, gate.tests[0].gap.left)
                    put(holds, negation(has_converged))
                    raise_flag(self.has_converged, has_converged)
        gate.hold_if(get(builder, holds), verdicts)

    def _read(self, gate: Gate) -> _Tally:
        tally, loop = _Tally(), None if gate.is_guard else self.loop
        for test in gate.tests:
            peak = started(self.rewriter.before(longest_run(test, gate.start, self.verdicts)), _ZERO)
            builder = self.rewriter.after(test.comparison.op)
            tally.add(Reading.take(test, builder, self.probe, NEGLIGIBLE, peak, loop), test)
        return tally

    def _open(self, snapshot: Snapshot, tally: _Tally) -> None:
        gate = snapshot.gate
        builder = Builder(gate.outlook.builder.ops, gate.op.location)
        snapshot.take(builder, self.extents)
        builder.set(self.opener, i64(self.numbers[snapshot]))
        builder.set(self.first_index, i64(-1) if gate.is_guard else self.loop.loop_index)
        put(self.scale, get(builder, tally.peak))
        put(self.slack, 1e3 * get(builder, tally.threshold))

    def _has_converged(self, builder: Builder, tally: _Tally, size: Value) -> Term:
        """To the tolerance, or as nearly as rounding lets it."""
        last, best = (started(self.rewriter.before(self.loop), const(F64, math.inf)) for _ in range(2))
        progress = started(self.rewriter.before(self.loop), _ZERO)
        derivative, threshold, scale = (get(builder, cell) for cell in (tally.derivative, tally.threshold, self.scale))
        count = builder.sub(self.loop.loop_index, builder.get(self.first_index))
        spent = Term(builder.value("sitofp", [count], F64), builder)

        improves = derivative < 0.99 * get(builder, best)
        put(best, where(improves, derivative, get(builder, best)))
        has_stalled = spent > _PATIENCE + 2 * put(progress, where(improves, spent, get(builder, progress)))
        self._refuse_if(any_of(has_stalled, _CANCELLATION.of(size) * derivative > scale))

        is_small = at_most(derivative, largest(threshold, ROUNDING.of(size) * scale))
        is_nearly = at_most(derivative, largest(100 * threshold, NEGLIGIBLE.of(size) * scale))
        is_noise = all_of(is_nearly, at_most(get(builder, last), derivative))
        put(last, derivative)
        conditions = [get(builder, tally.is_met), any_of(is_small, is_noise), spent > 0]
        if self.dependences.program.request.traceable:
            conditions.append(spent > SPARE_ITERATIONS)
        if self._swaps_arrays():
            conditions.append(truth(builder, builder.compare("eq", builder.value("and", [count, i64(1)]), 0)))
        return all_of(*conditions)

    def _swaps_arrays(self) -> bool:
        """Then it has to end with each under its own name."""
        scope = self.extension.scope
        pointers = {param for param in scope.following if isinstance(param, Value) and param.type.is_pointer}
        followers = {param: {*scope.alternatives(scope.following[param])} & pointers - {param} for param in pointers}
        return any(param in followers[other] for param in pointers for other in followers[param])

    def _restore_after(self, top: Op, snapshots: list[Snapshot]) -> None:
        builder = self.rewriter.after(top)
        results = {result: Cell(undef(result.type)) for snapshot in snapshots for result in snapshot.numbers}
        for result, cell in results.items():
            builder.set(cell, set_aside(top, result))
        for snapshot in snapshots:
            with builder.inside(builder.branch(self._is_opener(builder, snapshot).value).body):
                is_unfinished = negation(get(builder, self.has_converged))
                self._refuse_if(any_of(is_unfinished, snapshot.differs_in_form(builder, results)))
                slack = get(builder, self.slack)
                self._refuse_if(snapshot.restore(builder, results, slack, self.extents, self.rewriter))
                builder.set(self.opener, i64(0))
        for result, cell in results.items():
            redefine(builder, result, builder.get(cell))

    @staticmethod
    def _irreversible(footprint: Footprint) -> list[Op]:
        """In the loop's own function, where a call stands for all that it does."""
        found = set(footprint.irreversible)
        ops = [op for region in footprint.top.regions for op in region.walk()]
        calls = [op for op in ops if op.opcode == "invoke" and not found.isdisjoint(with_callees(op))]
        return [op for op in ops if op in found] + calls

    def _inner_loops_around(self, op: Op) -> list[Op]:
        tree = self.dependences.tree(self.loop)
        loops = tree.loops_around(tree.region[op])
        return [each for each in loops if each is not self.loop and not tree.contains(each, self.loop)]

    def _place_for_refusal(self, op: Op) -> Op:
        """Ahead of inner loops, which have to stay fit for vectors."""
        return [op, *self._inner_loops_around(op)][-1]

    def _may_newly_fail(self, op: Op) -> bool:
        """Whether it raises an error that depends on the numbers or on the iteration, as opposed to the shapes."""

        def operands(value: Value) -> list[Value]:
            inner = definition(value, *PURE) if not value.type.is_pointer else None
            return inner.args if inner else self.dependences.moved_into.get(value, []) if value.type.is_int else []

        if op.opcode != "exit" or is_overrun(op) or op not in self.dependences.tree(self.loop).region:
            return False
        loops = self._inner_loops_around(op)
        if loops and loops[0].opcode == "for" and not any(each.opcode in LOOPS for each in loops[0].body.walk()):
            return False
        sources = reverse_postorder([op.condition], operands)
        is_status = any(each.type.is_int and definition(each, "call", "invoke") for each in sources)
        return is_status or self.loop.loop_index in sources or any(each.type.is_float for each in sources)


def silence(extensions: Collection[Extension], rewriter: Rewriter) -> None:
    """Has them skip what they would print."""
    around: dict[Op, list[Extension]] = {}
    for extension in extensions:
        for op in extension.snapshots[0].footprint.prints:
            around.setdefault(op, []).append(extension)
    for op, outer in around.items():
        builder = rewriter.before(op)
        branch = builder.branch(any_of(*(_is_running(builder, each) for each in outer)).value)
        skipped, made = branch.regions
        made.ops.append(copy := op.copy(op.args))
        skipped.yields, made.yields = [zero(each.type) for each in copy.results], [*copy.results]
        rewriter.replace(op, *(branch.add_result(each.type) for each in copy.results))


def _is_running(builder: Builder, extension: Extension) -> Term:
    return truth(builder, builder.compare("ne", builder.get(extension.opener), 0))

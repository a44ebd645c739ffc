"""The values with which a loop would have ended, kept while it goes on and then put back under the new derivatives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...analysis.cfg import reverse_postorder
from ...analysis.points_to import PointsTo
from ...bounds.extents import trace_extents
from ...calculus.formula import Term
from ...interface import HANDLE_SIZE
from ...ir.builder import Builder
from ...ir.operations import LOOPS, PURE
from ...ir.ops import Cell, Op, Var, definition
from ...ir.rewrite import Rewriter
from ...ir.types import BOOL, F64, I8, I64, Type
from ...ir.values import FALSE, NULL, Const, Value, const, i64, is_undef, zero
from ...program import Program
from ..speculation import agrees
from ..suspects.dependences import place_of
from ..terms import any_of, get, largest, negation, proxy, put, raise_flag, reading, started, stopped, truth
from ..twins.mirrors import allocate
from .footprint import Footprint
from .gates import Gate

_AGREEMENT = 1e-3
_LARGEST_SIZE = 2**62


class Extents:
    """Where pointers lie in their allocations. All is asked first, and answered by one pass over the program."""

    def __init__(self) -> None:
        self.questions: dict[Op, tuple[Cell, Cell]] = {}

    def ask(self, builder: Builder, pointer: Value) -> tuple[Value, Value]:
        """Its position and the size, in bytes. That is zero if they are not known."""
        cells = self.questions[builder.op("reach", [pointer, i64(0)])] = Cell(i64(0)), Cell(i64(0))
        position, size = map(builder.get, cells)
        return position, builder.select(builder.compare("ult", size, _LARGEST_SIZE), size, i64(0))

    def answer(self, program: Program) -> None:
        if not self.questions:
            return
        for function, touches in trace_extents(program, PointsTo(program), {*self.questions}).items():
            with Rewriter(function.body) as rewriter:
                for touch in touches:
                    builder = rewriter.after(touch.op)
                    position, size = self.questions[touch.op]
                    builder.set(position, touch.extent.position.build(builder))
                    builder.set(size, touch.extent.size)
                for question in self.questions:
                    rewriter.erase(question)


@dataclass
class _Array:
    then: Value
    now: Value
    """Where it is at the gate, and after the loop. The two differ if the loop makes new arrays."""
    type: Type
    is_answer: bool
    is_log: bool = False
    """Then the two are its handle. Its length is among its bytes, so putting those back cuts off what was added."""
    copy: Cell = field(default_factory=lambda: Cell(NULL))
    position: Cell = field(default_factory=lambda: Cell(i64(0)))
    size: Cell = field(default_factory=lambda: Cell(i64(0)))

    def locate(self, pointer: Value, builder: Builder, extents: Extents) -> tuple[Value, Value, Value]:
        """The start of its memory, the pointer's position there, and the size."""
        if self.is_log:
            address = builder.offset(builder.value("opaque", [pointer]), HANDLE_SIZE)
            return builder.value("data", [pointer], layout="mixed"), i64(0), builder.load(I64, address)
        position, size = extents.ask(builder, pointer)
        return builder.offset(pointer, builder.sub(i64(0), position)), position, size


class Snapshot:
    """Taken at one gate."""

    def __init__(self, gate: Gate, footprint: Footprint) -> None:
        self.gate = gate
        self.footprint = footprint
        self.dependences = footprint.dependences
        results = {result: value for result, value in gate.results.items() if self._is_defined(value)}
        self.numbers = {result: Cell(zero(result.type)) for result in results if not result.type.is_pointer}
        pointers = [(base, base) for base in footprint.arrays]
        pointers += [(value, result) for result, value in results.items() if self._is_live_array(result, value)]
        types = [footprint.type_at(now) for _, now in pointers]
        self.is_possible = all(types)
        self.arrays = [
            _Array(then, now, type, self._holds_answer(now))
            for (then, now), type in zip(pointers, types, strict=True)
            if type
        ]
        self.arrays += [_Array(each, each, I8, is_answer=False, is_log=True) for each in footprint.logs]
        self.counts = {result for result in self.numbers if result.type.is_int and self._is_count(result)}
        self._narrowed: dict[Value, Value] = {}

    def _is_defined(self, value: Value) -> bool:
        """Not a variable that only waits for the result of another exit."""
        if is_undef(value) or value not in self.gate.top.body.params[1:]:
            return not is_undef(value)
        return any(value in op.args for op in self.footprint.ops if op.opcode != "select")

    def _is_live_array(self, result: Var, value: Value) -> bool:
        gate, footprint, dependences = self.gate, self.footprint, self.dependences
        if isinstance(value, Const) or footprint.written.isdisjoint(dependences.points_to(result)):
            return False
        if gate.is_guard or not dependences.is_data(result):
            return dependences.is_data(result)
        tree = footprint.tree
        regions = [region for outer, region in dependences.enclosing(gate.op) if not tree.contains(outer, gate.top)]
        earlier = [op for region in regions for op in region.ops if tree.end[op] <= tree.end[gate.op]]
        return not footprint.is_freed(value, [*earlier, *gate.outlook.passed])

    def _holds_answer(self, pointer: Value) -> bool:
        dependences = self.dependences
        return dependences.is_read_after(self.gate.top, self.footprint.written & dependences.points_to(pointer))

    def _is_count(self, result: Var) -> bool:
        """Of iterations. Other integers, such as strides and the flags of exits, have to come out the same."""

        def operands(value: Value) -> list[Value]:
            if value not in self.footprint.inside or value.type is BOOL:
                return []
            return op.args if (op := definition(value, *PURE)) else self.dependences.moved_into.get(value, [])

        loops = [op for op in (self.gate.top, *self.footprint.ops) if op.opcode in LOOPS]
        sources = reverse_postorder(list[Value]([result]), operands)
        return any(loop.loop_index in sources or loop.result in sources for loop in loops)

    def take(self, builder: Builder, extents: Extents) -> None:
        for result, cell in self.numbers.items():
            value = builder.value("freeze", [self.gate.results[result]])
            builder.set(cell, stopped(builder, value) if value.type.is_float else value)
        for array in self.arrays:
            source, position, size = array.locate(array.then, builder, extents)
            handle = allocate(self.dependences.program, builder, size)
            builder.set(array.copy, handle)
            builder.set(array.position, position)
            builder.set(array.size, size)
            copy = builder.value("data", [handle], layout="uniform")
            with _each_entry(builder, size, array.type) as entry:
                value = builder.load(array.type, entry(source), alignment=1)
                builder.store(stopped(builder, value) if array.type.is_float else value, entry(copy))

    def differs_in_form(self, builder: Builder, results: dict[Var, Cell]) -> Term:
        """Whether the loop has ended in another way than it would have."""
        differences = [truth(builder, FALSE)]
        for result, cell in self.numbers.items():
            if result.type.is_int and result not in self.counts:
                now = builder.value("freeze", [builder.get(results[result])])
                differences.append(truth(builder, builder.compare("ne", builder.get(cell), now)))
        return any_of(*differences)

    def restore(
        self, builder: Builder, results: dict[Var, Cell], slack: Term, extents: Extents, rewriter: Rewriter
    ) -> Term:
        """Gives whether that has failed, or the answer had moved on, so that the derivative is that of another one."""
        has_failed = started(builder, FALSE)
        for result, cell in self.numbers.items():
            then, now = (builder.value("freeze", [builder.get(each)]) for each in (cell, results[result]))
            builder.set(results[result], proxy(builder, then, now) if result.type.is_float else then)
            if result.type.is_float and result in self.dependences.varied and result in self.dependences.useful:
                is_same = agrees(reading(builder, then), reading(builder, now), _AGREEMENT, slack)
                raise_flag(has_failed, negation(is_same))
        for array in self.arrays:
            target = array.now if array.now is array.then else self._narrow(array.now, rewriter)
            with builder.inside(builder.branch(builder.compare("ne", target, NULL)).body):
                self._restore_array(array, target, builder, slack, extents, has_failed)
            builder.call(self.dependences.program.request.runtime.release, [builder.get(array.copy)])
        return get(builder, has_failed)

    @staticmethod
    def _restore_array(
        array: _Array, target: Value, builder: Builder, slack: Term, extents: Extents, has_failed: Cell
    ) -> None:
        """At the gate it may have been a part of a larger one, such as a row."""
        target, position, size = array.locate(target, builder, extents)
        if array.is_log:
            size = builder.select(
                builder.compare("ult", size, builder.get(array.size)), i64(0), builder.get(array.size)
            )
        start = builder.sub(builder.get(array.position), position)
        is_short = builder.compare("sgt", builder.add(start, size), builder.get(array.size))
        misfits = [builder.compare("slt", start, 0), builder.compare("eq", size, 0), is_short]
        fails = raise_flag(has_failed, any_of(*(truth(builder, each) for each in misfits)))
        copy = builder.offset(builder.value("data", [builder.get(array.copy)], layout="uniform"), start)
        highest, change = (started(builder, const(F64, 0)) for _ in range(2))
        with _each_entry(builder, builder.select(fails.value, i64(0), size), array.type) as entry:
            then, now = (builder.load(array.type, entry(each), alignment=1) for each in (copy, target))
            builder.store(proxy(builder, then, now) if array.type.is_float else then, entry(target), alignment=1)
            if array.is_answer and array.type.is_float:
                put(highest, largest(get(builder, highest), abs(reading(builder, then))))
                put(change, largest(get(builder, change), abs(reading(builder, then) - reading(builder, now))))
        raise_flag(has_failed, get(builder, change) > _AGREEMENT * get(builder, highest) + slack)

    def _narrow(self, pointer: Value, rewriter: Rewriter) -> Value:
        """The same pointer if it leads to an array that the loop writes, and else null.

        The first guess may come out as the result, but has to stay an array that nothing writes.
        """
        footprint, narrowed = self.footprint, self._narrowed
        if self.dependences.points_to(pointer) <= footprint.written and not is_undef(pointer):
            return pointer
        if pointer in narrowed or pointer not in footprint.inside:
            return narrowed.get(pointer, NULL)
        if pointer in self.dependences.carried:
            loop, variable = self.dependences.carried[pointer]
            narrowed[variable.param], narrowed[variable.final] = loop.carry(self._narrow(variable.initial, rewriter))
            loop.body.yields.append(NULL)
            place = len(loop.body.yields) - 1
            loop.body.yields[place] = self._narrow(variable.following, rewriter)
        elif branch := definition(pointer, "if"):
            arms = [self._narrow(region.yields[place_of(pointer, branch)], rewriter) for region in branch.regions]
            for region, arm in zip(branch.regions, arms, strict=True):
                region.yields.append(arm)
            narrowed[pointer] = branch.add_result(pointer.type)
        elif choice := definition(pointer, "select"):
            arms = [self._narrow(arm, rewriter) for arm in (choice.chosen, choice.otherwise)]
            narrowed[pointer] = rewriter.after(choice).select(choice.condition, *arms)
        return narrowed.get(pointer, NULL)


@contextmanager
def _each_entry(builder: Builder, size: Value, type: Type) -> Iterator[Callable[[Value], Value]]:
    """A loop over so many bytes, with a function from the start of an array to the address of the entry."""
    count = builder.value("udiv", [size, i64(type.size)])
    with builder.inside(builder.branch(builder.compare("ne", count, 0)).body):
        loop = builder.loop(count)
        loop.is_cold = True
        with builder.inside(loop.body):
            yield lambda start: builder.offset(start, loop.loop_index, type.size)

"""Replaces each parallel loop by a launch of its kernel. A loop that cannot be shown safe stays as it is. This adds:

tape.launch     args [job]: runs the job's blocks, each with a tape of its own
tape.fill_with  args [function]: has that clear new shadows
tape.forget     keeps the shadows that have been allocated so far from being reused
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..analysis.addresses import sources
from ..analysis.effects import counts_references
from ..analysis.views import is_overrun
from ..interface import OUT_OF_BOUNDS
from ..ir.builder import Builder
from ..ir.operations import LOOPS, MARKERS, PURE
from ..ir.ops import CallAbi, Cell, Declaration, Function, Op, Var, definition
from ..ir.rewrite import substitute
from ..ir.types import I32, I64, PTR, array, round_up
from ..ir.values import NULL, Const, Value, const, i64, symbol, undef
from ..program import Program
from ..scalar.promote import promote
from .calls import allocates
from .combining import combine, find_operators, identity
from .footprints import Footprint, address_position, find_footprints
from .inspector import write_inspector
from .job import WORD, Entry, Job, Needs, Slot, Use, entry_word, read, words_for, write
from .kernel import Kernel, defined_in, make_kernel
from .marks import Parallel, is_parallel
from .work import estimate_work, inspected_rounds

_ON_TAPE = frozenset(
    {"tape.reserve", "tape.keep", "tape.mark", "tape.rewind", "shadow.allocate", "shadow.scratch", "shadow.clear"}
)
_SAFE = PURE | LOOPS | MARKERS | _ON_TAPE | {"if", "exit", "data", "fill", "accumulate", "tape.load", "tape.store"}
_LINE = 64  # slots share no cache line
_STOPPED = const(I32, 1)
_Exit = tuple[Op, dict[Value, int]]
"""An exit, and the words of a slot that hold those of its inputs which come from the round."""


def thread_loops(program: Program) -> None:
    split: set[Parallel] = set()
    callers = list(program.functions)
    for function in callers:
        for region in function.body.regions():
            for loop in [op for op in region.ops if is_parallel(op) and not op.is_cold]:
                if launch := _Launch.of(loop, program):
                    position = region.ops.index(loop)
                    region.ops[position : position + 1] = launch.emit(function)
                    split |= {loop.parallel for op in loop.body.walk() if op.opcode == "shadow.clear"}
        promote(function.body)
    _share_fills(program, callers)
    # Rounds that are reversed on several threads cannot share a shadow.
    for loop in filter(is_parallel, program.walk()) if not program.request.forward else ():
        for op in loop.body.walk() if loop.parallel in split else ():
            op.is_pooled = False


def _share_fills(program: Program, callers: list[Function]) -> None:
    """Clearing a large gradient on one thread would take as long as a light loop on all."""
    fill = symbol("irad_threads_fill")
    program.module.declarations["irad_threads_fill"] = Declaration(f"declare void {fill.text}(ptr, i8, i64) nounwind")
    program.root.body.ops.insert(0, Op("tape.fill_with", [fill]))
    for op in [op for caller in callers for op in caller.body.walk()]:
        if op.opcode == "fill" and op.args[2].type is I64 and not isinstance(op.args[2], Const):
            op.become("call", [fill, *op.args], abi=CallAbi())
            op.access = None


def _is_safe(op: Op, own: set[Value], mark: Parallel, program: Program) -> bool:
    """Whether it touches nothing that other rounds do, unless through an access."""
    if op.opcode in ("load", "store"):
        return op.is_plain
    if op.opcode == "call":
        return allocates(op, program) or op.callee in mark.calls.names or counts_references(op, program)
    return op.args[0] in own if op.opcode == "tape.rewind" else op.opcode in _SAFE


@dataclass
class _Launch:
    program: Program
    loop: Op
    operators: list[str]
    kernel: Kernel
    inputs: dict[Value, int]
    stack: dict[Var, Var]
    footprints: list[Footprint]
    inspector: Kernel
    words: int = 0  # in a slot

    @classmethod
    def of(cls, loop: Op, program: Program) -> "_Launch | None":
        own = defined_in(loop)
        if (
            not all(_is_safe(op, own, loop.parallel, program) for op in loop.body.walk())
            or (operators := find_operators(loop)) is None
        ):
            return None
        initial = [identity(operator, start.type) for operator, start in zip(operators, loop.args[1:], strict=True)]
        kernel, inputs, stack = make_kernel(loop, initial)
        footprints = find_footprints(kernel.loop, loop.parallel)
        if (inspector := write_inspector(kernel, footprints, loop.parallel.calls.written)) is None:
            return None
        return cls(program, loop, operators, kernel, inputs, stack, footprints, inspector)

    def emit(self, caller: Function) -> list[Op]:
        loop, builder = self.loop, Builder([], self.loop.location)
        self.words = entry_word(len(self.footprints))
        stack = self._place_stack()
        results = self._give_back(Builder(self.kernel.body.ops), self.kernel.loop.results[1:], self.words)
        exits = self._defer_exits()
        needs = self._needs()
        atomic = self._atomic_kernel()
        self._shift_additions()

        slot_bytes = round_up(self.words * WORD, _LINE)
        job_words = max((word + words_for(value.type) for value, word in self.inputs.items()), default=Job.INPUTS)
        job, outcome = (
            builder.value("alloca", [i64(1)], PTR, element=array(I64, words), alignment=WORD)
            for words in (job_words, slot_bytes // WORD)
        )
        fields = {
            Job.KERNEL: self._add_function(self.kernel, caller, "kernel"),
            Job.ATOMIC_KERNEL: self._add_function(atomic, caller, "atomic") if atomic else NULL,
            Job.INSPECTOR: self._add_function(self.inspector, caller, "inspector"),
            Job.NEEDS: i64(needs),
            Job.ROUNDS: loop.args[0],
            Job.WORK: estimate_work(loop, builder),
            Job.INSPECTED_ROUNDS: builder.mul(loop.args[0], inspected_rounds(self.inspector)),
            Job.FOOTPRINTS: i64(len(self.footprints)),
            Job.SLOT_BYTES: i64(slot_bytes),
            Job.OUTCOME: outcome,
        }
        for word, value in [*fields.items(), *((word, value) for value, word in self.inputs.items())]:
            write(builder, value, job, word)
        builder.op("tape.launch", [job])
        finals = self._combine(builder, job, results)
        builder.call("irad_threads_finish", [job])
        self._take_exits(builder, outcome, exits, stack)
        substitute(caller.body, dict(zip(loop.results, [loop.args[0], *finals], strict=True)))
        return builder.ops

    def _add_function(self, kernel: Kernel, caller: Function, role: str) -> Value:
        name = f"{caller.name}.{role}.{len(self.program.functions)}"
        self.program.functions.append(Function(name, kernel.body))
        return symbol(name + ".taped")

    def _place_stack(self) -> dict[Op, int]:
        """A kernel's stack memory lies in its slot, where an exit can still find the details of an error."""
        words = {}
        for original in self.stack:
            assert original.op is not None
            words[original.op], self.words = self.words, self.words + words_for(original.op.element)
        for kernel in (self.kernel, self.inspector):
            top = Builder([])
            places = [top.offset(kernel.slot, word * WORD) for word in words.values()]
            substitute(kernel.body, dict(zip(self.stack.values(), places, strict=True)))
            kernel.body.ops[:0] = top.ops
        return words

    def _give_back(self, builder: Builder, values: Sequence[Value], word: int) -> list[int]:
        """Has the kernel put values in its slot, from that word on, and says where."""
        places = []
        for value in values:
            write(builder, value, self.kernel.slot, word)
            places.append(word)
            word += words_for(value.type)
        self.words = max(self.words, word)
        return places

    def _defer_exits(self) -> list[_Exit]:
        """An exit frees arrays that other threads use, so a block only notes it, with the values from its round."""
        own, first_word = defined_in(self.loop), self.words
        originals = dict(zip(self.kernel.loop.body.walk()[1:], self.loop.body.walk(), strict=True))
        exits: dict[tuple[object, ...], _Exit] = {}
        for region in self.kernel.loop.body.regions():
            for position, op in enumerate(region.ops):
                if op.opcode != "exit":
                    continue
                original, builder = originals[op], Builder([], op.location)
                varying = {old: new for old, new in zip(original.args[1:], op.args[1:], strict=True) if old in own}
                key = (op.error_path, *original.args[1:])
                with builder.inside(builder.branch(op.args[0]).body):
                    places = self._give_back(builder, list(varying.values()), first_word)
                    exits[key] = original, dict(zip(varying, places, strict=True))
                    write(builder, i64(list(exits).index(key) + 1), self.kernel.slot, Slot.EXIT)
                    builder.op("check", [const(I32, OUT_OF_BOUNDS) if is_overrun(op) else _STOPPED])
                region.ops[position] = builder.ops[0]
        return list(exits.values())

    def _take_exits(self, builder: Builder, outcome: Value, exits: list[_Exit], stack: dict[Op, int]) -> None:
        status = builder.resize(read(builder, I64, outcome, Slot.STATUS), I32)
        with builder.inside(builder.branch(builder.compare("ne", status, 0)).body):
            for alloca, word in stack.items():
                builder.store(read(builder, alloca.element, outcome, word), alloca.result, alignment=1)
            taken = read(builder, I64, outcome, Slot.EXIT)
            for number, (op, places) in enumerate(exits, 1):
                args = [read(builder, a.type, outcome, places[a]) if a in places else a for a in op.args[1:]]
                builder.op("exit", [builder.compare("eq", taken, number), *args], error_path=op.error_path)
            builder.op("check", [status])

    def _needs(self) -> Needs:
        inside, needs = self.kernel.loop.body.walk(), Needs(0)
        if any(op.opcode in _ON_TAPE for op in inside):
            needs |= Needs.TAPE
        if any(op.opcode == "call" for op in inside):
            needs |= Needs.ALLOCATOR
        if not self.program.request.forward and any(op.opcode == "shadow.allocate" and op.is_pooled for op in inside):
            Builder(self.kernel.loop.body.ops).op("tape.forget")  # the mirror may split between any two rounds
            needs |= Needs.OWN_POOL
        return needs

    def _additions(self) -> list[tuple[int, Op]]:
        return [(n, op) for n, each in enumerate(self.footprints) if Use.ADDS in each.use for op in each.accesses]

    def _atomic_kernel(self) -> Kernel | None:
        """For a scatter into an array that is too large for a buffer per thread."""
        additions = [op for _, op in self._additions()]
        is_plain = all(op.opcode == "accumulate" and op.args[0].type.is_float for op in additions)
        if not is_plain or not any(_is_indirect(op.args[1], defined_in(self.kernel.loop)) for op in additions):
            return None
        atomic, twins = self.kernel.copy()
        for op in map(twins.__getitem__, additions):
            size = op.args[0].type.size
            op.add_result(op.args[0].type)
            op.become("atomicrmw", [op.address, op.value], operator="fadd", ordering="monotonic", alignment=size)
        return atomic

    def _shift_additions(self) -> None:
        top, numbers = Builder([]), {op: number for number, op in self._additions()}
        shifts = {n: read(top, I64, self.kernel.slot, entry_word(n, Entry.SHIFT)) for n in numbers.values()}
        for region in self.kernel.loop.body.regions():
            ops, region.ops = region.ops, []
            for op in ops:
                if op in numbers:
                    position = address_position(op)
                    op.args[position] = Builder(region.ops).offset(op.args[position], shifts[numbers[op]])
                region.ops.append(op)
        self.kernel.body.ops[:0] = top.ops

    def _combine(self, builder: Builder, job: Value, places: list[int]) -> list[Value]:
        """In the order of the blocks, so that a run repeats exactly."""
        cells = [Cell(undef(initial.type)) for initial in self.loop.args[1:]]
        for cell, initial in zip(cells, self.loop.args[1:], strict=True):
            builder.set(cell, initial)
        slots, slot_bytes = read(builder, PTR, job, Job.SLOTS), read(builder, I64, job, Job.SLOT_BYTES)
        blocks = builder.loop(read(builder, I64, job, Job.BLOCKS))
        blocks.is_cold = True
        with builder.inside(blocks.body):
            slot = builder.offset(slots, builder.mul(blocks.body.params[0], slot_bytes))
            with builder.inside(builder.branch(builder.compare("ne", read(builder, I64, slot, Slot.ROUNDS), 0)).body):
                for cell, operator, word in zip(cells, self.operators, places, strict=True):
                    part = read(builder, cell.initial.type, slot, word)
                    builder.set(cell, combine(builder, operator, builder.get(cell), part))
        return [builder.get(cell) for cell in cells]


def _is_indirect(address: Value, own: set[Value]) -> bool:
    """Whether it depends on data that the loop reads."""
    return any(value in own and definition(value, "load", "tape.load") for value in sources(address, within=own))

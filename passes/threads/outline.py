"""Loop outlining: replaces each parallel loop by a launch of its kernel, which runs one block of the iterations.

    for i in range(n), parallel:                job = (kernel, inspector, n, x)
        total += f(x[i])                =>      tape.launch job
                                                for block in job.blocks: total += block.total

The iterations may run in any order if the loop carries only reductions (`combining`), calls only what threads may
(`calls`), and its blocks do not conflict in memory, which the `inspector` finds out ahead of each launch. A loop for
which one of these cannot be shown stays as it is.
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
from ..ir.rewrite import Rewriter
from ..ir.types import I32, I64, PTR, array, round_up
from ..ir.values import NULL, Const, Value, const, i64, symbol, undef
from ..loops.bodies import defined_in
from ..program import Program
from ..scalar.promote import promote
from .calls import allocates
from .combining import combine, drop_promises, find_operators, identity
from .footprints import Footprint, find_footprints
from .inspector import write_inspector
from .job import WORD, FootprintField, Job, Needs, Slot, Usage, footprint_word, read, words_for, write
from .kernel import Kernel, make_kernel
from .marks import Parallel, is_parallel
from .work import estimate_work, inspected_iterations

_ON_TAPE = frozenset(
    {"tape.reserve", "tape.keep", "tape.mark", "tape.rewind", "shadow.allocate", "shadow.scratch", "shadow.clear"}
)
_SAFE = PURE | LOOPS | MARKERS | _ON_TAPE | {"if", "exit", "data", "fill", "accumulate", "tape.load", "tape.store"}
_LINE = 64  # slots share no cache line
_STOPPED = const(I32, 1)
_Exit = tuple[Op, dict[Value, int]]
"""An exit, and the words of a slot that hold those of its inputs which come from the iteration."""


def thread_loops(program: Program) -> None:
    split: set[Parallel] = set()
    callers = list(program.functions)
    for function in callers:
        with Rewriter(function.body) as rewriter:
            for loop in [op for op in function.body.walk() if is_parallel(op) and not op.is_cold]:
                if launch := _Launch.of(loop, program):
                    rewriter.replace(loop, loop.count, *launch.emit(rewriter.before(loop), function))
                    if any(op.opcode == "shadow.clear" for op in loop.body.walk()):
                        split.add(loop.parallel)
        promote(function.body)
    _share_fills(program, callers)
    if not program.request.forward:
        _unpool_shadows(program, split)


def _unpool_shadows(program: Program, split: set[Parallel]) -> None:
    """Iterations that are reversed on several threads cannot share a shadow."""
    for loop in program.walk():
        if loop.parallel in split:
            for op in loop.body.walk():
                if op.opcode == "shadow.allocate":
                    op.is_pooled = False


def _share_fills(program: Program, callers: list[Function]) -> None:
    """Clearing a large gradient on one thread would take as long as a light loop on all."""
    fill = symbol("irad_threads_fill")
    program.module.declarations["irad_threads_fill"] = Declaration(f"declare void {fill.text}(ptr, i8, i64) nounwind")
    program.root.body.ops.insert(0, Op("tape.fill_with", [fill]))
    for op in [op for caller in callers for op in caller.body.walk()]:
        if op.opcode == "fill" and op.size.type is I64 and not isinstance(op.size, Const):
            op.become("call", [fill, *op.args], abi=CallAbi())
            op.access = None


def _is_safe(op: Op, own: set[Value], mark: Parallel, program: Program) -> bool:
    """Whether it touches nothing that other iterations do, unless through an access."""
    if op.opcode in ("load", "store"):
        return op.is_plain
    if op.opcode == "call":
        return allocates(op, program) or op.callee in mark.calls.names or counts_references(op, program)
    return own.issuperset(op.args) if op.opcode == "tape.rewind" else op.opcode in _SAFE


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
        if not all(_is_safe(op, own, loop.parallel, program) for op in loop.body.walk()):
            return None
        if (operators := find_operators(loop)) is None:
            return None
        drop_promises(loop, operators)
        initial = [identity(operator, start.type) for operator, start in zip(operators, loop.rest, strict=True)]
        kernel, inputs, stack = make_kernel(loop, initial)
        footprints = find_footprints(kernel.loop, loop.parallel)
        if (inspector := write_inspector(kernel, footprints, loop.parallel.calls.written)) is None:
            return None
        return cls(program, loop, operators, kernel, inputs, stack, footprints, inspector)

    def emit(self, builder: Builder, caller: Function) -> list[Value]:
        """Returns the final values of the loop's variables."""
        loop = self.loop
        self.words = footprint_word(len(self.footprints))
        stack = self._place_stack()
        results = self._return_in_slot(Builder(self.kernel.body.ops), self.kernel.loop.results[1:], self.words)
        exits = self._defer_exits()
        needs = self._needs()
        atomic = self._atomic_kernel()
        self._shift_additions()

        slot_bytes = round_up(self.words * WORD, _LINE)
        job_words = max((word + words_for(value.type) for value, word in self.inputs.items()), default=Job.INPUTS)
        job = builder.alloca(array(I64, job_words), WORD)
        outcome = builder.alloca(array(I64, slot_bytes // WORD), WORD)
        fields = {
            Job.KERNEL: self._add_function(self.kernel, caller, "kernel"),
            Job.ATOMIC_KERNEL: self._add_function(atomic, caller, "atomic") if atomic else NULL,
            Job.INSPECTOR: self._add_function(self.inspector, caller, "inspector"),
            Job.NEEDS: i64(needs),
            Job.ITERATIONS: loop.count,
            Job.WORK: estimate_work(loop, builder),
            Job.INSPECTED_ITERATIONS: builder.mul(loop.count, inspected_iterations(self.inspector)),
            Job.FOOTPRINTS: i64(len(self.footprints)),
            Job.SLOT_BYTES: i64(slot_bytes),
            Job.OUTCOME: outcome,
        }
        for word, value in [*fields.items(), *((word, value) for value, word in self.inputs.items())]:
            write(builder, value, job, word)
        builder.op("tape.launch", [job])
        finals = self._combine(builder, job, results)
        builder.call("irad_threads_finish", [job])
        self._resume_exits(builder, outcome, exits, stack)
        return finals

    def _add_function(self, kernel: Kernel, caller: Function, role: str) -> Value:
        name = f"{caller.name}.{role}.{len(self.program.functions)}"
        self.program.functions.append(Function(name, kernel.body))
        return symbol(name + ".taped")

    def _place_stack(self) -> dict[Op, int]:
        """A kernel's stack memory lies in its slot, where an exit can still find the details of an error."""
        words = {}
        for original in self.stack:
            assert original.op is not None
            words[original.op] = self.words
            self.words += words_for(original.op.element)
        for kernel in (self.kernel, self.inspector):
            with Rewriter(kernel.body) as rewriter:
                top = rewriter.at_start(kernel.body)
                for own, word in zip(self.stack.values(), words.values(), strict=True):
                    rewriter.substitute(own, top.offset(kernel.slot, word * WORD))
        return words

    def _return_in_slot(self, builder: Builder, values: Sequence[Value], word: int) -> list[int]:
        """Has the kernel put values in its slot, from that word on, and says where."""
        places = []
        for value in values:
            write(builder, value, self.kernel.slot, word)
            places.append(word)
            word += words_for(value.type)
        self.words = max(self.words, word)
        return places

    def _defer_exits(self) -> list[_Exit]:
        """An exit frees arrays that other threads use, so a block only notes it, with the values from its iteration."""
        own = defined_in(self.loop)
        first_word = self.words
        originals = dict(zip(self.kernel.loop.body.walk()[1:], self.loop.body.walk(), strict=True))
        exits: dict[tuple[object, ...], _Exit] = {}
        with Rewriter(self.kernel.body) as rewriter:
            for op, original in originals.items():
                if op.opcode != "exit":
                    continue
                varying = {old: new for old, new in zip(original.rest, op.rest, strict=True) if old in own}
                key = (op.error_path, *original.rest)
                builder = rewriter.before(op)
                with builder.inside(builder.branch(op.condition).body):
                    places = self._return_in_slot(builder, list(varying.values()), first_word)
                    exits[key] = original, dict(zip(varying, places, strict=True))
                    write(builder, i64(list(exits).index(key) + 1), self.kernel.slot, Slot.EXIT)
                    builder.op("check", [const(I32, OUT_OF_BOUNDS) if is_overrun(op) else _STOPPED])
                rewriter.erase(op)
        return list(exits.values())

    def _resume_exits(self, builder: Builder, outcome: Value, exits: list[_Exit], stack: dict[Op, int]) -> None:
        status = builder.resize(read(builder, I64, outcome, Slot.STATUS), I32)
        with builder.inside(builder.branch(builder.compare("ne", status, 0)).body):
            for alloca, word in stack.items():
                builder.store(read(builder, alloca.element, outcome, word), alloca.result, alignment=1)
            taken = read(builder, I64, outcome, Slot.EXIT)
            for number, (op, places) in enumerate(exits, 1):
                args = [read(builder, a.type, outcome, places[a]) if a in places else a for a in op.rest]
                builder.op("exit", [builder.compare("eq", taken, number), *args], error_path=op.error_path)
            builder.op("check", [status])

    def _needs(self) -> Needs:
        inside = self.kernel.loop.body.walk()
        needs = Needs(0)
        if any(op.opcode in _ON_TAPE for op in inside):
            needs |= Needs.TAPE
        if any(op.opcode == "call" for op in inside):
            needs |= Needs.ALLOCATOR
        if not self.program.request.forward and any(op.opcode == "shadow.allocate" and op.is_pooled for op in inside):
            Builder(self.kernel.loop.body.ops).op("tape.forget")  # the mirror may split between any two iterations
            needs |= Needs.OWN_POOL
        return needs

    def _additions(self) -> list[tuple[int, Op]]:
        return [(n, op) for n, each in enumerate(self.footprints) if Usage.ADDS in each.use for op in each.accesses]

    def _atomic_kernel(self) -> Kernel | None:
        """For a scatter into an array that is too large for a buffer per thread."""
        additions = [op for _, op in self._additions()]
        is_plain = all(op.opcode == "accumulate" and op.value.type.is_float for op in additions)
        if not is_plain or not any(_is_indirect(op.address, defined_in(self.kernel.loop)) for op in additions):
            return None
        if any(0 < op.alignment < op.value.type.size for op in additions):  # an atomic would fault in a packed record
            return None
        atomic, twins = self.kernel.copy()
        for op in map(twins.__getitem__, additions):
            size = op.value.type.size
            op.add_result(op.value.type)
            op.become("atomicrmw", [op.address, op.value], operator="fadd", ordering="monotonic", alignment=size)
        return atomic

    def _shift_additions(self) -> None:
        kernel, additions = self.kernel, self._additions()
        with Rewriter(kernel.body) as rewriter:
            top = rewriter.at_start(kernel.body)
            numbers = dict.fromkeys(number for number, _ in additions)
            shifts = {
                number: read(top, I64, kernel.slot, footprint_word(number, FootprintField.SHIFT)) for number in numbers
            }
            for number, op in additions:
                op.address = rewriter.before(op).offset(op.address, shifts[number])

    def _combine(self, builder: Builder, job: Value, places: list[int]) -> list[Value]:
        """In the order of the blocks, so that a run repeats exactly."""
        cells = [Cell(undef(initial.type)) for initial in self.loop.rest]
        for cell, initial in zip(cells, self.loop.rest, strict=True):
            builder.set(cell, initial)
        slots, slot_bytes = read(builder, PTR, job, Job.SLOTS), read(builder, I64, job, Job.SLOT_BYTES)
        blocks = builder.loop(read(builder, I64, job, Job.BLOCKS))
        blocks.is_cold = True
        with builder.inside(blocks.body):
            slot = builder.offset(slots, builder.mul(blocks.loop_index, slot_bytes))
            with builder.inside(
                builder.branch(builder.compare("ne", read(builder, I64, slot, Slot.ITERATIONS), 0)).body
            ):
                for cell, operator, word in zip(cells, self.operators, places, strict=True):
                    part = read(builder, cell.initial.type, slot, word)
                    builder.set(cell, combine(builder, operator, builder.get(cell), part))
        return [builder.get(cell) for cell in cells]


def _is_indirect(address: Value, own: set[Value]) -> bool:
    """Whether it depends on data that the loop reads."""
    return any(value in own and definition(value, "load", "tape.load") for value in sources(address, within=own))

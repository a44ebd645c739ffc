"""Turns trees back into graphs, and tape operations into calls of `runtime`.

The root opens the tape, if anything uses one, and closes it on every way out. A callee takes the tape as its first
parameter, and returns a status ahead of its results. A split root leaves its tape open, stores it through its last
parameter, and gets a companion `NAME.reverse(unused, error, tape)`.
"""

from collections.abc import Callable

from ..analysis.alias_classes import AliasClasses
from ..analysis.cfg import components, on_cycles, reverse_postorder
from ..analysis.views import describes_array, is_overrun
from ..interface import OUT_OF_BOUNDS, OUT_OF_MEMORY, OUT_OF_STACK
from ..ir.builder import Builder
from ..ir.operations import LOOPS
from ..ir.ops import Block, Function, Graph, Op, Region, Var
from ..ir.rewrite import Rewriter
from ..ir.types import BOOL, I8, I32, I64, PTR, Type, struct
from ..ir.values import NULL, Const, Value, const, i64, integer_of, symbol, undef, zero
from ..program import Program
from ..runtime.layout import Tape
from .hints import IN_INDEPENDENT_LOOP, UNLIKELY, Hints
from .instructions import Instructions
from .references import HeldReferences
from .shortage import Site

_NEED_TAPE = ("tape.", "shadow.", "invoke")
_MOST_RECORDS = 1 << 44  # more than any memory holds, yet too few to overflow a size


def lower(program: Program) -> None:
    """Replaces the root's graph in the module, and adds those of the other functions."""
    module = program.module
    aliases = AliasClasses(program.walk())
    instructions = Instructions(module, aliases, program.request.fast_math)
    hints = Hints()
    del module.graphs[program.root.name]
    module.graphs.update({tail.name: tail for function in program.functions for tail in _tails(function)})
    for graph in module.graphs.values():
        graph.attributes = graph.attributes.replace("noinline", "")
        with Rewriter(graph) as rewriter:
            for op in graph.walk():
                rewriter.erase(op)
                if not describes_array(op):
                    instructions.emit(op, rewriter.before(op))
    # Finding the stack's bounds is slow, so only recursion checks them. An outer derivative adds its own check.
    recursive = set() if program.request.traceable else _recursive(program)
    for function in program.functions:
        graph = Lowering(program, instructions, hints, function).run(checks_stack=function.name in recursive)
        module.graphs[graph.name] = graph
    if program.request.split:
        graph = Lowering(program, instructions, hints, program.root).reverse_entry()
        module.graphs[graph.name] = graph
    module.metadata = [*hints.metadata(), *aliases.metadata()]
    module.declarations = {name: d for name, d in module.declarations.items() if not name.startswith("irad.")}
    program.is_lowered = True


def _tails(function: Function) -> list[Graph]:
    exits = [op for op in function.body.walk() if op.opcode == "exit" and not is_overrun(op)]
    return list(dict.fromkeys(op.error_path for op in exits))


def _recursive(program: Program) -> set[str]:
    callees = {f.name: [op.invoked.name for op in f.body.walk() if op.opcode == "invoke"] for f in program.functions}
    successors = callees.__getitem__
    return on_cycles(components(reverse_postorder(callees, successors), successors), successors)


def _name(function: Function) -> str:
    return function.name + ".taped"


def _result_type(values: list[Value] | list[Var]) -> Type:
    return struct((I32, *(value.type for value in values)), False)


class Lowering:
    def __init__(self, program: Program, instructions: Instructions, hints: Hints, function: Function) -> None:
        self.program = program
        self.instructions = instructions
        self.hints = hints
        self.function = function
        self.is_root = function is program.root
        self.blocks = [Block()]
        self.builder = Builder(self.blocks[0].ops)
        self.tape = Var(PTR)
        self.outermost: Op | None = None  # the loop to name if memory runs out
        self.sites: dict[Op, Value] = {}
        self.status = Op("phi", [], [I32], predecessors=[])  # of each way out
        self.leave = Block([self.status])
        self.held: HeldReferences | None = None

    def run(self, checks_stack: bool = False) -> Graph:
        if HeldReferences.are_in(self.function):
            self.held = HeldReferences(self.program, self.instructions, self.builder)
            for tail in _tails(self.function):
                self.held.lend_to(tail)
        return self._root() if self.is_root else self._callee(checks_stack)

    def _callee(self, checks_stack: bool) -> Graph:
        body = self.function.body
        if checks_stack:
            self._check_stack()
        self._region(body)
        self._return(const(I32, 0), body.yields)
        if self.status.args:
            self._start_leaving()
            self._return(self.status.result, [undef(value.type) for value in body.yields])
        params = [self.tape, *body.params]
        attributes = "noinline" if self.function.is_kept_apart else ""
        return Graph(_name(self.function), _result_type(body.yields), params, self.blocks, "internal", attributes)

    def _check_stack(self) -> None:
        """The runtime is asked only outside the bounds that it found last, which may be another thread's."""
        builder = self.builder
        here = builder.value("ptrtoint", [builder.alloca(I8, 1)], I64)
        room = builder.sub(here, builder.load(I64, self._field(Tape.STACK_FLOOR)))
        inside = self._rarely(builder.compare("uge", room, builder.load(I64, self._field(Tape.STACK_DEPTH))))
        enough = self._rarely(self._call("irad_stack_is_low", [self.tape, here], BOOL))
        self._leave(const(I32, OUT_OF_STACK))
        self._start(enough)
        self._jump(inside)
        self._start(inside)

    def _root(self) -> Graph:
        builder = self.builder
        body = self.function.body
        request = self.program.request
        has_tape = request.split or any(op.opcode.startswith(_NEED_TAPE) for op in body.walk())
        if has_tape:
            self.instructions.call(Builder([]), request.runtime.release, [NULL])  # only to declare it
            self.tape = self._call("irad_tape_open", [symbol(request.runtime.release)], PTR)
            self._require_memory(self.tape)
            builder.store(body.params[request.runtime.error_parameter], self._field(Tape.ERROR))
        self._region(body)
        if request.split:
            status, frame = body.yields
            is_empty = builder.compare("eq", frame, NULL)
            builder.store(builder.select(is_empty, self.tape, frame), self._field(Tape.FRAME))
            builder.store(self.tape, body.params[-1])
            builder.op("ret", [status])
        else:
            self._leave(body.yields[0])
        self._start_leaving()
        if has_tape:
            self.instructions.call(builder, "irad_tape_close", [self.tape])
        builder.op("ret", self.status.results)
        return Graph(self.function.name, I32, body.params, self.blocks)

    def reverse_entry(self) -> Graph:
        builder = self.builder
        error = Var(PTR)
        name = self.function.name + ".reverse"
        builder.store(error, self._field(Tape.ERROR))
        frame = builder.load(PTR, self._field(Tape.FRAME))
        returned = builder.call(name + ".taped", [self.tape, frame], _result_type([])).result
        builder.op("ret", [builder.value("extractvalue", [returned], I32, path=(0,))])
        return Graph(name, I32, [Var(PTR), error, self.tape], self.blocks)

    def _field(self, field: Tape) -> Var:
        return self.builder.value("getelementptr", [self.tape, i64(field.offset)], element=I8)

    def _check(self, status: Value) -> None:
        usual = self._rarely(self.builder.compare("ne", status, 0))
        self._leave(status)
        self._start(usual)

    def _return(self, status: Value, values: list[Value]) -> None:
        result: Value = undef(_result_type(values))
        for position, value in enumerate([status, *values]):
            result = self.builder.value("insertvalue", [result, value], path=(position,))
        self.builder.op("ret", [result])

    def _start(self, block: Block) -> None:
        self.blocks.append(block)
        self.builder.ops = block.ops

    def _jump(self, target: Block) -> Block:
        self.builder.op("br", targets=[target])
        return self.blocks[-1]

    def _leave(self, status: Value) -> None:
        self.status.args.append(status)
        self.status.predecessors.append(self._jump(self.leave))

    def _start_leaving(self) -> None:
        self._start(self.leave)
        if self.held:
            usual = self._rarely(self.builder.compare("eq", self.status.result, OUT_OF_BOUNDS))
            self.held.drop_all(self.builder)
            self._jump(usual)
            self._start(usual)

    def _rarely(self, condition: Value) -> Block:
        """Starts the block that runs if `condition` holds, and returns the other."""
        rare, usual = Block(), Block()
        self.builder.op("br", [condition], targets=[rare, usual], flags=UNLIKELY)
        self._start(rare)
        return usual

    def _require_memory(self, pointer: Value) -> None:
        usual = self._rarely(self.builder.compare("eq", pointer, zero(pointer.type)))
        if (loop := self.outermost) and loop not in self.sites:
            self.sites[loop] = Site(loop.location).address(self.program.module)
        self.instructions.call(self.builder, "irad_note_shortage", [self.tape, self.sites[loop] if loop else NULL])
        self._leave(const(I32, OUT_OF_MEMORY))
        self._start(usual)

    def _call(self, name: str, args: list[Value], type: Type) -> Var:
        return self.instructions.call(self.builder, name, args, type).result

    def _phi(self, result: Var, edges: list[tuple[Value, Block]]) -> Op:
        phi = self.builder.op("phi", [value for value, _ in edges], predecessors=[block for _, block in edges])
        phi.results = [result]
        return phi

    def _region(self, region: Region) -> None:
        outer = self.outermost
        for op in region.ops:
            self.outermost = outer or (op if op.opcode in LOOPS or op.is_frame else None)
            if op.opcode in _CASES:
                _CASES[op.opcode](self, op)
            elif op.opcode == "alloca" and isinstance(op.count, Const):
                self.blocks[0].ops.insert(0, op)
            else:
                self.instructions.emit(op, self.builder)
            if self.held:
                self.held.note(op, self.builder)
        self.outermost = outer

    def _exit(self, op: Op) -> None:
        builder = self.builder
        inputs = op.rest
        usual = self._rarely(op.condition)
        if is_overrun(op):
            builder.store(inputs[0], self._error())
            self._leave(const(I32, OUT_OF_BOUNDS))
        else:
            inputs += [self.held.address] if self.held else []
            self._leave(builder.call(op.error_path.name, inputs, I32).result)
        self._start(usual)

    def _error(self) -> Value:
        """The root may have no tape."""
        if self.is_root:
            return self.function.body.params[self.program.request.runtime.error_parameter]
        return self.builder.load(PTR, self._field(Tape.ERROR))

    def _branch(self, op: Op) -> None:
        arms = [Block(), Block()]
        join = Block()
        ends = []
        self.builder.op("br", [op.condition], targets=arms, flags=UNLIKELY if op.is_cold else "")
        for region, arm in zip(op.regions, arms, strict=True):
            self._start(arm)
            self._region(region)
            ends.append(self._jump(join))
        self._start(join)
        for result, *values in zip(op.results, *(region.yields for region in op.regions), strict=True):
            self._phi(result, list(zip(values, ends, strict=True)))

    def _loop(self, op: Op) -> None:
        builder = self.builder
        body = op.body
        header, after = Block(), Block()
        before = self._jump(header)
        self._start(header)
        phis = [self._phi(p, [(v, before)]) for p, v in zip(body.params, [i64(0), *op.rest], strict=True)]
        self._region(body)
        if op.is_independent:
            for block in self.blocks[self.blocks.index(header) :]:
                for access in (each for each in block.ops if each.opcode in ("load", "store")):
                    access.flags += IN_INDEPENDENT_LOOP
        following = [builder.add(op.loop_index, 1, "nuw nsw"), *body.yields[1:]]
        again = builder.compare("ne", following[0], op.count) if op.opcode == "for" else body.yields[0]
        builder.op("br", [again], targets=[header, after], flags=self.hints.of_loop(op))
        latch = self.blocks[-1]
        self._start(after)
        for phi, value, final in zip(phis, following, op.results, strict=True):
            phi.args.append(value)
            phi.predecessors.append(latch)
            self._phi(final, [(value, latch)])

    def _invoke(self, op: Op) -> None:
        builder = self.builder
        returned = builder.call(_name(op.invoked), [self.tape, *op.args], _result_type(op.results)).result
        self._check(builder.value("extractvalue", [returned], I32, path=(0,)))
        for position, result in enumerate(op.results, 1):
            builder.op("extractvalue", [returned], path=(position,)).results = [result]

    def _reserve(self, op: Op) -> None:
        builder = self.builder
        count = op.count
        if not 0 <= (integer_of(count) or -1) < _MOST_RECORDS:
            count = self._call("llvm.umin.i64", [count, i64(_MOST_RECORDS)], I64)
        size = builder.value("and", [builder.add(builder.mul(count, op.record_bytes), 7), i64(-8)])
        cursor = builder.load(PTR, self.tape)
        end = builder.load(PTR, self._field(Tape.END))
        here = self.blocks[-1]
        usual = self._rarely(builder.compare("ugt", builder.value("getelementptr", [cursor, size], element=I8), end))
        fresh = self._call("irad_tape_grow", [self.tape, size], PTR)
        self._require_memory(fresh)
        grown = self._jump(usual)
        self._start(usual)
        self._phi(op.result, [(cursor, here), (fresh, grown)])
        builder.store(builder.value("getelementptr", [op.result, size], element=I8), self.tape)

    def _load_error(self, op: Op) -> None:
        self.builder.op("load", [self._field(Tape.ERROR)]).results = op.results

    def _load_hope(self, op: Op) -> None:
        word = self.builder.load(I64, self._field(Tape.IS_HOPEFUL))
        self.builder.op("trunc", [word]).results = op.results

    def _call_routine(self, op: Op) -> None:
        self.instructions.call(
            self.builder, op.routine, [self.tape, *op.arguments], op.result.type
        ).results = op.results
        if op.is_fallible:
            self._require_memory(op.result)

    def _tell_runtime(self, op: Op) -> None:
        self.instructions.call(self.builder, _routine_of(op), [self.tape, *op.args])

    def _ask_runtime(self, op: Op) -> None:
        """For the routines that answer null if memory ran out."""
        name = _routine_of(op)
        args = op.args
        if op.opcode == "shadow.block":
            name = "irad_shadow_allocate"
            args = [self.tape, op.size, i64(0)]
        elif op.opcode == "shadow.allocate":
            own_references = 2 if op.is_kept else 1  # with so few left, only the tape still holds the allocation
            args = [op.handle, op.size, i64(own_references if op.is_pooled else 0)]
        call = self.instructions.call(self.builder, name, [self.tape, *args], PTR)
        call.results = op.results or call.results
        self._require_memory(call.result)


def _routine_of(op: Op) -> str:
    return "irad_" + op.opcode.replace(".", "_")


_TOLD = "shadow.clear shadow.unresize shadow.reresize tape.rewind tape.forget"
_ASKED = "shadow.allocate shadow.block shadow.tangent shadow.scratch shadow.resize"
_ASKED += " tape.keep tape.mark tape.launch tape.fill_with"
_CASES: dict[str, Callable[[Lowering, Op], None]] = {
    "if": Lowering._branch,
    "for": Lowering._loop,
    "while": Lowering._loop,
    "exit": Lowering._exit,
    "check": lambda lowering, op: lowering._check(op.status),
    "invoke": Lowering._invoke,
    "tape.error": Lowering._load_error,
    "tape.is_hopeful": Lowering._load_hope,
    "tape.call": Lowering._call_routine,
    "tape.reserve": Lowering._reserve,
    **dict.fromkeys(_TOLD.split(), Lowering._tell_runtime),
    **dict.fromkeys(_ASKED.split(), Lowering._ask_runtime),
}

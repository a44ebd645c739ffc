"""Turns trees back into graphs, and tape operations into calls of `runtime.ll`.

The root opens the tape, if anything uses one, and closes it on every way out. A callee takes the tape as its first
parameter, and returns a flag ahead of its results that says whether memory ran out.
"""

from ..analysis.alias_classes import AliasClasses
from ..interface import OUT_OF_MEMORY
from ..ir.builder import Builder
from ..ir.ops import LOOPS, Block, Function, Graph, Op, Region
from ..ir.types import BOOL, I8, I32, I64, PTR, Type, struct
from ..ir.values import FALSE, NULL, TRUE, Const, Value, Var, const, i64, integer_of, symbol, undef
from ..program import Program
from .instructions import Instructions

_UNLIKELY = ", !prof !0"
_METADATA = ['!0 = !{!"branch_weights", i32 1, i32 100000}']
_TAPE_END = 8  # the tape's state begins with its cursor and the end of its chunk
_MOST_RECORDS = 1 << 44  # more than any memory holds, yet too few to overflow a size


def lower(program: Program) -> None:
    """Replaces the root's graph in the module, and adds those of the other functions."""
    module, aliases = program.module, AliasClasses(program.walk())
    instructions = Instructions(module, aliases, program.request.fast_math)
    del module.graphs[program.root.name]
    module.graphs.update({op.payload.name: op.payload for op in program.walk() if op.opcode == "exit"})
    for graph in module.graphs.values():
        for block in graph.blocks:
            ops, block.ops = block.ops, []
            for op in ops:
                instructions.emit(op, Builder(block.ops))
    for function in program.functions:
        graph = _Lowering(program, instructions, function).run()
        module.graphs[graph.name] = graph
    module.metadata = [*_METADATA, *aliases.metadata()]
    module.declarations = {name: d for name, d in module.declarations.items() if not name.startswith("irad.")}


def _name(function: Function) -> str:
    return function.name + ".taped"


def _result_type(values: list[Value] | list[Var]) -> Type:
    return struct((BOOL, *(value.type for value in values)), False)


class _Lowering:
    def __init__(self, program: Program, instructions: Instructions, function: Function) -> None:
        self.program, self.instructions, self.function = program, instructions, function
        self.is_root = function is program.root
        self.blocks = [Block()]
        self.builder = Builder(self.blocks[0].ops)
        self.tape: Value = Var(PTR)
        self.leave = Block([Op("phi", [], [I32], payload=[])])

    def run(self) -> Graph:
        body = self.function.body
        if not self.is_root:
            assert isinstance(self.tape, Var)
            self._region(body)
            self._return(FALSE, body.yields)
            if self.leave.ops[0].args:
                self._start(self.leave)
                self._return(TRUE, [undef(value.type) for value in body.yields])
            params = [self.tape, *body.params]
            return Graph(_name(self.function), _result_type(body.yields), params, self.blocks, "internal")
        has_tape = any(op.opcode.startswith(("tape.", "shadow.")) or op.opcode == "invoke" for op in body.walk())
        if has_tape:
            self.tape = self._call("irad_tape_open", [symbol(self.program.request.release)], PTR)
            self.instructions.call(Builder([]), self.program.request.release, [NULL])
            self._require_memory(self.tape)
        self._region(body)
        self._leave(body.yields[0])
        self._start(self.leave)
        if has_tape:
            self.instructions.call(self.builder, "irad_tape_close", [self.tape])
        self.builder.op("ret", self.leave.ops[0].results)
        return Graph(self.function.name, I32, body.params, self.blocks)

    def _return(self, failed: Value, values: list[Value]) -> None:
        result: Value = undef(_result_type(values))
        for position, value in enumerate([failed, *values]):
            result = self.builder.value("insertvalue", [result, value], payload=(position,))
        self.builder.op("ret", [result])

    def _start(self, block: Block) -> None:
        self.blocks.append(block)
        self.builder.ops = block.ops

    def _jump(self, target: Block) -> Block:
        self.builder.op("br", payload=[target])
        return self.blocks[-1]

    def _leave(self, status: Value) -> None:
        self.leave.ops[0].args.append(status)
        self.leave.ops[0].payload.append(self._jump(self.leave))

    def _rarely(self, condition: Value) -> Block:
        """Starts the block that runs if `condition` holds, and returns the other."""
        rare, usual = Block(), Block()
        self.builder.op("br", [condition], payload=[rare, usual], flags=_UNLIKELY)
        self._start(rare)
        return usual

    def _give_up_if(self, condition: Value) -> None:
        usual = self._rarely(condition)
        self._leave(const(I32, OUT_OF_MEMORY))
        self._start(usual)

    def _require_memory(self, pointer: Value) -> None:
        self._give_up_if(self.builder.compare("eq", pointer, NULL))

    def _call(self, name: str, args: list[Value], type: Type) -> Var:
        return self.instructions.call(self.builder, name, args, type).result

    def _phi(self, result: Var, edges: list[tuple[Value, Block]]) -> Op:
        phi = self.builder.op("phi", [value for value, _ in edges], payload=[block for _, block in edges])
        phi.results = [result]
        return phi

    def _region(self, region: Region) -> None:
        for op in region.ops:
            if op.opcode == "if":
                self._branch(op)
            elif op.opcode in LOOPS:
                self._loop(op)
            elif op.opcode == "exit":
                usual = self._rarely(op.args[0])
                self._leave(self.builder.call(op.payload.name, op.args[1:], I32).result)
                self._start(usual)
            elif op.opcode == "invoke":
                self._invoke(op)
            elif op.opcode == "tape.reserve":
                self._reserve(op)
            elif op.opcode == "tape.keep" or op.opcode.startswith("shadow."):
                self._runtime(op)
            elif op.opcode == "alloca" and isinstance(op.args[0], Const):
                self.blocks[0].ops.insert(0, op)
            else:
                self.instructions.emit(op, self.builder)

    def _branch(self, op: Op) -> None:
        arms, join, ends = [Block(), Block()], Block(), []
        self.builder.op("br", op.args, payload=arms)
        for region, arm in zip(op.regions, arms, strict=True):
            self._start(arm)
            self._region(region)
            ends.append(self._jump(join))
        self._start(join)
        for result, *values in zip(op.results, *(region.yields for region in op.regions), strict=True):
            self._phi(result, list(zip(values, ends, strict=True)))

    def _loop(self, op: Op) -> None:
        builder, body, header, after = self.builder, op.body, Block(), Block()
        before = self._jump(header)
        self._start(header)
        phis = [self._phi(p, [(v, before)]) for p, v in zip(body.params, [i64(0), *op.args[1:]], strict=True)]
        self._region(body)
        following = [builder.add(body.params[0], 1, "nuw nsw"), *body.yields[1:]]
        again = builder.compare("ne", following[0], op.args[0]) if op.opcode == "for" else body.yields[0]
        builder.op("br", [again], payload=[header, after])
        latch = self.blocks[-1]
        self._start(after)
        for phi, value, final in zip(phis, following, op.results, strict=True):
            phi.args.append(value)
            phi.payload.append(latch)
            self._phi(final, [(value, latch)])

    def _invoke(self, op: Op) -> None:
        builder = self.builder
        returned = builder.call(_name(op.payload), [self.tape, *op.args], _result_type(op.results)).result
        self._give_up_if(builder.value("extractvalue", [returned], BOOL, payload=(0,)))
        for position, result in enumerate(op.results, 1):
            builder.op("extractvalue", [returned], payload=(position,)).results = [result]

    def _reserve(self, op: Op) -> None:
        builder, count = self.builder, op.args[0]
        if not 0 <= (integer_of(count) or -1) < _MOST_RECORDS:
            count = self._call("llvm.umin.i64", [count, i64(_MOST_RECORDS)], I64)
        size = builder.value("and", [builder.add(builder.mul(count, op.scale), 7), i64(-8)])
        cursor = builder.load(PTR, self.tape)
        end = builder.load(PTR, builder.value("getelementptr", [self.tape, i64(_TAPE_END)], payload=I8))
        here = self.blocks[-1]
        usual = self._rarely(builder.compare("ugt", builder.value("getelementptr", [cursor, size], payload=I8), end))
        fresh = self._call("irad_tape_grow", [self.tape, size], PTR)
        self._require_memory(fresh)
        grown = self._jump(usual)
        self._start(usual)
        self._phi(op.result, [(cursor, here), (fresh, grown)])
        builder.store(builder.value("getelementptr", [op.result, size], payload=I8), self.tape)

    def _runtime(self, op: Op) -> None:
        name, args = "irad_" + op.opcode.replace(".", "_"), [self.tape, *op.args]
        if op.opcode == "shadow.allocate":  # the reference count at which only the tape still holds the allocation
            args.append(i64(1 + op.scale if op.name == "pooled" else 0))
        if op.opcode in ("shadow.clear", "shadow.unresize"):
            self.instructions.call(self.builder, name, args)
            return
        call = self.instructions.call(self.builder, name, args, PTR)
        call.results = op.results or call.results
        self._require_memory(call.result)

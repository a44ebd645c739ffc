"""Rewrites device code to run on the host, one fiber to a thread, with a check ahead of every memory access.

Each thread has a record of 64-bit words, laid out as `Field` says. For anything that involves other threads it writes
a request there, and switches to the scheduler. The runtime that the result is linked with provides:

    ptr  emulator.thread                              points to the running thread's record
    i64  emulator.request(i64 site, i64, i64, i64, i64)
    void emulator.access(i64 site, ptr, i64 bytes, i64 use, i64 bits)
    void emulator.aligned(i64 site, ptr, i64 alignment)
    void emulator.within(i64 site, ptr, i64 bytes, ptr array, i64 bytes)
    double emulator.from_half(i64 bits), and i64 emulator.to_half(double)
"""

from dataclasses import dataclass, replace
from enum import IntEnum

from ..ir.builder import Builder
from ..ir.ops import Graph, Location, Module, Op
from ..ir.printer import print_module
from ..ir.rewrite import Rewriter, clone_graph
from ..ir.types import F16, F64, I64, PTR, integer
from ..ir.values import Value, i64, integer_of, symbol
from .emit import FENCE, REGISTER, calls
from .externals import TRAP
from .interface import PRINT

REGISTERS = (
    *(f"{kind}.{axis}" for kind in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"),
    *("laneid", "warpsize", "lanemask.lt"),
)
OPERANDS = 4
MISALIGNED = "misaligned"


class Field(IntEnum):
    SITE = 0  # of the request; 0 when the thread has ended
    OPERANDS = 1
    REPLY = 5
    CONTEXT = 6
    NUMBER = 7  # in the block
    STACK = 8  # its lowest address, then its end
    REGISTERS = 10
    COUNT = 25


class Use(IntEnum):
    READ = 0
    WRITE = 1
    ATOMIC = 2


@dataclass(frozen=True)
class EmulatedSite:
    """A request or an access. The first has the name of its intrinsic, and the second none."""

    name: str
    location: Location | None
    use: Use | None = None


def instrument(module: Module, sites: list[EmulatedSite]) -> str:
    """The module's text. It appends to `sites`, and numbers each by its place there."""
    graphs = {name: clone_graph(graph) for name, graph in module.graphs.items()}
    for graph in graphs.values():
        _Instrumenter(graph, sites).run()
    declarations = {name: d for name, d in module.declarations.items() if not name.startswith(("llvm.nvvm.", PRINT))}
    header = [line for line in module.header if not line.startswith("target ")]
    return print_module(replace(module, header=header, graphs=graphs, declarations=declarations)) + _RUNTIME


_RUNTIME = """
@emulator.thread = external global ptr
declare i64 @emulator.request(i64, i64, i64, i64, i64)
declare void @emulator.access(i64, ptr, i64, i64, i64)
declare double @emulator.from_half(i64)
declare i64 @emulator.to_half(double)
declare void @emulator.aligned(i64, ptr, i64)
declare void @emulator.within(i64, ptr, i64, ptr, i64)
"""


class _Instrumenter:
    def __init__(self, graph: Graph, sites: list[EmulatedSite]) -> None:
        self.graph = graph
        self.sites = sites
        self.builder = Builder([])
        self.definitions: dict[Value, Op] = {r: op for op in graph.walk() for r in op.results}

    def run(self) -> None:
        with Rewriter(self.graph) as rewriter:
            for op in self.graph.walk():
                self.builder = rewriter.before(op)
                if calls(op, REGISTER):
                    self._define(op, self._register((op.callee or "").removeprefix(REGISTER)))
                elif calls(op, FENCE, "llvm.nvvm.nanosleep"):
                    self._request(op, [])
                elif calls(op, "llvm.nvvm.", PRINT, TRAP):
                    self._request(op, op.arguments)
                elif op.opcode in ("fpext", "fptrunc") and F16 in (op.value.type, op.result.type):
                    self._convert(op)
                else:
                    self._check(op)
                    continue
                rewriter.erase(op)

    def _site(self, name: str, use: Use | None = None) -> Value:
        self.sites.append(EmulatedSite(name, self.builder.location, use))
        return i64(len(self.sites) - 1)

    def _define(self, op: Op, word: Value) -> None:
        if op.results:
            self.builder.op("bitcast", [self.builder.resize(word, op.result.type)]).results = op.results

    def _register(self, name: str) -> Value:
        record = self.builder.load(PTR, symbol("emulator.thread"))
        place = i64(Field.REGISTERS + REGISTERS.index(name))
        return self.builder.load(I64, self.builder.value("getelementptr", [record, place], element=I64))

    def _word(self, value: Value) -> Value:
        if value.type.is_pointer:
            return self.builder.value("ptrtoint", [value], I64)
        if value.type.is_float:
            value = self.builder.value("bitcast", [value], integer(value.type.bits))
        return self.builder.resize(value, I64, signed=False) if value.type.is_int else i64(0)

    def _convert(self, op: Op) -> None:
        builder = self.builder
        if op.opcode == "fpext":
            self._define(op, builder.call("emulator.from_half", [self._word(op.value)], F64).result)
        else:
            bits = builder.call("emulator.to_half", [builder.resize(op.value, F64)], I64).result
            builder.op("bitcast", [builder.resize(bits, integer(F16.bits))]).results = op.results

    def _request(self, op: Op, operands: list[Value]) -> None:
        words = [*map(self._word, operands), *[i64(0)] * OPERANDS][:OPERANDS]
        self._define(op, self.builder.call("emulator.request", [self._site(op.callee or ""), *words], I64).result)

    def _check(self, op: Op) -> None:
        if op.opcode in ("load", "store", "atomicrmw", "cmpxchg") and op.alignment > 1 and op.address.type is PTR:
            self.builder.call("emulator.aligned", [self._site(MISALIGNED), op.address, i64(op.alignment)])
        if op.opcode == "load":
            self._access(op.address, i64(op.result.type.size), Use.ATOMIC if "atomic" in op.modifiers else Use.READ)
        elif op.opcode == "store":
            value, address = op.args
            self._access(address, i64(value.type.size), Use.ATOMIC if "atomic" in op.modifiers else Use.WRITE, value)
        elif op.opcode in ("atomicrmw", "cmpxchg"):
            self._access(op.address, i64(op.value.type.size), Use.ATOMIC)
        elif calls(op, "llvm.memset", "llvm.memcpy", "llvm.memmove"):
            target, source, size, *_ = op.arguments
            self._access(target, self._word(size), Use.WRITE)
            if source.type.is_pointer:
                self._access(source, self._word(size), Use.READ)

    def _access(self, pointer: Value, size: Value, use: Use, stored: Value | None = None) -> None:
        builder, site, origin = self.builder, self._site("", use), self.definitions.get(pointer)
        while origin and origin.opcode in ("getelementptr", "bitcast"):
            origin = self.definitions.get(origin.value if origin.opcode == "bitcast" else origin.base)
        if pointer.type is not PTR:
            pointer = builder.value("addrspacecast", [pointer], PTR)
        if origin and origin.opcode == "alloca" and (count := integer_of(origin.count)):
            builder.call("emulator.within", [site, pointer, size, origin.result, i64(count * origin.element.size)])
        else:
            builder.call("emulator.access", [site, pointer, size, i64(use), self._word(stored or i64(0))])

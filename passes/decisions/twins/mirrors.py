"""A twin is a second array beside one that a probe follows, made, counted and freed along with that.

Twins are ordinary allocations, so checkpoints, threads and outer derivatives need not know of them.
"""

from ...analysis.effects import counts_references, touched
from ...analysis.overwrites import base_of
from ...calculus.formula import Term, where
from ...interface import Effect
from ...ir.builder import Builder
from ...ir.memory import Memory, Origin
from ...ir.ops import Declaration, Op, Region, Var, definition
from ...ir.rewrite import Rewriter
from ...ir.types import F64, PTR
from ...ir.values import NULL, Value, i64
from ...program import Program
from ..refusals import OUT_OF_ROOM, refuse_if
from ..speculation import Speculation
from ..suspects.dependences import DERIVED, defined_by
from ..terms import stopped

_ODD = 0x9E3779B97F4A7C15


def seed_for(builder: Builder, value: Value, salt: Value, unit: Term | None = None) -> Value:
    """A perturbation as large as `value`, or as `unit` if that is zero, which varies erratically with `salt`."""
    mixed = builder.mul(salt, _ODD)
    mixed = builder.mul(builder.value("xor", [mixed, builder.value("lshr", [mixed, i64(29)])]), _ODD)
    bits = builder.value("or", [builder.value("lshr", [mixed, i64(12)]), i64(0x3FE << 52)])  # from 1/2 to 1
    factor = builder.resize(builder.value("bitcast", [bits], F64), value.type)
    size = Term(stopped(builder, value), builder)
    return (where(size.differs(0), size, 1 if unit is None else unit) * Term(factor, builder)).value


def allocate(program: Program, builder: Builder, size: Value) -> Value:
    """A new handle."""
    allocator = program.request.runtime.allocator
    program.module.declarations.setdefault(allocator, Declaration(f"declare ptr @{allocator}(i64)"))
    handle = builder.call(allocator, [size], PTR).result
    refuse_if(program, Term(builder.compare("eq", handle, NULL), builder), OUT_OF_ROOM, builder.location)
    return handle


class Twins:
    """Those of `memories`, to which the pointers in `demanded` lead."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.memories: set[Memory] = set()
        self.demanded: set[Value] = set()
        self.pointers: dict[Value, Value] = {}

    def __contains__(self, access: Op) -> bool:
        return not self.memories.isdisjoint(touched(access))

    def of(self, pointer: Value) -> Value:
        return self.pointers.get(pointer, NULL)

    def stores_itself(self, store: Op) -> bool:
        """As opposed to leaving that to the twin of the call of which `store` is only a note."""
        return not store.is_noted

    def finish(self) -> None:
        """After all has been mirrored."""

    def mirror(self, op: Op, rewriter: Rewriter) -> None:
        """Writes what `op` does to pointers and their references again, for their twins."""
        counted = self._counted_by(op)
        if counted and all(pointer in self.pointers for pointer in counted):
            rewriter.after(op).call(op.callee or self.program.request.runtime.release, [*map(self.of, counted)])
        elif not op.results or op.result not in self.demanded:
            return
        elif op.opcode in (*DERIVED, "select", "freeze", "alloca"):
            twin = op.copy([self.of(arg) if arg.type.is_pointer else arg for arg in op.args])
            rewriter.after(op).ops.append(twin)
            self.pointers[op.result] = twin.result
        elif self._is_made(op):
            builder = rewriter.after(op)
            builder.ops.append(twin := op.copy([self.pointers.get(arg, arg) for arg in op.args]))
            with builder.inside(builder.branch(builder.compare("eq", twin.result, NULL)).body):
                self._refuse_for_room(builder, builder.compare("ne", op.result, NULL))  # else the program raises
            self.pointers[op.result] = twin.result

    def _counted_by(self, op: Op) -> list[Value]:
        """The handle to which `op` adds a reference, or what it gives up."""
        is_bookkeeping = op.callee in self.program.request.runtime.bookkeeping and not op.results
        is_counting = counts_references(op, self.program) or is_bookkeeping
        return op.arguments if is_counting and all(arg.type.is_pointer for arg in op.arguments) else []

    def _is_made(self, op: Op) -> bool:
        return op.callee in self.program.request.runtime.plain_allocators

    def _refuse_for_room(self, builder: Builder, condition: Value) -> None:
        refuse_if(self.program, Term(condition, builder), OUT_OF_ROOM, builder.location)


class Temporaries(Twins):
    """Those of the arrays that a copied piece of code makes and frees itself."""

    def __init__(self, region: Region, program: Program) -> None:
        super().__init__(program)
        ops = region.walk()
        self.memories = {memory for op in ops for memory in touched(op) if memory.origin is Origin.HEAP}
        self.memories &= {memory for op in ops if op.opcode in ("store", "fill") for memory in touched(op)}
        self.demanded = {value for value in defined_by(ops) if value.type.is_pointer} if self.memories else set()
        self.demanded -= {op.result for op in ops if op.opcode in DERIVED and not self._may_be_made(op.base)}

    def _may_be_made(self, pointer: Value) -> bool:
        base = base_of(pointer)
        return base in self.demanded and definition(base, "load") is None

    @staticmethod
    def suffice(speculation: Speculation) -> bool:
        """Whether its calls only make arrays and compute what has no derivative, as BLAS does for a traced product."""
        program = speculation.program
        for op in speculation.calls:
            external = program.external(op)
            is_inert = external is not None and external.effect is Effect.INERT
            if not is_inert and op.callee not in program.request.runtime.plain_allocators:
                return False
        accesses = [touched(op) for op in speculation.inside if touched(op) & speculation.own]
        stores = [op for op in speculation.inside if op.opcode == "store" and isinstance(op.value, Var)]
        return all(each <= speculation.own for each in accesses) and not any(op.value.type.is_pointer for op in stores)

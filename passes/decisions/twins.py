"""Memory for a probe: a second array beside each one that it follows, made, counted and freed along with that.

Twins are ordinary allocations, so checkpoints, threads and outer derivatives need not know of them. An array has none
if its address passes through memory, as in a list of arrays, or if a rule writes it.
"""

from collections.abc import Hashable, Iterable

from ..analysis.cfg import reverse_postorder
from ..analysis.effects import counts_references, touched
from ..analysis.flow import moves
from ..analysis.overwrites import base_of
from ..analysis.views import span_of
from ..calculus.formula import Term, call, where
from ..interface import Effect, Role
from ..ir.builder import Builder
from ..ir.memory import Memory, Origin
from ..ir.ops import Declaration, Op, Region, Var, definition
from ..ir.rewrite import Rewriter
from ..ir.types import F64, I8, I64, PTR, Type
from ..ir.values import NULL, Const, Value, const, i64, zero
from ..program import Program
from .refusals import OUT_OF_ROOM, refuse_if
from .speculation import Speculation
from .suspects.dependences import Dependences, defined_by
from .terms import stopped

_DERIVED = ("offset", "data", "pun", "field")
_ODD = 0x9E3779B97F4A7C15


def seed_for(builder: Builder, value: Value, salt: Value, unit: Term | None = None) -> Value:
    """A perturbation as large as `value`, or as `unit` if that is zero, which varies erratically with `salt`."""
    mixed = builder.mul(salt, _ODD)
    mixed = builder.mul(builder.value("xor", [mixed, builder.value("lshr", [mixed, i64(29)])]), _ODD)
    bits = builder.value("or", [builder.value("lshr", [mixed, i64(12)]), i64(0x3FE << 52)])  # from 1/2 to 1
    factor = builder.resize(builder.value("bitcast", [bits], F64), value.type)
    size = Term(stopped(builder, value), builder)
    return (where(size.differs(0), size, 1 if unit is None else unit) * Term(factor, builder)).value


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

    def mirror(self, op: Op, rewriter: Rewriter) -> None:
        """Writes what `op` does to pointers and their references again, for their twins."""
        handle = self._counted_by(op)
        if handle is not None and handle in self.pointers:
            rewriter.after(op).call(op.callee or self.program.request.runtime.release, [self.of(handle)])
        elif not op.results or op.result not in self.demanded:
            return
        elif op.opcode in (*_DERIVED, "select", "freeze", "alloca"):
            twin = op.copy([self.of(arg) if arg.type.is_pointer else arg for arg in op.args])
            rewriter.after(op).ops.append(twin)
            self.pointers[op.result] = twin.result
        elif self._is_made(op):
            builder = rewriter.after(op)
            builder.ops.append(twin := op.copy(op.args))
            with builder.inside(builder.branch(builder.compare("eq", twin.result, NULL)).body):
                self._refuse_for_room(builder, builder.compare("ne", op.result, NULL))  # else the program raises
            self.pointers[op.result] = twin.result

    def _counted_by(self, op: Op) -> Value | None:
        """The handle to which `op` adds a reference, or one that it gives up."""
        is_bookkeeping = op.callee in self.program.request.runtime.bookkeeping and not op.results
        is_counting = counts_references(op, self.program) or (is_bookkeeping and len(op.arguments) == 1)
        return op.arguments[0] if is_counting else None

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
        self.demanded -= {op.result for op in ops if op.opcode in _DERIVED and not self._may_be_made(op.base)}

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


class ProgramTwins(Twins):
    def __init__(self, dependences: Dependences, wanted: Iterable[Hashable]) -> None:
        super().__init__(dependences.program)
        self.dependences = dependences
        self.points_to = dependences.points_to
        self.ops = self.program.walk()
        self.views = {op.base: op for op in self.program.root.body.ops if op.opcode == "view"}
        self.sources: dict[Value, list[Value]] = {}
        for op in self.ops:
            for source, target in moves(op):
                self.sources.setdefault(target, []).append(source)
        self.memories = self._choose({node for node in wanted if isinstance(node, Memory)})
        self.demanded = self._behind(pointer for op in self.ops for pointer in self._needs(op, self.memories))

    def _choose(self, wanted: set[Memory]) -> set[Memory]:
        """Memories that share an access have twins all together or not at all."""
        neighbours: dict[Memory, set[Memory]] = {}
        for op in self.ops:
            for memory in touched(op):
                neighbours.setdefault(memory, set()).update(touched(op))
        chosen: set[Memory] = set()
        while wanted:
            group = set(reverse_postorder([wanted.pop()], lambda memory: neighbours.get(memory, ())))
            wanted -= group
            if all(map(self._can_have_twin, group)) and self._is_traceable(group):
                chosen |= group
        return chosen

    def _can_have_twin(self, memory: Memory) -> bool:
        if any(op.opcode not in ("store", "fill") for op in self.dependences.writers[memory]):
            return False
        if memory.origin is Origin.ARGUMENT:
            return not memory.mixed and any(self.points_to(base) == {memory} for base in self.views)
        if memory.origin is Origin.HEAP and memory.site:
            return self._allocates(memory.site)
        return memory.origin is Origin.STACK

    def _allocates(self, op: Op) -> bool:
        external = self.program.external(op)
        is_raw = external is not None and external.effect is Effect.ALLOCATES_RAW and len(op.arguments) == 1
        return is_raw or op.callee in self.program.request.runtime.plain_allocators

    def _is_traceable(self, group: set[Memory]) -> bool:
        for op in self.ops:
            is_stored = op.opcode == "store" and not group.isdisjoint(self.points_to(op.value))
            if is_stored and not self._is_data(op.value) and not self._is_returned(op):
                return False
        for pointer in self._behind(pointer for op in self.ops for pointer in self._needs(op, group)):
            is_traced = pointer in self.sources or definition(pointer, *_DERIVED, "alloca") or pointer in self.views
            is_made = any(memory.site and pointer in memory.site.results for memory in group)
            if not (is_traced or is_made or group.isdisjoint(self.points_to(pointer))):
                return False
        return True

    def _is_returned(self, store: Op) -> bool:
        return base_of(store.address) is self.program.root.body.params[0]

    def _needs(self, op: Op, memories: set[Memory]) -> list[Value]:
        """The pointers of `op` whose twins it takes."""
        if not memories.isdisjoint(touched(op)):
            return [op.address]
        handle = self._counted_by(op)
        return [handle] if handle is not None and not memories.isdisjoint(self.points_to(handle)) else []

    def _counted_by(self, op: Op) -> Value | None:
        """One that the root hands to its caller counts as given up."""
        if op.opcode != "store" or not op.value.type.is_pointer or not self._is_returned(op):
            return super()._counted_by(op)
        return None if self._is_data(op.value) else op.value

    def _is_data(self, pointer: Value) -> bool:
        """As opposed to a handle."""
        return any(definition(each, "data", "argument", "alloca") for each in self._behind([pointer]))

    def _behind(self, pointers: Iterable[Value]) -> set[Value]:
        def sources(pointer: Value) -> list[Value]:
            if pointer in self.dependences.carried:
                _, variable = self.dependences.carried[pointer]
                return [*variable]
            return [op.base] if (op := definition(pointer, *_DERIVED)) else self.sources.get(pointer, [])

        return {each for each in reverse_postorder(pointers, sources) if not isinstance(each, Const)}

    def _is_made(self, op: Op) -> bool:
        return self._allocates(op) and not self.memories.isdisjoint(self.points_to(op.result))

    def mirror(self, op: Op, rewriter: Rewriter) -> None:
        if op.opcode == "view" and op.base in self.demanded and self.views.get(op.base) is op:
            self.pointers[op.base] = self._for_argument(op, rewriter.after(op))
        else:
            super().mirror(op, rewriter)

    def _for_argument(self, view: Op, builder: Builder) -> Value:
        runtime, module = self.program.request.runtime, self.program.module
        module.declarations.setdefault(runtime.allocator, Declaration(f"declare ptr @{runtime.allocator}(i64)"))
        ahead, size = span_of(view, builder)
        handle = builder.call(runtime.allocator, [size], PTR).result
        self._refuse_for_room(builder, builder.compare("eq", handle, NULL))
        Builder(self.program.root.body.ops).call(runtime.release, [handle])
        data = builder.value("data", [handle], layout="uniform")
        (memory,) = self.points_to(view.base)
        types = (op.accessed_type for op in self.ops if op.opcode in ("load", "store") and memory in touched(op))
        type = next((each for each in types if each.is_float), None)
        if type is not None and self._is_input(memory):
            self._perturb(builder, builder.offset(view.base, builder.sub(i64(0), ahead)), data, size, type)
        else:
            builder.op("fill", [data, zero(I8), size])
        return builder.offset(data, ahead)

    def _is_input(self, memory: Memory) -> bool:
        role = self.program.request.arguments[self.points_to.arguments.index(memory)].role
        notes = (op for op in self.dependences.writers[memory] if op.opcode == "store" and op.is_noted)
        return role is not Role.CONSTANT or any(op.value in self.dependences.varied for op in notes)

    def _perturb(self, builder: Builder, source: Value, target: Value, size: Value, type: Type) -> None:
        """A zero is perturbed as much as the largest entry."""
        count = builder.value("udiv", [size, i64(type.size)])

        def entry(index: Var) -> Value:
            return builder.load(type, builder.offset(source, index, type.size), alignment=1)

        with builder.inside(builder.branch(builder.compare("ne", count, 0)).body):
            search = builder.loop(count)
            so_far, highest = search.carry(zero(type))
            with builder.inside(search.body):
                size_of_entry = abs(Term(stopped(builder, entry(search.loop_index)), builder))
                larger = call("maxnum", Term(so_far, builder), size_of_entry).value
                search.body.yields.append(larger)
            unit = where(Term(highest, builder).differs(0), Term(highest, builder), 1)
            loop = builder.loop(count)
            with builder.inside(loop.body):
                salt = builder.add(loop.loop_index, const(I64, len(self.pointers) << 40 | 1))
                seed = seed_for(builder, entry(loop.loop_index), salt, unit)
                builder.store(seed, builder.offset(target, loop.loop_index, type.size))

"""The twins of the arguments. That of an input array starts as its perturbation, and all others as zeros.

That of a container is a plain block, which the stores alone keep up to date. So there is none for a container that may
grow, or whose foreign code takes over new arrays.
"""

from collections.abc import Mapping

from ...analysis.effects import touched
from ...analysis.views import span_of
from ...calculus.formula import Term, call, where
from ...interface import External, Role
from ...ir.builder import Builder
from ...ir.memory import Memory, Origin
from ...ir.ops import Op, Var, definition
from ...ir.types import F32, F64, I8, I64, Type
from ...ir.values import Value, const, i64, zero
from ..suspects.dependences import Dependences
from ..terms import stopped
from .lifetimes import Lifetimes
from .mirrors import allocate, seed_for


class ArgumentTwins:
    def __init__(self, dependences: Dependences, rules: Mapping[Op, External]) -> None:
        self.dependences = dependences
        self.program = dependences.program
        self.points_to = dependences.points_to
        self.rules = rules
        self.lifetimes = Lifetimes(self.program)
        self.count = 0
        self.outermost = set(self.program.root.body.ops)
        ops = self.program.root.body.walk()
        views = {op.base: op for op in reversed(ops) if op.opcode == "view" and definition(op.base, "argument")}
        blocks = (op for op in ops if op.opcode == "argument" and definition(op.shadow, "shadow.block"))
        self.imports = views | {op.result: op for op in blocks}
        """The pointer to each argument's memory, and the operation that tells its size."""

    def imported_by(self, op: Op) -> Value | None:
        pointer = op.base if op.opcode == "view" else op.result if op.opcode == "argument" else None
        return pointer if pointer and self.imports.get(pointer) is op else None

    def can_have_twin(self, memory: Memory) -> bool:
        takes_over = any(each.origin is Origin.HEAP for value in self._noted(memory) for each in self.points_to(value))
        is_imported = any(self.points_to(base) == {memory} for base in self.imports)
        is_known = not memory.mixed or self._role(memory) is Role.CONSTANT  # the notes tell where its floats are
        return is_imported and is_known and not takes_over and bool(self.program.request.runtime.allocator)

    def make(self, op: Op, builder: Builder) -> Value:
        """After one of `imports`."""
        self.count += 1
        return self._for_view(op, builder) if op.opcode == "view" else self._for_block(op, builder)

    def own_slot(self, note: Op, slot: Value, builder: Builder) -> None:
        """The note is of a handle in a container. The twin of one that the program puts there has to be freed."""
        writers = (op for memory in touched(note) for op in self.dependences.writers[memory])
        if any(op.opcode == "store" and op.value.type.is_pointer and not op.is_noted for op in writers):
            self.lifetimes.own(builder, slot, is_nested=note not in self.outermost, is_slot=True)

    def _noted(self, memory: Memory) -> list[Value]:
        return [op.value for op in self.dependences.writers[memory] if op.opcode == "store" and op.is_noted]

    def _role(self, memory: Memory) -> Role:
        return self.program.request.arguments[self.points_to.arguments.index(memory)].role

    def _is_input(self, memory: Memory) -> bool:
        return self._role(memory) is not Role.CONSTANT or not self.dependences.varied.isdisjoint(self._noted(memory))

    def _float_type(self, memory: Memory) -> Type | None:
        """An access to an array of an instance may touch all the others, so the surer ones come first."""
        accesses = [op for op in self.program.walk() if op.opcode in ("load", "store") and memory in touched(op)]
        types = [op.accessed_type for op in sorted(accesses, key=lambda op: len(touched(op)) > 1)]
        for op, external in self.rules.items():
            positions = [each for each in external.reads if memory in self.points_to(op.arguments[each])]
            types += [F32 if each in external.singles else F64 for each in positions]
        return next((each for each in types if each.is_float), None)

    def _new_handle(self, op: Op, builder: Builder, size: Value) -> Value:
        handle = allocate(self.program, builder, size)
        self.lifetimes.own(builder, handle, is_nested=op not in self.outermost)
        return handle

    def _for_block(self, argument: Op, builder: Builder) -> Value:
        block = definition(argument.shadow, "shadow.block")
        assert block is not None
        (shadows_size,) = block.args
        size = builder.value("udiv", [shadows_size, i64(self.program.request.lanes)])
        handle = self._new_handle(argument, builder, size)
        builder.op("fill", [builder.value("data", [handle], layout="mixed"), zero(I8), size])
        return handle

    def _for_view(self, view: Op, builder: Builder) -> Value:
        ahead, size = span_of(view, builder)
        (memory,) = self.points_to(view.base)
        handle = self._new_handle(view, builder, size)
        data = builder.value("data", [handle], layout="mixed" if memory.mixed else "uniform")
        type = self._float_type(memory)
        if type is not None and not memory.mixed and self._is_input(memory):
            self._perturb(builder, builder.offset(view.base, builder.sub(i64(0), ahead)), data, size, type)
        else:
            builder.op("fill", [data, zero(I8), size])
        return builder.offset(data, ahead)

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
                salt = builder.add(loop.loop_index, const(I64, self.count << 40 | 1))
                seed = seed_for(builder, entry(loop.loop_index), salt, unit)
                builder.store(seed, builder.offset(target, loop.loop_index, type.size))

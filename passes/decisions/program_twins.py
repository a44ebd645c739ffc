"""Twins for the memory of a whole program: its arguments, its arrays, and the lists and instances that hold those.

The twin of a container gets all of its stores and calls, with twins for pointers, and so frees those as the container
frees its own. There is none for a dict, nor for what an argument holds.
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from ..analysis.cfg import reverse_postorder
from ..analysis.effects import touched
from ..analysis.overwrites import base_of
from ..analysis.views import span_of
from ..calculus.formula import Term, call, where
from ..interface import Effect, Role
from ..ir.builder import Builder
from ..ir.memory import Memory, Origin
from ..ir.ops import Op, Var, definition
from ..ir.rewrite import Rewriter, clone
from ..ir.types import F32, F64, I8, I64, Type
from ..ir.values import Const, Value, const, i64, zero
from .refusals import FAILED_RULE, refuse_if
from .suspects.dependences import DERIVED, Dependences
from .terms import stopped
from .twins import Twins, allocate, seed_for

_ALLOCATIONS = (Effect.ALLOCATES, Effect.ALLOCATES_RESIZABLE, Effect.ALLOCATES_RAW)
_RESIZES = (Effect.RESIZES, Effect.REPLACES)
_ADOPT = "irad.adopt"
_OF_DERIVATIVES = ("irad.claim", "irad.adopt.shadow")


class ProgramTwins(Twins):
    def __init__(self, dependences: Dependences, wanted: Iterable[Hashable]) -> None:
        """`wanted` holds the memories, and the values that are to be loaded from their twins."""
        super().__init__(dependences.program)
        self.dependences = dependences
        self.points_to = dependences.points_to
        self.wanted = set(wanted)
        self.ops = self.program.walk()
        self.views = {op.base: op for op in self.program.root.body.ops if op.opcode == "view"}
        self.rules = {op: each for op in self.ops if (each := self.program.external(op)) and each.probe}
        self.list_calls = {op for op in self.ops if (each := self.program.external(op)) and each.keeps_list}
        self.adopted = {op.arguments[1]: op.result for op in self.ops if op.callee == _ADOPT}
        """The address of each typed list, and the handle by which the passes know it."""
        self.neighbours: dict[Memory, set[Memory]] = {}
        """Memories that share an access have twins all together or not at all."""
        operands = (self.points_to(pointer) for op in self.rules for pointer in self._operands_of_rule(op))
        lists = (frozenset[Memory]().union(*map(self._memories_at, op.arguments)) for op in self.list_calls)
        slots = (
            touched(op) | self._memories_at(op.result) for op in self.ops if op.results and op.result in self.adopted
        )
        for memories in {*map(touched, self.ops), *operands, *lists, *slots}:
            for memory in memories:
                self.neighbours.setdefault(memory, set()).update(memories)
        self.memories = self._choose()
        self.demanded = self._demand(self.memories)

    def _memories_at(self, pointer: Value) -> frozenset[Memory]:
        return self.points_to(self.adopted.get(pointer, pointer))

    def _operands_of_rule(self, op: Op) -> list[Value]:
        return [op.arguments[position] for position in (*self.rules[op].reads, *self.rules[op].writes)]

    def _choose(self) -> set[Memory]:
        pending, groups = {node for node in self.wanted if isinstance(node, Memory)}, []
        while pending:
            group = self._group_of(pending.pop())
            pending -= group
            if all(map(self._can_have_twin, group)) and self._is_traceable(group):
                groups.append(group)
        while True:  # a rule needs the tangents of all its inputs
            chosen = set[Memory]().union(*groups)
            blind = (op for op in self.rules if not self.points_to.read(op) & self.dependences.varied <= chosen)
            lost = {memory for op in blind for memory in self.points_to.written(op)} & chosen & self.wanted
            if not lost:
                return chosen
            groups = [group for group in groups if group.isdisjoint(lost)]

    def _group_of(self, memory: Memory) -> set[Memory]:
        """With the containers that own one of them, or from which one is taken."""
        group: set[Memory] = set()
        more = {memory}
        while not more <= group:
            group |= {*reverse_postorder(more, lambda each: self.neighbours.get(each, ()))}
            loads = (definition(each, "load") for each in self._demand(group) if self._memories_at(each) & group)
            owners = (op for op in self.ops if self._stores_handle(op, group) and not self._is_returned(op))
            more = {each for op in (*filter(None, loads), *owners) for each in touched(op)}
        return group

    def _stores_handle(self, op: Op, memories: set[Memory]) -> bool:
        is_stored = op.opcode == "store" and not memories.isdisjoint(self._memories_at(op.value))
        return is_stored and not self.dependences.is_data(op.value)

    def _can_have_twin(self, memory: Memory) -> bool:
        writers = [op for op in self.dependences.writers[memory] if memory in self.points_to.written(op)]
        has_rule = any(op in self.rules for op in writers)
        for op in writers:
            external = self.program.external(op)
            is_real_call = has_rule and external is not None and external.effect is Effect.INERT
            is_mirrored = op in self.rules or op in self.list_calls or self._manages(op, _RESIZES)
            if not (op.opcode in ("store", "fill") or is_mirrored or is_real_call):
                return False
        if memory.origin is Origin.ARGUMENT:
            is_array = not memory.mixed and any(self.points_to(base) == {memory} for base in self.views)
            return is_array and bool(self.program.request.runtime.allocator)
        if memory.origin is Origin.HEAP and memory.site:
            return self._manages(memory.site, _ALLOCATIONS)
        return memory.origin is Origin.STACK

    def _manages(self, op: Op, effects: tuple[Effect, ...]) -> bool:
        """Not the tape or the shadows of an inner derivative."""
        external = self.program.external(op)
        return external is not None and external.effect in effects and op.callee not in _OF_DERIVATIVES

    def _is_traceable(self, group: set[Memory]) -> bool:
        for pointer in self._demand(group):
            is_passed = pointer in self.dependences.moved_into or pointer in self.views
            is_made = (op := definition(pointer, "call")) and self._manages(op, (*_ALLOCATIONS, *_RESIZES))
            is_traced = is_passed or is_made or definition(pointer, *DERIVED, "alloca", "load")
            if not (is_traced or group.isdisjoint(self.points_to(pointer))):
                return False
            if (data := definition(pointer, "data")) and len(data.args) > 1 and not self._way_to_items(data.args[1]):
                return False
        return all(op.value.type.is_pointer for op in self.ops if self._stores_handle(op, group))

    def _way_to_items(self, pointer: Value) -> list[Op]:
        """The operations that find those of a typed list from its handle."""
        op = pointer.op if isinstance(pointer, Var) else None
        if op is None or op.opcode == "opaque" or op in self.list_calls:
            return [op] if op else []
        earlier = self._way_to_items(op.args[0]) if op.opcode in ("load", "offset") else []
        return [*earlier, op] if earlier else []

    def _is_returned(self, store: Op) -> bool:
        return base_of(store.address) is self.program.root.body.params[0]

    def _demand(self, memories: set[Memory]) -> set[Value]:
        """The pointers whose twins it takes to keep those of these memories."""

        def leads_there(pointer: Value) -> bool:
            return pointer.type.is_pointer and not memories.isdisjoint(self._memories_at(pointer))

        found: set[Value] = set()
        more = [pointer for op in self.ops for pointer in self._operands(op, memories) if leads_there(pointer)]
        while more:
            found |= self.dependences.behind(more)
            loads = (definition(each, "load") for each in found if leads_there(each))
            more = [op.address for op in loads if op and op.address not in found and leads_there(op.address)]
        return found

    def _operands(self, op: Op, memories: set[Memory]) -> list[Value]:
        if op.opcode == "load":
            return [op.address] if op.result in self.wanted else []
        if not memories.isdisjoint(touched(op)):
            return op.args if op.opcode in ("store", "fill") else []
        if op.opcode == "data" and len(op.args) > 1:
            return [arg for each in self._way_to_items(op.args[1])[:1] for arg in each.args]
        if op in self.list_calls or op.callee == _ADOPT or self._manages(op, _RESIZES):
            return [*op.arguments, *(() if op in self.list_calls else op.results)]
        return self._operands_of_rule(op) if op in self.rules else self._counted_by(op)

    def _counted_by(self, op: Op) -> list[Value]:
        """One that the root hands to its caller counts as given up."""
        if op.opcode != "store" or not op.value.type.is_pointer or not self._is_returned(op):
            return super()._counted_by(op)
        return [] if self.dependences.is_data(op.value) else [op.value]

    def _is_made(self, op: Op) -> bool:
        is_managed = self._manages(op, (*_ALLOCATIONS, *_RESIZES))
        return is_managed and not self.memories.isdisjoint(self.points_to(op.result))

    def mirror(self, op: Op, rewriter: Rewriter) -> None:
        if op.opcode == "view" and op.base in self.demanded and self.views.get(op.base) is op:
            self.pointers[op.base] = self._for_argument(op, rewriter.after(op))
        elif op.opcode == "load" and op.result in self.demanded and op in self:
            self.pointers[op.result] = rewriter.after(op).load(op.result.type, self.of(op.address))
        elif op.opcode == "store" and op in self and self._is_structure(op):
            is_function = isinstance(op.value, Const) and not self.points_to(op.value)
            value = self.of(op.value) if op.value.type.is_pointer and not is_function else op.value
            rewriter.after(op).store(value, self.of(op.address), alignment=op.alignment, is_noted=op.is_noted)
        elif op.opcode == "data" and len(op.args) > 1 and op.result in self.demanded:
            copies = dict(self.pointers)
            rewriter.after(op).ops.extend(clone(each, copies) for each in (*self._way_to_items(op.args[1]), op))
            self.pointers[op.result] = copies[op.result]
        elif op in self.list_calls and self._memories_at(op.arguments[0]) & self.memories:
            self._repeat(op, rewriter.after(op))
        elif op in self.rules and not self.memories.isdisjoint(self.points_to.written(op)):
            self._push_through(op, rewriter.after(op))
        else:
            super().mirror(op, rewriter)

    @staticmethod
    def _is_structure(store: Op) -> bool:
        return not store.value.type.holds_floats and not store.modifiers and all(each.mixed for each in touched(store))

    def _repeat(self, call: Op, builder: Builder) -> None:
        builder.ops.append(twin := call.copy([self.pointers.get(arg, arg) for arg in call.args]))
        if call.results and self.points_to.written(call):
            self._refuse_for_room(builder, builder.compare("ne", twin.result, call.result))

    def _push_through(self, marker: Op, builder: Builder) -> None:
        request, probe = self.program.request, self.rules[marker].probe
        assert probe is not None
        twins = {each: self.of(each) for each in self._operands_of_rule(marker) if self.points_to(each) & self.memories}
        call, described = probe(marker, builder, twins)
        self.program.request = replace(request, externals={**request.externals, str(call.callee): described})
        refuse_if(self.program, Term(builder.compare("ne", call.result, 0), builder), FAILED_RULE, builder.location)

    def _float_type(self, memory: Memory) -> Type | None:
        types = [op.accessed_type for op in self.ops if op.opcode in ("load", "store") and memory in touched(op)]
        for op, external in self.rules.items():
            positions = [each for each in external.reads if memory in self.points_to(op.arguments[each])]
            types += [F32 if each in external.singles else F64 for each in positions]
        return next((each for each in types if each.is_float), None)

    def _for_argument(self, view: Op, builder: Builder) -> Value:
        ahead, size = span_of(view, builder)
        handle = allocate(self.program, builder, size)
        Builder(self.program.root.body.ops).call(self.program.request.runtime.release, [handle])
        data = builder.value("data", [handle], layout="uniform")
        (memory,) = self.points_to(view.base)
        type = self._float_type(memory)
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

"""Twins for the memory of a whole program: its arguments, its arrays, and the containers that hold those.

The twin of a container gets all of its stores and calls, with twins for pointers, and so frees those as the container
frees its own.
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from ...analysis.cfg import reverse_postorder
from ...analysis.effects import touched
from ...analysis.overwrites import base_of
from ...calculus.formula import Term
from ...interface import Effect
from ...ir.builder import Builder
from ...ir.memory import Memory, Origin
from ...ir.ops import Op, definition
from ...ir.rewrite import Rewriter
from ...ir.values import Const, Value
from ..refusals import FAILED_RULE, refuse_if
from ..suspects.dependences import DERIVED, Dependences
from .arguments import ArgumentTwins
from .containers import ADOPT, Containers
from .mirrors import Twins

_ALLOCATIONS = (Effect.ALLOCATES, Effect.ALLOCATES_RESIZABLE, Effect.ALLOCATES_RAW)
_RESIZES = (Effect.RESIZES, Effect.REPLACES)
_OF_DERIVATIVES = ("irad.claim", "irad.adopt.shadow")


class ProgramTwins(Twins):
    def __init__(self, dependences: Dependences, wanted: Iterable[Hashable]) -> None:
        """`wanted` holds the memories, and the values that are to be loaded from their twins."""
        super().__init__(dependences.program)
        self.dependences = dependences
        self.points_to = dependences.points_to
        self.wanted = set(wanted)
        self.ops = self.program.walk()
        self.rules = {op: each for op in self.ops if (each := self.program.external(op)) and each.probe}
        self.containers = Containers(dependences)
        self.arguments = ArgumentTwins(dependences, self.rules)
        self.neighbours: dict[Memory, set[Memory]] = {}
        """Memories that share an access have twins all together or not at all."""
        operands = (self.points_to(pointer) for op in self.rules for pointer in self._operands_of_rule(op))
        lists = (
            frozenset[Memory]().union(*map(self.containers.memories_at, self.containers.items_of(op)))
            for op in self.containers.repeated
        )
        slots = (
            touched(op) | self.containers.memories_at(op.result)
            for op in self.ops
            if op.results and op.result in self.containers.adopted
        )
        for memories in {*map(touched, self.ops), *operands, *lists, *slots}:
            for memory in memories:
                self.neighbours.setdefault(memory, set()).update(memories)
        self.memories = self._choose()
        self.demanded = self._demand(self.memories)
        foreign = (op for op in self.ops if self.containers.is_foreign_data(op) and op.result in self.demanded)
        self.ways = {pointer for op in foreign for pointer in self.containers.way_to_items(op)[0]}
        self.demanded |= self.ways
        self.pointers.update(
            {each: each for each, memories in self.containers.literals.items() if memories & self.memories}
        )

    def _operands_of_rule(self, op: Op) -> list[Value]:
        return [op.arguments[position] for position in (*self.rules[op].reads, *self.rules[op].writes)]

    def _choose(self) -> set[Memory]:
        pending, groups = {node for node in self.wanted if isinstance(node, Memory)}, []
        while pending:
            group = self._group_of(pending.pop())
            pending -= group
            if all(map(self._can_have_twin, group)) and self._is_traceable(group) and self._is_needed(group):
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
            loads = (
                definition(each, "load") for each in self._demand(group) if self.containers.memories_at(each) & group
            )
            owners = (op for op in self.ops if self._stores_handle(op, group) and not self._is_returned(op))
            more = {each for op in (*filter(None, loads), *owners) for each in touched(op)}
        return group

    def _is_needed(self, group: set[Memory]) -> bool:
        """What is only read from the containers among the arguments is seeded at each load, which takes no copy."""

        def is_input(value: Value) -> bool:
            narrowed = definition(value, "fptrunc")
            return definition(narrowed.value if narrowed else value, "input") is not None

        writers = (op for memory in group for op in self.dependences.writers[memory])
        return self.containers.held.isdisjoint(group) or any(
            op in self.rules
            or (op.opcode == "store" and op.value in self.dependences.varied and not is_input(op.value))
            for op in writers
        )

    def _stores_handle(self, op: Op, memories: set[Memory]) -> bool:
        is_stored = op.opcode == "store" and not memories.isdisjoint(self.containers.memories_at(op.value))
        return is_stored and not self.dependences.is_data(op.value)

    def _can_have_twin(self, memory: Memory) -> bool:
        writers = [op for op in self.dependences.writers[memory] if memory in self.points_to.written(op)]
        has_rule = any(op in self.rules for op in writers)
        for op in writers:
            external = self.program.external(op)
            is_real_call = has_rule and external is not None and external.effect is Effect.INERT
            changes_items = op in self.containers.item_calls and (op in self.containers.repeated) != (
                memory in self.containers.held
            )
            resizes = self._manages(op, _RESIZES) and memory not in self.containers.held
            is_mirrored = op in self.rules or changes_items or resizes
            if not (op.opcode in ("store", "fill") or is_mirrored or is_real_call):
                return False
        if memory.origin is Origin.ARGUMENT:
            return self.arguments.can_have_twin(memory)
        if memory.origin is Origin.HEAP and memory.site:
            return self._manages(memory.site, _ALLOCATIONS) and memory not in self.containers.lent
        return memory.origin is Origin.STACK or any(memory in each for each in self.containers.literals.values())

    def _manages(self, op: Op, effects: tuple[Effect, ...]) -> bool:
        """Not the tape or the shadows of an inner derivative."""
        external = self.program.external(op)
        return external is not None and external.effect in effects and op.callee not in _OF_DERIVATIVES

    def _is_traceable(self, group: set[Memory]) -> bool:
        for pointer in self._demand(group):
            is_passed = pointer in self.dependences.moved_into or pointer in self.arguments.imports
            is_made = (op := definition(pointer, "call")) and self._manages(op, (*_ALLOCATIONS, *_RESIZES))
            is_traced = is_passed or is_made or definition(pointer, *DERIVED, "alloca", "load")
            if not (is_traced or group.isdisjoint(self.points_to(pointer))):
                return False
            data = definition(pointer, "data")
            if data and self.containers.is_foreign_data(data):
                handles = [self.containers.memories_at(each) for each in self.containers.way_to_items(data)[1]]
                if not all(each and each.isdisjoint(self.containers.held) for each in handles):
                    return False
        return all(op.value.type.is_pointer for op in self.ops if self._stores_handle(op, group))

    def _is_returned(self, store: Op) -> bool:
        return base_of(store.address) is self.program.root.body.params[0]

    def _demand(self, memories: set[Memory]) -> set[Value]:
        """The pointers whose twins it takes to keep those of these memories."""

        def leads_there(pointer: Value) -> bool:
            return pointer.type.is_pointer and not memories.isdisjoint(self.containers.memories_at(pointer))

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
        if self.containers.is_foreign_data(op):
            return self.containers.way_to_items(op)[1]
        if op in self.containers.repeated:
            return self.containers.items_of(op)
        if op.callee == ADOPT or self._manages(op, _RESIZES):
            return [*op.arguments, *op.results]
        return self._operands_of_rule(op) if op in self.rules else self._counted_by(op)

    def _counted_by(self, op: Op) -> list[Value]:
        """One that the root hands to its caller counts as given up."""
        if op.opcode != "store" or not op.value.type.is_pointer or not self._is_returned(op):
            return super()._counted_by(op)
        return [] if self.dependences.is_data(op.value) else [op.value]

    def _is_made(self, op: Op) -> bool:
        is_managed = self._manages(op, (*_ALLOCATIONS, *_RESIZES))
        return is_managed and not self.memories.isdisjoint(self.points_to(op.result))

    def stores_itself(self, store: Op) -> bool:
        return not store.is_noted or all(each in self.containers.held and each.mixed for each in touched(store))

    def finish(self) -> None:
        self.arguments.lifetimes.end()

    def mirror(self, op: Op, rewriter: Rewriter) -> None:
        if (imported := self.arguments.imported_by(op)) and imported in self.demanded:
            if self.points_to(imported) <= self.memories:
                self.pointers[imported] = self.arguments.make(op, rewriter.after(op))
        elif op.opcode == "load" and op.result in self.demanded and op in self:
            self.pointers[op.result] = rewriter.after(op).load(op.result.type, self.of(op.address))
        elif op.opcode == "store" and op in self and self._is_structure(op):
            self._store_structure(op, rewriter.after(op))
        elif op.opcode == "data" and op.result in self.demanded and self.containers.is_block(op.base):
            self.pointers[op.result] = rewriter.after(op).value("data", [self.of(op.base)], layout="mixed")
        elif op.opcode in ("opaque", "load") and op.result in self.ways:
            rewriter.after(op).ops.append(twin := op.copy([self.of(op.args[0])]))
            self.pointers[op.result] = twin.result
        elif op in self.containers.repeated and self.containers.memories_at(op.arguments[0]) & self.memories:
            self._repeat(op, rewriter.after(op))
        elif op in self.rules and not self.memories.isdisjoint(self.points_to.written(op)):
            self._push_through(op, rewriter.after(op))
        else:
            super().mirror(op, rewriter)

    @staticmethod
    def _is_structure(store: Op) -> bool:
        return not store.value.type.holds_floats and not store.modifiers and all(each.mixed for each in touched(store))

    def _store_structure(self, store: Op, builder: Builder) -> None:
        is_pointer, address = store.value.type.is_pointer, self.of(store.address)
        if not is_pointer and self.containers.is_block(store.address):
            return  # no code reads the integers of a block
        is_function = isinstance(store.value, Const) and not self.points_to(store.value)
        value = self.of(store.value) if is_pointer and not is_function else store.value
        builder.store(value, address, alignment=store.alignment, is_noted=not self.stores_itself(store))
        if store.is_noted and definition(store.value, "opaque") and self.containers.is_block(store.address):
            self.arguments.own_slot(store, address, builder)

    def _repeat(self, call: Op, builder: Builder) -> None:
        items = self.containers.items_of(call)
        twin = call.copy([self.pointers.get(arg, arg) if arg in items else arg for arg in call.args])
        builder.ops.append(twin)
        if call.results and call.result in self.ways:
            self.pointers[call.result] = twin.result
        elif call.results and self.points_to.written(call):
            self._refuse_for_room(builder, builder.compare("ne", twin.result, call.result))

    def _push_through(self, marker: Op, builder: Builder) -> None:
        request, probe = self.program.request, self.rules[marker].probe
        assert probe is not None
        twins = {each: self.of(each) for each in self._operands_of_rule(marker) if self.points_to(each) & self.memories}
        call, described = probe(marker, builder, twins)
        self.program.request = replace(request, externals={**request.externals, str(call.callee): described})
        refuse_if(self.program, Term(builder.compare("ne", call.result, 0), builder), FAILED_RULE, builder.location)

"""Reads the fields of an instance as if they were variables.

    store u, self.u                           store u, self.u
    while (load self.error) > tol:            while error > tol:
        p = load self.u                 =>        u[i] -= step
        p[i] -= step                              error = abs(step)
        store abs(step), self.error               store error, self.error

Only then is a test seen to take a norm, and the arrays that a loop writes are known ahead of it, as they have to be if
it is to go on for its derivative. This is sound where every write to the instance is a store of the root's at a fixed
place. Those that only put back what they have read, as `self.u -= step` does, are dropped.
"""

from collections import defaultdict
from collections.abc import Iterable

from ..analysis.effects import touched
from ..ir.memory import Memory, Origin
from ..ir.ops import Cell, Op, definition
from ..ir.rewrite import Rewriter
from ..ir.types import F64, PTR
from ..ir.values import Value, integer_of, undef
from .suspects.dependences import Dependences, LoopScope


def forward_tested_fields(dependences: Dependences) -> bool:
    """Of an instance with a field that a loop sets, and on which its end depends. True if anything has changed."""
    ops = dependences.program.root.body.walk()
    stores = [op for op in ops if op.opcode == "store" and not op.is_noted and op.value in dependences.varied]
    changed = _instances_of(stores)
    for loop in (op for op in ops if op.opcode == "while") if changed else ():
        scope = LoopScope(loop, dependences)
        tested = scope.slice(side for each in scope.comparisons(loop.body.yields[:1]) for side in each.op.args)
        if any(_Fields(each, dependences).forward() for each in changed if each in tested and each in scope.written):
            return True
    return False


def forward_fields(scope: LoopScope) -> bool:
    """Of an instance from which a solver takes arrays. True if anything has changed."""
    loads = (op for op in scope.ops if op.opcode == "load" and op.result.type.is_pointer)
    return any(_Fields(each, scope.dependences).forward() for each in _instances_of(loads))


def _instances_of(accesses: Iterable[Op]) -> list[Memory]:
    memories = {memory: None for op in accesses if len(touched(op)) == 1 for memory in touched(op)}
    return [
        each for each in memories if each.origin in (Origin.ARGUMENT, Origin.HEAP) and each.mixed and not each.transient
    ]


class _Fields:
    def __init__(self, instance: Memory, dependences: Dependences) -> None:
        self.instance = instance
        self.dependences = dependences
        self.body = dependences.program.root.body
        self.outermost = set(self.body.ops)
        writers = dependences.writers[instance]
        is_cleared = bool(writers) and writers[0].opcode == "fill" and writers[0] in self.outermost
        self.stores: dict[int | None, list[Op]] = defaultdict(list)
        """At each place, in program order."""
        for op in writers[1:] if is_cleared else writers:
            self.stores[self._place(op.address) if op.opcode == "store" and not op.modifiers else None].append(op)

    def forward(self) -> bool:
        if None in self.stores:
            return False
        loads: dict[int | None, list[Op]] = defaultdict(list)
        for op in self.body.walk():
            if op.opcode == "load" and touched(op) == {self.instance}:
                loads[self._place(op.address)].append(op)
        has_changed = False
        with Rewriter(self.body) as rewriter:
            for place, stores in self.stores.items():
                has_changed |= self._forward_field(stores, loads[place], rewriter)
        return has_changed

    def _forward_field(self, stores: list[Op], loads: list[Op], rewriter: Rewriter) -> bool:
        """Words alone, which no other store covers."""
        first, start = stores[0], self.dependences.tree(stores[0]).start
        changes = [op for op in stores if not self._puts_back(op, first)]
        idle = [op for op in stores if op not in changes and not op.is_noted]
        if not changes:
            for op in idle:
                rewriter.erase(op)
            return bool(idle)
        type = first.value.type
        if first not in self.outermost or changes[0] is not first or any(op.value.type is not type for op in stores):
            return False
        loads = [op for op in loads if start[op] > start[first] and op.result.type is type]
        if changes == [first]:
            for op in idle:
                rewriter.erase(op)
            for op in loads if type is PTR else ():
                self._replace_pointer(op, first.value, rewriter)
            return bool(idle) or (type is PTR and bool(loads))
        if type is not F64 or not loads:
            return False
        cell = Cell(undef(type))
        for op in stores:
            rewriter.before(op).set(cell, op.value)
        for op in loads:
            rewriter.replace(op, rewriter.before(op).get(cell))
        return True

    def _replace_pointer(self, load: Op, value: Value, rewriter: Rewriter) -> None:
        """An argument has its own view."""
        rewriter.replace(load, value)
        for op in self.body.walk() if definition(value, "argument") else ():
            if op.opcode == "view" and op.base is load.result:
                rewriter.erase(op)

    def _puts_back(self, store: Op, first: Op) -> bool:
        """What it has read since the first store, unless it is that one."""
        frozen = definition(store.value, "freeze")
        load = definition(frozen.value if frozen else store.value, "load")
        if load is None or store.value.type.size != PTR.size or self._place(load.address) != self._place(store.address):
            return False
        start = self.dependences.tree(store).start
        return store is first or start[load] > start[first] or self._puts_back(first, first)

    def _place(self, address: Value) -> int | None:
        """Its offset in the instance, if that is fixed, and there is only one such instance."""
        offset = 0
        while (step := definition(address, "offset")) and (index := integer_of(step.index)) is not None:
            address, offset = step.base, offset + index * step.stride
        data = definition(address, "data")
        maker = definition(data.base, "call") if data and len(data.args) == 1 else definition(address, "argument")
        is_there = maker in self.outermost and self.dependences.points_to(address) == {self.instance}
        return offset if is_there else None

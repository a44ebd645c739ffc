"""Reads the arrays of an instance among the arguments as if they were arguments themselves.

    store u, instance.u   (the root's note)          store u, instance.u
    while ...:                                 =>    while ...:
        p = load instance.u                              u[i] -= step
        p[i] -= step

A loop can go on for its derivative only if the arrays that it writes are known ahead of it. This is sound where every
write to the instance is a store at a fixed place, and those to the field only put back what they have read there, as
`instance.u -= step` does. Such stores are dropped.
"""

from collections import defaultdict

from ..analysis.effects import touched
from ..ir.memory import Memory, Origin
from ..ir.ops import Op, definition
from ..ir.rewrite import Rewriter
from ..ir.types import PTR
from ..ir.values import Value, integer_of
from .suspects.dependences import Dependences, LoopScope


def forward_fields(scope: LoopScope) -> bool:
    """Of the instances that the loop reads. True if anything has changed."""
    dependences = scope.dependences
    loads = (op for op in scope.ops if op.opcode == "load" and op.result.type.is_pointer)
    instances = {memory: None for op in loads for memory in touched(op) if memory.origin is Origin.ARGUMENT}
    return any(_forward(instance, dependences) for instance in instances if not instance.transient)


def _forward(instance: Memory, dependences: Dependences) -> bool:
    body = dependences.program.root.body
    stores: dict[int | None, list[Op]] = defaultdict(list)
    for op in dependences.writers[instance]:
        stores[_place(op.address, instance, dependences) if op.opcode == "store" else None].append(op)
    notes = [op for ops in stores.values() for op in ops if op.is_noted]
    if None in stores or not {*notes} <= {*body.ops}:
        return False

    def puts_back(store: Op, place: int | None) -> bool:
        frozen = definition(store.value, "freeze")
        load = definition(frozen.value if frozen else store.value, "load")
        is_word = store.value.type.size == PTR.size  # so that no other store covers it
        return is_word and load is not None and _place(load.address, instance, dependences) == place

    def is_fixed(place: int | None) -> bool:
        """An inner derivative has notes of its own, after the root's."""
        first, *later = stores[place]
        return all(puts_back(op, place) for op in (later if first.is_noted else stores[place]))

    fixed = {place: ops for place, ops in stores.items() if is_fixed(place)}
    idle = {op for ops in fixed.values() for op in ops if not op.is_noted}
    known = {place: ops[0].value for place, ops in fixed.items() if ops[0].is_noted and ops[0].value.type.is_pointer}
    loads = (op for op in body.walk() if op.opcode == "load" and op.result.type.is_pointer)
    values = {op: value for op in loads if (value := known.get(_place(op.address, instance, dependences)))}
    arrays = {op.result for op, value in values.items() if definition(value, "argument")}
    with Rewriter(body) as rewriter:
        for op in body.walk():
            if op in values:
                rewriter.replace(op, values[op])
            elif op in idle or (op.opcode == "view" and op.base in arrays):
                rewriter.erase(op)
    return bool(values)


def _place(address: Value, instance: Memory, dependences: Dependences) -> int | None:
    """Its offset in the instance, if that is fixed."""
    offset = 0
    while (step := definition(address, "offset")) and (index := integer_of(step.index)) is not None:
        address, offset = step.base, offset + index * step.stride
    argument = definition(address, "argument")
    is_there = argument in dependences.program.root.body.ops and dependences.points_to(address) == {instance}
    return offset if is_there else None

"""Drops the forward work that only the function's value needs."""

from ..analysis.overwrites import base_of
from ..ir.memory import Memory, Origin, Space
from ..ir.ops import Op
from ..program import Program
from ..scalar.dead_code import remove_dead_code


def discard_result(program: Program) -> None:
    """Removes the stores of floats through the root's first parameter."""
    body = program.root.body

    def is_result(op: Op) -> bool:
        return op.opcode == "store" and op.args[0].type.is_float and base_of(op.args[1]) is body.params[0]

    for region in body.regions():
        region.ops = [op for op in region.ops if not is_result(op)]


def remove_dead_stores(program: Program, observed: frozenset[Memory]) -> None:
    """A store to an array that only the root uses lives only if a live load may read it."""
    accesses = [op.access for op in program.root.body.walk() if op.access and op.access.space is Space.PRIMAL]
    shared = {
        m for function in program.functions[1:] for op in function.body.walk() if op.access for m in op.access.memories
    }
    arrays = {m for access in accesses for m in access.memories if m.origin is Origin.HEAP and not m.mixed}
    remove_dead_code(program.root.body, private=frozenset(arrays - shared - observed))

"""Drops the forward work that only the function's value needs: stores that nothing reads any more."""

from ..analysis.memory import Memory, Origin, Space
from ..analysis.overwrites import base_of
from ..program import Program
from ..transform.dead_code import remove_dead_code


def remove_dead_stores(program: Program, observed: frozenset[Memory]) -> None:
    while True:
        primal = [op for op in program.walk() if op.access and op.access.space is Space.PRIMAL]
        read = observed.union(
            *(op.access.memories for op in primal if op.access and op.opcode not in ("store", "fill"))
        )
        unread = {
            m
            for op in primal
            if op.access
            for m in op.access.memories - read
            if m.origin is Origin.HEAP and not m.mixed
        }
        dead = {op for op in primal if op.access and op.access.memories and op.access.memories <= unread}
        if not dead:
            return
        for function in program.functions:
            for region in function.body.regions():
                region.ops = [op for op in region.ops if op not in dead]
            remove_dead_code(function.body)


def discard_result(program: Program) -> None:
    """Removes the stores of floats through the root's first parameter."""
    body = program.root.body
    for region in body.regions():
        region.ops = [
            op
            for op in region.ops
            if not (op.opcode == "store" and op.args[0].type.is_float and base_of(op.args[1]) is body.params[0])
        ]

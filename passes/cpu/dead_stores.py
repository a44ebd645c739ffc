"""Dead store elimination: drops the forward work that only the function's value needs.

    y[i] = f(x[i])          =>          (nothing, if the reverse sweep never loads y)
    dy[i] = ...                         dy[i] = ...

A store lives only if a live load may read its memory. That is sound for an array that the root allocates, that holds
only floats, and that no callee, foreign code or caller can see.
"""

from ..analysis.effects import touched
from ..analysis.overwrites import base_of
from ..ir.memory import Memory, Origin
from ..ir.ops import Op
from ..ir.rewrite import erase_all
from ..program import Program
from ..scalar.dead_code import remove_dead_code


def discard_result(program: Program) -> None:
    """Removes the stores of floats through the root's first parameter, for a caller that does not read them."""
    body = program.root.body

    def is_result(op: Op) -> bool:
        return op.opcode == "store" and op.value.type.is_float and base_of(op.address) is body.params[0]

    erase_all(body, is_result)


def remove_dead_stores(program: Program, observed: frozenset[Memory]) -> None:
    root, *callees = program.functions
    in_root = {memory for op in root.body.walk() for memory in touched(op)}
    shared = {memory for callee in callees for op in callee.body.walk() if op.access for memory in op.access.memories}
    arrays = {memory for memory in in_root if memory.origin is Origin.HEAP and not memory.mixed}
    remove_dead_code(root.body, private=frozenset(arrays - shared - observed))

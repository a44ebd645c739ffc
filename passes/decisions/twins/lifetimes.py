"""Gives up, at the end of the root, the twins of its arguments and what those have come to hold.

The arrays of a list are met in a loop, so they go on a linked list. Each of its nodes has the address of a handle.
"""

from ...ir.builder import Builder
from ...ir.ops import Cell
from ...ir.types import PTR
from ...ir.values import NULL, Value, i64
from ...program import Program
from .mirrors import allocate

_NEXT, _SLOT, _HANDLE, _NODE_SIZE = 0, 8, 16, 24


class Lifetimes:
    """The last to come is the first to go, so a container outlives its slots."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.outermost: list[tuple[Value, bool]] = []
        self.last, self.count = Cell(NULL), Cell(i64(0))
        self.has_nodes = False

    def own(self, builder: Builder, pointer: Value, *, is_nested: bool, is_slot: bool = False) -> None:
        """A handle, or whichever a slot holds in the end. `is_nested` says that this is in a loop or a branch."""
        if not is_nested:
            self.outermost.append((pointer, is_slot))
            return
        self.has_nodes = True
        node = allocate(self.program, builder, i64(_NODE_SIZE))
        slot = pointer if is_slot else _field(builder, node, _HANDLE)
        if not is_slot:
            builder.store(pointer, slot)
        builder.store(slot, _field(builder, node, _SLOT))
        builder.store(builder.get(self.last), _field(builder, node, _NEXT))
        builder.set(self.last, node)
        builder.set(self.count, builder.add(builder.get(self.count), 1))

    def end(self) -> None:
        builder, release = Builder(self.program.root.body.ops), self.program.request.runtime.release
        if self.has_nodes:
            count = builder.get(self.count)
            branch = builder.branch(builder.compare("ne", count, 0))
            with builder.inside(branch.body), builder.inside(builder.loop(count).body):
                node = builder.get(self.last)
                builder.set(self.last, builder.load(PTR, _field(builder, node, _NEXT)))
                builder.call(release, [builder.load(PTR, builder.load(PTR, _field(builder, node, _SLOT)))])
                builder.call(release, [node])
        for pointer, is_slot in reversed(self.outermost):
            builder.call(release, [builder.load(PTR, pointer) if is_slot else pointer])


def _field(builder: Builder, node: Value, offset: int) -> Value:
    return builder.offset(builder.value("data", [node], layout="mixed"), offset)

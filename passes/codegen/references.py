"""Lists the references that a function holds, so that a refused access can drop them on its way out.

A reference is listed only if it can never pass into memory, whose owner would drop it unseen. Every release takes its
handle off the list, if it is there. So the list may lack a reference, which then leaks as it does with any exception,
but it never has one too many.
"""

from collections import defaultdict

from ..analysis.cfg import reverse_postorder
from ..analysis.flow import moves
from ..analysis.overwrites import base_of
from ..analysis.points_to import PointsTo
from ..interface import Effect
from ..ir.builder import Builder
from ..ir.memory import Memory, Origin
from ..ir.ops import Function, Graph, Op, Var, definition
from ..ir.rewrite import Rewriter
from ..ir.types import I64, PTR, array
from ..ir.values import NULL, Value, i64, symbol
from ..program import Program
from .instructions import Instructions

_LIST = array(I64, 64)  # as in `runtime/references.ll`


def mark_held_references(program: Program, points_to: PointsTo) -> None:
    changed = {memory for op in program.walk() for memory in points_to.written(op)}
    for function in program.functions:
        shared = _shared_with_memory(function, program, changed)
        for op in function.body.walk():
            external = program.external(op)
            acquires = op.callee == program.request.runtime.retain or (
                external is not None and external.effect is Effect.ALLOCATES
            )
            if acquires and _handle(op) not in shared:
                op.is_held = True


def inherit_mark(handle: Var, allocation: Op) -> None:
    """For a handle that now comes from a `tape.call`."""
    if allocation.is_held and (stand_in := definition(handle, "tape.call")):
        stand_in.is_held = True


def _handle(call: Op) -> Value:
    return call.result if call.results else call.arguments[0]


def _shared_with_memory(function: Function, program: Program, changed: set[Memory]) -> set[Value]:
    """The pointers that go to memory or come from it, and all that they mingle with.

    The root's result counts only after a success, and the containers of an unchanged argument gain no references.
    """
    result = function.body.params[0] if function is program.root else None
    neighbours: dict[Value, list[Value]] = defaultdict(list)
    shared: list[Value] = []
    for op in function.body.walk():
        pairs = [(op.base, op.result)] if op.opcode == "opaque" else [] if op.opcode == "invoke" else moves(op)
        for source, target in pairs:
            if isinstance(source, Var) and source.type.is_pointer:
                neighbours[source].append(target)
                neighbours[target].append(source)
        if op.opcode == "load" and op.access:
            memories = op.access.memories
            if not memories or any(memory.origin is not Origin.ARGUMENT or memory in changed for memory in memories):
                shared.append(op.result)
        elif op.opcode == "ptrtoint" or (op.opcode == "store" and base_of(op.address) is not result):
            shared.append(op.value)
        elif op.opcode in ("inttoptr", "extractvalue"):
            shared.append(op.result)
    return set(reverse_postorder(shared, neighbours.__getitem__))


class HeldReferences:
    """The list of one function, as that is lowered."""

    def __init__(self, program: Program, instructions: Instructions, entry: Builder) -> None:
        self.release = program.request.runtime.release
        self.instructions = instructions
        self.address: Value = entry.alloca(_LIST, 8)
        entry.store(i64(0), self.address)

    @staticmethod
    def are_in(function: Function) -> bool:
        return any(op.is_held for op in function.body.walk())

    def note(self, op: Op, after: Builder) -> None:
        if op.is_held:
            self.instructions.call(after, "irad_references_add", [self.address, _handle(op)])
        elif op.callee == self.release:
            self.instructions.call(after, "irad_references_remove", [self.address, _handle(op)])

    def drop_all(self, builder: Builder) -> None:
        self.instructions.call(Builder([]), self.release, [NULL])  # only to declare it
        self.instructions.call(builder, "irad_references_drop", [self.address, symbol(self.release)])

    def lend_to(self, tail: Graph) -> None:
        """Gives an error path one more parameter, for the list. The refusal of an inner derivative takes such a one."""
        own = self.address
        self.address = Var(PTR)
        tail.params.append(self.address)
        with Rewriter(tail) as rewriter:
            for op in tail.walk():
                self.note(op, rewriter.after(op))
        self.address = own

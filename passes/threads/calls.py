"""Finds the calls in a loop that several threads may make at once, although the passes do not see inside them."""

from dataclasses import dataclass

from ..analysis.overwrites import base_of
from ..analysis.points_to import PointsTo
from ..interface import Effect, ReplayPolicy
from ..ir.memory import Access, Memory, Origin
from ..ir.operations import PURE
from ..ir.ops import Op, definition
from ..ir.values import NULL, Value, integer_of, number_of
from ..program import Program
from .job import WORD


@dataclass(frozen=True)
class SafeCalls:
    names: frozenset[str]
    written: frozenset[Memory]
    stack: frozenset[Op]
    """The `alloca`s that only carry their arguments and results, so that each thread may have its own."""

    def returned(self, pointer: Value) -> bool:
        """Whether it leads into a result, which is new or else a part of what the call could read."""
        load = definition(base_of(pointer), "load")
        sources = load.access.memories if load and load.access else frozenset()
        return bool(sources) and all(memory in self.written and memory.site in self.stack for memory in sources)


def allocates(op: Op, program: Program) -> bool:
    external = program.external(op)
    return external is not None and external.effect in (Effect.ALLOCATES, Effect.ALLOCATES_RAW)


def find_safe_calls(
    loop: Op, copies: list[Op], allocations: frozenset[Op], program: Program, points_to: PointsTo
) -> SafeCalls:
    """Those without effects that write only an iteration's own memory, and read nothing else that the loop writes."""
    inside = loop.body.walk()
    calls = [op for op in inside if op.opcode == "call" and op not in allocations]
    plain = [op for op in calls if _is_plain(op, program)]
    passed = {memory for op in plain for arg in op.args for memory in points_to(arg)}
    in_copies = {op for copy in copies for op in copy.body.walk()}
    stack = _only_used_in(in_copies, {m for m in passed if _is_small_stack(m)}, program, points_to)

    def shared(memories: frozenset[Memory]) -> frozenset[Memory]:
        return frozenset(memory for memory in memories if memory.site not in allocations and memory not in stack)

    targets = [points_to.changed(op) for op in inside if op.opcode in ("store", "fill")]
    changed = [Access(shared(memories)) for memories in targets if shared(memories) or not memories]

    def is_safe(op: Op) -> bool:
        if op in plain and op.callee in program.request.runtime.bookkeeping and not points_to.written(op):
            return True
        read = shared(points_to.exposed(op))
        clashes = bool(read) and any(map(Access(read).may_alias, changed))
        return op in plain and not shared(points_to.written(op)) and not clashes

    names = {op.callee or "" for op in calls} - {op.callee for op in calls if not is_safe(op)}
    written = frozenset(memory for op in calls for memory in points_to.written(op))
    return SafeCalls(frozenset(names), written, frozenset(memory.site for memory in stack if memory.site))


def _is_plain(call: Op, program: Program) -> bool:
    """The tape of an inner derivative is not made for threads."""
    external = program.external(call)
    is_inert = external is not None and external.effect is Effect.INERT and external.replay_policy is ReplayPolicy.RUNS
    return is_inert and not (call.callee or "").startswith(("irad_", "irad."))


def _is_small_stack(memory: Memory) -> bool:
    site = memory.site
    return memory.origin is Origin.STACK and site is not None and integer_of(site.count) == 1 and site.alignment <= WORD


def _only_used_in(inside: set[Op], memories: set[Memory], program: Program, points_to: PointsTo) -> set[Memory]:
    """Except for being cleared, or read on the way out after an error. Nor may an iteration store their addresses."""
    for op in program.walk() if memories else ():
        if op in inside:
            if op.opcode == "store":
                memories -= points_to(op.value)
        elif op.opcode not in PURE and op.opcode != "exit" and not _clears(op):
            values = [*op.args, *(value for region in op.regions for value in region.yields)]
            memories -= {memory for value in values for memory in points_to(value)}
    return memories


def _clears(op: Op) -> bool:
    if op.opcode == "fill":
        return number_of(op.byte) == 0
    return op.opcode == "store" and (op.value is NULL or number_of(op.value) == 0)

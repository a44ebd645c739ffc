"""What each operation does to memory, as far as running it again is concerned."""

from collections import defaultdict
from functools import cache

from ..analysis.cfg import reverse_postorder
from ..analysis.effects import counts_references
from ..analysis.overwrites import base_of
from ..analysis.points_to import OPAQUE_EFFECTS, PointsTo
from ..interface import EXTENT, Effect, ReplayPolicy
from ..ir.memory import Memory, Origin
from ..ir.ops import Function, Op, Region, definition
from ..ir.values import Const
from ..program import Program
from ..threads.marks import is_parallel

_ALLOCATIONS = (Effect.ALLOCATES, Effect.ALLOCATES_RESIZABLE, Effect.ALLOCATES_RAW)


def with_callees(region: Region) -> list[Op]:
    """Every operation that running `region` may run."""

    def callees(outer: Region) -> list[Region]:
        return [op.invoked.body for op in outer.walk() if op.opcode == "invoke"]

    return [op for each in reverse_postorder([region], callees) for op in each.walk()]


class ReplayEffects:
    def __init__(self, program: Program, points_to: PointsTo) -> None:
        self.program, self.points_to = program, points_to
        self.function_of: dict[Op, Function] = {op: f for f in program.functions for op in f.body.walk()}
        ops = list(self.function_of)
        self.random = Memory("random state", Origin.FOREIGN)
        self.states = {m for op in ops if self.effect(op) is Effect.PRIVATE_STATE for m in points_to(op.result)}
        self.escaping = points_to.escaping()
        self.made = {op: points_to(op.result) for op in ops if op.opcode == "alloca" or self.effect(op) in _ALLOCATIONS}
        self.measured = {op: points_to(op.arguments[0]) for op in ops if op.callee == EXTENT}
        self.containers = {m for op in ops if moves_pointer(op) and op.access for m in op.access.memories}
        # The iterations of a parallel loop cannot share the pool, and balance their own references.
        self.threaded = {
            inner
            for op in ops
            if is_parallel(op) and not any(param.type.is_pointer for param in op.body.params)
            for inner in op.body.walk()
        }
        self.pooled = {m for op, (*made,) in self.made.items() for m in made if self._is_plain(op, m)}
        self.slots = self._result_slots(ops)
        self.reads, self.writes, self.replay_policy = (
            cache(self._reads),
            cache(self._writes),
            cache(self._replay_policy),
        )

    def effect(self, op: Op) -> Effect | None:
        external = self.program.external(op)
        return external.effect if external else None

    def is_outlined(self, op: Op) -> bool:
        """A function of the front end's, which returns its result and its error through its first two arguments."""
        return op.callee in self.program.module.graphs and self.effect(op) is Effect.INERT

    def can_copy(self, memory: Memory) -> bool:
        """Whether it stays in one place, and its extent is known."""
        if memory.origin is Origin.ARGUMENT:
            return any(memory in memories for memories in self.measured.values())
        return memory is self.random or (memory.origin is not Origin.FOREIGN and not memory.transient)

    def behind(self, op: Op) -> frozenset[Memory]:
        """The typed list or dict whose header it accesses, through a pointer that leads nowhere for the analysis."""
        header = definition(base_of(op.address), "opaque", "call") if op.opcode in ("load", "store") else None
        if header is None:
            return frozenset()
        *_, container = header.args
        return frozenset(memory for memory in self.points_to(container) if memory.transient)

    def given_reads(self, ops: set[Op]) -> frozenset[Memory]:
        """The arguments and global arrays that these operations read."""
        readers = [op for op in ops if op.opcode in ("load", "snapshot", "call")]
        direct = (memory for op in readers for arg in op.args for memory in self.points_to(arg))
        return self.points_to.reachable(direct) & self.points_to.callers

    def _is_plain(self, site: Op, memory: Memory) -> bool:
        is_bare = site.callee in self.program.request.runtime.plain_allocators and memory not in self.containers
        return is_bare and site not in self.threaded

    def _result_slots(self, ops: list[Op]) -> set[Memory]:
        """Stack memory that only ever holds what one function has just returned."""
        writers: dict[Memory, list[Op]] = defaultdict(list)
        for op in ops:
            if not _stores_constant(op):
                for memory in self.points_to.changed(op):
                    writers[memory].append(op)
        return {
            memory
            for op in filter(self.is_outlined, ops)
            for slot in op.arguments[:2]
            for memory in self.points_to(slot)
            if memory.origin is Origin.STACK and all(writer.callee == op.callee for writer in writers[memory])
        }

    def _replay_policy(self, op: Op) -> ReplayPolicy:
        external = self.program.external(op)
        if op.opcode not in OPAQUE_EFFECTS:
            return ReplayPolicy.NEVER if op.opcode in ("load", "store") and op.modifiers else ReplayPolicy.RUNS
        if external is None:
            return ReplayPolicy.NEVER
        if (op.callee or "").startswith("irad.rule") or external.effect is Effect.PRIVATE_STATE:
            return ReplayPolicy.RUNS
        return external.replay_policy if isinstance(external.replay_policy, ReplayPolicy) else external.replay_policy()

    def _named(self, memories: frozenset[Memory], op: Op) -> frozenset[Memory]:
        """All generators count as one memory. Constants and result slots need no thought."""
        draws = self.replay_policy(op) in (ReplayPolicy.DRAWS, ReplayPolicy.DRAWS_UNSEEN) or not self.states.isdisjoint(
            memories
        )
        kept = {memory for memory in memories - self.states - self.slots if memory.origin is not Origin.CONSTANT}
        return frozenset(kept | {self.random} if draws else kept)

    def _reads(self, op: Op) -> frozenset[Memory]:
        points_to = self.points_to
        if op.opcode in ("load", "snapshot"):
            return self._named(points_to(op.address), op)
        if op.opcode == "data":
            return frozenset(memory for memory in points_to(op.base) if memory.transient)
        if op.opcode != "call" or counts_references(op, self.program) or self.replay_policy(op) is ReplayPolicy.SKIPPED:
            return frozenset()
        given = frozenset(memory for arg in op.arguments for memory in points_to(arg))
        return self._named(given | points_to.exposed(op) - {points_to.foreign}, op)

    def _writes(self, op: Op) -> frozenset[Memory]:
        anything = (
            {self.points_to.foreign} if op.opcode == "call" and self.replay_policy(op) is ReplayPolicy.NEVER else set()
        )
        checked = self.points_to.unseen(op) & self.points_to.callers  # by a watch, not copied on suspicion
        return self._named(self.points_to.changed(op) - checked | anything, op)


def _stores_constant(op: Op) -> bool:
    if op.opcode == "fill":
        return isinstance(op.byte, Const)
    return op.opcode == "store" and isinstance(op.value, Const)


def moves_pointer(op: Op) -> bool:
    return op.opcode in ("load", "store") and "ptr" in op.accessed_type.text

"""Tells the runtime of the memory that snapshots may need, and keeps replays from what must happen only once."""

from collections import defaultdict

from ..ad.watches import watched_for_replays
from ..analysis.effects import touched
from ..analysis.tree import Tree
from ..interface import EXTENT, RANDOM_EXTENT, Effect, ReplayPolicy
from ..ir.builder import Builder
from ..ir.memory import Memory, Origin, Space
from ..ir.ops import Op, Var
from ..ir.rewrite import Rewriter
from ..ir.types import I64, PTR
from ..ir.values import FALSE, NULL, zero
from .calls import holds, require
from .choice import Choice
from .effects import ReplayEffects, moves_pointer
from .protocol import FINAL, Traits

_ADOPTIONS = ("irad.adopt", "irad.adopt.shadow")


class SnapshotState:
    def __init__(self, effects: ReplayEffects, chosen: list[Choice], is_rerun: bool) -> None:
        self.effects = effects
        self.program = effects.program
        self.chosen = chosen
        self.is_rerun = is_rerun
        self.tags: dict[Memory, int] = defaultdict(int)
        self.kept: set[Memory] = set()
        self.guards: dict[Op, int] = defaultdict(int)
        self.reads: dict[Choice, set[Memory]] = {}
        self.replayed_reads = effects.given_reads({op for choice in chosen for op in choice.survey.ops})
        for choice in chosen:
            self._add(choice)
        for memory in effects.pooled & effects.escaping if chosen else ():  # a replay may take its slot for another
            self.tags[memory] |= FINAL

    def is_unread(self, op: Op, choice: Choice) -> bool:
        """Whether it stores what no replay of that loop reads. Replays then leave it out, and snapshots its memory."""
        memories = touched(op)
        is_plain = all(self.effects.can_copy(memory) and memory not in self.effects.containers for memory in memories)
        return (
            op.opcode in ("store", "fill") and bool(memories) and is_plain and memories.isdisjoint(self.reads[choice])
        )

    def _add(self, choice: Choice) -> None:
        effects, survey, inside = self.effects, choice.survey, choice.loop.body.walk()
        # A store that the reverse sweep undoes has become a read as well.
        undone = {memory for op in inside if op.opcode == "load" for memory in touched(op) & survey.writes}
        reads = self.reads[choice] = survey.reads | undone | effects.slots
        left_out = {op for op in inside if self.is_unread(op, choice)}
        writes = {memory for op in survey.ops - left_out for memory in effects.writes(op)}
        for memory in (writes | reads & survey.later) - survey.local:
            is_seen = memory is effects.random or memory in effects.escaping
            if is_seen or (memory in effects.containers and memory.origin is Origin.HEAP):
                self.tags[memory] |= FINAL
            if memory in reads:
                self.tags[memory] |= choice.tag
            if memory in reads and memory in writes:
                self.tags[memory] |= choice.tag << 1
        self.kept |= reads - writes - survey.local
        for op in survey.ops:
            if op in survey.older_counts or effects.replay_policy(op) is ReplayPolicy.SKIPPED:
                self.guards[op] |= choice.tag

    def rewrite(self) -> None:
        ops = self.program.walk()
        self.pool = {op.result: op for op in ops if not self.effects.pooled.isdisjoint(self.effects.made.get(op, ()))}
        self.pool = self.pool if self.chosen else {}
        self.held = {op.handle for op in ops if op.opcode == "tape.keep"}
        self.shadowed = {op.handle for op in ops if op.opcode == "shadow.allocate"}
        for function in self.program.functions:
            tree, is_root = Tree(function.body), function is self.program.root
            for region in function.body.regions():
                is_repeated = not is_root or bool(tree.loops_around(region))
                for op in region.detach():
                    self._rewrite(op, Builder(region.ops, op.location), is_repeated)
        with Rewriter(self.program.root.body) as rewriter:
            self._watch_generators(rewriter.at_start(self.program.root.body), {op.callee for op in ops})

    def _watch_generators(self, top: Builder, called: set[str | None]) -> None:
        tags = self.tags[self.effects.random]
        draws_unseen = any(
            self.effects.replay_policy(op) is ReplayPolicy.DRAWS_UNSEEN for c in self.chosen for op in c.survey.ops
        )
        for symbol, size in self.program.request.runtime.random_states:
            if tags and (draws_unseen or symbol in called):
                require(top, "watch", top.call(symbol, [], PTR).result, size, tags)

    def _tags(self, memories: frozenset[Memory]) -> int:
        tags = 0
        for memory in memories:
            tags |= self.tags[memory]
        return tags

    def _rewrite(self, op: Op, builder: Builder, is_repeated: bool) -> None:
        if watched := watched_for_replays(op):
            if not watched.isdisjoint(self.replayed_reads):
                builder.ops.append(op)
        elif op.callee in (EXTENT, RANDOM_EXTENT):
            memories = self.effects.measured.get(op, frozenset({self.effects.random}))
            if tags := self._tags(memories):
                data, low, size = op.arguments
                require(builder, "watch", builder.offset(data, low), size, tags)
        elif op.results and op.result in self.pool:
            memories = self.effects.made[op]
            traits = self._traits(op.result, memories, is_repeated)
            _stand_in(require(builder, "allocate", op.arguments[0], self._tags(memories), traits, type=PTR), op)
        elif op.opcode == "shadow.allocate" and op.handle in self.pool:
            _stand_in(require(builder, "shadow", op.handle, type=PTR), op)
        elif op in self.guards or (self.is_rerun and self.effects.replay_policy(op) is ReplayPolicy.SKIPPED):
            self._guard(op, builder)
        elif op.opcode != "tape.keep" or op.handle not in self.pool:
            builder.ops.append(op)
            self._watch(op, builder)

    def _traits(self, handle: Var, memories: frozenset[Memory], is_repeated: bool) -> Traits:
        traits = Traits(0)
        if handle in self.held or not self.kept.isdisjoint(memories):
            traits |= Traits.KEPT
        if is_repeated:
            traits |= Traits.REPEATED
        if handle in self.shadowed:
            traits |= Traits.SHADOWED
        if not self.program.wide_shadows.isdisjoint(memories):
            traits |= Traits.WIDE
        return traits

    def _watch(self, op: Op, builder: Builder) -> None:
        effects = self.effects
        memories = effects.made.get(op, frozenset())
        tags = self._tags(memories)
        if op.opcode == "alloca":
            size = builder.mul(builder.resize(op.count, I64), op.element.size)
            is_needed = any(op not in c.survey.ops and not c.is_outermost for c in self.chosen)
            if is_needed and effects.function_of.get(op) is not self.program.root:  # replays outlive its frame
                builder.ops.remove(op)
                _stand_in(builder.value("shadow.scratch", [size], PTR), op)
            if tags:
                require(builder, "watch", op.result, size, tags)
        elif memories and op.callee not in _ADOPTIONS and effects.effect(op) is not Effect.ALLOCATES_RAW:
            if op not in effects.threaded and any(op not in choice.survey.ops for choice in self.chosen):
                builder.op("tape.keep", op.results)
            if tags:
                with builder.inside(builder.branch(builder.compare("ne", op.result, NULL)).body):
                    require(builder, "watch", builder.value("data", op.results), op.arguments[0], tags)
        elif op.opcode == "store" and moves_pointer(op) and self._tags(touched(op, Space.SHADOW)):
            require(builder, "watch_cell", op.address)

    def _guard(self, op: Op, builder: Builder) -> None:
        handle = NULL if self.effects.replay_policy(op) is ReplayPolicy.SKIPPED else op.arguments[0]
        is_silent = self.is_rerun and handle is NULL
        branch = builder.branch(FALSE if is_silent else holds(builder, "may_act", self.guards[op], handle))
        branch.take_results(op.results)
        op.take_results([Var(result.type) for result in branch.results])
        branch.body.ops = [op]
        branch.body.yields = [*op.results]
        branch.regions[1].yields = [zero(result.type) for result in op.results]


def _stand_in(value: Var, old: Op) -> None:
    """Has the operation behind `value` define the result of `old` instead."""
    assert value.op is not None
    value.op.take_results(old.results)

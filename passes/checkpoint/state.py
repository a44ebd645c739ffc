"""Tells the runtime of the memory that snapshots may need, and keeps replays from what must happen only once."""

from collections import defaultdict

from ..ad.watches import watched_for_replays
from ..analysis.effects import touched
from ..analysis.tree import Tree
from ..interface import EXTENT, RANDOM_EXTENT, Effect, ReplayPolicy
from ..ir.builder import Builder
from ..ir.memory import Memory, Origin, Space
from ..ir.ops import Op, Var
from ..ir.types import I64, PTR
from ..ir.values import FALSE, NULL, zero
from .calls import holds, require
from .choice import Choice
from .effects import Effects, moves_pointer
from .protocol import FINAL, Traits


class State:
    def __init__(self, effects: Effects, chosen: list[Choice], is_rerun: bool) -> None:
        self.effects, self.program, self.chosen, self.is_rerun = effects, effects.program, chosen, is_rerun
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
            self.tags[memory] |= FINAL * (is_seen or (memory in effects.containers and memory.origin is Origin.HEAP))
            self.tags[memory] |= choice.tag * (memory in reads) | (choice.tag << 1) * (memory in reads & writes)
        self.kept |= reads - writes - survey.local
        for op in survey.ops:
            if op in survey.older_counts or effects.replay_policy(op) is ReplayPolicy.SKIPPED:
                self.guards[op] |= choice.tag

    def rewrite(self) -> None:
        ops = self.program.walk()
        self.pool = {op.result: op for op in ops if not self.effects.pooled.isdisjoint(self.effects.made.get(op, ()))}
        self.pool = self.pool if self.chosen else {}
        self.held = {op.args[0] for op in ops if op.opcode == "tape.keep"}
        self.shadowed = {op.args[0] for op in ops if op.opcode == "shadow.allocate"}
        for function in self.program.functions:
            tree, is_root = Tree(function.body), function is self.program.root
            for region in function.body.regions():
                old, region.ops = region.ops, []
                for op in old:
                    self._rewrite(op, Builder(region.ops, op.location), not is_root or bool(tree.loops_around(region)))
        top, tags, called = Builder([]), self.tags[self.effects.random], {op.callee for op in ops}
        draws_unseen = any(
            self.effects.replay_policy(op) is ReplayPolicy.DRAWS_UNSEEN for c in self.chosen for op in c.survey.ops
        )
        for symbol, size in self.program.request.runtime.random_states:
            if tags and (draws_unseen or symbol in called):
                require(top, "watch", top.call(symbol, [], PTR).result, size, tags)
        self.program.root.body.ops[:0] = top.ops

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
                require(builder, "watch", builder.offset(op.args[1], op.args[2]), op.args[3], tags)
        elif op.results and op.result in self.pool:
            memories = self.effects.made[op]
            traits = Traits.KEPT * (op.result in self.held or not self.kept.isdisjoint(memories))
            traits |= Traits.REPEATED * is_repeated | Traits.SHADOWED * (op.result in self.shadowed)
            _stand_in(require(builder, "allocate", op.args[1], self._tags(memories), traits, type=PTR), op)
        elif op.opcode == "shadow.allocate" and op.args[0] in self.pool:
            _stand_in(require(builder, "shadow", op.args[0], type=PTR), op)
        elif op in self.guards or (self.is_rerun and self.effects.replay_policy(op) is ReplayPolicy.SKIPPED):
            self._guard(op, builder)
        elif op.opcode != "tape.keep" or op.args[0] not in self.pool:
            builder.ops.append(op)
            self._watch(op, builder)

    def _watch(self, op: Op, builder: Builder) -> None:
        effects = self.effects
        memories = effects.made.get(op, frozenset())
        tags = self._tags(memories)
        if op.opcode == "alloca":
            size = builder.mul(builder.resize(op.args[0], I64), op.element.size)
            is_needed = any(op not in c.survey.ops and not c.is_outermost for c in self.chosen)
            if is_needed and effects.function_of.get(op) is not self.program.root:  # replays outlive its frame
                builder.ops.remove(op)
                _stand_in(builder.value("shadow.scratch", [size], PTR), op)
            if tags:
                require(builder, "watch", op.result, size, tags)
        elif memories and op.callee != "irad.adopt" and effects.effect(op) is not Effect.ALLOCATES_RAW:
            if op not in effects.threaded and any(op not in choice.survey.ops for choice in self.chosen):
                builder.op("tape.keep", op.results)
            if tags:
                with builder.inside(builder.branch(builder.compare("ne", op.result, NULL)).body):
                    require(builder, "watch", builder.value("data", op.results), op.args[1], tags)
        elif op.opcode == "store" and moves_pointer(op) and self._tags(touched(op, Space.SHADOW)):
            require(builder, "watch_cell", op.args[1])

    def _guard(self, op: Op, builder: Builder) -> None:
        handle = NULL if self.effects.replay_policy(op) is ReplayPolicy.SKIPPED else op.args[1]
        is_silent = self.is_rerun and handle is NULL
        branch = builder.branch(FALSE if is_silent else holds(builder, "may_act", self.guards[op], handle))
        branch.results, op.results = op.results, [Var(result.type, op) for result in op.results]
        for result in branch.results:
            result.op = branch
        branch.body.ops, branch.body.yields = [op], [*op.results]
        branch.regions[1].yields = [zero(result.type) for result in op.results]


def _stand_in(value: Var, old: Op) -> None:
    """Has the operation behind `value` define the result of `old` instead."""
    assert value.op is not None
    value.op.results, old.result.op = old.results, value.op

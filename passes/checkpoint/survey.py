"""What running a loop's iterations again takes, or why it cannot be done.

A replay starts from a snapshot of the loop's variables and of the memory that it reads and anything overwrites. It is
faithful if all of that can be copied, and it goes unnoticed if its calls have no other effect.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from ..analysis.addresses import sources
from ..analysis.effects import counts_references
from ..analysis.reductions import Reductions
from ..analysis.tree import Tree
from ..codegen.shortage import Site
from ..interface import EXTENT, Effect, ReplayPolicy
from ..ir.memory import Memory, Origin
from ..ir.operations import LOOPS, PURE
from ..ir.ops import Op
from ..ir.values import integer_of
from ..loops.bodies import free_variables
from .effects import ReplayEffects, moves_pointer, with_callees
from .handles import Handles
from .logs import Logs, find_logs

SHORT = 16
"""A loop with a constant length up to this does not count as a dimension."""
_FRONT_END = frozenset({"argument", "input", "output"})
_KEEPS_MOVING = PURE - {"urem", "srem", "and"}  # these fold an index back into a small range

_FOREIGN_CALL = "it calls code whose effects irad cannot see, and so must not repeat"
_RECURSION = "it calls the function that it is in"
_UNCOPYABLE = "it depends on a list, a dict, a set or foreign memory that is changed here; an array could be copied"
_CARRIED_OBJECT = "it makes an object here that outlives the iteration, or that holds an argument"


@dataclass
class Survey:
    ops: set[Op]
    """With those of its callees."""
    reads: set[Memory]
    writes: set[Memory]
    later: set[Memory]
    """What may be written once the loop has begun."""
    local: set[Memory] = field(default_factory=set)
    """Not the pool's, but made anew in each iteration."""
    older_counts: set[Op] = field(default_factory=set)
    """The changes to reference counts that replays make only for the pool."""
    logs: Logs = field(default_factory=Logs)
    obstacle: Site | None = None
    state_rank: int = 0
    """The most dimensions of any state that it indexes with its own count, so that a snapshot grows with its length."""
    is_stepping: bool = False
    """Whether its length may be unrelated to the size of any array, as that of a time loop is."""


def is_short(loop: Op, most: int = SHORT) -> bool:
    return loop.opcode == "for" and (integer_of(loop.count) or most + 1) <= most


def is_recurrence(loop: Op) -> bool:
    """Whether an iteration takes more than a running sum from the last, in variables or in an array that it sweeps."""
    reductions, tree = Reductions(loop), Tree(loop.body)
    if any(p.type.is_pointer or (p.type.is_float and reductions.additions(p) is None) for p in loop.body.params):
        return not is_short(loop)
    stores = [op for op in loop.body.walk() if op.opcode == "store" and tree.loops_around(tree.region[op])]
    return not is_short(loop) and any(loop.loop_index not in sources(op.address, _KEEPS_MOVING) for op in stores)


def survey_loops(effects: ReplayEffects) -> dict[Op, Survey]:
    """Leaves out the loops with which the front end marks inputs and outputs."""
    handles = Handles(effects)
    found = {}
    trees = {function: Tree(function.body) for function in effects.program.functions}
    for loop, function in effects.function_of.items():
        if loop.opcode in LOOPS:
            ops = with_callees(loop.body)
            if not any(op.opcode in _FRONT_END or op.callee == EXTENT for op in ops):
                found[loop] = _Surveyor(effects, handles, trees[function], loop, ops).run()
    return found


class _Surveyor:
    def __init__(self, effects: ReplayEffects, handles: Handles, tree: Tree, loop: Op, ops: list[Op]) -> None:
        self.effects = effects
        self.handles = handles
        self.tree = tree
        self.loop = loop
        self.ops = ops
        self.writers = {memory: op for op in reversed([*ops, *self._following()]) for memory in effects.writes(op)}
        reads = {memory for op in ops for memory in effects.reads(op)}
        writes = {memory for op in ops for memory in effects.writes(op)}
        self.survey = Survey(set(ops), reads, writes, set(self.writers))

    def run(self) -> Survey:
        survey, effects = self.survey, self.effects
        made = {memory for op in self.ops for memory in effects.made.get(op, ())}
        survey.local = made - effects.pooled
        if growing := frozenset(memory for memory in survey.writes - made if memory.transient):
            self._leave_out(find_logs(self.loop, effects, growing))
        fresh, older = self.handles.split(survey.ops)
        counts = [op for op in self.ops if counts_references(op, effects.program) and op not in effects.threaded]
        survey.older_counts = {op for op in counts if op.arguments[0] not in fresh}
        for reason, op in self._obstacles(fresh, older, counts):
            survey.obstacle = Site(self.loop.location, reason, op.location)
            break
        self._measure(made)
        return survey

    def _leave_out(self, logs: Logs) -> None:
        """A callee that uses one of them still counts."""
        survey, effects = self.survey, self.effects
        survey.logs = logs
        survey.ops -= logs.ops
        self.ops = [op for op in self.ops if op in survey.ops]
        survey.reads = {memory for op in self.ops for memory in effects.reads(op)}
        survey.writes = {memory for op in self.ops for memory in effects.writes(op)}

    def _following(self) -> list[Op]:
        """In a callee, that may be anything."""
        program, tree = self.effects.program, self.tree
        if tree.root is not program.root.body:
            return program.walk()
        ops = [op for op in tree.root.walk() if not op.regions and op not in tree.enclosing(tree.region[self.loop])]
        ops = [
            op for op in ops if (op.opcode == "invoke" or self.effects.writes(op)) and tree.may_follow(op, self.loop)
        ]
        return [each for op in ops for each in (with_callees(op.invoked.body) if op.opcode == "invoke" else [op])]

    def _obstacles(self, fresh: set[Hashable], older: set[Hashable], counts: list[Op]) -> Iterator[tuple[str, Op]]:
        effects, survey, loop = self.effects, self.survey, self.loop
        for op in self.ops:
            if effects.replay_policy(op) is ReplayPolicy.NEVER:
                yield _FOREIGN_CALL, op
            if op.opcode == "invoke" and op.invoked is effects.function_of[loop]:
                yield _RECURSION, op
        yield from ((_UNCOPYABLE, op) for op in self._uncopyable(fresh))
        crossing = [*loop.body.params, *loop.results, *loop.args, *free_variables(loop)]
        holders = [each for each in fresh if isinstance(each, Memory) and each not in survey.local | effects.slots]
        if holders or not fresh.isdisjoint(crossing):
            yield _CARRIED_OBJECT, next(op for op in self.ops if op in self.handles.born)
        for op in self.ops:
            if op.opcode == "store" and not op.is_noted and moves_pointer(op) and op.value in older:
                holding = {memory for memory in effects.writes(op) & survey.local if memory.origin is Origin.HEAP}
                if holding:  # its destructor would count what the replay did not
                    yield _CARRIED_OBJECT, op
        yield from ((_CARRIED_OBJECT, op) for op in counts if op.arguments[0] in fresh and op.arguments[0] in older)

    def _uncopyable(self, fresh: set[Hashable]) -> Iterator[Op]:
        """The operations that change what a snapshot cannot put back."""
        effects, survey = self.effects, self.survey
        needed = survey.reads | survey.writes
        for op in self.ops:
            if op.opcode in ("load", "store") and not effects.points_to(op.address) and op.address not in fresh:
                if op.opcode == "store":
                    yield op
                needed |= effects.behind(op) or {memory for memory in self.writers if memory.transient}
        for memory in needed - survey.local:
            site = memory.site
            if site and effects.effect(site) is Effect.ALLOCATES_RAW:
                yield site
            elif memory in self.writers and not effects.can_copy(memory):
                yield self.writers[memory]
            elif memory in self.writers and memory in effects.containers and site and not self._happens_once(site):
                yield self.writers[memory]  # the pointers in its shadow are watched for the rest of the call

    def _happens_once(self, op: Op) -> bool:
        tree = self.tree
        return (
            tree.root is self.effects.program.root.body and op in tree.region and not tree.loops_around(tree.region[op])
        )

    def _measure(self, made: set[Memory]) -> None:
        survey, tree, index = self.survey, self.tree, self.loop.loop_index
        is_indexing = False
        for op in self.loop.body.walk():
            if op.opcode in ("load", "store") and index in (inputs := sources(op.address, _KEEPS_MOVING)):
                is_indexing = True
                if self.effects.writes(op) & survey.reads - made:
                    loops = tree.loops_around(tree.region[op], tree.region[self.loop])
                    rank = sum(each.loop_index in inputs and not is_short(each) for each in loops)
                    survey.state_rank = max(survey.state_rank, rank)
        survey.is_stepping = not is_indexing or is_recurrence(self.loop)

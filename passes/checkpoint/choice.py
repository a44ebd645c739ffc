"""Picks the loops to checkpoint: those whose tape has more dimensions than the state that they would have to copy.

Lengths are unknown until the call, so inner loops qualify too. Most begin by taping as usual, and only turn to
checkpoints if they run long.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..analysis.order import Order
from ..analysis.plan import Plan
from ..analysis.tree import Tree
from ..codegen.shortage import Site
from ..cpu.grids.copies import Stencil
from ..ir.memory import Memory, Space
from ..ir.operations import LOOPS
from ..ir.ops import Op, Region
from ..program import Sweeps
from ..threads.marks import is_parallel
from .effects import ReplayEffects
from .protocol import MOST_LOOPS
from .survey import Survey, is_recurrence, is_short

_MOST_NESTED = 3
_STAGES = 4  # a loop of a constant length up to this is not worth it
_WIDE_ITERATION = 32  # bytes, from which an iteration's tape outweighs the few entries that it may add to the state
_UNKNOWN_RANK = 99
_ACTIVE_LOG = "the derivative passes through a list that grows here; it could through an array made beforehand"
_NO_GAIN = (
    "its iterations write ever new entries of an array that it reads, so a checkpoint would be as large as the tape"
)


@dataclass(eq=False)
class Choice:
    loop: Op
    mirror: Op
    survey: Survey
    tag: int
    iteration_bytes: int
    is_outermost: bool
    """In the root, and in no loop: the reverse sweep then has at hand all that it takes from outside."""
    is_heavy: bool
    """Whether it has inner loops, calls or copies for a rule, and so earns a copy that tapes nothing."""
    begins_at_once: bool
    batch: int = 1
    """The iterations of the source's loop in one of `loop`."""


def untie_long_iterations(body: Region) -> None:
    """A single iteration of an outermost parallel loop may outgrow the limit, and only one thread can checkpoint."""
    tree = Tree(body)
    for loop in filter(is_parallel, body.walk()):
        inner = (op for op in loop.body.walk() if op.opcode in LOOPS)
        if not tree.loops_around(tree.region[loop]) and any(map(is_recurrence, inner)):
            loop.parallel = None


def _active_log(loop: Op, mirror: Op, survey: Survey) -> Site | None:
    for op in [*loop.body.walk(), *mirror.body.walk()]:
        if op.access and op.access.space is Space.SHADOW and op.access.memories & survey.logs.memories:
            return Site(loop.location, _ACTIVE_LOG, op.location)
    return None


class Chooser:
    def __init__(self, effects: ReplayEffects, surveys: dict[Op, Survey]) -> None:
        self.effects, self.surveys = effects, surveys
        self.chosen: list[Choice] = []
        """Outer loops come first."""
        self.passed_over: list[Site] = []

    def replayed_reads(self, call: Op) -> frozenset[Memory]:
        """The caller's memory that a checkpointed loop would read again after `call`, which may write it unseen."""
        order, effects = Order(self.effects.program), self.effects
        earlier = [each for loop, each in self.surveys.items() if not each.obstacle and order.may_follow(call, loop)]
        return effects.points_to.unseen(call) & {memory for each in earlier for memory in effects.given_reads(each.ops)}

    def choose(self, sweeps: Sweeps, plan: Plan, copied: Sequence[Stencil]) -> list[Choice]:
        self.sweeps = sweeps
        self.tree = Tree(sweeps.function.body)
        first = len(self.chosen)
        self.taped = [(self.tree.region[value], value.type.size) for value in plan.saved]
        self.taped += [(self.tree.region[store], store.value.type.size) for store in plan.undone]
        self.taped += [(stencil.nest[-1].body, stencil.centre.result.type.size) for stencil in copied]
        self.whole = {stencil.nest[0] for stencil in copied}
        self._visit(sweeps.function.body, 0)
        return self.chosen[first:]

    def _visit(self, region: Region, depth: int) -> None:
        for op in region.ops:
            if op in self.whole:
                continue
            if op.opcode == "if" or (op in self.surveys and is_short(op, _STAGES)):
                for inner in op.regions:
                    self._visit(inner, depth)
            elif op in self.surveys and self.sweeps.mirrors.get(op.body) in self.tree.owner:
                self._consider(op, depth)

    def _consider(self, loop: Op, depth: int) -> None:
        survey, tree = self.surveys[loop], self.tree
        taped = [(region, size) for region, size in self.taped if loop in tree.enclosing(region)]
        if not taped:
            return
        is_outermost = self.sweeps.adjoint is None and not tree.loops_around(tree.region[loop])
        is_heavy = any(op.opcode in ("invoke", *LOOPS) or op in self.effects.made for op in survey.ops)
        is_heavy = is_heavy or any(op.opcode == "tape.copy" for op in loop.body.walk())
        iteration_bytes = sum(size for _, size in taped)
        rank = self._tape_rank(loop, [region for region, _ in taped])
        gains = rank > survey.state_rank
        if not is_outermost and (is_parallel(loop) or not (is_heavy or survey.is_stepping)):
            return
        if not gains and not (is_outermost and iteration_bytes >= _WIDE_ITERATION):
            self.passed_over.append(Site(loop.location, _NO_GAIN))
            return
        mirror = tree.owner[self.sweeps.mirrors[loop.body]]
        if obstacle := survey.obstacle or _active_log(loop, mirror, survey):
            self.passed_over.insert(sum(site.obstacle != _NO_GAIN for site in self.passed_over), obstacle)
        elif len(self.chosen) < MOST_LOOPS:
            # If it tapes less than it writes, as a linear loop does, the whole tape may be smaller than a snapshot.
            stores = [tree.region[op] for op in loop.body.walk() if op.opcode == "store"]
            at_once = (
                is_outermost and is_heavy and gains and rank >= max([2, *(self._rank(loop, each) for each in stores)])
            )
            tag = 1 << 2 * len(self.chosen)
            self.chosen.append(Choice(loop, mirror, survey, tag, iteration_bytes, is_outermost, is_heavy, at_once))
            depth += 1
        if depth < _MOST_NESTED and not is_parallel(loop):
            self._visit(loop.body, depth)

    def _rank(self, loop: Op, region: Region) -> int:
        around = self.tree.loops_around(region, self.tree.region[loop])
        return sum(each is loop or not is_short(each) for each in around)

    def _tape_rank(self, loop: Op, regions: list[Region]) -> int:
        """An array that an iteration makes, or copies for a rule, counts as one more dimension."""
        inside = loop.body.walk()
        arrays = [op for op in inside if op.opcode == "tape.copy" or (op.opcode == "call" and op in self.effects.made)]
        ranks = [self._rank(loop, self.tree.region[op]) + 1 for op in arrays]
        ranks += [_UNKNOWN_RANK for op in inside if op.opcode == "invoke"]
        return max([*ranks, *(self._rank(loop, region) for region in regions)])

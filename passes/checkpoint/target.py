"""The host, for a derivative whose tape has a limit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..analysis.exactness import exact_values
from ..analysis.plan import Plan
from ..analysis.tree import Tree
from ..codegen.references import inherit_mark
from ..cpu import host
from ..cpu.grids.copies import Stencil, plan_with_copies
from ..errors import Refusal
from ..ir.memory import Origin
from ..ir.ops import Declaration, Op
from ..ir.rewrite import Rewriter
from ..ir.values import NULL, Value, symbol
from ..pipeline import Compilation, Pass, Pipeline, on_bodies, stages
from ..program import Sweeps
from ..scalar.promote import promote, repair_scopes
from ..scalar.simplify import simplify
from ..threads.marks import ParallelLines
from .batches import link_iterations
from .calls import require
from .choice import Chooser, untie_long_iterations
from .effects import ReplayEffects, with_callees
from .protocol import PREFIX
from .replay import SegmentWriter, is_linked
from .state import SnapshotState
from .stray_reads import StrayReads
from .survey import survey_loops

_GOVERN = PREFIX + "govern"


@dataclass(frozen=True)
class Budget:
    limit: int
    segment_bytes: int
    """The most tape for a segment of an outermost loop. Each level inside has a quarter of the one around it."""
    batch_bytes: int
    patience: int = 1
    """How many snapshots' worth a loop tapes at once before it takes the first."""

    @classmethod
    def within(cls, limit: int) -> "Budget":
        return cls(limit, limit // 4, limit // 64)


def limited(budget: Budget, is_rerun: bool, vector_bytes: int, parallel_lines: ParallelLines) -> Pipeline:
    """A rerun is of a function that has run before, so that all of it is as a replay.

    A loop is only reversed an iteration at a time if that tapes nothing, which the limit might have to cut.
    """
    return host.on_cpu(
        *stages.CANONICALIZE,
        *host.ADAPT,
        stages.POINTS_TO,
        Pass("exact_decisions", _keep_decisions_exact),
        *host.refine(parallel_lines),
        Pass("untie", lambda c: untie_long_iterations(c.program.root.body)),
        Pass("replay_effects", lambda c: c.facts.add(ReplayEffects(c.program, c.points_to))),
        Pass("repeatable", partial(_require_repeatable, parallel_lines), only_if=lambda c: is_rerun),
        Pass("survey", _survey),
        stages.ACTIVITY,
        *stages.CHECK,
        stages.OVERWRITES,
        Pass("spare_objects", _spare_objects, only_if=stages.is_reverse),
        host.one_pass(may_tape=False),
        *stages.DIFFERENTIATE,
        host.GRID_COPIES,
        stages.tape(partial(_plan, budget)),
        *stages.CLEAN_UP,
        Pass("checkpoints", partial(_write_checkpoints, budget, is_rerun)),
        on_bodies("cleanup", simplify),
        *host.REARRANGE,
        *host.finish(vector_bytes),
    )


def _keep_decisions_exact(c: Compilation) -> None:
    """With fast-math, two copies of a loop could round differently, and so take different branches."""
    deciding = exact_values(c.program, c.points_to, frozenset())
    for op in c.program.walk():
        if op.flags == "contract" and op.results and op.result in deciding:
            op.flags = ""


def _require_repeatable(parallel_lines: ParallelLines, c: Compilation) -> None:
    effects = c.facts[ReplayEffects]
    stray = StrayReads(effects)
    for op in c.program.walk():
        if obstacle := _obstacle_to_rerun(op, effects, stray, parallel_lines):
            problem = f"with a tape_limit a pullback runs the function again, and {obstacle}"
            raise Refusal(problem, "Use grad or value_and_grad, or leave out tape_limit.", op.location)


def _obstacle_to_rerun(op: Op, effects: ReplayEffects, stray: StrayReads, parallel_lines: ParallelLines) -> str | None:
    line = op.location
    is_threaded = op.opcode == "for" and line and (line.file, line.line) in parallel_lines
    if is_threaded and any(effects.random in effects.writes(each) for each in with_callees(op.body)):
        return "cannot repeat draws made on threads"
    unseen = effects.writes(op) - {effects.random, *effects.points_to.parameters[:2]}
    if any(memory.origin is Origin.FOREIGN for memory in unseen):
        return "this line may have effects"
    return "has no copy of the memory read here" if op in stray else None


def _survey(c: Compilation) -> None:
    effects = c.facts[ReplayEffects]
    c.replayed_reads = c.facts.add(Chooser(effects, survey_loops(effects))).replayed_reads


def _spare_objects(c: Compilation) -> None:
    """No store to an object is undone, since its destructor needs its last state."""
    containers = c.facts[ReplayEffects].containers
    restorable = {op for op in c.overwrites.restorable if op.access and containers.isdisjoint(op.access.memories)}
    c.overwrites = replace(c.overwrites, restorable=restorable)


def _plan(budget: Budget, c: Compilation, sweeps: Sweeps) -> Plan:
    if sweeps.is_iteration:
        return stages.plan_by_cost(c, sweeps)
    plan, copied = plan_with_copies(sweeps, c.overwrites, host.stencils_of(c), partial(_need_no_cuts, sweeps))
    for choice in c.facts[Chooser].choose(sweeps, plan, copied):
        link_iterations(choice, sweeps, plan, budget.batch_bytes)
    if sweeps.adjoint is None:
        with Rewriter(sweeps.function.body) as rewriter:
            require(rewriter.before(sweeps.turn), "turn")
    return plan


def _need_no_cuts(sweeps: Sweeps, plan: Plan, copied: Sequence[Stencil]) -> bool:
    """A copy of a grid is made as a whole. So its nest has to tape nothing else, and lie in a loop that can be cut."""
    tree = Tree(sweeps.function.body)
    nests = [stencil.nest[0] for stencil in copied]
    taped: list[Op | Value] = [*plan.saved, *plan.undone]
    return all(
        tree.loops_around(tree.region[nest]) and not any(tree.contains(nest, t) for t in taped) for nest in nests
    )


def _write_checkpoints(budget: Budget, is_rerun: bool, c: Compilation) -> None:
    program, chooser = c.program, c.facts[Chooser]
    present = set(program.walk())
    chosen = [each for each in chooser.chosen if {each.loop, each.mirror} <= present and is_linked(each)]
    state = SnapshotState(c.facts[ReplayEffects], chosen, is_rerun)
    state.rewrite()
    for handle, allocation in state.pool.items():
        inherit_mark(handle, allocation)
    for choice in reversed(chosen):  # the copies of a loop include the first pass of those inside it
        SegmentWriter(choice, state).write()
    program.module.declarations[_GOVERN] = Declaration(f"declare i64 @{_GOVERN}(ptr, i64)")
    site = next((each.address(program.module) for each in chooser.passed_over), NULL)
    with Rewriter(program.root.body) as rewriter:
        top = rewriter.at_start(program.root.body)
        require(top, "open", budget.limit, budget.segment_bytes, budget.patience, site, symbol(_GOVERN))
    repair_scopes(program.root.body)
    promote(program.root.body)

"""The host, for a derivative whose tape has a limit."""

from dataclasses import dataclass

from ..analysis.exactness import exact_values
from ..analysis.overwrites import Overwrites
from ..analysis.plan import Plan
from ..analysis.points_to import PointsTo
from ..codegen.references import inherit_mark
from ..cpu.host import Host
from ..errors import Refusal
from ..ir.builder import Builder
from ..ir.memory import Memory, Origin
from ..ir.ops import Declaration, Op
from ..ir.values import NULL, symbol
from ..ir.verifier import verify
from ..program import Program, Sweeps
from ..scalar.promote import promote, repair_scopes
from ..scalar.simplify import simplify
from ..threads.marks import ParallelLines
from .batches import link_rounds
from .calls import require
from .choice import Chooser, untie_long_rounds
from .effects import Effects, with_callees
from .protocol import PREFIX
from .replay import Replay, is_linked
from .state import State
from .survey import survey_loops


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


class Limited(Host):
    """A rerun is of a function that has run before, so that all of it is as a replay."""

    def __init__(self, budget: Budget, is_rerun: bool, vector_bytes: int, parallel_lines: ParallelLines) -> None:
        super().__init__(vector_bytes, parallel_lines)
        self.budget, self.is_rerun = budget, is_rerun

    def refine(self, program: Program, points_to: PointsTo) -> None:
        # With fast-math, two copies of a loop could round differently, and so take different branches.
        deciding = exact_values(program, points_to, frozenset())
        for op in program.walk():
            if op.flags == "contract" and op.results and op.result in deciding:
                op.flags = ""
        super().refine(program, points_to)
        untie_long_rounds(program.root.body)
        self.effects = Effects(program, points_to)
        for op in program.walk() if self.is_rerun else ():
            self._require_repeatable(op)
        self.chooser = Chooser(self.effects, survey_loops(self.effects))

    def _require_repeatable(self, op: Op) -> None:
        effects = self.effects
        advice, line = "Use grad or value_and_grad, or leave out tape_limit.", op.location
        is_threaded = op.opcode == "for" and line and (line.file, line.line) in (self.parallel_lines or ())
        if is_threaded and any(effects.random in effects.writes(each) for each in with_callees(op.body)):
            problem = "with a tape_limit a pullback runs the function again, and cannot repeat draws made on threads"
            raise Refusal(problem, advice, line)
        unseen = effects.writes(op) - {effects.random, *effects.points_to.parameters[:2]}
        if any(memory.origin is Origin.FOREIGN for memory in unseen):
            problem = "with a tape_limit a pullback runs the function again, and this line may have effects"
            raise Refusal(problem, advice, line)
        is_data = op.opcode == "load" and not op.result.type.is_pointer
        if is_data and line and effects.reads(op) == {effects.points_to.foreign}:
            problem = "with a tape_limit a pullback runs the function again, and has no copy of the memory read here"
            raise Refusal(problem, advice, line)

    def replayed_reads(self, call: Op) -> frozenset[Memory]:
        return self.chooser.replayed_reads(call)

    def replayed(self, program: Program, overwrites: Overwrites) -> set[Op]:
        """None, as checkpoints do that job. Nor is an object undone, since its destructor needs its last state."""
        containers = self.effects.containers
        overwrites.restorable = {
            op for op in overwrites.restorable if op.access and containers.isdisjoint(op.access.memories)
        }
        return set()

    def plan(self, sweeps: Sweeps, overwrites: Overwrites) -> Plan:
        plan, ops = super().plan(sweeps, overwrites), sweeps.function.body.ops
        for choice in self.chooser.choose(sweeps, plan):
            link_rounds(choice, sweeps, plan, self.budget.batch_bytes)
        if sweeps.adjoint is None:
            require(turn := Builder([]), "turn")
            ops.insert(ops.index(sweeps.turn), turn.ops[0])
        return plan

    def optimize(self, program: Program) -> None:
        present = set(program.walk())
        chosen = [each for each in self.chooser.chosen if {each.loop, each.mirror} <= present and is_linked(each)]
        state = State(self.effects, chosen, self.is_rerun)
        state.rewrite()
        for handle, allocation in state.pool.items():
            inherit_mark(handle, allocation)
        for choice in reversed(chosen):  # the copies of a loop include the first pass of those inside it
            Replay(choice, state).write()
        self._open(program)
        repair_scopes(program.root.body)
        promote(program.root.body)
        for function in program.functions:
            verify(function)
            simplify(function.body)
        super().optimize(program)

    def _open(self, program: Program) -> None:
        budget, top, governor = self.budget, Builder([]), PREFIX + "govern"
        program.module.declarations[governor] = Declaration(f"declare i64 @{governor}(ptr, i64)")
        site = next((each.address(program.module) for each in self.chooser.passed_over), NULL)
        require(top, "open", budget.limit, budget.segment_bytes, budget.patience, site, symbol(governor))
        program.root.body.ops[:0] = top.ops

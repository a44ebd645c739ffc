# OLD SPELLING: this file goes

from .analysis.overwrites import Overwrites
from .analysis.plan import Plan, plan_tape
from .analysis.points_to import PointsTo
from .codegen.lower import lower
from .ir.memory import Memory
from .ir.ops import Op
from .pipeline import Compilation, Pass, Pipeline, stages
from .program import Program, Sweeps


class Target(Pipeline):
    """Any CPU, with no attention to speed."""

    __setattr__ = object.__setattr__
    __eq__, __hash__, __init__ = object.__eq__, object.__hash__, object.__init__

    @property
    def passes(self) -> list[Pass]:  # type: ignore[override]
        def replay(c: Compilation) -> None:
            c.replayed = self.replayed(c.program, c.overwrites)

        def lower(c: Compilation) -> None:
            self.lower(c.program)
            c.externals = getattr(self, "externals", {})

        return [
            *stages.CANONICALIZE,
            Pass("adapt", lambda c: self.adapt(c.program)),
            stages.POINTS_TO,
            Pass("refine", lambda c: self.refine(c.program, c.points_to)),
            Pass("replayed_reads", lambda c: setattr(c, "replayed_reads", self.replayed_reads)),
            stages.ACTIVITY,
            *stages.CHECK,
            stages.OVERWRITES,
            Pass("replay", replay, only_if=stages.is_reverse),
            *stages.DIFFERENTIATE,
            stages.tape(lambda c, sweeps: self.plan(sweeps, c.overwrites)),
            *stages.CLEAN_UP,
            Pass("speed", lambda c: self.optimize(c.program)),
            stages.DROP_CHECKS,
            stages.VERIFY,
            Pass("lower", lower),
        ]

    optimizes_first = True
    """Whether LLVM optimises the function before it is differentiated."""

    def adapt(self, program: Program) -> None:
        """Runs on the simplified trees, ahead of all analysis."""

    def refine(self, program: Program, points_to: PointsTo) -> None:
        """Runs once memory is analysed, so it must make no new pointers."""

    def replayed_reads(self, call: Op) -> frozenset[Memory]:
        """The caller's memory that a foreign call must leave alone, for the sake of the loops that run again."""
        return frozenset()

    def replayed(self, program: Program, overwrites: Overwrites) -> set[Op]:
        """The loops whose rounds the reverse sweep is to run again, one at a time."""
        return set()

    def plan(self, sweeps: Sweeps, overwrites: Overwrites) -> Plan:
        """What to save for the reverse sweep, and what to compute again."""
        return plan_tape(sweeps, overwrites)

    def optimize(self, program: Program) -> None:
        """Runs on the finished derivative."""

    def lower(self, program: Program) -> None:
        lower(program)

"""The steps of the pipeline that depend on where a derivative will run."""

from .analysis.overwrites import Overwrites
from .analysis.plan import Plan, plan_tape
from .analysis.points_to import PointsTo
from .codegen.lower import lower
from .ir.memory import Memory
from .ir.ops import Op
from .program import Program, Sweeps


class Target:
    """Any CPU, with no attention to speed."""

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

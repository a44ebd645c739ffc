"""Guesses how long a loop takes, in tenths of a cycle, so that a short one is not worth waking threads for."""

from ..analysis.plan import recomputation_cost
from ..ir.builder import Builder
from ..ir.operations import LOOPS
from ..ir.ops import Op, Region
from ..ir.types import F64
from ..ir.values import Value, const
from ..loops.bodies import defined_in
from .kernel import Kernel

_MANY_ITERATIONS = 1 << 14  # for a count that is not known ahead: the user did ask for threads
_COSTS = {"store": 10, "tape.store": 10, "tape.load": 5, "accumulate": 20, "fill": 200, "call": 500}


def estimate_work(loop: Op, builder: Builder) -> Value:
    own = defined_in(loop)

    def iterations(op: Op) -> Value:
        if op.opcode == "while" or op.count in own:
            return const(F64, _MANY_ITERATIONS)
        count = builder.value("sitofp", [builder.value("freeze", [op.count])], F64)
        return builder.select(builder.compare("ogt", count, 0), count, const(F64, 0))

    def work(op: Op) -> Value:
        fixed, inner_loops = _split(op.body)
        total: Value = const(F64, fixed)
        for inner in inner_loops:
            total = builder.value("fadd", [total, work(inner)])
        return builder.value("fmul", [total, iterations(op)])

    return work(loop)


def inspected_iterations(inspector: Kernel) -> int:
    """For each iteration of the loop."""
    if inspector.loop not in inspector.body.ops:
        return 0
    return _MANY_ITERATIONS if _split(inspector.loop.body)[1] else 1


def _split(region: Region) -> tuple[int, list[Op]]:
    """The cost of a region without its loops, and those loops. Both arms of a branch count."""
    fixed = 0
    loops: list[Op] = []
    for op in region.ops:
        if op.opcode not in LOOPS:
            fixed += _COSTS.get(op.opcode) or recomputation_cost(op)
            for cost, inner_loops in map(_split, op.regions):
                fixed += cost
                loops += inner_loops
        elif not op.is_cold:
            loops.append(op)
    return fixed, loops

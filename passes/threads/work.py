"""Guesses how long a loop takes, in tenths of a cycle, so that a short one is not worth waking threads for."""

from ..analysis.plan import recomputation_cost
from ..ir.builder import Builder
from ..ir.operations import LOOPS
from ..ir.ops import Op, Region
from ..ir.types import F64
from ..ir.values import Value, const
from .kernel import Kernel, defined_in

_MANY_ROUNDS = 1 << 14  # for a count that is not known ahead: the user did ask for threads
_COSTS = {"store": 10, "tape.store": 10, "tape.load": 5, "accumulate": 20, "fill": 200, "call": 500}


def estimate_work(loop: Op, builder: Builder) -> Value:
    own = defined_in(loop)

    def rounds(op: Op) -> Value:
        if op.opcode == "while" or op.args[0] in own:
            return const(F64, _MANY_ROUNDS)
        count = builder.value("sitofp", [builder.value("freeze", op.args[:1])], F64)
        return builder.select(builder.compare("ogt", count, 0), count, const(F64, 0))

    def work(op: Op) -> Value:
        fixed, inner_loops = _split(op.body)
        total: Value = const(F64, fixed)
        for inner in inner_loops:
            total = builder.value("fadd", [total, work(inner)])
        return builder.value("fmul", [total, rounds(op)])

    return work(loop)


def inspected_rounds(inspector: Kernel) -> int:
    """For each round of the loop."""
    if inspector.loop not in inspector.body.ops:
        return 0
    return _MANY_ROUNDS if _split(inspector.loop.body)[1] else 1


def _split(region: Region) -> tuple[int, list[Op]]:
    """The cost of a region apart from its loops, and those loops. Both arms of a branch count."""
    fixed, loops = 0, []
    for op in region.ops:
        if op.opcode in LOOPS:
            loops += [op] if not op.is_cold else []
            continue
        fixed += _COSTS.get(op.opcode) or recomputation_cost(op)
        for cost, inner_loops in map(_split, op.regions):
            fixed, loops = fixed + cost, loops + inner_loops
    return fixed, loops

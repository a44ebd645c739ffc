"""The host CPU as a target, with its speed passes in order. Set IRAD_DISABLE to some of their names to skip them."""

import os
from collections.abc import Callable
from functools import partial

from ..ad.wide_sums import widen_sums
from ..analysis.apart import note_bases_apart
from ..analysis.exactness import observed_memory
from ..analysis.overwrites import Overwrites
from ..analysis.points_to import PointsTo
from ..analysis.scratch import replayable_loops
from ..codegen.lower import lower
from ..ir.memory import Memory
from ..ir.ops import Op, Region
from ..program import Program
from ..scalar.simplify import simplify
from ..target import Target
from ..threads.marks import ParallelLines, is_parallel, mark_parallel_loops
from ..threads.outline import thread_loops
from .accumulators import merge_accumulations
from .addresses import straighten_addresses
from .clearing import clear_shadows
from .dead_stores import discard_result, remove_dead_stores
from .direction import ascend
from .forwarding import forward_shadow_stores
from .hoist_loads import hoist_loads
from .long_sums import mark_long_sums
from .prefetch import prefetch_tape
from .relax import relax_arithmetic, strict_values
from .selection import select_by_index
from .unroll import unroll_short_loops
from .vector_calls import WITH_MASKS, mask_remainders, offer_vector_math
from .wraparound import remove_wraparound
from .zero_checks import postpone_zero_checks


def _disabled() -> list[str]:
    return os.environ.get("IRAD_DISABLE", "").split(",")


def is_enabled(name: str) -> bool:
    return {name, "all"}.isdisjoint(_disabled())


def run_pass(name: str, program: Program, change: Callable[[Region], None], then_simplify: bool = True) -> None:
    for function in program.functions if is_enabled(name) else ():
        change(function.body)
        if then_simplify:
            simplify(function.body)


class Host(Target):
    def __init__(self, vector_bytes: int = 32, parallel_lines: ParallelLines | None = None) -> None:
        self.vector_bytes, self.parallel_lines = vector_bytes, parallel_lines
        self.optimizes_first = "optimize_first" not in _disabled()
        self.observed: frozenset[Memory] = frozenset()
        self.uncleared: dict[Memory, tuple[int, int, int]] = {}

    def adapt(self, program: Program) -> None:
        if not program.request.keeps_result:
            discard_result(program)
        run_pass("unroll", program, unroll_short_loops)
        run_pass("selection", program, select_by_index)

    def refine(self, program: Program, points_to: PointsTo) -> None:
        if self.parallel_lines and is_enabled("threads") and not program.request.reports:
            mark_parallel_loops(program, points_to, self.parallel_lines)
        observed = self.observed = observed_memory(program, points_to)
        arguments = zip(points_to.arguments, program.request.arguments, strict=True)
        self.uncleared = {memory: argument.uncleared for memory, argument in arguments if argument.uncleared}
        strict = strict_values(program, points_to, observed)
        run_pass("relax", program, lambda body: relax_arithmetic(body, strict), then_simplify=False)
        run_pass("hoist_loads", program, lambda body: hoist_loads(body, points_to), then_simplify=False)
        run_pass("zero_checks", program, lambda body: postpone_zero_checks(body, observed), then_simplify=False)
        run_pass("apart", program, lambda body: note_bases_apart(body, points_to), then_simplify=False)
        mark_long_sums(program, points_to)

    def replayed(self, program: Program, overwrites: Overwrites) -> set[Op]:
        is_possible = is_enabled("replay") and not program.request.split
        return replayable_loops(program, overwrites, self.observed) if is_possible else set()

    def rearrange(self, program: Program) -> None:
        """The passes whose result can be differentiated again."""
        widen_sums(program)
        if is_enabled("dead_stores"):
            remove_dead_stores(program, self.observed)
        run_pass("forwarding", program, forward_shadow_stores, then_simplify=False)
        run_pass("wraparound", program, remove_wraparound)
        run_pass("direction", program, ascend, then_simplify=False)

    def optimize(self, program: Program) -> None:
        self.rearrange(program)
        clear = partial(clear_shadows, program, self.uncleared, is_lazy=is_enabled("clearing"))
        if is_threaded := any(map(is_parallel, program.walk())):  # a queue of sums would tie the rounds together
            clear()
            thread_loops(program)
        run_pass("accumulators", program, merge_accumulations, then_simplify=False)
        if not is_threaded:
            clear()
        run_pass("prefetch", program, prefetch_tape, then_simplify=False)
        run_pass("addresses", program, straighten_addresses)

    def lower(self, program: Program) -> None:
        if self.vector_bytes >= WITH_MASKS and is_enabled("vector_math"):
            run_pass("masks", program, mask_remainders, then_simplify=False)
        lower(program)
        if is_enabled("vector_math"):
            offer_vector_math(program.module, self.vector_bytes)

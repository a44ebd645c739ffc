"""The host CPU as a target: its passes, in order. IRAD_DISABLE skips the optional ones by name.

The groups are for the targets that build on this one, `traceable` and `checkpoint`.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ..ad.counters import invert_counters
from ..ad.graph import write_graph
from ..ad.wide_sums import widen_sums
from ..analysis.exactness import observed_memory
from ..codegen.splitting import split_long_functions
from ..interface import Goal, Structure
from ..ir.memory import Memory
from ..ir.ops import Region
from ..loops.scratch import replayable_loops
from ..pipeline import Compilation, Pass, Pipeline, is_enabled, on_bodies, stages
from ..scalar.references import prune_references
from ..scalar.results import promote_results
from ..threads.fission import split_off_reductions
from ..threads.marks import ParallelLines, is_parallel, mark_parallel_loops
from ..threads.nesting import InnerParallelLoops, take_markers
from ..threads.outline import thread_loops
from .accumulators import merge_accumulations
from .addresses import straighten_addresses
from .clearing import Uncleared, clear_shadows
from .dead_stores import discard_result, remove_dead_stores
from .direction import ascend
from .extrema import narrow_extrema
from .forwarding import forward_shadow_stores
from .grids.copies import Stencil, Stencils, find_stencils, plan_with_copies
from .grids.rows import ascend_rows
from .hoist_loads import hoist_loads
from .hope import unswitch_on_hope
from .long_sums.marks import mark_long_sums
from .nan_marks import mark_nans
from .noalias import annotate_noalias
from .one_pass import reverse_sums_in_one_pass
from .outer_loops.batches import batch_updates
from .outer_loops.interchange import interchange_loops
from .outer_loops.jam import unroll_and_jam
from .outer_loops.lockstep import ScratchArrays, run_sums_in_lockstep
from .prefetch import prefetch_tape
from .recurrences.carried_stores import forward_across_iterations
from .recurrences.nan_branches import branch_on_nans
from .relax import relax_arithmetic
from .selection import select_by_index
from .vectors.independent import mark_independent_loops
from .vectors.narrow_queues import narrow_queues, splits_vectors
from .vectors.ordered_sums import distribute_ordered_sums
from .vectors.searches import skip_strips_of_searches
from .vectors.strides import specialize_strides
from .vectors.vector_calls import WITH_MASKS, interleave_long_loops, mask_remainders, offer_vector_math
from .wraparound import fold_natural_indices, remove_wraparound
from .zero_checks import postpone_zero_checks
from .zero_cotangents import skip_zero_cotangents

_speed = partial(Pass, is_optional=True)
_speed_on_bodies = partial(on_bodies, is_optional=True)


@dataclass(frozen=True)
class Observed:
    """The memory that the caller or foreign code can read."""

    memories: frozenset[Memory]


def host(vector_bytes: int = 32, parallel_lines: ParallelLines | None = None) -> Pipeline:
    return on_cpu(
        *stages.CANONICALIZE,
        *ADAPT,
        # A pattern holds the entries that lost too, and threads combine the extrema of a whole range.
        _speed_on_bodies("extrema", narrow_extrema, only_if=lambda c: not (c.request.structure or parallel_lines)),
        _speed("fission", partial(_split_off_reductions, parallel_lines or {})),
        _speed("results", lambda c: promote_results(c.program), only_if=stages.is_reverse),
        stages.POINTS_TO,
        *refine(parallel_lines),
        stages.ACTIVITY,
        *stages.CHECK,
        stages.OVERWRITES,
        REPLAY,
        one_pass(may_tape=True),
        *stages.DIFFERENTIATE,
        _speed("counters", _invert_counters, only_if=stages.is_reverse),
        GRID_COPIES,
        stages.tape(lambda c, sweeps: plan_with_copies(sweeps, c.overwrites, stencils_of(c))[0]),
        *stages.CLEAN_UP,
        *REARRANGE,
        *finish(vector_bytes),
    )


def on_cpu(*passes: Pass) -> Pipeline:
    optimizes_first = "optimize_first" not in os.environ.get("IRAD_DISABLE", "").split(",")  # `all` leaves it on
    return Pipeline(passes, optimizes_first)


def _each_body(change: Callable[[Compilation, Region], None]) -> Callable[[Compilation], None]:
    def run(c: Compilation) -> None:
        for function in c.program.functions:
            change(c, function.body)

    return run


def _observed(c: Compilation) -> frozenset[Memory]:
    return c.facts[Observed].memories


def _find_replayed(c: Compilation) -> None:
    c.replayed = replayable_loops(c.program, c.overwrites, _observed(c))
    c.facts.add(ScratchArrays.of(c.replayed))


def _invert_counters(c: Compilation) -> None:
    for sweeps in c.sweeps:
        invert_counters(sweeps)


def stencils_of(c: Compilation) -> Sequence[Stencil]:
    return c.facts[Stencils].found if Stencils in c.facts else ()


def _is_one_gradient(c: Compilation) -> bool:
    """Whether both sweeps run in one call, with one seed, and no search for a NaN follows their order."""
    request = c.request
    return stages.is_reverse(c) and not request.split and request.lanes == 1 and c.program.nan_sites is None


def _uncleared(c: Compilation) -> Uncleared:
    arguments = zip(c.points_to.arguments, c.request.arguments, strict=True)
    return {memory: each.uncleared for memory, each in arguments if each.uncleared}


def _clear(c: Compilation, is_lazy: bool) -> None:
    clear_shadows(c.program, _uncleared(c), is_lazy)


def _mark_nans(c: Compilation) -> None:
    if c.request.may_repeat and not c.program.has_strong_zeros and not _has_threads(c):
        marked = mark_nans(c.program, _uncleared(c))
        c.report.marks_nans = {number for number, memory in enumerate(c.points_to.arguments) if memory in marked}


def _run_in_lockstep(c: Compilation) -> None:
    run_sums_in_lockstep(c.program, c.facts[ScratchArrays] if ScratchArrays in c.facts else ScratchArrays({}))


def _split_off_reductions(lines: ParallelLines, c: Compilation) -> None:
    if lines and is_enabled("threads") and not c.request.reports:
        split_off_reductions(c.program, lines)


def _has_threads(c: Compilation) -> bool:
    return any(is_parallel(op) or op.opcode == "tape.launch" for op in c.program.walk())


ADAPT = (
    Pass("inner_threads", lambda c: c.facts.add(take_markers(c.program))),
    Pass("discard_result", lambda c: discard_result(c.program), only_if=lambda c: not c.request.keeps_result),
    _speed_on_bodies("natural_indices", fold_natural_indices, simplifies=True),
    _speed("references", lambda c: prune_references(c.program)),
    _speed_on_bodies("selection", select_by_index, simplifies=True),
)
"""On the function, ahead of all analysis."""


def refine(parallel_lines: ParallelLines | None) -> tuple[Pass, ...]:
    """On the function, once its memory is analysed."""

    def mark(c: Compilation) -> None:
        mark_parallel_loops(c.program, c.points_to, parallel_lines or {}, c.facts[InnerParallelLoops])

    return (
        _speed("threads", mark, only_if=lambda c: parallel_lines and not c.request.reports),
        Pass("observed", lambda c: c.facts.add(Observed(observed_memory(c.program, c.points_to)))),
        _speed("relax", lambda c: relax_arithmetic(c.program, c.points_to, _observed(c))),
        _speed("hoist_loads", _each_body(lambda c, body: hoist_loads(body, c.points_to))),
        _speed("zero_checks", _each_body(lambda c, body: postpone_zero_checks(body, _observed(c)))),
        _speed("noalias", _each_body(lambda c, body: annotate_noalias(body, c.points_to))),
        Pass("long_sums", lambda c: mark_long_sums(c.program, c.points_to), only_if=stages.is_reverse),
    )


REPLAY = _speed("replay", _find_replayed, only_if=lambda c: stages.is_reverse(c) and not c.request.split)


def one_pass(may_tape: bool) -> Pass:
    return _speed("one_pass", partial(reverse_sums_in_one_pass, may_tape=may_tape), only_if=_is_one_gradient)


GRID_COPIES = _speed(
    "grid_copies", lambda c: c.facts.add(find_stencils(c.program, c.overwrites)), only_if=stages.is_reverse
)

REARRANGE = (
    Pass("wide_sums", lambda c: widen_sums(c.program)),
    _speed_on_bodies("hope", unswitch_on_hope, simplifies=True, only_if=lambda c: c.request.goal is Goal.TRY_SWEEP),
    _speed("dead_stores", lambda c: remove_dead_stores(c.program, _observed(c))),
    _speed_on_bodies("forwarding", forward_shadow_stores),
    _speed_on_bodies("rows", ascend_rows, simplifies=True, only_if=lambda c: not c.request.traceable),
    _speed_on_bodies("wraparound", remove_wraparound, simplifies=True),
    _speed_on_bodies("strides", specialize_strides, only_if=lambda c: not c.request.traceable),
    _speed_on_bodies("direction", ascend),
)
"""On the derivative. What they make can be differentiated again."""


def finish(vector_bytes: int) -> tuple[Pass, ...]:
    """On a derivative that is going to run."""

    def has_masks(c: Compilation) -> bool:
        return vector_bytes >= WITH_MASKS and is_enabled("vector_math")

    return (
        Pass("graph", lambda c: write_graph(c.program), only_if=lambda c: c.request.structure is Structure.GRAPH),
        _speed_on_bodies("zero_cotangents", skip_zero_cotangents),
        # A queue of partial sums ties iterations together, so with threads it has to wait until they are cut in blocks.
        _speed_on_bodies("accumulators", merge_accumulations, only_if=lambda c: not _has_threads(c)),
        _speed("clearing", partial(_clear, is_lazy=True)),
        Pass("clear_at_entry", partial(_clear, is_lazy=False), only_if=lambda c: not is_enabled("clearing")),
        Pass("outline", lambda c: thread_loops(c.program), only_if=_has_threads),
        _speed_on_bodies("accumulators", merge_accumulations, only_if=_has_threads),
        _speed("lockstep", _run_in_lockstep),
        _speed("batches", lambda c: batch_updates(c.program), only_if=lambda c: not _has_threads(c)),
        _speed_on_bodies("jam", unroll_and_jam),
        _speed("interchange", lambda c: interchange_loops(c.program)),
        _speed_on_bodies("ordered_sums", distribute_ordered_sums),
        _speed_on_bodies("searches", skip_strips_of_searches),
        _speed("nan_marks", _mark_nans),
        _speed("prefetch", lambda c: prefetch_tape(c.program)),
        _speed_on_bodies("carried_stores", forward_across_iterations),
        _speed_on_bodies("independent", mark_independent_loops),
        _speed_on_bodies("addresses", straighten_addresses, simplifies=True),
        stages.DROP_CHECKS,
        stages.VERIFY,
        _speed_on_bodies("nan_branches", branch_on_nans, only_if=lambda c: vector_bytes >= WITH_MASKS),
        _speed_on_bodies("masks", mask_remainders, only_if=has_masks),
        _speed_on_bodies("narrow_queues", narrow_queues, only_if=lambda c: splits_vectors()),
        _speed("interleave", lambda c: interleave_long_loops(c.program.root.body)),
        _speed("splitting", lambda c: split_long_functions(c.program)),
        stages.LOWER,
        _speed("vector_math", lambda c: offer_vector_math(c.program.module, vector_bytes)),
    )

"""Tags the loops that may run on threads, with what is easier to see before differentiation than after."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..analysis.points_to import OPAQUE_EFFECTS, PointsTo
from ..analysis.reductions import Reductions
from ..ir.builder import Builder
from ..ir.memory import Memory, Space
from ..ir.ops import Op, Region
from ..ir.rewrite import substitute
from ..ir.values import const
from ..program import Program
from .calls import Calls, allocates, find_safe_calls

ParallelLines = Mapping[tuple[str, int], bool]
"""The files and lines of parallel loops, and whether each may reduce in any order."""


@dataclass(frozen=True, eq=False)
class Parallel:
    """The payload of a `for` loop, of its copies and of its mirror."""

    reorders: bool
    allocations: frozenset[Op]
    """Those inside the loop. What each returns stays within one round."""
    calls: Calls

    def owns(self, memory: Memory, space: Space = Space.PRIMAL) -> bool:
        return memory.site in self.allocations or (space is Space.PRIMAL and memory.site in self.calls.stack)


def mark_parallel_loops(program: Program, points_to: PointsTo, lines: ParallelLines) -> None:
    for function in program.functions:
        for loop, reorders in list(_outermost(function.body, lines)):
            inside = loop.body.walk()
            sites = frozenset(op for op in inside if allocates(op, program))
            mark = Parallel(reorders, sites, find_safe_calls(loop, sites, program, points_to))
            if not any(map(mark.owns, _escaping(loop, mark, program, points_to))):
                loop.parallel = mark
                if reorders:
                    _separate_sums(loop)


def is_parallel(op: Op) -> bool:
    return op.opcode == "for" and isinstance(op.parallel, Parallel)


def _outermost(region: Region, lines: ParallelLines) -> Iterator[tuple[Op, bool]]:
    for op in region.ops:
        if op.opcode == "for" and op.location and (line := (op.location.file, op.location.line)) in lines:
            yield op, lines[line]
        else:
            for inner in op.regions:
                yield from _outermost(inner, lines)


def _escaping(loop: Op, mark: Parallel, program: Program, points_to: PointsTo) -> Iterator[Memory]:
    """The memory whose address one round may pass to another, or to what follows the loop."""
    for value in loop.body.yields:
        yield from points_to(value)
    for op in loop.body.walk():
        if op.opcode == "store" and not all(map(mark.owns, points_to(op.args[1]))):
            yield from points_to(op.args[0])
        elif op.opcode == "invoke" or (op.opcode in OPAQUE_EFFECTS and program.external(op) is None):
            yield from points_to.exposed(op)


def _separate_sums(loop: Op) -> None:
    """Has each round sum its own terms first, so that the total's cotangent is plainly the same in all rounds."""
    body, reductions = loop.body, Reductions(loop)
    for place, total in enumerate(body.params):
        if additions := reductions.additions(total):
            substitute(body, {total: const(total.type, -0.0)})
            end = Builder(body.ops, additions[0].location)
            body.yields[place] = end.value("fadd", [total, body.yields[place]], flags=additions[0].flags)

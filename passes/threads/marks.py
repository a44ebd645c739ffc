"""Tags the loops that may run on threads, with what is easier to see before differentiation than after.

    for i in prange(n):         =>          for i in range(n), parallel:
        total += f(i)                           total += (0 + f(i))

A tag only allows `outline` to try, which proves the rest. A loop gets none if an address could pass from one of its
iterations to another, since the memory that an iteration allocates is taken to be its own.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ..analysis.points_to import OPAQUE_EFFECTS, PointsTo
from ..analysis.reductions import Reductions
from ..ir.builder import Builder
from ..ir.memory import Memory, Space
from ..ir.ops import Op, Region
from ..ir.rewrite import substitute
from ..ir.values import const
from ..program import Program
from .calls import SafeCalls, allocates, find_safe_calls
from .nesting import InnerParallelLoops

ParallelLines = Mapping[tuple[str, int], bool]
"""The files and lines of parallel loops, and whether each may reduce in any order."""


@dataclass(frozen=True, eq=False)
class Parallel:
    """The attribute `parallel` of a `for` loop, of its copies and of its mirror."""

    reorders: bool
    allocations: frozenset[Op]
    """Those inside the loop. What each returns stays within one iteration."""
    calls: SafeCalls

    def owns(self, memory: Memory, space: Space = Space.PRIMAL) -> bool:
        return memory.site in self.allocations or (space is Space.PRIMAL and memory.site in self.calls.stack)


def mark_parallel_loops(program: Program, points_to: PointsTo, lines: ParallelLines, inner: InnerParallelLoops) -> None:
    def request(loop: Op) -> bool | None:
        """None for a serial loop, and otherwise whether it may reorder."""
        line = loop.location
        return inner.reorders.get(loop, lines.get((line.file, line.line)) if line else None)

    for function in program.functions:
        for loop, reorders in list(_outermost(function.body, request)):
            # LLVM makes copies of a loop. Those of an inner derivative all share the line of its call.
            on_same_line = [op for op in program.walk() if op.opcode == "for" and op.location == loop.location]
            copies = [loop] if loop in inner.reorders else on_same_line
            sites = frozenset(op for op in loop.body.walk() if allocates(op, program))
            mark = Parallel(reorders, sites, find_safe_calls(loop, copies, sites, program, points_to))
            if not any(map(mark.owns, _escaping(loop, mark, program, points_to))):
                loop.parallel = mark
                if reorders:
                    _separate_sums(loop)


def is_parallel(op: Op) -> bool:
    return op.opcode == "for" and op.parallel is not None


def _outermost(region: Region, request: Callable[[Op], bool | None]) -> Iterator[tuple[Op, bool]]:
    for op in region.ops:
        if op.opcode == "for" and (reorders := request(op)) is not None:
            yield op, reorders
        else:
            for inner in op.regions:
                yield from _outermost(inner, request)


def _escaping(loop: Op, mark: Parallel, program: Program, points_to: PointsTo) -> Iterator[Memory]:
    """The memory whose address one iteration may pass to another, or to what follows the loop."""
    for value in loop.body.yields:
        yield from points_to(value)
    for op in loop.body.walk():
        if op.opcode == "store" and not all(map(mark.owns, points_to(op.address))):
            yield from points_to(op.value)
        elif op.opcode == "invoke" or (op.opcode in OPAQUE_EFFECTS and program.external(op) is None):
            yield from points_to.exposed(op)


def _separate_sums(loop: Op) -> None:
    """Has each iteration sum its own terms first, so that the total's cotangent is plainly the same in all of them."""
    body, reductions = loop.body, Reductions(loop)
    for place, total in enumerate(body.params):
        if additions := reductions.additions(total):
            substitute(body, {total: const(total.type, -0.0)})
            end = Builder(body.ops, additions[0].location)
            body.yields[place] = end.value("fadd", [total, body.yields[place]], flags=additions[0].flags)

"""Writes the checks, each ahead of as many loops as it can leave.

An access that is made in every iteration, at a position that is an add-recurrence, is in bounds exactly if it is so in
the first iteration and the last:

    for i in range(n):               exit if 8 * n + 8 > size
        load x + 8 * i + 8     =>    for i in range(n): ...

Any other is checked where it stands, which would keep its loop from vectorising. So a cautious estimate is made ahead
of the loop where possible, and the check only counts if that fails. `cpu/wraparound.py` then gives the loop a version
without it. Either way, only an access that the function would really make is refused.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache, reduce

from ..analysis.activity import Activity
from ..analysis.addresses import AddRecurrence
from ..analysis.exactness import is_zero_check
from ..analysis.points_to import PointsTo
from ..analysis.polynomials import Polynomial
from ..analysis.tree import Tree
from ..analysis.views import OVERRUN, VIEW, describes_array, is_index
from ..codegen.references import mark_held_references
from ..ir.operations import LOOPS
from ..ir.ops import Location, Op, Region, definition
from ..ir.rewrite import Rewriter, erase_all
from ..ir.types import BOOL
from ..ir.values import FALSE, Value, integer_of
from ..loops.comparisons import Guard, guards_of
from ..program import Program
from ..scalar.dead_code import remove_dead_code
from .axes import along_axes
from .drafts import Drafts
from .extents import Touch, trace_extents
from .indices import IndexRecurrences
from .iterations import IterationRange
from .relevance import relevant_accesses

_PROBLEM = "an index is out of bounds here: the function indexes past the end of an array, or ahead of its start"
_ADVICE = "Check the index and the array's shape. With boundscheck=True on the function, Numba raises an IndexError."


def check_bounds(program: Program, points_to: PointsTo, activity: Activity) -> None:
    error_at = program.request.runtime.error_at
    if error_at is None:
        return
    error = cache(lambda location: error_at(program.module, _PROBLEM, _ADVICE, location))
    accesses = relevant_accesses(program, points_to, activity)
    in_memory, in_axes = trace_extents(program, points_to, accesses), along_axes(program, points_to, accesses)
    for function, touches in in_memory.items():
        _Writer(function.body, error).run([*touches, *in_axes.get(function, ())])
        erase_all(function.body, lambda op: describes_array(op) and not _is_for_outer(op, program))
        remove_dead_code(function.body)
    if not program.request.traceable:
        mark_held_references(program, points_to)


def _is_for_outer(marker: Op, program: Program) -> bool:
    """An outer derivative can no more tell the extent of a loaded pointer than this one, and has its own copies."""
    is_loaded = marker.opcode == VIEW and not definition(marker.base, "argument")
    return program.request.traceable and (is_loaded or is_index(marker))


@dataclass(frozen=True)
class _Check:
    """If its guards hold, accesses of `width` bytes begin at `low` and at `high`, and at no position outside those."""

    anchor: Op
    low: Polynomial
    high: Polynomial
    width: int
    size: Value
    guards: tuple[Guard, ...]
    location: Location | None

    @property
    def shape(self) -> Hashable:
        """What it shares with those that are only a constant away, as in a stencil."""
        return self.anchor, self.width, self.size, self.guards, self.low.symbolic, self.high.symbolic

    @property
    def ends(self) -> list[Polynomial]:
        return [self.low, self.high]

    def joined(self, other: "_Check") -> "_Check":
        low = min(self.low, other.low, key=lambda end: end.constant)
        return replace(self, low=low, high=max(self.high, other.high, key=lambda end: end.constant))


class _Writer:
    def __init__(self, body: Region, error: Callable[[Location | None], Value]) -> None:
        self.error = error
        self.tree = Tree(body)
        self.drafts = Drafts(self.tree)
        self.recurrences = cache(lambda loop: IndexRecurrences(self.drafts, loop))
        self.runs_through = cache(_runs_through)
        self.rewriter = Rewriter(body)

    def run(self, touches: list[Touch]) -> None:
        checks = _without_repeats([self._hoisted(self._in_place(touch)) for touch in touches])
        by_loop: dict[Op | None, list[_Check]] = defaultdict(list)
        for check in checks:
            by_loop[next(iter(self.tree.loops_around(self.tree.region[check.anchor])), None)].append(check)
        with self.rewriter:
            for loop, inside in by_loop.items():
                suspicion = self._suspicion(loop, inside) if loop else None
                for check in inside:
                    self._write(check, suspicion)

    def _in_place(self, touch: Touch) -> _Check:
        op, start, size = touch.op, touch.extent.position, touch.extent.size
        if width := integer_of(touch.width):
            flags = [Polynomial.of(touch.flag)] if touch.flag else []
            guards = tuple((self.drafts.compare("ne", flag, Polynomial()), True) for flag in flags)
            return _Check(op, start, start, width, size, guards + touch.guards, op.location)
        has_bytes = self.drafts.compare("ne", Polynomial.of(touch.width), Polynomial())
        return _Check(op, start, start + Polynomial.of(touch.width) - 1, 1, size, ((has_bytes, True),), op.location)

    def _hoisted(self, check: _Check) -> _Check:
        region, guards = self.tree.region[check.anchor], check.guards
        for outer in self.tree.enclosing(region):
            if outer.opcode == "if":
                guards += ((outer.condition, region is outer.body),)
            elif ahead := self._ahead_of(outer, replace(check, guards=guards)):
                check = ahead
            else:
                break
            region = self.tree.region[outer]
        return check

    def _ahead_of(self, loop: Op, check: _Check) -> _Check | None:
        needed = [check.size, *(condition for condition, _ in check.guards)]
        if not self.runs_through(loop) or not all(self.drafts.is_invariant(value, loop) for value in needed):
            return None
        low, high = map(self.recurrences(loop), check.ends)
        if low is None or high is None:
            return None
        return replace(check, anchor=loop, low=self._extremes(low, loop)[0], high=self._extremes(high, loop)[1])

    def _extremes(self, position: AddRecurrence, loop: Op) -> tuple[Polynomial, Polynomial]:
        drafts, start, step = self.drafts, position.start, position.step
        way = step * (Polynomial.of(loop.count) - 1)
        if step.terms:
            return start + drafts.least(way, Polynomial()), start + drafts.most(way, Polynomial())
        return (start, start + way) if step.constant > 0 else (start + way, start)

    def _suspicion(self, loop: Op, checks: list[_Check]) -> Value | None:
        """What holds ahead of an innermost loop whenever one of its checks is going to fail."""
        if loop.opcode != "for" or any(op.opcode in (*LOOPS, "exit", "invoke") for op in loop.body.walk()):
            return None
        doubts: list[Value] = []
        for check in checks:
            if (more := self._doubts(loop, check)) is None:
                return None
            doubts += more
        before = self.rewriter.before(loop)
        # It is also computed for branches that are never taken, from values that may be undefined then.
        return before.value("freeze", [self.drafts.place(self._any(doubts), loop, before)], is_suspicion=True)

    def _doubts(self, loop: Op, check: _Check) -> list[Value] | None:
        assumed: list[AddRecurrence] = []
        position = IndexRecurrences(self.drafts, loop, assumed)(check.low)
        if position is None or check.low != check.high or not self.drafts.is_invariant(check.size, loop):
            return None
        iterations = IterationRange(self.drafts, loop)
        arms = list(guards_of(check.anchor, self.tree, loop.body))
        for condition, truth in reversed(arms):
            iterations.require(condition, truth)
        for index in assumed:
            iterations.assume_natural(index)
        doubt = self._any([*iterations.doubts, *(self._is_outside(end, check) for end in iterations.ends(position))])
        return [self._guarded(doubt, [guard for guard in arms if self.drafts.is_invariant(guard[0], loop)])]

    def _is_outside(self, position: Polynomial, check: _Check) -> Value:
        starts = self.drafts.most(Polynomial.of(check.size) - (check.width - 1), Polynomial())
        return self.drafts.compare("uge", position, starts)

    def _any(self, conditions: list[Value]) -> Value:
        return reduce(lambda *pair: self.drafts.make("or", *pair, type=BOOL), dict.fromkeys(conditions))

    def _guarded(self, condition: Value, guards: list[Guard]) -> Value:
        """The guards go from the inside out, as an inner one may be undefined where an outer one fails."""
        for guard, truth in guards:
            arms = (condition, FALSE) if truth else (FALSE, condition)
            condition = self.drafts.make("select", guard, *arms, type=BOOL)
        return condition

    def _write(self, check: _Check, suspicion: Value | None) -> None:
        before = self.rewriter.before(check.anchor)
        before.location = check.location
        ends = [check.high] if self.drafts.is_natural(check.low) else check.ends
        size = integer_of(check.size)
        if size and all(not end.terms and 0 <= end.constant <= size - check.width for end in ends):
            return
        fails = self._guarded(self._any([self._is_outside(end, check) for end in ends]), [*check.guards])
        fails = self.drafts.place(fails, check.anchor, before)
        if suspicion:
            fails = before.value("and", [suspicion, fails])
        before.op("exit", [fails, self.error(check.location)], error_path=OVERRUN)


def _runs_through(loop: Op) -> bool:
    """Whether no exception can be what keeps its later iterations from an access, as with `boundscheck=True`."""
    return all(op.opcode != "exit" or is_zero_check(op.condition) for op in loop.body.walk())


def _without_repeats(checks: list[_Check]) -> list[_Check]:
    """Joins those of one line, and drops those that add nothing to the lines before."""
    by_line: dict[Hashable, _Check] = {}
    for check in checks:
        key = (check.shape, check.location)
        by_line[key] = by_line.get(key, check).joined(check)
    covered: dict[Hashable, _Check] = {}
    kept = []
    for check in by_line.values():
        earlier = covered.get(check.shape)
        covered[check.shape] = (earlier or check).joined(check)
        if covered[check.shape] != earlier:
            kept.append(check)
    return kept

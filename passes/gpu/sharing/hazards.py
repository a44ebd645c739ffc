"""Refuses kernels whose threads pass derivatives to each other in an order that the reverse sweep cannot mirror.

Each thread runs its reverse sweep straight after its forward sweep. That is right if threads meet only at barriers,
which are mirrored, and in atomic sums, whose order does not matter.
"""

from itertools import combinations, product

from ...analysis.activity import Activity
from ...analysis.points_to import PointsTo
from ...analysis.polynomials import Polynomials
from ...analysis.tree import Tree
from ...errors import Refusal
from ...ir.memory import Memory, Origin
from ...ir.ops import Op, Region, definition
from ..atomics import is_extremum
from ..convergence import Delays, orders_memory
from ..emit import FENCE, calls
from ..interface import ATOMIC
from ..tangents import kind_of

_TWO_KERNELS = "Split the kernel in two there, and launch both through irad.cuda.Tape."


def order_dependent(body: Region) -> list[Op]:
    """The atomic operations whose results are used."""
    used = {value for region in body.regions() for value in region.yields}
    used.update(value for op in body.walk() for value in op.args)
    atomics = [op for op in body.walk() if op.opcode in ("atomicrmw", "cmpxchg") or calls(op, ATOMIC)]
    return [op for op in atomics if op.result in used]


class ThreadHazards:
    def __init__(self, body: Region, points_to: PointsTo, activity: Activity, shared: frozenset[Memory]) -> None:
        self.ops = body.walk()
        self.tree = Tree(body)
        self.points_to = points_to
        self.activity = activity
        self.shared = shared
        self.ordered = order_dependent(body)
        self.delays = Delays(body)

    def check_results(self) -> None:
        """This much holds for forward mode too."""
        for op in self.ordered:
            if op.result in self.activity:
                problem = "the value that this atomic returns depends on the order of threads, and has no derivative"
                raise Refusal(
                    problem, "Ignore it, and read the array after a barrier or in a later kernel.", op.location
                )

    def mixed_atomics(self) -> list[Op]:
        """Those on active memory in which an entry may take atomics of two kinds, which do not commute."""
        targets = {op: self.points_to.written(op) for op in self.ops if calls(op, ATOMIC)}
        mixed: set[Memory] = set()
        for left, right in combinations(targets, 2):
            if kind_of(left) != kind_of(right) and not _at_two_fixed_entries(left, right):
                mixed.update(memory for memory in targets[left] & targets[right] if memory in self.activity)
        for _ in targets:  # one that may go to either of two arrays ties them together
            mixed.update(*(memories for memories in targets.values() if memories & mixed))
        return [op for op, memories in targets.items() if memories & mixed]

    def check_reversal(self, owned: frozenset[Memory]) -> frozenset[Memory]:
        """Returns the global memory in which atomic extrema meet. `owned` is what threads keep to themselves."""
        self._check_signals(owned)
        targets = {m for op in self.ops if is_extremum(op) for m in self.points_to.written(op) if m in self.activity}
        for memory in targets:
            self._check_extrema(memory)
            if memory not in self.shared:
                self._check_directions(memory)
        return frozenset(targets - self.shared)

    def _accesses(self, memory: Memory) -> list[Op]:
        return [
            op
            for op in self.ops
            if memory in self.points_to.written(op) or (op.access and memory in op.access.memories)
        ]

    def _is_passed_on(self, memory: Memory) -> bool:
        accesses = self._accesses(memory)
        return {op.opcode == "load" for op in accesses} == {True, False}

    def _check_signals(self, owned: frozenset[Memory]) -> None:
        has_fence = any(calls(op, FENCE) for op in self.ops)
        signals = [
            op
            for op in self.ordered
            if has_fence or op.opcode == "cmpxchg" or (op.opcode == "atomicrmw" and op.operator == "xchg")
        ]
        active = [m for m in self.points_to.arguments if m in self.activity and m.origin is Origin.ARGUMENT]
        private = owned - {memory for op in self.ops if calls(op, ATOMIC) for memory in self.points_to.written(op)}
        if signals and any(memory not in private and self._is_passed_on(memory) for memory in active):
            problem = "threads hand values on through a lock or a counter here, in an order that cannot be reversed"
            raise Refusal(
                problem, "Use cuda.atomic.add for the values themselves. Or: " + _TWO_KERNELS, signals[0].location
            )

    def _check_extrema(self, memory: Memory) -> None:
        """The winner is the thread whose value equals the final contents, so those have to be at hand."""
        extrema = [op for op in self._accesses(memory) if is_extremum(op)]
        others = [op for op in self._accesses(memory) if not is_extremum(op)]
        if memory in self.shared:
            first, last = self._span(extrema)
            delayed = {op for op, extremum in product(others, extrema) if self.delays.may_follow(op, extremum)}
            later = [op for op in others if self.tree.start[op] >= first or op in delayed]
            others = [op for op in later if op.opcode != "load" or self.tree.start[op] < last]
        elif unsteady := self.ordered or [op for op in self.ops if self._is_sum_that_is_read(op)]:
            problem = "an atomic maximum or minimum needs two runs that agree, but this atomic makes them differ"
            raise Refusal(problem, _TWO_KERNELS, unsteady[0].location)
        if others:
            problem = "this array takes an atomic maximum or minimum, whose derivative needs it left alone meanwhile"
            raise Refusal(
                problem, "Give the maximum or minimum an array of its own. Or: " + _TWO_KERNELS, others[0].location
            )

    def _check_directions(self, memory: Memory) -> None:
        """A value that equals the final contents need not be their source, if it was overtaken before a barrier."""
        extrema = list(filter(is_extremum, self._accesses(memory)))
        maxima = [op for op in extrema if calls(op, ATOMIC + "max", ATOMIC + "nanmax")]
        barriers = [self.tree.start[op] for op in self.ops if orders_memory(op)]
        for maximum, minimum in product(maxima, [op for op in extrema if op not in maxima]):
            first, last = self._span([maximum, minimum])
            is_ordered = any(first < barrier < last for barrier in barriers) or any(
                self.delays.may_follow(*pair) for pair in ((maximum, minimum), (minimum, maximum))
            )
            if is_ordered and not _at_two_fixed_entries(maximum, minimum):
                problem = "an entry of this array may take both an atomic maximum and a minimum"
                raise Refusal(problem, "Give each an array of its own. Or: " + _TWO_KERNELS, minimum.location)

    def _span(self, ops: list[Op]) -> tuple[int, int]:
        """The part of the text that holds them, with the loops around them."""
        outermost = [[op, *self.tree.loops_around(self.tree.region[op])][-1] for op in ops]
        return min(self.tree.start[op] for op in outermost), max(self.tree.end[op] for op in outermost)

    def _is_sum_that_is_read(self, op: Op) -> bool:
        return calls(op, ATOMIC + "add") and any(map(self._is_passed_on, self.points_to.written(op)))


def _at_two_fixed_entries(left: Op, right: Op) -> bool:
    one, other = (Polynomials()(op.arguments[0]) for op in (left, right))
    is_fixed = one.terms == other.terms and all(definition(term, "argument") for term in one.atoms)
    return is_fixed and one.constant != other.constant

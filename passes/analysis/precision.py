"""Which float32 values feed a float64 sum, so that their cotangents have to be summed in float64 too."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import product

from ..ir.operations import LOOPS, PURE
from ..ir.ops import Op
from ..ir.types import F32, F64
from ..ir.values import Value
from ..program import Program
from .activity import Activity
from .cfg import reverse_postorder
from .flow import moves
from .points_to import PointsTo
from .reductions import Reductions


class DoubleSums:
    """Any float64 that is carried by a loop, returned or stored counts as a sum. Too many only cost time."""

    def __init__(self, program: Program, points_to: PointsTo, activity: Activity) -> None:
        self._activity = activity
        self._sources: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._doubles: list[Hashable] = []
        self._single_sums: dict[Op, set[Value]] = {}
        self._found: dict[frozenset[Op], set[Hashable]] = {}
        for op in program.walk():
            self._add(op, points_to)
        entries = _stored_in_loops(program)
        self._single_sums = {loop: totals - entries for loop, totals in self._single_sums.items()}
        for callee in program.functions[1:]:
            self._doubles += [value for value in callee.body.yields if value.type is F64 and value in activity]

    def feeding(self, ops: frozenset[Op]) -> set[Hashable]:
        """The values whose uses in the runs of `ops`, a loop or a call with all in it, may meet in a float64 sum.

        A float32 sum on the way is where they meet instead, unless it lies within one run or is one of an array
        of sums, as those of a matrix's rows are.
        """
        inside = frozenset(self._single_sums.keys() & ops)
        if inside not in self._found:
            ends = {total for other, totals in self._single_sums.items() if other not in inside for total in totals}
            found = reverse_postorder(self._doubles, lambda node: [] if node in ends else self._sources[node])
            self._found[inside] = set(found)
        return self._found[inside]

    def _add(self, op: Op, points_to: PointsTo) -> None:
        for source, target in flows(op, points_to, self._activity):
            self._sources[target].append(source)
        if op.opcode in LOOPS:
            self._add_loop(op)
        elif op.opcode == "store" and op.value.type is F64 and op.value in self._activity:
            self._doubles.append(op.value)

    def _add_loop(self, loop: Op) -> None:
        active = [(param, final) for _, param, _, final in loop.carried() if final in self._activity]
        self._doubles += [param for param in loop.body.params if param.type is F64 and param in self._activity]
        if singles := [(param, final) for param, final in active if param.type is F32]:
            reductions = Reductions(loop)
            self._single_sums[loop] = {final for param, final in singles if reductions.additions(param)}


def flows(op: Op, points_to: PointsTo, activity: Activity) -> Iterator[tuple[Hashable, Hashable]]:
    """The pairs (source, target) of values and memory, where `op` makes the target from an active source."""
    pairs: list[tuple[Hashable, Hashable]] = [*moves(op)]
    if op.opcode == "load":
        pairs += product(points_to(op.address), op.results)
    elif op.opcode == "store" and op.value in activity:
        pairs += product([op.value], points_to(op.address))
    elif op.opcode in PURE:
        pairs += product(op.args, op.results)
    elif op.opcode == "call" and op in activity:
        reads = [memory for arg in op.args for memory in points_to(arg)]
        pairs += product([*op.args, *reads], [*op.results, *points_to.written(op)])
    return ((source, target) for source, target in pairs if source in activity.nodes)


def _stored_in_loops(program: Program) -> set[Value]:
    """The float32 results of loops that a loop around them stores as they are."""
    origins: dict[Value, list[Value]] = defaultdict(list)
    stored = []
    for op in program.walk():
        if op.opcode == "if":
            for source, target in moves(op):
                origins[target].append(source)
        elif op.opcode in LOOPS:
            stored += [each.value for each in op.body.ops if each.opcode == "store" and each.value.type is F32]
    return set(reverse_postorder(stored, origins.__getitem__))

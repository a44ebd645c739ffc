"""Finds the float32 cotangents that a loop would sum, where the function's own sum is in float64.

Those of values get a float64 variable in the reverse sweep. For memory, a mark after the loop lets
`ad/wide_sums.py` use a float64 buffer. That costs a pass over the memory, so it is decided as the code runs:

    long_sum [pointer, position, size, is wanted, is allowed]: its `loads` go through this pointer, which lies at
    `position` in `size` bytes that the loop only reads
"""

from collections import defaultdict
from functools import reduce

from ..analysis.activity import Activity, analyze_activity
from ..analysis.points_to import PointsTo
from ..analysis.precision import DoubleSums
from ..analysis.tree import Tree
from ..bounds.extents import trace_extents
from ..interface import Role
from ..ir.builder import Builder
from ..ir.memory import Memory
from ..ir.operations import LOOPS
from ..ir.ops import Function, Op, definition
from ..ir.rewrite import Rewriter, erase_all
from ..ir.types import F32
from ..ir.values import FALSE, TRUE, Value, i64
from ..loops.bodies import free_variables
from ..loops.repeats import Repeats
from ..program import Program

_SHORT = 16  # a sum of so few terms loses about as much as rounding each of them does
_LONG = 4096  # one of so many is worth a pass over memory of any size
_ENTRIES_PER_LOAD = 16


def mark_long_sums(program: Program, points_to: PointsTo) -> None:
    if not any(op.opcode == "fpext" for op in program.walk()):
        return
    finder = _Finder(program, points_to, analyze_activity(program, points_to))
    nests = {mark: nest for function in program.functions for mark, nest in finder.mark(function).items()}
    if not nests:
        return
    for function, touches in trace_extents(program, points_to, set(nests)).items():
        tree = Tree(function.body)
        with Rewriter(function.body) as rewriter:
            for touch in touches:
                mark, size = touch.op, touch.extent.size
                builder = rewriter.before(mark)
                position = touch.extent.position.build(builder)
                conditions = finder.conditions(mark, position, size, Repeats(tree, nests[mark], builder))
                mark.args += [position, size, *conditions]
        erase_all(function.body, lambda op: op in nests and not op.rest)  # those of unknown extent


class _Finder:
    def __init__(self, program: Program, points_to: PointsTo, activity: Activity) -> None:
        self.program = program
        self.points_to = points_to
        self.activity = activity
        self.sums = DoubleSums(program, points_to, activity)
        self.changed: dict[Op, set[Memory]] = {}
        arguments = zip(points_to.arguments, program.request.arguments, strict=True)
        self.duplicated = {memory for memory, argument in arguments if argument.role is Role.DUPLICATED}

    def mark(self, function: Function) -> dict[Op, Op]:
        """Each mark, with the outermost loop in which its pointer and the contents of its memory stay the same."""
        tree = Tree(function.body)
        groups: dict[tuple[Op, Value], list[Op]] = defaultdict(list)
        for op in function.body.walk():
            if op.opcode in LOOPS:
                outer = (each for each in free_variables(op) if each.type is F32)
                self.program.wide_cotangents.update(filter(self.sums.feeding(op).__contains__, outer))
            elif self._is_summed(op):
                base, _ = _offsets(op.address)
                loops = tree.loops_around(tree.region[op])
                loops = [each for each in loops if not tree.contains(each, base) and self._only_reads(each, op)]
                if any(op.result in self.sums.feeding(loop) for loop in loops):
                    groups[loops[-1], base].append(op)
        with Rewriter(function.body) as rewriter:
            marks = {
                rewriter.after(nest).op("long_sum", [base], loads=tuple(loads)): nest
                for (nest, base), loads in groups.items()
            }
        return marks

    def _is_summed(self, op: Op) -> bool:
        if op.opcode != "load" or op.result.type is not F32 or op.result not in self.activity:
            return False
        return not any(memory.mixed or memory.transient for memory in self.points_to(op.address))

    def _only_reads(self, loop: Op, load: Op) -> bool:
        if loop not in self.changed:
            ops = loop.body.walk()
            if any(op.opcode == "invoke" for op in ops):
                ops += [op for function in self.program.functions[1:] for op in function.body.walk()]
            self.changed[loop] = {memory for op in ops for memory in self.points_to.changed(op)}
        return self.changed[loop].isdisjoint(self.points_to(load.address))

    def conditions(self, mark: Op, position: Value, size: Value, repeats: Repeats) -> tuple[Value, Value]:
        """Whether an entry may get many terms, and whether a buffer is possible and not much dearer than the loop."""
        tree, builder = repeats.tree, repeats.builder
        entries = builder.value("lshr", [size, i64(2)])
        runs_once = not tree.loops_around(tree.region[mark]) and tree.root is self.program.root.body
        is_paid_for = runs_once and self.duplicated.isdisjoint(self.points_to(mark.base))  # as its shadow is cleared
        wanted: list[Value] = [FALSE]
        affordable: list[Value] = [TRUE if is_paid_for else FALSE]
        aligned = [repeats.is_aligned(position)]
        for load in mark.loads:
            loops = tree.loops_around(tree.region[load], tree.region[mark])
            counted = [loop for loop in loops if load.result in self.sums.feeding(loop)]
            visits = repeats.visits(load.address, loops, counted)
            iterations = repeats.iterations(loops)
            wanted.append(builder.compare("sgt", visits, _SHORT))
            if len(counted) > 1:  # whatever the address, as in a convolution
                wanted.append(builder.compare("sgt", iterations, builder.mul(entries, _SHORT)))
            affordable.append(builder.compare("sgt", builder.mul(iterations, _ENTRIES_PER_LOAD), entries))
            affordable.append(builder.compare("sgt", visits, _LONG))
            aligned += [repeats.is_aligned(op.index) for op in _offsets(load.address)[1] if op.stride % 4]
        allowed = [_joined(builder, "or", affordable), *aligned]
        return _joined(builder, "or", wanted), _joined(builder, "and", allowed)


def _offsets(pointer: Value) -> tuple[Value, list[Op]]:
    """The pointer that another comes from, and the steps between them."""
    steps = []
    while op := definition(pointer, "offset"):
        steps.append(op)
        pointer = op.base
    return pointer, steps


def _joined(builder: Builder, opcode: str, conditions: list[Value]) -> Value:
    return reduce(lambda *pair: builder.value(opcode, pair), conditions)

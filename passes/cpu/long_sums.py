"""Finds the float32 cotangents that a loop would sum, where the function's own sum is in float64.

Those of values get a float64 variable in the reverse sweep. For memory, a `long_sum` after the loop lets
`ad/wide_sums.py` use a float64 buffer. That costs a pass over the memory, so it is decided as the code runs:

    for i in range(n):             for i in range(n):
        total += x[k[i]]     =>        total += x[k[i]]
                                   long_sum x, position, size, is wanted, is allowed

The loop only reads the `size` bytes in which `x` lies at `position`, so its mirror only adds to their shadow.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

from ..analysis.activity import Activity, analyze_activity
from ..analysis.points_to import PointsTo
from ..analysis.precision import DoubleSums
from ..analysis.tree import Tree
from ..analysis.views import VIEW, rank_of
from ..bounds.extents import trace_extents
from ..interface import Role
from ..ir.builder import Builder
from ..ir.memory import Memory, Origin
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


@dataclass(frozen=True)
class _Read:
    """A load of a float32, or a call that is given some."""

    op: Op
    address: Value
    outcomes: tuple[Hashable, ...]
    """The values and memory that it flows into."""


@dataclass(frozen=True)
class _Group:
    """Reads through one pointer, and the outermost loop in which that and the contents of its memory stay the same."""

    nest: Op
    reads: list[_Read]


def mark_long_sums(program: Program, points_to: PointsTo) -> None:
    if not any(op.opcode == "fpext" for op in program.walk()):
        return
    finder = _SumFinder(program, points_to, analyze_activity(program, points_to))
    groups = {mark: group for function in program.functions for mark, group in finder.mark(function).items()}
    if not groups:
        return
    for function, touches in trace_extents(program, points_to, set(groups)).items():
        tree = Tree(function.body)
        with Rewriter(function.body) as rewriter:
            for touch in touches:
                mark = touch.op
                size = touch.extent.size
                builder = rewriter.before(mark)
                position = touch.extent.position.build(builder)
                repeats = Repeats(tree, groups[mark].nest, builder)
                mark.args += [position, size, *finder.conditions(mark, groups[mark].reads, position, size, repeats)]
    for function in program.functions:
        erase_all(function.body, lambda op: op in groups and not op.rest)  # those of unknown extent


class _SumFinder:
    def __init__(self, program: Program, points_to: PointsTo, activity: Activity) -> None:
        self.program = program
        self.points_to = points_to
        self.activity = activity
        self.sums = DoubleSums(program, points_to, activity)
        self.changed: dict[Op, set[Memory]] = {}
        arguments = zip(points_to.arguments, program.request.arguments, strict=True)
        self.duplicated = {memory for memory, argument in arguments if argument.role is Role.DUPLICATED}

    def mark(self, function: Function) -> dict[Op, _Group]:
        tree = Tree(function.body)
        groups: dict[tuple[Op, Value], list[_Read]] = defaultdict(list)
        for op in function.body.walk():
            if op.opcode in LOOPS:
                outer = (each for each in free_variables(op) if each.type is F32)
                self.program.wide_cotangents.update(filter(self.sums.feeding(op).__contains__, outer))
            for read in self._reads(op, tree):
                base, _ = _offsets(read.address)
                loops = tree.loops_around(tree.region[op])
                loops = [each for each in loops if not tree.contains(each, base) and self._only_reads(each, base)]
                if any(self._is_summed_over(loop, read) for loop in loops):
                    groups[loops[-1], base].append(read)
        marks = {}
        with Rewriter(function.body) as rewriter:
            for (nest, base), reads in groups.items():
                readers = tuple(dict.fromkeys(read.op for read in reads))
                mark = rewriter.after(nest).op("long_sum", [base], readers=readers, memories=self.points_to(base))
                marks[mark] = _Group(nest, reads)
        return marks

    def _reads(self, op: Op, tree: Tree) -> Iterator[_Read]:
        if self._loads_single(op):
            yield _Read(op, op.address, (op.result,))
        elif op.opcode in ("call", "invoke") and self._is_on_one_thread(op, tree):
            yield from (read for read in self._reads_of_call(op) if self._may_spill(self.points_to(read.address)))

    def _is_on_one_thread(self, op: Op, tree: Tree) -> bool:
        """A spill clears the shadow, so no other thread may be adding to that."""
        is_in_root = tree.root is self.program.root.body
        return is_in_root and not any(loop.parallel for loop in tree.loops_around(tree.region[op]))

    def _loads_single(self, op: Op) -> bool:
        if op.opcode != "load" or op.result.type is not F32 or op.result not in self.activity:
            return False
        return not any(memory.transient for memory in self.points_to(op.address))

    def _reads_of_call(self, call: Op) -> Iterator[_Read]:
        if call.opcode == "invoke":
            callee = call.invoked.body
            arguments: dict[Value, Value] = dict(zip(callee.params, call.arguments, strict=True))
            for load in filter(self._loads_single, callee.walk()):
                if (base := _offsets(load.address)[0]) in arguments:
                    yield _Read(call, arguments[base], (load.result,))
        elif (external := self.program.external(call)) and call in self.activity:
            outcomes = (*call.results, *self.points_to.written(call))
            yield from (_Read(call, call.arguments[position], outcomes) for position in external.singles)

    def _may_spill(self, memories: frozenset[Memory]) -> bool:
        """Whether the shadow is not the user's, and holds only floats of one type, at places that can be checked."""
        return bool(memories) and all(
            memory in self.activity
            and not (memory.mixed or memory.punned or memory.transient or memory in self.duplicated)
            and (memory.origin is Origin.HEAP or memory in self._strides)
            for memory in memories
        )

    @cached_property
    def _strides(self) -> dict[Memory, list[Value]]:
        """Of the arrays that are arguments of the root."""
        views = [op for op in self.program.root.body.ops if op.opcode == VIEW and definition(op.base, "argument")]
        return {memory: view.rest[rank_of(view) :] for view in views for memory in self.points_to(view.base)}

    def _only_reads(self, loop: Op, pointer: Value) -> bool:
        if loop not in self.changed:
            ops = loop.body.walk()
            if any(op.opcode == "invoke" for op in ops):
                ops += [op for function in self.program.functions[1:] for op in function.body.walk()]
            self.changed[loop] = {memory for op in ops for memory in self.points_to.changed(op)}
        return self.changed[loop].isdisjoint(self.points_to(pointer))

    def _is_summed_over(self, loop: Op, read: _Read) -> bool:
        return not self.sums.feeding(loop).isdisjoint(read.outcomes)

    def conditions(
        self, mark: Op, reads: list[_Read], position: Value, size: Value, repeats: Repeats
    ) -> tuple[Value, Value]:
        """Whether an entry may get many terms, and whether a buffer is possible and not much dearer than the loop."""
        tree = repeats.tree
        builder = repeats.builder
        entries = builder.value("lshr", [size, i64(2)])
        runs_once = not tree.loops_around(tree.region[mark]) and tree.root is self.program.root.body
        is_paid_for = runs_once and self.duplicated.isdisjoint(mark.memories)  # as its shadow is cleared
        wanted: list[Value] = [FALSE]
        affordable: list[Value] = [TRUE if is_paid_for else FALSE]
        aligned = [repeats.is_aligned(position)]
        for read in reads:
            loops = tree.loops_around(tree.region[read.op], tree.region[mark])
            counted = [loop for loop in loops if self._is_summed_over(loop, read)]
            visits = repeats.visits(read.address, loops, counted)
            iterations = repeats.iterations(loops)
            wanted.append(builder.compare("sgt", visits, _SHORT))
            if len(counted) > 1:  # whatever the address, as in a convolution
                wanted.append(builder.compare("sgt", iterations, builder.mul(entries, _SHORT)))
            affordable.append(builder.compare("sgt", builder.mul(iterations, _ENTRIES_PER_LOAD), entries))
            affordable.append(builder.compare("sgt", visits, _LONG))
            aligned += [repeats.is_aligned(op.index) for op in _offsets(read.address)[1] if op.stride % F32.size]
        if any(read.op.opcode != "load" for read in reads):
            strides = [
                stride for memory in self._strides if memory in mark.memories for stride in self._strides[memory]
            ]
            aligned += map(repeats.is_aligned, strides)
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

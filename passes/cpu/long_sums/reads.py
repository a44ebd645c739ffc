"""The reads of float32 memory that carry a derivative, and what else happens to that memory around them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from ...analysis.activity import Activity
from ...analysis.cfg import reverse_postorder
from ...analysis.points_to import PointsTo
from ...analysis.precision import DoubleSums
from ...analysis.tree import Tree
from ...analysis.views import VIEW, axes_of
from ...interface import Role, Split
from ...ir.memory import Memory, Origin
from ...ir.operations import PURE
from ...ir.ops import Function, Op, Region, definition
from ...ir.types import F32, I64
from ...ir.values import Value
from ...program import Program

SHORT = 16  # a sum of so few terms loses about as much as rounding each of them does


@dataclass(frozen=True)
class Read:
    """A load of a float32, or a call that is given some."""

    op: Op
    address: Value
    outcomes: tuple[Hashable, ...]
    """The values and memory that it flows into."""

    @property
    def base(self) -> Value:
        return offsets(self.address)[0]


class Reads:
    def __init__(self, program: Program, points_to: PointsTo, activity: Activity) -> None:
        self.program = program
        self.points_to = points_to
        self.activity = activity
        self.sums = DoubleSums(program, points_to, activity)
        self.inside = cache(_inside)
        """An operation, and all that runs as part of it, in callees too."""
        self.feeding = cache(lambda op: self.sums.feeding(self.inside(op)))
        self.changed = cache(lambda op: {memory for each in self.inside(op) for memory in points_to.changed(each)})
        arguments = zip(points_to.arguments, program.request.arguments, strict=True)
        self.duplicated = {memory for memory, argument in arguments if argument.role is Role.DUPLICATED}
        self.views: dict[Value, list[Op]] = defaultdict(list)
        self.argument_views: dict[Memory, list[Op]] = defaultdict(list)
        for view in (op for op in program.walk() if op.opcode == VIEW):
            self.views[view.base].append(view)
            if argument := definition(view.base, "argument"):
                self.argument_views[points_to.arguments[argument.number]].append(view)

    @cached_property
    def singles(self) -> set[Memory]:
        """The memory in which a float32 is loaded or stored."""
        accesses = (op for op in self.program.walk() if op.opcode in ("load", "store") and op.accessed_type is F32)
        return {memory for op in accesses for memory in self.points_to(op.address)}

    def in_order(self, region: Region) -> Iterator[Op]:
        """Its operations, with those of each callee at its first call."""
        seen: set[Function] = set()

        def visit(outer: Region) -> Iterator[Op]:
            for op in outer.walk():
                yield op
                if op.opcode == "invoke" and op.invoked not in seen:
                    seen.add(op.invoked)
                    yield from visit(op.invoked.body)

        return visit(region)

    def of(self, op: Op) -> Iterator[Read]:
        """Its reads of the memory whose shadow is float32."""
        if self._loads_single(op):
            yield Read(op, op.address, (op.result,))
        elif op.opcode == "call" and (external := self.program.external(op)) and op in self.activity:
            outcomes = (*op.results, *self.points_to.written(op))
            yield from (Read(op, op.arguments[position], outcomes) for position in external.singles)

    def of_callee(self, call: Op) -> Iterator[Read]:
        """The loads of an `invoke` through its own arguments."""
        callee = call.invoked.body
        arguments: dict[Value, Value] = dict(zip(callee.params, call.arguments, strict=True))
        for load in filter(self._loads_single, callee.walk()):
            if (base := offsets(load.address)[0]) in arguments:
                yield Read(call, arguments[base], (load.result,))

    def _loads_single(self, op: Op) -> bool:
        if not self._is_single(op) or self._is_in_container(op):
            return False
        return self.program.wide_shadows.isdisjoint(self.points_to(op.address))

    def of_container(self, op: Op) -> Iterator[Read]:
        """The load of a single float in a list, a dict or a set."""
        if self._is_single(op) and self._is_in_container(op):
            yield Read(op, op.address, (op.result,))

    def _is_single(self, op: Op) -> bool:
        return op.opcode == "load" and op.result.type is F32 and op.result in self.activity

    def _is_in_container(self, load: Op) -> bool:
        return any(memory.transient for memory in self.points_to(load.address))

    def is_summed_over(self, op: Op, read: Read) -> bool:
        return not self.feeding(op).isdisjoint(read.outcomes)

    def only_reads(self, op: Op, pointer: Value) -> bool:
        return self.changed(op).isdisjoint(self.points_to(pointer))

    def is_fixed(self, base: Value, loop: Op, tree: Tree) -> bool:
        """Whether a pointer and its extent are known ahead of a loop."""
        views = self.views[base] if definition(base, "load") else []
        is_described = not views or any(tree.start[view] < tree.start[loop] for view in views)
        return is_described and not tree.contains(loop, base)

    def is_uniform(self, memories: frozenset[Memory]) -> bool:
        """Whether all in the shadow's extent is its own, and floats of one type. `strides` tell where those lie."""
        mode = self.program.request.mode
        shared = self.duplicated if isinstance(mode, Split) and mode.lends_arguments else set()
        return bool(memories) and all(
            memory in self.activity
            and not (memory.mixed or memory.punned or memory.transient)
            and (memory.origin is Origin.HEAP or self.argument_views[memory])
            and not (memory in shared and any(map(strides, self.argument_views[memory])))
            for memory in memories
        )

    def can_check_entries(self, pointer: Value, tree: Tree) -> bool:
        """Whether the function at hand can tell that all of this memory is float32 at every fourth byte."""
        memories = self.points_to(pointer)
        views = self.strided_views(memories)
        return self.is_uniform(memories) and all(tree.region.get(view) is tree.root for view in views)

    def strided_views(self, memories: frozenset[Memory]) -> list[Op]:
        in_order = sorted(memories, key=lambda memory: memory.name)
        return [view for memory in in_order for view in self.argument_views[memory] if strides(view)]


def strides(view: Op) -> list[Value]:
    return axes_of(view)[1]


def offsets(pointer: Value) -> tuple[Value, list[Op]]:
    """The pointer that another comes from, and the steps between them."""
    steps = []
    while op := definition(pointer, "offset"):
        steps.append(op)
        pointer = op.base
    return pointer, steps


def counters_of(loop: Op) -> list[Value]:
    return [each.param for each in loop.carried() if each.param.type is I64]


def moves_on(value: Value, loop: Op, tree: Tree, counters: Sequence[Value] = ()) -> bool:
    """Whether a pointer is fetched from a place that follows the loop's index, with no index looked up on the way."""
    if value is loop.loop_index or value in counters:
        return True
    op = definition(value, *PURE) or (definition(value, "load") if value.type.is_pointer else None)
    if op is None or not tree.contains(loop, value) or op.opcode in ("srem", "urem", "sdiv", "udiv", "and"):
        return False
    return any(moves_on(arg, loop, tree, counters) for arg in (op.args[1:] if op.opcode == "select" else op.args))


def sweep_of(access: Op, loop: Op, tree: Tree) -> list[Op]:
    """The loops inside `loop` in which an access may move."""
    inner = tree.loops_around(tree.region[access], loop.body)
    return [each for each in inner if access.opcode not in ("load", "store") or tree.contains(each, access.address)]


def _inside(outer: Op) -> frozenset[Op]:
    def callees(body: Region) -> list[Function]:
        return [op.invoked for op in body.walk() if op.opcode == "invoke"]

    own = Region([], [outer])
    reached = reverse_postorder(callees(own), lambda function: callees(function.body))
    return frozenset(op for body in (own, *(function.body for function in reached)) for op in body.walk())

"""Finds out, as the program runs, what foreign code does to memory that it was not given.

It may know any of the caller's arrays by another name, but seldom writes one. Where the tape can make up for such a
write, it does. Where a derivative would be lost, the call stands between two checksums, and a change is refused:

    log(total)      =>      open watch;  log(total);  exit if close watch

A checksum per call would make a loop over an array quadratic. So a watch has an allowance of bytes per call, and skips
calls once it has spent that. The loop around it has a watch of its own, if nothing else in there writes the memory.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from ..analysis.cfg import reverse_postorder
from ..analysis.flow import moves
from ..analysis.order import Order
from ..analysis.overwrites import Overwrites
from ..analysis.points_to import PointsTo
from ..analysis.tree import Tree
from ..analysis.views import OVERRUN, VIEW, span_of
from ..ir.builder import Builder
from ..ir.memory import Access, Memory, Origin, Space
from ..ir.operations import LOOPS
from ..ir.ops import Op, definition
from ..ir.rewrite import substitute
from ..ir.types import I64, PTR
from ..ir.values import Const, Value, i64
from ..program import Program

_WATCH_BYTES = 48
_PER_CHEAP_CALL, _PER_DEAR_CALL = 64, 1 << 16
_PROBLEM = (
    "foreign code, or a store through a pointer, has changed an argument or a global array here by another name, "
    "and the derivative cannot follow that"
)
_ADVICE = (
    "Let it fill a buffer of its own, and copy from that. If what it writes depends on differentiated values, "
    "pass it the array in a function with a rule, @irad.defvjp(..., out=...); if not, give foreign code "
    "only irad.stop_gradient(...) of them."
)

Suspects = Mapping[Op, frozenset[Memory]]


def watch_foreign_calls(
    program: Program, points_to: PointsTo, certain: Suspects, replayed_reads: Callable[[Op], frozenset[Memory]]
) -> None:
    error_at, suspects = (
        program.request.runtime.error_at,
        {call: certain[call] | replayed_reads(call) for call in certain},
    )
    if error_at is None or not any(suspects.values()):
        return
    order, top, body = Order(program), Builder([]), program.root.body
    before: dict[Op, list[Op]] = defaultdict(list)
    after: dict[Op, list[Op]] = defaultdict(list)
    ranges = _Ranges(program, points_to, top, after)
    for op, memories in _watched(program, points_to, order, suspects).items():
        watch = top.value("shadow.scratch", [i64(_WATCH_BYTES)], PTR)
        for memory in memories:
            is_for_replays = not any(memory in certain[each] for each in memories[memory])
            for added in ranges.add(watch, memory):
                added.access = Access(frozenset({memory}), Space.TAPE) if is_for_replays else None
        _ask(Builder(before[op], op.location), "open", watch, i64(_allowance(op, program, order.tree)))
        builder = Builder(after[op], op.location)
        has_changed = builder.compare("ne", _ask(builder, "close", watch), 0)
        location = next(iter(memories.values()))[0].location
        builder.op("exit", [has_changed, error_at(program.module, _PROBLEM, _ADVICE, location)], error_path=OVERRUN)
    for region in body.regions():
        region.ops = [each for op in region.ops for each in (*before.get(op, ()), op, *after.get(op, ()))]
    body.ops[:0] = top.ops


def watched_for_replays(op: Op) -> frozenset[Memory]:
    """What this operation adds to a watch only in case a loop that reads it is checkpointed."""
    return op.access.memories if op.opcode == "tape.call" and op.access else frozenset()


def share_snapshots(program: Program, overwrites: Overwrites) -> None:
    """Where only foreign code could overwrite a rule's array, the rounds of a loop share a copy until it does."""
    body, top = program.root.body, Builder([])
    copies: dict[Value, Value] = {}
    for region in body.regions() if overwrites.doubted else ():
        ops, region.ops = region.ops, []
        for op in ops:
            if op.opcode == "snapshot" and op in overwrites.doubted:
                args = [top.value("shadow.scratch", [i64(16)], PTR), *op.args]
                builder = Builder(region.ops, op.location)
                copies[op.result] = builder.value(
                    "tape.call", args, PTR, routine="irad_watch_snapshot", is_fallible=True
                )
            else:
                region.ops.append(op)
    body.ops[:0] = top.ops
    substitute(body, copies)


def _watched(
    program: Program, points_to: PointsTo, order: Order, suspects: Suspects
) -> dict[Op, dict[Memory, list[Op]]]:
    """The operations of the root to watch, each with the memory to look at, and the calls that are suspected."""
    in_callees = [op for function in program.functions[1:] for op in function.body.walk()]

    def only_suspects_change(outer: Op, memory: Memory) -> bool:
        inside = [outer, *(op for region in outer.regions for op in region.walk())]
        inside += in_callees if any(op.opcode == "invoke" for op in inside) else []
        return all(memory in suspects.get(op, ()) for op in inside if memory in points_to.changed(op))

    watched: dict[Op, dict[Memory, list[Op]]] = defaultdict(lambda: defaultdict(list))
    for call, memories in suspects.items():
        for memory in sorted(memories, key=lambda each: each.name):
            for op in order.in_root(call):
                loops = order.tree.loops_around(order.tree.region[op])
                quiet = [outer for outer in (op, *loops) if only_suspects_change(outer, memory)]
                if call.opcode != "call":  # a store takes far less time than a watch, and may run on threads
                    quiet = [outer for outer in quiet if not _is_in_parallel_loop(outer, order.tree)][-1:]
                for outer in quiet[:1] + quiet[1:][-1:]:
                    watched[outer][memory].append(call)
    return watched


def _is_in_parallel_loop(op: Op, tree: Tree) -> bool:
    return any(loop.parallel is not None for loop in tree.loops_around(tree.region[op]))


def _allowance(op: Op, program: Program, tree: Tree) -> int:
    """About what a checksum covers in the time that a round of the loop takes anyway."""
    loops = tree.loops_around(tree.region[op])
    is_innermost = bool(loops) and not any(each.opcode in (*LOOPS, "invoke") for each in loops[0].body.walk())
    return _PER_CHEAP_CALL if is_innermost and op.callee not in program.request.opaque else _PER_DEAR_CALL


def _ask(builder: Builder, name: str, *args: Value) -> Value:
    return builder.value("tape.call", args, I64, routine=f"irad_watch_{name}")


def _add(builder: Builder, watch: Value, start: Value, size: Value) -> Op:
    return builder.op("tape.call", [watch, start, size], [I64], routine="irad_watch_add", is_fallible=True)


class _Ranges:
    """Tells watches where memory lies: an argument once the root has marked it, and a global from the start."""

    def __init__(self, program: Program, points_to: PointsTo, top: Builder, after: dict[Op, list[Op]]) -> None:
        self.top, self.after = top, after
        self.views: dict[Memory, list[Op]] = defaultdict(list)
        for op in program.root.body.walk():
            if op.opcode == VIEW and (argument := definition(op.args[0], "argument")):
                self.views[points_to.arguments[argument.number]].append(op)
        sources: dict[Value, list[Value]] = defaultdict(list)
        for source, target in (move for op in program.walk() for move in moves(op)):
            sources[target].append(source)
        self.sources_of: Callable[[Value], list[Value]] = sources.__getitem__

    def add(self, watch: Value, memory: Memory) -> Iterator[Op]:
        if memory.origin is Origin.CONSTANT and memory.site:
            yield from self._add_global(watch, *memory.site.args)
        for view in self.views[memory]:
            builder = Builder(self.after[view])
            ahead, size = span_of(view, builder)
            yield _add(builder, watch, builder.offset(view.args[0], builder.sub(i64(0), ahead)), size)

    def _add_global(self, watch: Value, data: Value, low: Value, size: Value) -> Iterator[Op]:
        """Its address is a constant, or is loaded from a variable of the module."""
        for source in reverse_postorder([data], self.sources_of) if isinstance(size, Const) else ():
            if (load := definition(source, "load")) and isinstance(load.args[0], Const):
                source = self.top.load(PTR, load.args[0])
            elif not isinstance(source, Const):
                continue
            yield _add(self.top, watch, self.top.offset(source, low), size)

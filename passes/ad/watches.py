"""Finds out, as the program runs, what foreign code does to memory that it was not given.

It may know any of the caller's arrays by another name, but seldom writes one. Where the tape can make up for such a
write, it does. Where a derivative would be lost, the call stands between two checksums, and a change is refused:

    log(total)      =>      open watch;  log(total);  exit if close watch

A checksum per call would make a loop over an array quadratic. So a watch has an allowance of bytes per call, and skips
calls once it has spent that. The allowance grows with an iteration's own work on the memory, so a loop that sweeps over
it skips none. The loop also has a watch of its own, if nothing else in there writes the memory. Stores beside the
calls are no obstacle: a checksum is a sum over words, so each can enter its own change, and any other still shows.

    u[k] = v        =>      watch -= term(u, k);  u[k] = v;  watch += term(u, k)
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import reduce

from ..analysis.cfg import reverse_postorder
from ..analysis.flow import moves
from ..analysis.order import Order
from ..analysis.overwrites import Overwrites
from ..analysis.points_to import PointsTo
from ..analysis.tree import Tree
from ..analysis.views import OVERRUN, VIEW, axes_of, rank_of, span_of
from ..ir.builder import Builder
from ..ir.memory import Access, Memory, Origin, Space
from ..ir.operations import LOOPS
from ..ir.ops import Op, definition
from ..ir.rewrite import Rewriter
from ..ir.types import I64, PTR
from ..ir.values import Const, Value, i64
from ..loops.comparisons import guards_of
from ..program import Program

_WATCH_BYTES = 48
_PER_CHEAP_CALL, _PER_DEAR_CALL = 64, 1 << 16
_PER_SWEPT_BYTE = 4  # enough for the interior of a grid, or for every other entry
_PROBLEM = (
    "foreign code, or a store through a pointer, has changed an argument or a global array here by another name, "
    "and the derivative cannot follow that"
)
_ADVICE = (
    "Let it fill a buffer of its own, and copy from that. If what it writes depends on differentiated values, "
    "pass it the array in a function with a rule, @irad.defvjp(..., out=...); if not, give foreign code "
    "only irad.stop_gradient(...) of them."
)
_OVERHEARD = (
    "the foreign code here knows an argument by another name, and its result may depend on the differentiated values "
    "that the function has stored there"
)
_OVERHEARD_ADVICE = (
    "Pass it the array in a function with a rule, @irad.defvjp. If it does not read that array, or no derivative is "
    "wanted through it, put irad.stop_gradient(...) around its result."
)

Suspects = Mapping[Op, frozenset[Memory]]


def watch_foreign_calls(
    program: Program, points_to: PointsTo, certain: Suspects, replayed_reads: Callable[[Op], frozenset[Memory]]
) -> None:
    error_at = program.request.runtime.error_at
    suspects = {call: certain[call] | replayed_reads(call) for call in certain}
    if error_at is None or not any(suspects.values()):
        return
    order = Order(program)
    with Rewriter(program.root.body) as rewriter:
        top = rewriter.at_start(program.root.body)
        ranges = _Ranges(program, points_to, rewriter)
        watched = [(op, memories, list[Op]()) for op, memories in _watched(program, points_to, order, suspects).items()]
        for op, memories, stores in [*watched, *_amended(program, points_to, order, certain, ranges)]:
            watch = top.value("shadow.scratch", [i64(_WATCH_BYTES)], PTR)
            for store in stores:
                for builder, sign in ((rewriter.before(store), -1), (rewriter.after(store), 1)):
                    _ask(builder, "amend", watch, store.address, i64(store.value.type.size), i64(sign))
            for memory, calls in memories.items():
                is_for_replays = not any(memory in certain[call] for call in calls)
                for added in ranges.add_to(watch, memory):
                    added.access = Access(frozenset({memory}), Space.TAPE) if is_for_replays else None
            builder = rewriter.before(op)
            swept = _swept_bytes(op, frozenset(memories), points_to, order.tree, builder)
            allowance = builder.add(builder.mul(swept, _PER_SWEPT_BYTE), _allowance(op, program, order.tree))
            _ask(builder, "open", watch, allowance)
            builder = rewriter.after(op)
            has_changed = builder.compare("ne", _ask(builder, "close", watch), 0)
            first_call, *_ = next(iter(memories.values()))
            error = error_at(program.module, _PROBLEM, _ADVICE, first_call.location)
            builder.op("exit", [has_changed, error], error_path=OVERRUN)


def keep_secrets(program: Program, points_to: PointsTo, secrets: Suspects) -> None:
    """A read leaves no trace. So the front end is asked, before the function runs, what the foreign code can get at."""
    error_at = program.request.runtime.error_at
    if error_at is None or not any(secrets.values()):
        return
    markers = [(op.location, each.knows) for op in program.walk() if (each := program.external(op)) and each.knows]
    with Rewriter(program.root.body) as rewriter:
        ranges = _Ranges(program, points_to, rewriter)
        for location, knows in markers:
            memories = {memory for call in secrets if call.location == location for memory in secrets[call]}
            for memory in sorted(memories, key=lambda each: each.name):
                for builder, start, size in ranges.of(memory):
                    is_known = builder.compare("ne", _ask(builder, "ask", knows(program.module), start, size), 0)
                    error = error_at(program.module, _OVERHEARD, _OVERHEARD_ADVICE, location)
                    builder.op("exit", [is_known, error], error_path=OVERRUN)


def watched_for_replays(op: Op) -> frozenset[Memory]:
    """What this operation adds to a watch only in case a loop that reads it is checkpointed."""
    return op.access.memories if op.opcode == "tape.call" and op.access else frozenset()


def share_snapshots(program: Program, overwrites: Overwrites) -> None:
    """Where only foreign code could overwrite a rule's array, the iterations of a loop share a copy until it does."""
    if not overwrites.doubted:
        return
    body = program.root.body
    with Rewriter(body) as rewriter:
        for op in (op for region in body.regions() for op in region.ops):
            if op.opcode == "snapshot" and op in overwrites.doubted:
                latest = rewriter.at_start(body).value("shadow.scratch", [i64(16)], PTR)
                args = [latest, op.address, op.size]
                copy = rewriter.before(op).value(
                    "tape.call", args, PTR, routine="irad_watch_snapshot", is_fallible=True
                )
                rewriter.replace(op, copy)


def _watched(
    program: Program, points_to: PointsTo, order: Order, suspects: Suspects
) -> dict[Op, dict[Memory, list[Op]]]:
    """The operations of the root to watch, each with the memory to look at, and the calls that are suspected."""
    watched: dict[Op, dict[Memory, list[Op]]] = defaultdict(lambda: defaultdict(list))
    for call, memories in suspects.items():
        for memory in sorted(memories, key=lambda each: each.name):
            for op in order.in_root(call):
                loops = order.tree.loops_around(order.tree.region[op])
                quiet = [each for each in (op, *loops) if not _own_writers(program, points_to, suspects, each, memory)]
                if call.opcode != "call":  # a store takes far less time than a watch, and may run on threads
                    quiet = [outer for outer in quiet if not _is_in_parallel_loop(outer, order.tree)][-1:]
                for outer in quiet[:1] + quiet[1:][-1:]:
                    watched[outer][memory].append(call)
    return watched


def _amended(
    program: Program, points_to: PointsTo, order: Order, suspects: Suspects, ranges: "_Ranges"
) -> Iterator[tuple[Op, dict[Memory, list[Op]], list[Op]]]:
    """The outermost loops that write the memory only by stores beside the calls, each with those calls and stores.

    A store in an inner loop would no longer vectorise.
    """
    tree = order.tree
    for memory in sorted(frozenset[Memory]().union(*suspects.values()), key=lambda each: each.name):
        calls = {op: call for call in suspects if memory in suspects[call] for op in order.in_root(call)}
        nests = {op: tree.loops_around(tree.region[op]) for op, call in calls.items() if call.opcode == "call"}
        calling = {loop for nest in nests.values() for loop in nest}
        found: dict[Op, tuple[Op, list[Op]]] = {}
        for op, nest in nests.items() if ranges.is_one_block(memory) else ():
            for loop in reversed(nest):
                stores = _own_writers(program, points_to, suspects, loop, memory)
                if all(_can_amend(store, calling, tree) for store in stores):
                    found.setdefault(loop, (calls[op], stores))
                    break
        yield from ((loop, {memory: [call]}, stores) for loop, (call, stores) in found.items() if stores)


def _can_amend(writer: Op, calling: set[Op], tree: Tree) -> bool:
    if writer.opcode != "store" or writer not in tree.region or _is_in_parallel_loop(writer, tree):
        return False
    return calling.issuperset(tree.loops_around(tree.region[writer]))


def _own_writers(program: Program, points_to: PointsTo, suspects: Suspects, outer: Op, memory: Memory) -> list[Op]:
    """All but the suspects that may change the memory while `outer` runs."""
    inside = [outer, *(op for region in outer.regions for op in region.walk())]
    if any(op.opcode == "invoke" for op in inside):
        inside += [op for function in program.functions[1:] for op in function.body.walk()]
    return [op for op in inside if memory in points_to.changed(op) and memory not in suspects.get(op, ())]


def _is_in_parallel_loop(op: Op, tree: Tree) -> bool:
    return any(loop.parallel is not None for loop in tree.loops_around(tree.region[op]))


def _allowance(op: Op, program: Program, tree: Tree) -> int:
    """About what a checksum covers in the time that an iteration of the loop takes anyway."""
    loops = tree.loops_around(tree.region[op])
    is_innermost = bool(loops) and not any(each.opcode in (*LOOPS, "invoke") for each in loops[0].body.walk())
    return _PER_CHEAP_CALL if is_innermost and op.callee not in program.request.opaque else _PER_DEAR_CALL


def _swept_bytes(op: Op, memories: frozenset[Memory], points_to: PointsTo, tree: Tree, builder: Builder) -> Value:
    """What the inner loops beside `op` load and store of the memories, where that is the same in each iteration."""
    total: Value = i64(0)
    for loop in tree.loops_around(tree.region[op])[:1]:
        for access in loop.body.walk():
            if access.opcode not in ("load", "store") or memories.isdisjoint(points_to(access.address)):
                continue
            counts = [
                inner.count for inner in tree.loops_around(tree.region[access], loop.body) if inner.opcode == "for"
            ]
            guards = list(guards_of(access, tree, loop.body))
            if counts and not any(tree.contains(loop, each) for each in [*counts, *(guard for guard, _ in guards)]):
                size = builder.mul(reduce(builder.mul, counts), access.accessed_type.size)
                for condition, truth in guards:
                    size = builder.select(condition, *((size, i64(0)) if truth else (i64(0), size)))
                total = builder.add(total, size)
    return total


def _ask(builder: Builder, name: str, *args: Value) -> Value:
    return builder.value("tape.call", args, I64, routine=f"irad_watch_{name}")


def _extend(builder: Builder, name: str, *args: Value) -> Op:
    return builder.op("tape.call", args, [I64], routine=f"irad_watch_{name}", is_fallible=True)


class _Ranges:
    """Where memory lies: an argument once the root has marked it, and a global from the start."""

    def __init__(self, program: Program, points_to: PointsTo, rewriter: Rewriter) -> None:
        self.rewriter = rewriter
        self.outermost = set(program.root.body.ops)
        self.top = rewriter.at_start(program.root.body)
        self.views: dict[Memory, list[Op]] = defaultdict(list)
        for op in program.root.body.walk():
            if op.opcode == VIEW and (argument := definition(op.base, "argument")):
                self.views[points_to.arguments[argument.number]].append(op)
        sources: dict[Value, list[Value]] = defaultdict(list)
        for source, target in (move for op in program.walk() for move in moves(op)):
            sources[target].append(source)
        self.sources_of: Callable[[Value], list[Value]] = sources.__getitem__

    def of(self, memory: Memory) -> Iterator[tuple[Builder, Value, Value]]:
        """Where a range is first known, with its start and its size."""
        yield from self._of_global(memory)
        for view in self.views[memory]:
            builder = self.rewriter.after(view)
            ahead, size = span_of(view, builder)
            yield builder, builder.offset(view.base, builder.sub(i64(0), ahead)), size

    def add_to(self, watch: Value, memory: Memory) -> Iterator[Op]:
        """An argument's entries alone, since the function may write another argument that lies in its gaps."""
        for builder, start, size in self._of_global(memory):
            yield _extend(builder, "add", watch, start, size)
        for view in self.views[memory]:
            builder = self.rewriter.after(view)
            yield _extend(builder, "add", watch, view.base, view.size)
            for length, stride in reversed(list(zip(*axes_of(view), strict=True))):
                yield _extend(builder, "repeat", watch, length, stride)

    def is_one_block(self, memory: Memory) -> bool:
        """Whether it is a single contiguous array, with no gaps that another argument could lie in."""
        views = self.views[memory]
        return len(views) == 1 and all(view in self.outermost and not rank_of(view) for view in views)

    def _of_global(self, memory: Memory) -> Iterator[tuple[Builder, Value, Value]]:
        """Its address is a constant, or is loaded from a variable of the module."""
        if memory.origin is not Origin.CONSTANT or not memory.site:
            return
        data, low, size = memory.site.args
        for source in reverse_postorder([data], self.sources_of) if isinstance(size, Const) else ():
            if (load := definition(source, "load")) and isinstance(load.address, Const):
                source = self.top.load(PTR, load.address)
            elif not isinstance(source, Const):
                continue
            yield self.top, self.top.offset(source, low), size

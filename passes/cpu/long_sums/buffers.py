"""Asks for a float64 buffer around a loop that keeps reading one array.

A buffer costs a pass over the memory, so it is decided as the code runs:

    for i in range(n):             for i in range(n):
        total += x[k[i]]     =>        total += x[k[i]]
                                   long_sum x, position, size, is wanted, is allowed

`x` lies at `position` in `size` bytes. The loop changes those by plain stores at most, which the mark lists, so
its mirror otherwise only adds to their shadow.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, reduce

from ...analysis.tree import Tree
from ...ir.builder import Builder
from ...ir.memory import Origin
from ...ir.ops import Function, Op
from ...ir.rewrite import Rewriter
from ...ir.types import F32, F64
from ...ir.values import FALSE, TRUE, Value, i64
from ...loops.repeats import Repeats
from .reads import SHORT, Read, Reads, offsets, strides, sweep_of

LONG = 4096  # one of so many is worth a pass over memory of any size
_ENTRIES_PER_LOAD = 16


@dataclass(frozen=True)
class _Group:
    """Reads through one pointer, and a loop in which that stays the same."""

    nest: Op
    reads: list[Read]


class Buffers:
    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        self.program = reads.program
        self.points_to = reads.points_to
        self.groups: dict[Op, _Group] = {}
        self._writers = cache(self._find_writers)

    def plant(self) -> list[Op]:
        for function in self.program.functions:
            self._plant_in(function)
        return list(self.groups)

    def _plant_in(self, function: Function) -> None:
        tree = Tree(function.body)
        groups: dict[tuple[Op, Value], list[Read]] = defaultdict(list)
        for op in function.body.walk():
            for read in self._reads_of(op, tree):
                for nest in self._nests(read, tree):
                    groups[nest, read.base].append(read)
        with Rewriter(function.body) as rewriter:
            for (nest, base), reads in groups.items():
                accesses = (*dict.fromkeys(read.op for read in reads), *self._writers(nest, base))
                mark = rewriter.after(nest).op("long_sum", [base], accesses=accesses, memories=self.points_to(base))
                self.groups[mark] = _Group(nest, reads)

    def _reads_of(self, op: Op, tree: Tree) -> list[Read]:
        takes_callees = op.opcode == "invoke" and self.program.request.traceable  # otherwise a ledger does
        reads = self.reads.of_callee(op) if takes_callees else self.reads.of(op)
        return [read for read in reads if op.opcode == "load" or self.reads.can_check_entries(read.address, tree)]

    def _nests(self, read: Read, tree: Tree) -> Iterator[Op]:
        """The outermost loop that only reads the memory, and the outermost that also stores to it."""
        reads, base = self.reads, read.base
        loops = [loop for loop in tree.loops_around(tree.region[read.op]) if reads.is_fixed(base, loop, tree)]
        reading = [loop for loop in loops if reads.only_reads(loop, base)]
        if any(reads.is_summed_over(loop, read) for loop in reading):
            yield reading[-1]
        writing = [loop for loop in loops[len(reading) :] if self._may_leave_entries(loop, read, tree)]
        if any(reads.is_summed_over(loop, read) and not self._is_replaced(read, loop, tree) for loop in writing):
            yield writing[-1]

    def _find_writers(self, loop: Op, base: Value) -> list[Op]:
        memories = self.points_to(base)
        inside = self.reads.inside(loop)
        return [op for op in self.program.walk() if op in inside and memories & self.points_to.changed(op)]

    def _may_leave_entries(self, loop: Op, read: Read, tree: Tree) -> bool:
        """Whether it changes the memory by its own stores alone, and not as time steps or scratch work do."""
        memories = self.points_to(read.base)
        writers = self._writers(loop, read.base)
        if not all(
            op.opcode == "store" and op in tree.region and memories & self.points_to(op.address) for op in writers
        ):
            return False
        if any(memory.punned for memory in memories):
            return False
        if not any(sweep_of(op, loop, tree) for op in writers):
            return True
        has_sum = any(total.param.type is F64 for total in self.reads.activity.carried_by(loop))
        is_argument = all(memory.origin is Origin.ARGUMENT for memory in memories)
        return has_sum and is_argument and not sweep_of(read.op, loop, tree)

    def _is_replaced(self, read: Read, loop: Op, tree: Tree) -> bool:
        """Whether each entry that it reads is also stored to, and so gets few terms."""
        stores = self._writers(loop, read.base)
        return any(op.address is read.address and tree.region[op] is tree.region[read.op] for op in stores)

    def complete(self, mark: Op, tree: Tree, builder: Builder) -> None:
        """Adds whether an entry may get many terms, and whether a buffer is possible and worth its cost."""
        nest, reads = self.groups[mark].nest, self.groups[mark].reads
        position, size = mark.rest
        repeats = Repeats(tree, nest, builder)
        entries = builder.value("lshr", [size, i64(2)])
        runs_once = not tree.loops_around(tree.region[mark]) and tree.root is self.program.root.body
        is_paid_for = runs_once and self.reads.duplicated.isdisjoint(mark.memories)  # as its shadow is cleared
        wanted: list[Value] = [FALSE]
        affordable: list[Value] = [TRUE if is_paid_for else FALSE]
        required = [repeats.is_aligned(position)]
        for read in (read for group in self.groups.values() if group.nest is nest for read in group.reads):
            loops = tree.loops_around(tree.region[read.op], tree.region[mark])
            counted = [loop for loop in loops if self.reads.is_summed_over(loop, read)]
            visits = repeats.visits(read.address, loops, counted)
            affordable.append(builder.compare("sgt", visits, LONG))  # a loop gets all its buffers or none
            if read not in reads:
                continue
            iterations = repeats.iterations(loops)
            wanted.append(builder.compare("sgt", visits, SHORT))
            if len(counted) > 1:  # whatever the address, as in a convolution
                wanted.append(builder.compare("sgt", iterations, builder.mul(entries, SHORT)))
            affordable.append(builder.compare("sgt", builder.mul(iterations, _ENTRIES_PER_LOAD), entries))
            required += [repeats.is_aligned(op.index) for op in offsets(read.address)[1] if op.stride % F32.size]
        if any(read.op.opcode != "load" for read in reads):
            views = self.reads.strided_views(mark.memories)
            required += [repeats.is_aligned(stride) for view in views for stride in strides(view)]
        allowed = [_joined(builder, "or", affordable), *required]
        is_wanted = _joined(builder, "or", wanted)
        for sweep in filter(None, (sweep_of(store, nest, tree) for store in self._writers(nest, mark.base))):
            stores = repeats.iterations(sweep)  # which end the sums of their entries
            is_minor = builder.compare("slt", builder.mul(builder.sub(stores, SHORT), 2), entries)
            is_wanted = builder.value("and", [is_wanted, is_minor])
        mark.args += [is_wanted, _joined(builder, "and", allowed)]


def _joined(builder: Builder, opcode: str, conditions: list[Value]) -> Value:
    return reduce(lambda *pair: builder.value(opcode, pair), conditions)

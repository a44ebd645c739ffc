"""Has the runtime keep float64 sums for the arrays that a loop fetches, or that a callee is given.

                                        scope "close"
    for i in range(n):          =>      for i in range(n):
        w = layers[k[i]]                    w = layers[k[i]]
        total += w[0]                       total += w[0]
                                            tally w, position, size, loads
                                        scope "open"

The reverse sweep meets these marks from the bottom up. Every few tallies of an array, `runtime/ledgers.ll` moves its
shadow to a buffer, and it adds all buffers back as the ledger closes. That only reorders additions, since a scope
writes none of that memory. Outside a scope a tally does nothing.

A single float in a container is tallied as an array of one entry, if its loops may come back to it very often.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce

from ...analysis.tree import Tree
from ...ir.builder import Builder
from ...ir.memory import Memory
from ...ir.operations import LOOPS
from ...ir.ops import Function, Op, Region
from ...ir.rewrite import Rewriter
from ...ir.types import F32
from ...ir.values import Value, i64
from ...loops.repeats import Repeats
from .buffers import LONG
from .reads import Read, Reads, counters_of, moves_on, strides


class Ledgers:
    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        self.program = reads.program
        self.calls = {op.invoked: op for op in self.program.walk() if op.opcode == "invoke"}
        self.numbers: dict[frozenset[Memory], int] = {}  # of the ledgers
        self.readers: dict[frozenset[Memory], set[Op]] = defaultdict(set)
        self.tallied: dict[Op, tuple[Op, Op]] = {}  # what a tally follows, and a read in that

    def plant(self) -> list[Op]:
        calls = self.calls
        for function in self.program.functions:
            self._plant_tallies(function)
            self._plant_for_containers(function)
        for function in self.program.functions:
            with Rewriter(function.body) as rewriter:
                for memories, number in self.numbers.items():
                    if function not in calls or memories & self.reads.changed(calls[function]):
                        for scope in self._scopes(function.body, memories):
                            rewriter.before(scope).op("scope", routine="close", number=number, memories=memories)
                            rewriter.after(scope).op("scope", routine="open", number=number, memories=memories)
        with Rewriter(self.program.root.body) as rewriter:
            for view in self.reads.strided_views(frozenset().union(*self.numbers)):
                builder = rewriter.after(view)
                bits = reduce(lambda *pair: builder.value("or", pair), strides(view))
                builder.op("ledger", [bits], routine="note_strides", memories=frozenset())
        return list(self.tallied)

    def long_reads(self, function: Function, tree: Tree) -> Iterator[tuple[Read, Op]]:
        """Those that are summed beyond the reach of a buffer, each with the operation that its tally follows."""
        call = self.calls.get(function)
        for read in (read for op in function.body.walk() for read in self.reads.of(op)):
            memories = self.reads.points_to(read.base)
            loops = tree.loops_around(tree.region[read.op])
            may_have_buffer = read.op.opcode == "load" or self.reads.can_check_entries(read.base, tree)
            fixed = [loop for loop in loops if may_have_buffer and self.reads.is_fixed(read.base, loop, tree)]
            around = [*loops[len(fixed) :], *filter(None, [call])]
            if self.reads.is_uniform(memories) and any(self._sums(op, read, tree) for op in around):
                yield read, fixed[-1] if fixed else read.op

    def _plant_tallies(self, function: Function) -> None:
        """One for each pointer in a region, after the last of its reads there."""
        tree = Tree(function.body)
        last: dict[tuple[Region, Value], tuple[Op, Op]] = {}
        for read, anchor in self.long_reads(function, tree):
            memories = self.reads.points_to(read.base)
            last[tree.region[anchor], read.base] = anchor, read.op
            self.numbers.setdefault(memories, len(self.numbers))
            self.readers[memories].add(read.op)
        with Rewriter(function.body) as rewriter:
            for (_, base), (anchor, reader) in last.items():
                memories = self.reads.points_to(base)
                mark = rewriter.after(anchor).op("tally", [base], number=self.numbers[memories], memories=memories)
                self.tallied[mark] = anchor, reader

    def _plant_for_containers(self, function: Function) -> None:
        """These tallies are complete, as they need no extent."""
        tree = Tree(function.body)
        with Rewriter(function.body) as rewriter:
            for read in (read for op in function.body.walk() for read in self.reads.of_container(op)):
                loops = tree.loops_around(tree.region[read.op])
                summing = [loop for loop in loops if self._sums(loop, read, tree)]
                recurring = [loop for loop in summing if not moves_on(read.address, loop, tree, counters_of(loop))]
                if not recurring or any(loop.parallel for loop in loops):
                    continue
                memories, builder = self.reads.points_to(read.address), rewriter.after(read.op)
                number = self.numbers.setdefault(memories, len(self.numbers))
                self.readers[memories].add(read.op)
                visits = reduce(builder.mul, (loop.count if loop.opcode == "for" else i64(LONG) for loop in recurring))
                with builder.inside(builder.branch(builder.compare("sge", visits, LONG)).body):
                    builder.op("tally", [read.address, i64(0), i64(F32.size), i64(1)], number=number, memories=memories)

    def _sums(self, op: Op, read: Read, tree: Tree) -> bool:
        """A tally keeps a loop on one thread, so there it is left out if each iteration has an array of its own."""
        if op.parallel and moves_on(read.base, op, tree):
            return False
        return self.reads.only_reads(op, read.base) and self.reads.is_summed_over(op, read)

    def _scopes(self, region: Region, memories: frozenset[Memory]) -> Iterator[Op]:
        """The outermost loops and calls with a tally of that memory, which they do not change."""
        for op in region.ops:
            may_repeat = op.opcode in LOOPS or op.opcode == "invoke"
            if (may_repeat or op.regions) and not self.readers[memories].isdisjoint(self.reads.inside(op)):
                if may_repeat and memories.isdisjoint(self.reads.changed(op)):
                    yield op
                else:
                    yield from (scope for inner in op.regions for scope in self._scopes(inner, memories))

    def complete(self, mark: Op, tree: Tree, builder: Builder) -> None:
        """Adds about how many loads it stands for."""
        anchor, reader = self.tallied[mark]
        loops = tree.loops_around(tree.region[reader], tree.region[mark])
        mark.args.append(Repeats(tree, anchor, builder).iterations(loops) if loops else i64(1))

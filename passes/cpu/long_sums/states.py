"""Finds the float32 state that a loop passes from step to step, while each step adds to a float64 sum.

    for step in range(n):                   for step in reversed(range(n)):
        u[:] = f(u)                 =>          du[0] += dtotal
        total += u[0]                           du[:] = f.reverse(du)

The cotangent of `u` gathers a term in every step, and passes through all of `f` in between. A buffer beside the shadow
cannot help with that. So each value and array on the way from the state back to itself gets a float64 cotangent.
A loop that only feeds a sum after its end gets none. A wrong guess here only costs time or digits.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from ...analysis.cfg import reverse_postorder
from ...analysis.precision import flows
from ...analysis.tree import Tree
from ...ir.memory import Memory
from ...ir.operations import LOOPS
from ...ir.ops import Op
from ...ir.types import F32, F64
from ...ir.values import Value, integer_of
from .reads import SHORT, Read, Reads, counters_of, moves_on, sweep_of
from .wide_shadows import WideShadows


def widen_states(reads: Reads, shadows: WideShadows) -> None:
    program = reads.program
    for function in program.functions:
        tree = Tree(function.body)
        for loop in (op for op in function.body.walk() if op.opcode in LOOPS):
            if loop.opcode == "for" and 0 < (integer_of(loop.count) or 0) <= SHORT:
                continue
            for way in _Steps(reads, loop, tree).ways():
                if shadows.add(node for node in way if isinstance(node, Memory)):
                    program.wide_cotangents.update(each for each in way if isinstance(each, Value) and each.type is F32)


class _Steps:
    """The flow of derivatives within one loop."""

    def __init__(self, reads: Reads, loop: Op, tree: Tree) -> None:
        self.reads = reads
        self.loop = loop
        self.tree = tree
        self.totals = {each.param for each in reads.activity.carried_by(loop) if each.param.type is F64}
        self.targets: dict[Hashable, list[Hashable]] = defaultdict(list)
        self.sources: dict[Hashable, list[Hashable]] = defaultdict(list)

    def ways(self) -> Iterator[set[Hashable]]:
        """For each part of the state that needs it, all that lies between its values in two steps."""
        reads = self.reads
        variables = [each.param for each in reads.activity.carried_by(self.loop) if each.param.type is F32]
        arrays = self._arrays()
        if not variables and not arrays:
            return
        pairs = (pair for op in reads.inside(self.loop) for pair in flows(op, reads.points_to, reads.activity))
        for source, target in pairs:
            if target in reads.activity.nodes and source not in self.totals:
                self.targets[source].append(target)
                self.sources[target].append(source)
        for state in (*variables, *arrays):
            later = set(reverse_postorder(self.targets[state], self.targets.__getitem__))
            way = later.intersection(reverse_postorder([state], self.sources.__getitem__))
            is_left_to_buffer = not way and isinstance(state, Memory) and self._suits_a_buffer(state, arrays[state])
            if any(map(self._gathers, later - way)) and not is_left_to_buffer:
                yield way | {state}

    def _gathers(self, node: Hashable) -> bool:
        """Whether it is a float64 sum over the steps, or a record of them that goes into one."""
        return node in self.totals or (isinstance(node, Memory) and node in self.reads.feeding(self.loop))

    def _arrays(self) -> dict[Memory, list[Read]]:
        """Those whose entries the loop may write in one iteration and read in the next, each with such reads."""
        reads, loop = self.reads, self.loop
        found: dict[Memory, list[Read]] = defaultdict(list)
        for read in (read for op in reads.in_order(loop.body) for read in reads.of(op)):
            if not moves_on(read.address, loop, self.tree, counters_of(loop)):
                for memory in sorted(reads.points_to(read.address) & reads.changed(loop), key=lambda each: each.name):
                    found[memory].append(read)
        return {memory: its_reads for memory, its_reads in found.items() if not self._is_scratch(memory)}

    def _is_scratch(self, memory: Memory) -> bool:
        """Whether an iteration makes or fills it before it reads it, and does not hand it on."""
        reads, loop = self.reads, self.loop
        if any(memory in reads.points_to(param) for param in loop.body.params if param.type.is_pointer):
            return False
        for op in reads.in_order(loop.body):
            if any(memory in reads.points_to(read.address) for read in reads.of(op)):
                return False
            if op is memory.site or (memory in reads.points_to.written(op) and self._is_sweep(op)):
                return True
        return False

    def _is_sweep(self, writer: Op) -> bool:
        is_own_store = writer.opcode == "store" and self.tree.contains(self.loop, writer)
        return not is_own_store or bool(sweep_of(writer, self.loop, self.tree))

    def _suits_a_buffer(self, memory: Memory, its_reads: Iterable[Read]) -> bool:
        """Whether it stays in place, and the loop only stores to single entries."""
        reads, loop, tree = self.reads, self.loop, self.tree
        writers = (op for op in reads.inside(loop) if memory in reads.points_to.changed(op))
        is_fixed = all(tree.contains(loop, read.op) and reads.is_fixed(read.base, loop, tree) for read in its_reads)
        return is_fixed and not any(map(self._is_sweep, writers))

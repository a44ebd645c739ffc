"""Finds the sums whose rounds are independent but for scratch arrays, which each round fills before it reads them.

The reverse sweep can run each such round again and reverse it at once, on a tape that holds one round.
"""

from functools import partial

from ..ir.memory import Memory, Origin
from ..ir.operations import LOOPS, PURE
from ..ir.ops import Op, Region, definition
from ..ir.values import Value
from ..program import Program
from .addresses import AccessPattern
from .effects import counts_references
from .overwrites import Overwrites, base_of
from .polynomials import Polynomial, Polynomials
from .reductions import Reductions
from .tree import Tree


def replayable_loops(program: Program, overwrites: Overwrites, observed: frozenset[Memory]) -> set[Op]:
    finder = _Finder(program, overwrites, observed)
    found: dict[Op, set[Memory]] = {}
    for op in program.root.body.walk():
        if not any(finder.tree.contains(outer, op) for outer in found) and (scratch := finder.scratch_of(op)):
            found[op] = scratch
    loads = [op for op in program.walk() if op.access and op.opcode not in ("store", "fill")]
    while True:  # what one of them leaves in its scratch arrays must matter to nothing else
        reads = {op: op.access.memories for op in loads if op.access}
        for loop, scratch in found.items():
            reads.update({op: reads[op] - scratch for op in loop.body.walk() if op in reads})
        remaining = {
            loop: scratch
            for loop, scratch in found.items()
            if not any(scratch & memories and finder.tree.may_follow(op, loop) for op, memories in reads.items())
        }
        if len(remaining) == len(found):
            return set(found)
        found = remaining


class _Finder:
    def __init__(self, program: Program, overwrites: Overwrites, observed: frozenset[Memory]) -> None:
        self.program, self.overwrites, self.observed = program, overwrites, observed
        self.tree = Tree(program.root.body)
        self.polynomials = Polynomials()
        self.scratch: set[Memory] = set()

    def scratch_of(self, loop: Op) -> set[Memory]:
        inside = loop.body.walk() if loop.opcode == "for" else []
        plain = {"load", "store", "if", "exit", "opaque", "long_sum", *LOOPS, *PURE}
        if not any(op.opcode in LOOPS for op in inside):
            return set()
        if not all(
            (op.opcode in plain and not (op.access and not op.is_plain)) or counts_references(op, self.program)
            for op in inside
        ):
            return set()
        accesses = [(op, op.access.memories) for op in inside if op.access]
        self.scratch = {memory for op, memories in accesses if op.opcode == "store" for memory in memories}
        if not all(
            m.origin is Origin.HEAP and not (m.mixed or m.transient or m in self.observed) for m in self.scratch
        ):
            return set()
        if not all(
            op in self.overwrites.stable or (memories and memories <= self.scratch) for op, memories in accesses
        ):
            return set()
        if not all(self._is_one_array(op, memory) for op, memories in accesses for memory in memories & self.scratch):
            return set()
        reductions = Reductions(loop)
        if any(reductions.additions(param) is None for param in loop.body.params[1:]):
            return set()
        empty: set[Memory] = set()
        region = self.tree.region[loop]
        for outer in self.tree.enclosing(region):
            empty |= self._empty(outer, region) if outer.opcode == "if" else set()
            region = self.tree.region[outer]
        return self.scratch if self._filled_after(loop.body, empty, set()) is not None else set()

    def _is_one_array(self, access: Op, memory: Memory) -> bool:
        """A site in a loop or a callee allocates many. Only the newest is known to be the one that a round fills."""
        site = memory.site
        if site is None or site not in self.tree.region:
            return False
        return not self.tree.loops_around(self.tree.region[site]) or base_of(access.args[-1]) is site.result

    def _size(self, memory: Memory) -> Polynomial:
        assert memory.site is not None
        return self.polynomials(memory.site.args[1])

    def _empty(self, branch: Op, arm: Region) -> set[Memory]:
        """The arrays that have no entries where this arm runs."""
        test = definition(branch.args[0], "icmp")
        if test is None or test.predicate not in ("slt", "sgt", "eq"):
            return set()
        left, right = map(self.polynomials, test.args)
        if test.predicate == "sgt":
            left, right = right, left
        if arm is branch.body:
            at_most_zero = left - right if test.predicate == "eq" else left - right + 1
        elif test.predicate != "eq":
            at_most_zero = right - left
        else:
            return set()
        return {m for m in self.scratch if any(self._size(m) == at_most_zero * size for size in (1, 4, 8, 16))}

    def _filled_after(self, region: Region, filled: set[Memory], stored: set[Value]) -> set[Memory] | None:
        """The arrays wholly written by the end of `region`, or None if it may read what an earlier round left."""
        stored = set(stored)
        for op in region.ops:
            if op.opcode == "store":
                stored.add(op.args[1])
            elif op.access and op.args[0] not in stored and not filled >= op.access.memories & self.scratch:
                return None
            elif op.regions:
                starts = [filled | self._empty(op, arm) if op.opcode == "if" else filled for arm in op.regions]
                ends = [self._filled_after(arm, start, stored) for arm, start in zip(op.regions, starts, strict=True)]
                if None in ends:
                    return None
                filled = set.intersection(*(end for end in ends if end is not None)) | self._swept(op)
        return filled

    def _swept(self, loop: Op) -> set[Memory]:
        """The arrays that a loop writes from end to end."""
        swept: set[Memory] = set()
        if loop.opcode != "for":
            return swept
        for store in loop.body.ops:
            if store.opcode != "store" or not store.access or len(store.access.memories) != 1:
                continue
            (memory,) = store.access.memories
            pattern = AccessPattern.of(store, [loop], self.polynomials, partial(self._is_ahead_of, loop))
            if pattern is None or pattern.start or memory.site is None:
                continue
            is_newest = definition(pattern.base, "data") and base_of(pattern.base) is memory.site.result
            if is_newest and pattern.dense_size() == self._size(memory):
                swept.add(memory)
        return swept

    def _is_ahead_of(self, loop: Op, value: Value) -> bool:
        return not self.tree.contains(loop, value)

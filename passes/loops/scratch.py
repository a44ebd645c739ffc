"""Loop-local reversal: finds the sums whose iterations the reverse sweep can run again and reverse one at a time.

    for i in range(n):                     for i in range(n):              (reverse sweep)
        for j in range(m): w[j] = ...  =>      run iteration i again, with a tape
        total += g(w)                          reverse it, and rewind the tape

The tape then holds one iteration, not all. This is sound if an iteration needs nothing from an earlier one: the loop
carries only sums, reads only what nothing overwrites, and fills each scratch array before it reads it. What the loop
leaves in those arrays must matter to nothing later.
"""

from functools import partial

from ..analysis.addresses import AccessPattern
from ..analysis.effects import counts_references
from ..analysis.overwrites import Overwrites, base_of
from ..analysis.polynomials import Polynomial, Polynomials
from ..analysis.reductions import Reductions
from ..analysis.tree import Tree
from ..ir.memory import Memory, Origin
from ..ir.operations import LOOPS, PURE
from ..ir.ops import Op, Region, definition
from ..ir.values import Value
from ..program import Program
from .bodies import is_innermost

_REPEATABLE = {"load", "store", "if", "exit", "opaque", "long_sum", "tally", "scope", *LOOPS, *PURE}
_ITEM_SIZES = (1, 4, 8, 16)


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
        self.program = program
        self.overwrites = overwrites
        self.observed = observed
        self.tree = Tree(program.root.body)
        self.polynomials = Polynomials()
        self.scratch: set[Memory] = set()

    def scratch_of(self, loop: Op) -> set[Memory]:
        """The arrays that the loop writes, if it qualifies."""
        if loop.opcode != "for" or is_innermost(loop):
            return set()
        inside = loop.body.walk()
        if not all((op.opcode in _REPEATABLE and op.is_plain) or counts_references(op, self.program) for op in inside):
            return set()
        accesses = {op: op.access.memories for op in inside if op.access}
        self.scratch = {memory for op, memories in accesses.items() if op.opcode == "store" for memory in memories}
        if not all(map(self._is_private, self.scratch)):
            return set()
        if not all(self._is_stable_or_scratch(op, memories) for op, memories in accesses.items()):
            return set()
        reductions = Reductions(loop)
        if any(reductions.additions(variable.param) is None for variable in loop.carried()):
            return set()
        return self.scratch if self._filled_after(loop.body, self._empty_at(loop), set()) is not None else set()

    def _is_private(self, memory: Memory) -> bool:
        return memory.origin is Origin.HEAP and not (memory.mixed or memory.transient or memory in self.observed)

    def _is_stable_or_scratch(self, access: Op, memories: frozenset[Memory]) -> bool:
        is_known = access in self.overwrites.stable or (bool(memories) and memories <= self.scratch)
        return is_known and all(self._is_one_array(access, memory) for memory in memories & self.scratch)

    def _is_one_array(self, access: Op, memory: Memory) -> bool:
        """A site in a loop or a callee has many instances. Only the newest is known to be the one that is filled."""
        site = memory.site
        if site is None or site not in self.tree.region:
            return False
        return not self.tree.loops_around(self.tree.region[site]) or base_of(access.address) is site.result

    def _size(self, memory: Memory) -> Polynomial:
        return self.polynomials(memory.site.arguments[0])

    def _empty_at(self, op: Op) -> set[Memory]:
        empty: set[Memory] = set()
        region = self.tree.region[op]
        for outer in self.tree.enclosing(region):
            empty |= self._empty_in(outer, region)
            region = self.tree.region[outer]
        return empty

    def _empty_in(self, owner: Op, arm: Region) -> set[Memory]:
        """The arrays that have no entries where this arm of a branch runs."""
        test = definition(owner.condition, "icmp") if owner.opcode == "if" else None
        if test is None:
            return set()
        difference = self.polynomials(test.left) - self.polynomials(test.right)
        at_most_zero = {
            ("eq", True): difference,
            ("slt", True): difference + 1,
            ("slt", False): -difference,
            ("sgt", True): -difference + 1,
            ("sgt", False): difference,
        }.get((test.predicate, arm is owner.body))
        if at_most_zero is None:
            return set()
        return {memory for memory in self.scratch if self._size(memory) in [at_most_zero * n for n in _ITEM_SIZES]}

    def _filled_after(self, region: Region, filled: set[Memory], stored: set[Value]) -> set[Memory] | None:
        """The arrays wholly written by the end of `region`, or None if it may read what an earlier iteration left."""
        stored = set(stored)
        for op in region.ops:
            if op.opcode == "store":
                stored.add(op.address)
            elif op.access and op.address not in stored and not filled >= op.access.memories & self.scratch:
                return None
            elif op.regions:
                ends = [self._filled_after(arm, filled | self._empty_in(op, arm), stored) for arm in op.regions]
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

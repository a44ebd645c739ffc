"""Which loads would find other contents if the reverse sweep repeated them."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from ..ir.memory import Memory, Origin
from ..ir.ops import Op, definition
from ..ir.values import Value
from ..program import Program
from .effects import lent_arguments
from .points_to import PointsTo
from .tree import Tree


@dataclass(frozen=True)
class Overwrites:
    stable: Set[Op] = frozenset()
    """Loads that nothing overwrites. Heap memory among theirs still has to be kept alive."""
    restorable: Set[Op] = frozenset()
    """Loads that find their contents again if the reverse sweep undoes `stores` to their memories."""
    stores: Mapping[Memory, list[Op]] = field(default_factory=dict)
    doubted: Set[Op] = frozenset()
    """Snapshots of what only foreign code may overwrite, in loops that call it and so are never replayed."""

    def with_twins(self, originals: Mapping[Op, Op]) -> "Overwrites":
        """With more loads, each of which is stable if its original is."""
        return replace(self, stable=self.stable | {twin for twin, load in originals.items() if load in self.stable})


def base_of(pointer: Value) -> Value:
    while op := definition(pointer, "offset", "data", "pun", "field"):
        pointer = op.base
    return pointer


def find_overwrites(program: Program, points_to: PointsTo) -> Overwrites:
    return _OverwriteFinder(program, points_to).run()


class _OverwriteFinder:
    """A write may follow a load if it comes later in the text, or shares a loop with it.

    One refinement matters for temporaries: a write straight through the result of an allocation touches only the
    newest instance of it, so the loops around the allocation do not count. That holds within one call of a function:
    a recursive call may have been handed that instance before the write.
    """

    def __init__(self, program: Program, points_to: PointsTo) -> None:
        self.program = program
        self.trees = [Tree(function.body) for function in program.functions]
        self.escaping = points_to.escaping()
        self.lent = lent_arguments(program, points_to)
        self.foreign_calls = set(points_to.foreign_calls)
        self.foreign_writes = self.foreign_calls | {*points_to.foreign_stores}
        self.writes: dict[Memory, list[Op]] = defaultdict(list)
        for op in program.walk():
            for memory in points_to.written(op) | points_to.unseen(op):
                self.writes[memory].append(op)
        self.calls = {tree: [op for op in tree.root.walk() if op.opcode == "invoke"] for tree in self.trees}
        self.last_call = max((self.trees[0].start[op] for op in self.calls[self.trees[0]]), default=-1)

    def run(self) -> Overwrites:
        stable: set[Op] = set()
        doubted: set[Op] = set()
        clobbering: dict[Memory, dict[Op, None]] = defaultdict(dict)
        candidates = []
        for function, tree in zip(self.program.functions, self.trees, strict=True):
            for load in function.body.walk():
                if (
                    load.opcode not in ("load", "snapshot")
                    or not load.is_plain
                    or not load.access
                    or not load.access.memories
                ):
                    continue
                if not all(map(self._outlives_sweep, load.access.memories)):
                    continue
                later = [
                    (m, w) for m in load.access.memories for w in self.writes[m] if self._follows(w, m, load, tree)
                ]
                for memory, write in later:
                    clobbering[memory][write] = None
                if not later:
                    stable.add(load)
                elif tree is self.trees[0] and load.opcode == "load":
                    candidates.append((load, {memory for memory, _ in later}))
                elif tree is self.trees[0] and all(write in self.foreign_calls for _, write in later):
                    loops = tree.loops_around(tree.region[load])
                    if loops and any(tree.contains(loops[0], write) for _, write in later):
                        doubted.add(load)
        stores = {memory: list(writes) for memory, writes in clobbering.items() if all(map(self._can_undo, writes))}
        restorable = {load for load, memories in candidates if memories <= stores.keys()}
        return Overwrites(stable, restorable, stores, doubted)

    def _outlives_sweep(self, memory: Memory) -> bool:
        if memory.origin is Origin.ARGUMENT:
            return memory in self.lent if self.program.request.split else not memory.transient
        if memory.origin is Origin.CONSTANT and memory.site:  # a global array that is read in place, and may be edited
            return not self.program.request.split
        if memory.origin is Origin.STACK:
            return memory.site in self.trees[0].region and not self.program.request.split
        if self.program.request.split and memory in self.escaping:
            return False
        return memory.origin is not Origin.FOREIGN and not memory.transient

    def _can_undo(self, write: Op) -> bool:
        """Only where the caller cannot tell: its own memory must end as a plain call leaves it."""
        if write.opcode != "store" or not write.is_plain or not write.access or write not in self.trees[0].region:
            return False
        private = write.access.memories.isdisjoint(self.escaping)
        return (
            private
            and not self.program.request.split
            and write.value.type.is_float
            and all(map(self._outlives_sweep, write.access.memories))
        )

    def _follows_recursion(self, write: Op, site: Op, tree: Tree) -> bool:
        """Whether a callee may be entered again between an allocation and a write to it."""
        calls = self.calls[tree] if tree is not self.trees[0] else []
        return any(tree.start[call] > tree.start[site] and tree.may_follow(write, call) for call in calls)

    def _follows(self, write: Op, memory: Memory, load: Op, tree: Tree) -> bool:
        if memory.origin is Origin.CONSTANT and not (memory.site and write in self.foreign_writes):
            return False
        site = memory.site
        limit = None
        target = write.address if write.access else None
        if memory.origin is Origin.HEAP and site and target and base_of(target) is site.result:
            if site not in tree.region:
                return True
            if base_of(load.address) is not site.result and self._follows_recursion(write, site, tree):
                return True
            limit = tree.region[site]
            inside = tree.common(limit, tree.region[load]) is limit
            if not inside or tree.start.get(base_of(load.address), -1) < tree.start[site]:
                return False
        elif tree is not self.trees[0]:
            return True
        outermost = [load, *tree.loops_around(tree.region[load], limit)][-1]
        return tree.start.get(write, self.last_call) > tree.start[outermost]

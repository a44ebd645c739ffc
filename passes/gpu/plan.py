"""Plans the tape for a GPU, where arithmetic is cheap beside memory, and shared memory can be rolled back."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import replace

from ..analysis.effects import touched
from ..analysis.min_cut import UNBOUNDED, Network
from ..analysis.overwrites import Overwrites
from ..analysis.points_to import PointsTo
from ..analysis.tree import Tree
from ..ir.memory import Memory, Origin
from ..ir.operations import PURE
from ..ir.ops import Op, Region
from ..ir.values import Value
from .convergence import Delays, orders_memory

_TRAFFIC = 256
"""How much dearer saving is than on a CPU. It is high since a kernel with no tape also needs no guard against one
that overflows."""


class DearMemory(Network):
    def connect(self, source: Hashable, target: Hashable, capacity: int = UNBOUNDED) -> None:
        is_arithmetic = isinstance(target, tuple) and target[0] == "recomputed"
        super().connect(source, target, capacity if is_arithmetic or capacity == UNBOUNDED else capacity * _TRAFFIC)


def with_delayed_writes(overwrites: Overwrites, body: Region, points_to: PointsTo) -> Overwrites:
    """The engine goes by the order of the text, which another thread's write need not keep."""
    delays = Delays(body)
    if not delays.barriers:
        return overwrites
    writes = [(op, written) for op in body.walk() if (written := points_to.written(op))]

    def is_overtaken(load: Op) -> bool:
        common = {memory for memory in touched(load) if memory.origin is Origin.ARGUMENT}
        return any(delays.may_follow(write, load) for write, written in writes if not common.isdisjoint(written))

    return replace(overwrites, stable={load for load in overwrites.stable if not is_overtaken(load)})


def with_rollback(
    overwrites: Overwrites, body: Region, points_to: PointsTo, memories: Collection[Memory]
) -> Overwrites:
    """Lets the reverse sweep restore shared memories in which each address has one writer.

    A tile is then saved once, not once for every read. The writer restores it between the mirrors of the barriers
    around its store, so a load can be repeated only if its value is needed no further than the next barrier.
    """
    ops, reach = body.walk(), _Reach(body)
    stores, restorable = dict(overwrites.stores), set(overwrites.restorable)
    for memory in memories:
        writes = [op for op in ops if memory in points_to.written(op)]
        if all(op.opcode == "store" and op.value.type.is_float for op in writes):
            stores[memory] = writes
            loads = [op for op in ops if op.opcode == "load" and op.access and op.access.memories == {memory}]
            restorable.update(load for load in loads if not reach.crosses_barrier(load))
    return replace(overwrites, stores=stores, restorable=restorable)


class _Reach:
    def __init__(self, body: Region) -> None:
        self.tree = tree = Tree(body)
        self.barriers = [tree.start[op] for op in body.walk() if orders_memory(op)]
        self.users: dict[Value, list[Op]] = defaultdict(list)
        for op in body.walk():
            # Yields do not count: the results of branches and loops are saved, never computed again.
            for value in op.args:
                self.users[value].append(op)

    def crosses_barrier(self, load: Op) -> bool:
        tree, pending, seen = self.tree, [load], {load}
        following = self.barriers[bisect_right(self.barriers, tree.start[load]) :][:1]
        while pending and following:
            op = pending.pop()
            if tree.end[tree.ancestor_in(tree.region[load], op)] > following[0]:
                return True
            if op.opcode in PURE or op.opcode == "load":
                fresh = [user for user in self.users[op.result] if user not in seen]
                seen.update(fresh)
                pending += fresh
        return False

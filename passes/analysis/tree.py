"""Where things stand in a function's tree of regions."""

from collections.abc import Iterator

from ..ir.operations import LOOPS
from ..ir.ops import Op, Region, Var
from ..ir.values import Value


class Tree:
    def __init__(self, root: Region) -> None:
        self.root = root
        self.region: dict[Op | Value, Region] = {}
        """The region that holds an operation or defines a variable."""
        self.owner: dict[Region, Op] = {}
        self.depth = {root: 0}
        self.start: dict[Op | Value, int] = {}
        """Program order. An operation starts before, and its results after, all that it contains."""
        self.end: dict[Op, int] = {}
        self._index(root)

    def _index(self, region: Region) -> None:
        for param in region.params:
            self.region[param] = region
            self.start[param] = len(self.start)
        for op in region.ops:
            self.region[op] = region
            self.start[op] = len(self.start)
            for inner in op.regions:
                self.owner[inner] = op
                self.depth[inner] = self.depth[region] + 1
                self._index(inner)
            for result in op.results:
                self.region[result] = region
                self.start[result] = len(self.start)
            self.end[op] = len(self.start)

    def parent(self, region: Region) -> Region:
        return self.region[self.owner[region]]

    def enclosing(self, region: Region, limit: Region | None = None) -> Iterator[Op]:
        """The operations around `region`, from the inside out, as far as those that `limit` holds."""
        while region is not limit and region in self.owner:
            yield self.owner[region]
            region = self.parent(region)

    def loops_around(self, region: Region, limit: Region | None = None) -> list[Op]:
        return [op for op in self.enclosing(region, limit) if op.opcode in LOOPS]

    def common(self, left: Region, right: Region) -> Region:
        """The innermost region that is or contains both."""
        while left is not right:
            if self.depth[left] < self.depth[right]:
                left, right = right, left
            left = self.parent(left)
        return left

    def ancestor_in(self, region: Region, op: Op) -> Op:
        """The operation of `region` that is or contains `op`."""
        while self.region[op] is not region:
            op = self.owner[self.region[op]]
        return op

    def contains(self, outer: Op, item: Op | Value) -> bool:
        if isinstance(item, Var) and item.op is outer:
            return False
        return self.start[outer] < self.start.get(item, -1) < self.end[outer]

    def may_follow(self, later: Op, earlier: Op) -> bool:
        if later not in self.region:
            return True
        common = self.common(self.region[later], self.region[earlier])
        in_two_arms = self.ancestor_in(common, later) is self.ancestor_in(common, earlier)
        return bool(self.loops_around(common)) or (self.start[later] > self.start[earlier] and not in_two_arms)

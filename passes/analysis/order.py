"""The order of operations across a whole program."""

from ..ir.ops import Op
from ..program import Program
from .tree import Tree


class Order:
    def __init__(self, program: Program) -> None:
        self.tree = Tree(program.root.body)
        self._invokes = [op for op in program.root.body.walk() if op.opcode == "invoke"]

    def may_follow(self, later: Op, earlier: Op) -> bool:
        pairs = [(second, first) for second in self.in_root(later) for first in self.in_root(earlier)]
        return any(self.tree.may_follow(*pair) or (pair[0] is pair[1] and pair[0] in self._invokes) for pair in pairs)

    def in_root(self, op: Op) -> list[Op]:
        """The operations of the root during which `op` may run. For one in a callee, that is any call."""
        return [op] if op in self.tree.region else self._invokes

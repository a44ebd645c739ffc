"""Order, dominators and natural loops of a control-flow graph."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from ..ir.ops import Block

Node = TypeVar("Node", bound=Hashable)


def reverse_postorder(starts: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The nodes that `starts` reach. Apart from cycles, each comes before its successors."""
    order: list[Node] = []
    seen: set[Node] = set()
    for start in starts:
        stack = [] if start in seen else [(start, iter(successors(start)))]
        seen.add(start)
        while stack:
            node, rest = stack[-1]
            for following in rest:
                if following not in seen:
                    seen.add(following)
                    stack.append((following, iter(successors(following))))
                    break
            else:
                order.append(node)
                stack.pop()
    return order[::-1]


def block_order(entry: Block) -> list[Block]:
    return reverse_postorder([entry], lambda block: block.successors[::-1])


def predecessors_of(nodes: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> dict[Node, list[Node]]:
    found: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for following in successors(node):
            found[following].append(node)
    return found


def components(nodes: list[Node], successors: Callable[[Node], Iterable[Node]]) -> list[list[Node]]:
    """The strongly connected components among `nodes`, each before those that it reaches (Kosaraju)."""
    remaining = set(nodes)
    order = reverse_postorder(nodes, lambda node: [n for n in successors(node) if n in remaining])
    predecessors = predecessors_of(order, successors)
    found = []
    for node in order:
        if node in remaining:
            found.append(reverse_postorder([node], lambda member: [n for n in predecessors[member] if n in remaining]))
            remaining.difference_update(found[-1])
    return found


class ControlFlow:
    """Dominators (by Cooper, Harvey and Kennedy's iteration) and loop nesting of a reducible graph."""

    def __init__(self, entry: Block) -> None:
        self.order = block_order(entry)
        self.rank = {block: rank for rank, block in enumerate(self.order)}
        self.predecessors = predecessors_of(self.order, lambda block: block.successors)
        self.dominator = {entry: entry}
        for block in self.order[1:]:  # one pass is enough when every retreating edge is a back edge
            first, *others = self.entries(block)
            for other in others:
                first = self._common_dominator(first, other)
            self.dominator[block] = first
        self.headers = {b for b in self.order if len(self.entries(b)) < len(self.predecessors[b])}
        self.enclosing: dict[Block, Block] = {}
        """The header of the innermost loop around a block, not counting the loop that the block heads."""
        for header in reversed(self.order):
            if header in self.headers:
                self._claim_body(header)

    def entries(self, block: Block) -> list[Block]:
        """The predecessors of a block, less those that close its loop."""
        return [source for source in self.predecessors[block] if self.rank[source] < self.rank[block]]

    def _common_dominator(self, left: Block, right: Block) -> Block:
        while left is not right:
            if self.rank[left] > self.rank[right]:
                left = self.dominator[left]
            else:
                right = self.dominator[right]
        return left

    def _claim_body(self, header: Block) -> None:
        pending = [source for source in self.predecessors[header] if self.rank[source] >= self.rank[header]]
        while pending:
            block = pending.pop()
            while block in self.enclosing:
                block = self.enclosing[block]
            if block is not header:
                self.enclosing[block] = header
                pending += self.entries(block)


def on_cycles(groups: list[list[Node]], successors: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """The nodes that can reach themselves, given the `components`."""
    return {node for group in groups for node in group if len(group) > 1 or node in successors(node)}

"""Turns any control-flow graph into a tree of `if` and `while` operations.

Blocks nest as they dominate each other. A block with one predecessor goes inside that predecessor's `if`. Any other
follows it, under a flag that the jumps to it set, unless every path leads there. A loop counts as one block.
"""

from collections import defaultdict, deque

from ..analysis.cfg import ControlFlow
from ..ir.builder import Builder
from ..ir.ops import Block, Cell, Graph, Op, Region
from ..ir.types import I64, VOID
from ..ir.values import FALSE, TRUE, Value, undef
from ..scalar.promote import promote, repair_scopes
from .reducible import make_reducible

_Destination = Block | tuple[str, Block | None]
"""Where a jump leads: a block, the next iteration of the loop that a block heads, or the end of the function."""
_RETURN = ("return", None)


def structure(graph: Graph) -> Region:
    cells = _demote_phis(graph)
    rerouted = make_reducible(graph)
    body = _Structurer(graph).run()
    repair_scopes(body, persistent=rerouted)
    for cell in cells:
        cell.persistent = rerouted
    promote(body)
    return body


def _demote_phis(graph: Graph) -> list[Cell]:
    """A predecessor may set a phi's cell whichever way it branches: any later path there sets it again."""
    reachable = set(graph.blocks)
    cells = []
    for block in graph.blocks:
        for phi in block.phis:
            cells.append(cell := Cell(undef(phi.result.type)))
            for value, source in zip(phi.args, phi.predecessors, strict=True):
                if source in reachable:
                    source.ops.insert(-1, Op("set", [value], cell=cell))
            phi.become("get", [], cell=cell)
            # Forgetting the value lets a loop's last iteration yield nothing for it.
            block.ops.insert(block.ops.index(phi) + 1, Op("set", [cell.initial], cell=cell))
    return cells


class _Structurer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.flow = ControlFlow(graph.blocks[0])
        self.builder = Builder([])
        self.reached: dict[_Destination, Cell] = defaultdict(lambda: Cell(FALSE))
        self.result = Cell(undef(graph.result))
        self.nested: dict[Block, list[Block]] = defaultdict(list)
        self.after_block: dict[Block, list[Block]] = defaultdict(list)
        self.after_loop: dict[Block, list[Block]] = defaultdict(list)
        for block in self.flow.order[1:]:
            self._assign_place(block)

    def _assign_place(self, block: Block) -> None:
        flow = self.flow
        level = flow.enclosing.get(block)
        dominator = flow.dominator[block]
        if dominator is not level:
            while flow.enclosing.get(dominator) is not level:
                dominator = flow.enclosing[dominator]
            if dominator in flow.headers:
                self.after_loop[dominator].append(block)
                return
        if len(flow.entries(block)) == 1 and len(dominator.successors) == 2:
            self.nested[dominator].append(block)
        else:
            self.after_block[dominator].append(block)

    def run(self) -> Region:
        with self.builder.inside(Region(self.graph.params)) as body:
            self._sequence(self.graph.blocks[0])
            if self.graph.result is not VOID:
                body.yields.append(self.builder.get(self.result))
        return body

    def _sequence(self, first: Block, opens_loop: bool = True) -> set[_Destination]:
        """Emits `first` and all that it dominates, and returns the targets of the jumps that leave."""
        pending: set[_Destination] = {first}
        queue = deque([first])
        while queue:
            block = queue.popleft()
            pending.remove(block)
            if pending:
                with self.builder.inside(self.builder.branch(self.builder.get(self.reached[block])).body):
                    pending |= self._sequence(block)
            elif block in self.flow.headers and (opens_loop or block is not first):
                pending = self._loop(block)
                queue.extendleft(reversed(self.after_loop[block]))
            else:
                pending = self._block(block)
                queue.extendleft(reversed(self.after_block[block]))
        return pending

    def _loop(self, header: Block) -> set[_Destination]:
        latch = max(self.flow.predecessors[header], key=self.flow.rank.__getitem__)
        test = latch.ops[-1] if latch.ops[-1].args else header.ops[-1]  # it has the line of the loop's statement
        self.builder.location = test.location or header.ops[-1].location
        with self.builder.inside(self.builder.loop(undef(I64), "while").body) as body:
            pending = self._sequence(header, opens_loop=False)
            body.yields = [self.builder.get(self.reached["again", header])]
        return pending - {("again", header)}

    def _block(self, block: Block) -> set[_Destination]:
        builder = self.builder
        *ops, last = block.ops
        builder.ops += ops
        builder.location = last.location
        if last.opcode != "br":
            for value in last.args:
                builder.set(self.result, value)
            return {_RETURN}
        conditions: list[Value] = [TRUE]
        if len(set(last.targets)) == 2:
            conditions = [last.condition, builder.negate(last.condition)]
        pending: set[_Destination] = set()
        for condition, successor in zip(conditions, last.targets, strict=False):
            if successor not in self.nested[block]:
                closes_loop = self.flow.rank[successor] <= self.flow.rank[block]
                target: _Destination = ("again", successor) if closes_loop else successor
                builder.set(self.reached[target], condition)
                pending.add(target)
        if self.nested[block]:
            for region, successor in zip(builder.branch(last.condition).regions, last.targets, strict=True):
                if successor in self.nested[block]:
                    with builder.inside(region):
                        pending |= self._sequence(successor)
        return pending

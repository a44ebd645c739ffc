"""Gives every cycle of a graph without phis a single entry.

Several entries arise where a generator resumes inside its loop. They become one new block, which dispatches on
a cell that says which was meant.
"""

from ..analysis.cfg import block_order, components, predecessors_of
from ..ir.builder import Builder
from ..ir.ops import Block, Cell, Graph
from ..ir.types import I64
from ..ir.values import i64, undef


def make_reducible(graph: Graph) -> bool:
    """Returns whether anything changed, in which case definitions may no longer dominate their uses."""
    changed = False
    pending = [block_order(graph.blocks[0])]
    predecessors = predecessors_of(pending[0], lambda block: block.successors)
    while pending:
        for cycle in components(pending.pop(), lambda block: block.successors):
            if len(cycle) == 1:
                continue
            members = set(cycle)
            entries = [block for block in cycle if not members.issuperset(predecessors[block])]
            if len(entries) > 1:
                _merge_entries(entries, predecessors)
                predecessors = predecessors_of(block_order(graph.blocks[0]), lambda block: block.successors)
                changed = True
            pending.append([block for block in cycle if block not in entries])
    graph.blocks = block_order(graph.blocks[0])
    return changed


def _merge_entries(entries: list[Block], predecessors: dict[Block, list[Block]]) -> None:
    wanted = Cell(undef(I64), persistent=True)
    tests = [Block() for _ in entries[1:]]
    for number, (test, otherwise) in enumerate(zip(tests, [*tests[1:], entries[-1]], strict=True)):
        builder = Builder(test.ops)
        builder.op("br", [builder.compare("eq", builder.get(wanted), number)], targets=[entries[number], otherwise])
    for number, entry in enumerate(entries):
        for source in predecessors[entry]:
            builder = Builder((edge := Block()).ops)
            builder.set(wanted, i64(number))
            builder.op("br", targets=[tests[0]])
            branch = source.ops[-1]
            branch.targets = [edge if target is entry else target for target in branch.targets]

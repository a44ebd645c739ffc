"""Substitution and copying of IR."""

from collections.abc import Mapping
from dataclasses import replace

from .ops import Block, Graph, Op, Region
from .values import Value, Var


def substitute(region: Region, replacements: Mapping[Value, Value]) -> None:
    """Replace uses everywhere inside `region`."""
    if not replacements:
        return
    for inner in region.regions():
        inner.yields = [replacements.get(value, value) for value in inner.yields]
        for op in inner.ops:
            op.args = [replacements.get(value, value) for value in op.args]


def clone(op: Op, copies: dict[Value, Value]) -> Op:
    """A deep copy that reads `copies` in place of the originals, and adds its own values to them."""
    copy = op.copy([copies.get(arg, arg) for arg in op.args], [clone_region(inner, copies) for inner in op.regions])
    copies.update(zip(op.results, copy.results, strict=True))
    return copy


def clone_region(region: Region, copies: dict[Value, Value]) -> Region:
    params = [Var(param.type) for param in region.params]
    copies.update(zip(region.params, params, strict=True))
    ops = [clone(op, copies) for op in region.ops]
    return Region(params, ops, [copies.get(value, value) for value in region.yields])


def clone_graph(graph: Graph) -> Graph:
    copies: dict[Value, Value] = {param: Var(param.type) for param in graph.params}
    params = [copy for copy in copies.values() if isinstance(copy, Var)]
    blocks = {block: Block([clone(op, copies) for op in block.ops]) for block in graph.blocks}
    for block in blocks.values():
        for op in block.ops:
            op.args = [copies.get(arg, arg) for arg in op.args]  # those defined further down
            if op.opcode in ("phi", "br", "switch"):
                op.payload = [blocks[other] for other in op.payload]
    return replace(graph, params=params, blocks=list(blocks.values()))


def uses(op: Op) -> list[Value]:
    """The operands of `op` and of everything inside it."""
    found = list(op.args)
    for outer in op.regions:
        for region in outer.regions():
            found += region.yields
            for inner in region.ops:
                found += inner.args
    return found

"""Gives `irad.environment` its meaning: a block on the root's stack, which every function gets a pointer to."""

from ..ir.ops import Graph, Op, Var
from ..ir.types import I8, PTR, array
from ..ir.values import Value, i64, integer_of


def pass_environment(graphs: list[Graph]) -> None:
    """`graphs` are the root, then all that it calls."""
    callees = {op.callee or "" for graph in graphs for op in graph.walk()}
    for marker in sorted(name for name in callees if name.startswith("irad.environment")):
        _pass_block(graphs, marker)


def _pass_block(graphs: list[Graph], marker: str) -> None:
    ops = {graph: graph.walk() for graph in graphs}
    sizes = [integer_of(op.arguments[0]) or 0 for graph in graphs for op in ops[graph] if op.callee == marker]
    root = graphs[0]
    callees = {graph.name for graph in graphs[1:]}
    root.blocks[0].ops.insert(0, block := Op("alloca", [i64(1)], [PTR], element=array(I8, max(sizes)), alignment=16))
    for graph in graphs:
        environment: Value = block.result
        if graph is not root:
            graph.params.append(environment := Var(PTR))
        for op in ops[graph]:
            if op.callee == marker:
                op.become("freeze", [environment])
            elif op.callee in callees:
                op.args.append(environment)

"""Moves the code that can only end in an error out of the root function.

No derivative is returned after an error, so that code needs no analysis, and its branches need not count as the
exits of loops. Each becomes an `exit` operation that names a graph of its own.
"""

from ..analysis.cfg import block_order, predecessors_of, reverse_postorder
from ..ir.builder import Builder
from ..ir.ops import Block, Graph, Op, Var
from ..ir.rewrite import clone
from ..ir.types import I32
from ..ir.values import TRUE, Value, const


def split_error_paths(graph: Graph) -> None:
    graph.blocks.insert(0, entry := Block([Op("br", targets=[graph.blocks[0]])]))
    endings = [ending for block in graph.blocks for ending in _end_at_success(block)]
    blocks = block_order(entry)
    predecessors = predecessors_of(blocks, lambda block: block.successors)
    good = {entry, *reverse_postorder(endings, lambda block: predecessors[block])}
    tails: dict[Block, tuple[Graph, list[Var]]] = {}
    graph.blocks = [block for block in blocks if block in good]
    for block in graph.blocks:
        failing = [target for target in block.successors if target not in good]
        if not failing:
            continue
        target = failing[0]
        branch = block.ops.pop()
        if target not in tails:
            tails[target] = _outline(f"{graph.name}.error.{len(tails)}", target)
        tail, inputs = tails[target]
        builder = Builder(block.ops, branch.location)
        condition: Value = branch.condition if branch.args else TRUE
        if branch.targets[0] is not target:
            condition = builder.negate(condition)
        incoming = [phi.args[phi.predecessors.index(block)] for phi in target.phis]
        builder.op("exit", [condition, *incoming, *inputs], error_path=tail)
        if branch.args:
            builder.op("br", targets=[other for other in branch.targets if other is not target])
        else:  # the function always fails
            builder.op("ret", [const(I32, 0)])


def _end_at_success(block: Block) -> list[Block]:
    """Gives a block with the marker its own copy of all that follows, and returns it with the copies.

    The pruning of reference counts moves releases past the marker, and LLVM merges them with those of error paths.
    """
    if not (markers := [op for op in block.ops if op.callee == "irad.succeed"]):
        return []
    block.ops.remove(markers[0])
    values: dict[Value, Value] = {}
    copies = {later: Block([clone(op, values) for op in later.ops]) for later in block_order(block)[1:]}
    own = {block: block, **copies}
    for phi in (phi for copy in copies.values() for phi in copy.phis):
        _keep_edges(phi, own)
        phi.args = [values.get(value, value) for value in phi.args]
    for each in own.values():
        last = each.ops[-1]
        if last.opcode == "br":
            last.targets = [own[target] for target in last.targets]
        else:
            each.ops[-1] = Op("ret", [const(I32, 0)])
    return list(own.values())


def _keep_edges(phi: Op, copies: dict[Block, Block]) -> None:
    """Leaves it the edges from blocks that have copies, and has them come from those."""
    phi.args = [value for value, source in zip(phi.args, phi.predecessors, strict=True) if source in copies]
    phi.predecessors = [copies[source] for source in phi.predecessors if source in copies]


def _outline(name: str, start: Block) -> tuple[Graph, list[Var]]:
    """A graph of all that follows `start`. It takes the values of `start`'s phis, then the inputs returned here."""
    copies = {block: Block() for block in block_order(start)}
    entry = Block([Op("br", targets=[copies[start]])])
    params = []
    for block, copy in copies.items():
        for op in block.ops:
            twin = op.copy(op.args)
            twin.results = op.results  # graphs are only printed from here on, so they may share variables
            if op.opcode == "phi":
                _keep_edges(twin, copies)
                if block is start:
                    params.append(Var(op.result.type))
                    twin.args.append(params[-1])
                    twin.predecessors.append(entry)
            elif op.opcode == "br":
                twin.targets = [copies[target] for target in op.targets]
            copy.ops.append(twin)
    ops = [op for copy in copies.values() for op in copy.ops]
    defined = {*params, *(result for op in ops for result in op.results)}
    inputs = list(dict.fromkeys(v for op in ops for v in op.args if isinstance(v, Var) and v not in defined))
    return Graph(name, I32, [*params, *inputs], [entry, *copies.values()], "internal", "cold"), inputs

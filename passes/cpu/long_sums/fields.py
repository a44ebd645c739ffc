"""Fetches the float32 array in an argument's field ahead of a parallel loop, so that it needs no ledger.

    for i in prange(n):                     w = model.w
        if m > 0:                   =>      for i in prange(n):
            total += model.w[0]                 if m > 0: total += w[0]

An argument's fields can always be loaded, and stay the same if nothing in the loop may write them.
"""

from ...analysis.tree import Tree
from ...ir.ops import Op, definition
from ...ir.values import Const, Value
from ...threads.marks import is_parallel
from .reads import Reads


def hoist_fields(reads: Reads) -> None:
    body = reads.program.root.body
    for loop in filter(is_parallel, body.walk()):
        summed = [read for op in loop.body.walk() for read in reads.of(op) if reads.is_summed_over(loop, read)]
        for base in dict.fromkeys(read.base for read in summed if definition(read.base, "load")):
            tree = Tree(body)
            view = next((each for each in reads.views[base] if tree.contains(loop, each)), None)
            if view and (ops := _fetch(view, loop, tree, reads)):
                for op in ops:
                    tree.region[op].ops.remove(op)
                ahead = tree.region[loop].ops
                ahead[ahead.index(loop) : ahead.index(loop)] = ops


def _fetch(view: Op, loop: Op, tree: Tree, reads: Reads) -> list[Op]:
    """The view, after the loop's operations that it needs. None at all, unless those only load fields."""

    def is_field(address: Value) -> bool:
        step = definition(address, "offset")
        if step and isinstance(step.index, Const):
            return is_field(step.base)
        is_steady = not any(memory.transient for memory in reads.points_to(address))
        return bool(definition(address, "argument")) and is_steady and reads.only_reads(loop, address)

    needed = {view}
    pending = list(view.args)
    while pending:
        if tree.contains(loop, value := pending.pop()):
            op = definition(value, "load", "offset")
            if op is None or not is_field(op.address if op.opcode == "load" else value):
                return []
            needed.add(op)
            pending += op.args
    return sorted(needed, key=tree.start.__getitem__)

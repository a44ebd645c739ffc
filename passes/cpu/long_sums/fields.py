"""Fetches the float32 array in an argument's field ahead of a loop, so that it can have a buffer.

    for i in range(n):                      w = model.w
        if m > 0:                   =>      for i in range(n):
            total += model.w[0]                 if m > 0: total += w[0]

An argument's fields can always be loaded, and stay the same if nothing in the loop may write them.
"""

from ...analysis.polynomials import Polynomials
from ...analysis.tree import Tree
from ...ir.operations import LOOPS
from ...ir.ops import Op, definition
from .reads import Reads


def hoist_fields(reads: Reads) -> None:
    body = reads.program.root.body
    tree = Tree(body)
    for loop in [op for op in body.walk() if op.opcode in LOOPS]:
        summed = [read for op in loop.body.walk() for read in reads.of(op) if reads.is_summed_over(loop, read)]
        for base in dict.fromkeys(read.base for read in summed if definition(read.base, "load")):
            view = next((each for each in reads.views[base] if tree.contains(loop, each)), None)
            if view and (ops := _fetch(view, loop, tree, reads)):
                for op in ops:
                    tree.region[op].ops.remove(op)
                ahead = tree.region[loop].ops
                ahead[ahead.index(loop) : ahead.index(loop)] = ops
                tree = Tree(body)


def _fetch(view: Op, loop: Op, tree: Tree, reads: Reads) -> list[Op]:
    """The view, after the loop's operations that it needs. None at all, unless those only load fields."""
    needed = {view}
    pending = list(view.args)
    while pending:
        if tree.contains(loop, value := pending.pop()):
            op = definition(value, "load", "offset")
            if op is None or (op.opcode == "load" and not _is_steady_field(op, loop, reads)):
                return []
            needed.add(op)
            pending += op.args
    return sorted(needed, key=tree.start.__getitem__)


def _is_steady_field(load: Op, loop: Op, reads: Reads) -> bool:
    polynomials = Polynomials()
    place = polynomials(load.address)
    memories = reads.points_to(load.address)
    if not (place.base and definition(place.base, "argument")) or place.symbolic != polynomials(place.base):
        return False

    def misses(writer: Op) -> bool:
        distance = (polynomials(writer.address) - place).number if writer.opcode == "store" else None
        return distance is not None and not -writer.value.type.size < distance < load.result.type.size

    writers = (op for op in reads.inside(loop) if memories & reads.points_to.changed(op))
    return not any(memory.transient for memory in memories) and all(map(misses, writers))

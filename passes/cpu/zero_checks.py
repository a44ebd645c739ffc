"""Postpones the checks for a zero divisor to the end of an inner loop, which can then vectorise.

The rounds after a division by zero run on infinities. That cannot be noticed if the loop writes nothing that the
caller sees, and turns no float into an index.
"""

from ..analysis.exactness import is_zero_check
from ..analysis.tree import Tree
from ..analysis.views import describes_array
from ..ir.builder import Builder
from ..ir.memory import Memory
from ..ir.operations import PURE
from ..ir.ops import Cell, Op, Region
from ..ir.values import FALSE
from ..scalar.promote import promote


def postpone_zero_checks(body: Region, observed: frozenset[Memory]) -> None:
    tree = Tree(body)
    for region in body.regions():
        ops, region.ops = region.ops, []
        for op in ops:
            region.ops.append(op)
            if op.opcode == "for" and _can_run_on(op, tree, observed):
                _postpone(op, Builder(region.ops, op.location))
    promote(body)


def _can_run_on(loop: Op, tree: Tree, observed: frozenset[Memory]) -> bool:
    def is_harmless(op: Op) -> bool:
        if op.opcode == "exit":
            return is_zero_check(op.args[0]) and not any(tree.contains(loop, arg) for arg in op.args[1:])
        if op.opcode == "store":
            return op.access is not None and bool(op.access.memories) and observed.isdisjoint(op.access.memories)
        if op.opcode in PURE:
            return op.opcode not in ("fptosi", "fptoui", "pure_call")
        return op.opcode in ("if", "load") or describes_array(op)

    inside = loop.body.walk()
    # A comparison with NaN could send an integer, and so an address, where it otherwise never goes.
    decides = any(op.opcode == "fcmp" and not is_zero_check(op.result) for op in inside)
    steers = any(
        (op.opcode in ("select", "if") or (op.opcode in ("zext", "sext") and op.args[0].type.bits == 1))
        and any(not r.type.is_float and r.type.bits > 1 for r in op.results)
        for op in inside
    )
    return all(map(is_harmless, inside)) and not (decides and steers)


def _postpone(loop: Op, after: Builder) -> None:
    flags: dict[object, Cell] = {}
    for region in loop.body.regions():
        ops, region.ops = region.ops, []
        builder = Builder(region.ops)
        for op in ops:
            if op.opcode != "exit":
                region.ops.append(op)
                continue
            if (key := (op.error_path, *op.args[1:])) not in flags:
                flags[key] = Cell(FALSE)
                after.op("exit", [after.get(flags[key]), *op.args[1:]], error_path=op.error_path)
            builder.set(flags[key], builder.value("or", [builder.get(flags[key]), op.args[0]]))

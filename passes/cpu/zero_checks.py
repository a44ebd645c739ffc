"""Check sinking: postpones the checks for a zero divisor to the end of an innermost loop, which can then vectorise.

    for i in range(n):                      for i in range(n):
        if d[i] == 0: raise         =>          failed |= d[i] == 0
        y[i] = 1 / d[i]                         y[i] = 1 / d[i]
                                            if failed: raise

The iterations after a division by zero run on infinities. That cannot be noticed if the loop writes nothing that the
caller sees, and turns no float into an index.
"""

from collections.abc import Hashable

from ..analysis.exactness import is_zero_check
from ..analysis.tree import Tree
from ..analysis.views import describes_array
from ..ir.memory import Memory
from ..ir.operations import PURE
from ..ir.ops import Cell, Op, Region
from ..ir.rewrite import Rewriter
from ..ir.types import BOOL
from ..ir.values import FALSE
from ..scalar.promote import promote


def postpone_zero_checks(body: Region, observed: frozenset[Memory]) -> None:
    tree = Tree(body)
    with Rewriter(body) as rewriter:
        for op in body.walk():
            if op.opcode == "for" and _can_run_on(op, tree, observed):
                _postpone(op, rewriter)
    promote(body)


def _can_run_on(loop: Op, tree: Tree, observed: frozenset[Memory]) -> bool:
    def is_harmless(op: Op) -> bool:
        if op.opcode == "exit":
            return is_zero_check(op.condition) and not any(tree.contains(loop, value) for value in op.rest)
        if op.opcode == "store":
            return op.access is not None and bool(op.access.memories) and observed.isdisjoint(op.access.memories)
        if op.opcode in PURE:
            return op.opcode not in ("fptosi", "fptoui", "pure_call")
        return op.opcode in ("if", "load") or describes_array(op)

    inside = loop.body.walk()
    # A comparison with NaN could send an integer, and so an address, where it otherwise never goes.
    decides = any(op.opcode == "fcmp" and not op.is_zero_check for op in inside)
    return all(map(is_harmless, inside)) and not (decides and any(map(_chooses_integer, inside)))


def _chooses_integer(op: Op) -> bool:
    chooses = op.opcode in ("select", "if") or (op.opcode in ("zext", "sext") and op.value.type is BOOL)
    return chooses and any(not result.type.is_float and result.type.bits > 1 for result in op.results)


def _postpone(loop: Op, rewriter: Rewriter) -> None:
    after = rewriter.after(loop)
    failures: dict[Hashable, Cell] = {}
    for check in [op for op in loop.body.walk() if op.opcode == "exit"]:
        error = (check.error_path, *check.rest)
        if error not in failures:
            failures[error] = Cell(FALSE)
            after.op("exit", [after.get(failures[error]), *check.rest], error_path=check.error_path)
        builder = rewriter.before(check)
        builder.set(failures[error], builder.value("or", [builder.get(failures[error]), check.condition]))
        rewriter.erase(check)

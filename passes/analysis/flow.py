"""The moves of values that a tree leaves implicit: through branches, around loops and into calls."""

from collections.abc import Iterator

from ..ir.operations import LOOPS
from ..ir.ops import Op, Var
from ..ir.values import Value


def moves(op: Op) -> Iterator[tuple[Value, Var]]:
    """The pairs (source, target) where `op` may pass a value on unchanged."""
    if op.opcode == "if":
        for region in op.regions:
            yield from zip(region.yields, op.results, strict=True)
    elif op.opcode in LOOPS:
        for initial, param, following, final in op.carried():
            yield from ((initial, param), (following, param), (following, final))
    elif op.opcode == "invoke":
        yield from zip(op.arguments, op.invoked.body.params, strict=True)
        yield from zip(op.invoked.body.yields, op.results, strict=True)
    elif op.opcode == "select":
        yield from ((op.chosen, op.result), (op.otherwise, op.result))
    elif op.opcode == "freeze":
        yield op.value, op.result

"""Unrolls short inner loops of constant length, such as those over three coordinates, so that they need no tape."""

from ..ir.operations import LOOPS
from ..ir.ops import Region
from ..ir.rewrite import clone, substitute
from ..ir.values import Value, i64, integer_of

_MOST_ROUNDS, _MOST_OPERATIONS = 8, 250


def unroll_short_loops(body: Region) -> None:
    finals: dict[Value, Value] = {}
    for region in reversed(body.regions()):  # inner ones first
        ops, region.ops = region.ops, []
        for op in ops:
            count = integer_of(op.args[0]) if op.opcode == "for" else None
            inside = op.body.walk() if count else []
            too_large = not count or not 0 < count <= _MOST_ROUNDS or count * len(inside) > _MOST_OPERATIONS
            if not count or too_large or any(inner.opcode in LOOPS for inner in inside):
                region.ops.append(op)
                continue
            substitute(op.body, finals)
            values = op.args[1:]
            for index in range(count):
                copies: dict[Value, Value] = dict(zip(op.body.params, [i64(index), *values], strict=True))
                region.ops += [clone(inner, copies) for inner in op.body.ops]
                values = [copies.get(value, value) for value in op.body.yields[1:]]
            finals.update(zip(op.results, [op.args[0], *values], strict=True))
    for final, value in finals.items():
        while value in finals:
            value = finals[final] = finals[value]
    substitute(body, finals)

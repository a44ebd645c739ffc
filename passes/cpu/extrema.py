"""Narrows a maximum or minimum over an array to the entries from its winner to the last that ties with it.

    for i in range(n):                          find `first`, `last` and the best ahead of `first`, with no derivative
        best = max(best, x[i])          =>      for i in range(first, last + 1):
                                                    best = max(best, x[i])

Without ties one iteration is left to differentiate. In iteration `first` the result differs from the best so far, which
therefore has no share in it. After `last` the result is the best so far and differs from each entry, which has none
either. The loop writes no memory and rounds nothing, so the iterations that run again see the same values.
"""

from ..analysis.addresses import sources
from ..ir.builder import Builder
from ..ir.operations import PURE
from ..ir.ops import Op, Region, definition
from ..ir.rewrite import clone, substitute
from ..ir.values import Value, i64, integer_of
from ..loops.bodies import remap_index
from ..loops.inner_loops import InnerLoop, for_each_inner_loop

_EXACT = ("load", "fneg", "fpext", "select", "freeze", "fabs", "extremum")
_FEWEST_ENTRIES = 16  # a shorter loop is unrolled


def narrow_extrema(body: Region) -> None:
    def rewrite(loop: InnerLoop) -> None:
        if extremum := _extremum_of(loop):
            _narrow(loop, extremum)

    for_each_inner_loop(body, rewrite)


def _extremum_of(loop: InnerLoop) -> Op | None:
    """The operation of a loop that does nothing but take `best = extremum(best, entry)`."""
    variables = list(loop.op.carried())
    if len(variables) != 1 or (integer_of(loop.count) or _FEWEST_ENTRIES) < _FEWEST_ENTRIES:
        return None
    best, extremum = variables[0].param, definition(variables[0].following, "math")
    if extremum is None or extremum.function != "extremum" or extremum.rest.count(best) != 1:
        return None
    is_entry_independent = best not in sources(_entry(extremum, best), {*PURE, "load"}, loop.varying)
    return extremum if is_entry_independent and all(map(_repeats_exactly, loop.inside)) else None


def _entry(extremum: Op, best: Value) -> Value:
    return next(operand for operand in extremum.rest if operand is not best)


def _repeats_exactly(op: Op) -> bool:
    if not (op.opcode in PURE or (op.opcode == "load" and op.is_plain)):
        return False
    return not op.result.type.is_float or (op.function if op.opcode == "math" else op.opcode) in _EXACT


def _narrow(loop: InnerLoop, extremum: Op) -> None:
    (best,) = loop.op.carried()
    first, last, ahead = _search(loop, extremum)
    builder = loop.before
    start = builder.select(
        builder.compare("eq", first, 0), best.initial, builder.value("math", [ahead], function="stop")
    )
    loop.op.args = [builder.add(builder.sub(last, first), 1), start]
    remap_index(loop.op, lambda top, index: top.add(first, index, "nuw nsw"))


def _search(loop: InnerLoop, extremum: Op) -> tuple[Value, Value, Value]:
    """Each of its variables is a selection from its old value, which `vectors.searches` asks for."""
    (variable,) = loop.op.carried()
    copies: dict[Value, Value] = {}
    loop.before.ops.append(search := clone(loop.op, copies))
    best, result, entry = (copies.get(v, v) for v in (variable.param, extremum.value, _entry(extremum, variable.param)))
    substitute(search.body, {copies[extremum.result]: result})
    builder = Builder(search.body.ops, extremum.location)

    def latest(condition: Value, value: Value, initial: Value) -> Value:
        so_far, final = search.carry(initial)
        search.body.yields.append(builder.select(condition, value, so_far))
        return final

    is_record = builder.compare("one", result, best)
    has_share = builder.value("or", [builder.compare("une", result, best), builder.compare("oeq", entry, best)])
    first, last = (latest(condition, search.loop_index, i64(0)) for condition in (is_record, has_share))
    return first, last, latest(is_record, best, variable.initial)

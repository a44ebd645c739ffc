"""Makes a chosen loop one of unknown length, so that its tape is a chain of records, which can be cut anywhere.

Where single rounds are too little work for that, or have to stay on threads or in vectors, a record holds a batch.
"""

from ..analysis.plan import Plan
from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.ops import Op, Region, Var
from ..ir.types import I64
from ..ir.values import TRUE, i64, undef
from ..program import Sweeps
from ..threads.marks import is_parallel
from .choice import Choice

_FEWEST, _MOST, _MOST_ON_THREADS, _HEAVY_ON_THREADS = 4, 1 << 10, 1 << 18, 64


def link_rounds(choice: Choice, sweeps: Sweeps, plan: Plan, most_bytes: int) -> None:
    loop = choice.loop
    if loop.opcode == "while":
        return
    length = min(most_bytes // choice.round_bytes, _MOST_ON_THREADS if is_parallel(loop) else _MOST)
    if choice.is_heavy:
        length = _HEAVY_ON_THREADS if is_parallel(loop) else 1
    if length >= _FEWEST:
        _batch(choice, sweeps, plan, length)
    else:
        end = Builder(loop.body.ops, loop.location)
        loop.body.yields[0] = end.compare("ne", end.add(loop.body.params[0], 1, "nuw nsw"), loop.args[0])
        loop.opcode, loop.parallel, choice.mirror.parallel = "while", None, None


def _batch(choice: Choice, sweeps: Sweeps, plan: Plan, length: int) -> None:
    inner, tree = choice.loop, Tree(sweeps.function.body)
    outer = _wrap(inner, tree.region[inner], "while")
    top = Builder([], inner.location)
    start = top.value("mul", [outer.body.params[0], i64(length)], flags="nuw nsw")
    left = top.sub(inner.args[0], start, "nsw")
    outer.args[0], outer.body.yields[0] = inner.args[0], top.compare("ugt", left, length)
    inner.args[0] = count = top.select(outer.body.yields[0], i64(length), left)
    outer.body.ops[:0] = top.ops

    index, inner.body.params[0] = inner.body.params[0], Var(I64)
    index.op = Op("add", [start, inner.body.params[0]], flags="nuw nsw", location=inner.location)
    index.op.results = [index]
    inner.body.ops.insert(0, index.op)

    mirror = _wrap(choice.mirror, tree.region[choice.mirror], "for")
    mirror.args[0], choice.mirror.args[0] = outer.result, count
    sweeps.mirrors[outer.body] = mirror.body
    plan.saved.extend([count, outer.result])
    plan.recomputed.update([start, index])
    choice.loop, choice.mirror, choice.batch = outer, mirror, length


def _wrap(inner: Op, region: Region, opcode: str) -> Op:
    """Puts a loop around another, which takes over its variables."""
    params = [Var(value.type) for value in inner.results]
    outer = Op(
        opcode, [undef(I64), *inner.args[1:]], [I64], regions=(Region(params, [inner]),), location=inner.location
    )
    outer.results += inner.results[1:]
    for result in outer.results:
        result.op = outer
    inner.args[1:], inner.results[1:] = params[1:], [Var(param.type, inner) for param in params[1:]]
    outer.body.yields = [TRUE, *inner.results[1:]]
    region.ops[region.ops.index(inner)] = outer
    return outer

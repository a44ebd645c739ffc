"""Makes a chosen loop one of unknown length, so that its tape is a chain of records, which can be cut anywhere.

Where single iterations are too little work for that, or have to stay on threads or in vectors, a record holds a batch.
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


def link_iterations(choice: Choice, sweeps: Sweeps, plan: Plan, most_bytes: int) -> None:
    loop = choice.loop
    if loop.opcode == "while":
        return
    length = min(most_bytes // choice.iteration_bytes, _MOST_ON_THREADS if is_parallel(loop) else _MOST)
    if choice.is_heavy:
        length = _HEAVY_ON_THREADS if is_parallel(loop) else 1
    if length >= _FEWEST:
        _batch(choice, sweeps, plan, length)
    else:
        end = Builder(loop.body.ops, loop.location)
        loop.body.yields[0] = end.compare("ne", end.add(loop.loop_index, 1, "nuw nsw"), loop.count)
        loop.become("while", loop.args)
        choice.mirror.parallel = None


def _batch(choice: Choice, sweeps: Sweeps, plan: Plan, length: int) -> None:
    """Strip mining, of the loop and of its mirror."""
    inner, tree = choice.loop, Tree(sweeps.function.body)
    outer = _wrap(inner, tree.region[inner], "while")
    top = Builder([], inner.location)
    start = top.value("mul", [outer.loop_index, i64(length)], flags="nuw nsw")
    left = top.sub(inner.count, start, "nsw")
    goes_on = top.compare("ugt", left, length)
    count = top.select(goes_on, i64(length), left)
    outer.count = inner.count
    outer.body.yields[0] = goes_on
    outer.body.ops[:0] = top.ops
    inner.count = count

    # The old index keeps its identity, since the plan and the reverse sweep refer to it.
    index = inner.loop_index
    inner.body.params[0] = Var(I64)
    definition = Op("add", [start, inner.loop_index], flags="nuw nsw", location=inner.location)
    definition.take_results([index])
    inner.body.ops.insert(0, definition)

    mirror = _wrap(choice.mirror, tree.region[choice.mirror], "for")
    mirror.count = outer.result
    choice.mirror.count = count
    sweeps.mirrors[outer.body] = mirror.body
    plan.saved.extend([count, outer.result])
    plan.recomputed.update([start, index])
    choice.loop = outer
    choice.mirror = mirror
    choice.batch = length


def _wrap(inner: Op, region: Region, opcode: str) -> Op:
    """Puts a loop around another, which takes over its variables."""
    count, *finals = inner.results
    params = [Var(final.type) for final in finals]
    outer = Op(opcode, [undef(I64), *inner.rest], regions=(Region([Var(I64), *params], [inner]),))
    outer.location = inner.location
    outer.take_results([Var(I64), *finals])
    inner.args = [inner.count, *params]
    inner.take_results([count, *(Var(final.type) for final in finals)])
    outer.body.yields = [TRUE, *inner.results[1:]]
    region.ops[region.ops.index(inner)] = outer
    return outer

"""Loop distribution: computes the terms of an exact sum in vectors, a strip at a time, and then adds them in order.

    for i in range(n):                          for start in range(0, n, 128):
        total += a[i] / sqrt(b[i])      =>          for i in strip: terms[i - start] = a[i] / sqrt(b[i])
                                                    for i in strip: total += terms[i - start]

A sum that has to match a plain call bit for bit would keep its whole loop scalar. Here every addition has the operands
that it had, and all else keeps its order. Nothing but the sum's own additions may use its running total.

Terms that call the C library stay scalar and still gain, as the total no longer goes through the stack at each call.
"""

from ...analysis.addresses import sources
from ...analysis.plan import recomputation_cost
from ...analysis.reductions import Reductions
from ...ir.builder import Builder
from ...ir.memory import Access, Memory, Origin, Space
from ...ir.ops import Carried, Op, Region
from ...ir.types import array
from ...ir.values import Value, i64
from ...loops.bodies import remap_index
from ...loops.inner_loops import InnerLoop, for_each_inner_loop
from .straight import ACCESSES, is_vectorizable

_STRIP = 128
_LEAST_COST = 60  # a cheaper iteration runs in the time that the addition before it takes
_MOST_ADDITIONS = 8

_Sums = dict[Carried, list[Op]]
"""The additions of each, in order."""


def distribute_ordered_sums(body: Region) -> None:
    for_each_inner_loop(body, _distribute)


def _distribute(loop: InnerLoop) -> None:
    if not all(op.opcode == "math" or is_vectorizable(op) for op in loop.inside):
        return
    if any(op.opcode in ACCESSES and loop.stride(op) is None for op in loop.inside):
        return
    cost = sum(recomputation_cost(op) for op in loop.inside if op.results and op.result.type.is_float)
    if cost >= _LEAST_COST and (sums := _exact_sums(loop)) and sum(map(len, sums.values())) <= _MOST_ADDITIONS:
        _Strips(loop, sums).write()


def _exact_sums(loop: InnerLoop) -> _Sums | None:
    """None if another recurrence would keep the loop scalar all the same."""
    reductions = Reductions(loop.op)
    sums: _Sums = {}
    for variable in loop.op.carried():
        inputs = sources(variable.following, within=loop.varying)
        if not variable.param.type.is_float or variable.param not in inputs:
            continue
        if reductions.is_reassociable(variable.param):
            continue
        chain = _chain(variable, loop)
        if reductions.additions(variable.param) != chain or any(addition.flags for addition in chain):
            return None
        sums[variable] = chain
    return sums


def _chain(total: Carried, loop: InnerLoop) -> list[Op]:
    """The operations that depend on the running total."""
    totals: set[Value] = {total.param}
    chain = []
    for op in loop.inside:
        if not totals.isdisjoint(op.args):
            chain.append(op)
            totals.update(op.results)
    return chain


class _Strips:
    def __init__(self, loop: InnerLoop, sums: _Sums) -> None:
        self.loop = loop
        self.sums = sums
        self.allocas = Builder([])
        self.access = Access(frozenset({Memory("terms", Origin.STACK)}), Space.TAPE)

    def write(self) -> None:
        original, builder = self.loop.op, self.loop.before
        strips = builder.loop(builder.value("udiv", [builder.add(original.count, _STRIP - 1), i64(_STRIP)]))
        variables = list(original.carried())
        carried = {variable: strips.carry(variable.initial) for variable in variables}
        with builder.inside(strips.body):
            start = builder.mul(strips.loop_index, _STRIP, "nuw nsw")
            left = builder.sub(original.count, start)
            length = builder.select(builder.compare("ult", left, _STRIP), left, i64(_STRIP))
            terms = original.copy([length, *(param for param, _ in carried.values())], original.regions)
            remap_index(terms, lambda top, index: top.add(start, index, "nuw nsw"))
            builder.ops.append(terms)
            following: dict[Carried, Value] = dict(zip(variables, terms.results[1:], strict=True))
            adding = builder.loop(length)
        for total in self.sums:
            following[total] = self._move_sum(total, terms, adding, carried[total][0])
        self.loop.rewriter.before(strips).ops += self.allocas.ops
        strips.body.yields += following.values()
        self.loop.rewriter.replace(original, original.count, *(final for _, final in carried.values()))

    def _move_sum(self, total: Carried, terms: Op, adding: Op, initial: Value) -> Value:
        """Returns the total after a strip. What is left of the sum in `terms` is dead."""
        storing, loading = (Builder(each.body.ops, terms.location) for each in (terms, adding))
        param, final = adding.carry(initial)
        copies: dict[Value, Value] = {total.param: param}
        for addition in self.sums[total]:
            (term,) = (arg for arg in addition.args if arg not in copies)
            buffer = self.allocas.alloca(array(term.type, _STRIP), alignment=64)
            storing.store(term, storing.offset(buffer, terms.loop_index, term.type.size), access=self.access)
            loaded = loading.load(
                term.type, loading.offset(buffer, adding.loop_index, term.type.size), access=self.access
            )
            loading.ops.append(copy := addition.copy([copies.get(arg, loaded) for arg in addition.args]))
            copies[addition.result] = copy.result
        adding.body.yields.append(copies[total.following])
        return final

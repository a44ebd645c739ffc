"""Vectorises a search, such as for a maximum, by skipping the strips in which it would find nothing.

    for i in range(n):                          for strip in strips of range(n):
        if x[i] > best:                 =>          if any(x[i] > best for i in strip):
            best, at = x[i], i                          for i in strip: ...as before...

The test carries nothing but its answer, so it vectorises. The loop writes no memory, and each variable keeps its value
unless a condition holds. If none holds with the values at the start of a strip, those are the values throughout it.
So ties and NaNs come out as before. In data of random order, few strips hold a new best.
"""

from ...analysis.addresses import sources
from ...ir.builder import Builder
from ...ir.operations import WRITES
from ...ir.ops import Carried, Op, Region, definition
from ...ir.rewrite import clone
from ...ir.values import FALSE, Value, i64
from ...loops.bodies import remap_index
from ...loops.inner_loops import InnerLoop, for_each_inner_loop
from ..outer_loops.groups import count_groups, run_groups_first
from .straight import ACCESSES, is_straight
from .vector_calls import calls_vector_math

_STRIP = 64
_FEWEST_STRIPS = 4  # the first ones seldom are skipped


def skip_strips_of_searches(body: Region) -> None:
    def rewrite(loop: InnerLoop) -> None:
        if _is_search(loop):
            builder = loop.before
            strips = count_groups(loop.op, builder, _STRIP, builder.compare("uge", loop.count, _FEWEST_STRIPS * _STRIP))
            run_groups_first(loop.op, builder, strips, _STRIP, lambda: _write_strips(loop.op, builder, strips))

    for_each_inner_loop(body, rewrite)


def _choice(variable: Carried) -> Op | None:
    """The selection between its old value and another."""
    choice = definition(variable.following, "select")
    return choice if choice and variable.param in (choice.chosen, choice.otherwise) else None


def _is_search(loop: InnerLoop) -> bool:
    choices = [_choice(variable) for variable in loop.op.carried()]
    accesses = [op for op in loop.inside if op.opcode in ACCESSES]
    if not accesses or not all(choices) or not is_straight(loop) or calls_vector_math(loop):
        return False
    if any(op.opcode in WRITES or loop.stride(op) not in (0, op.accessed_type.size) for op in accesses):
        return False
    if any(value.type.kind == "vector" for value in loop.varying):
        return False
    # A comparison with the best so far holds ever more seldom. Any other condition may hold in every strip.
    floats = {param for param in loop.op.body.params if param.type.is_float}
    conditions = [choice.condition for choice in choices if choice]
    return bool(conditions) and all(floats.intersection(sources(each, within=loop.varying)) for each in conditions)


def _write_strips(search: Op, builder: Builder, count: Value) -> list[Value]:
    strips = builder.loop(count)
    state: list[Value] = [strips.carry(initial)[0] for initial in search.rest]
    with builder.inside(strips.body):
        start = builder.mul(strips.loop_index, _STRIP, "nuw nsw")
        branch = builder.branch(_finds_any(search, builder, start, state))
    strip = clone(search, {})
    strip.args = [i64(_STRIP), *state]
    remap_index(strip, lambda top, index: top.add(start, index, "nuw nsw"))
    branch.regions = (Region([], [strip], [*strip.results[1:]]), Region([], [], state))
    strips.body.yields += [branch.add_result(value.type) for value in state]
    return [*strips.results[1:]]


def _finds_any(search: Op, builder: Builder, start: Value, state: list[Value]) -> Value:
    test = builder.loop(i64(_STRIP))
    so_far, answer = test.carry(FALSE)
    found: Value = FALSE
    with builder.inside(test.body):
        index = builder.add(start, test.loop_index, "nuw nsw")
        copies: dict[Value, Value] = dict(zip(search.body.params, [index, *state], strict=True))
        builder.ops += [clone(op, copies) for op in search.body.ops]
        for variable in search.carried():
            choice = _choice(variable)
            assert choice is not None
            condition = copies[choice.condition]
            changes = builder.negate(condition) if choice.chosen is variable.param else condition
            # Under fastmath a comparison may be poison, which no branch takes.
            found = builder.value("freeze", [builder.value("or", [found, changes])])
        test.body.yields.append(builder.value("or", [so_far, found]))
    return answer

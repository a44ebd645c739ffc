"""Removes operations, results and loop variables on which no effect depends."""

from collections import defaultdict
from itertools import compress

from ..analysis.effects import touched
from ..ir.memory import Memory
from ..ir.operations import LOOPS, READS, REMOVABLE, WRITES
from ..ir.ops import Op, Region, Var
from ..ir.values import Value


def has_effect(op: Op) -> bool:
    """Whether `op` itself, apart from its regions, must run even if its results are unused."""
    return op.opcode not in REMOVABLE or bool(op.modifiers)


def remove_dead_code(body: Region, private: frozenset[Memory] = frozenset()) -> None:
    """Follows definitions, not scopes, so a value stays alive for a use anywhere in the function.

    A store to `private` memory is no effect in itself, but lives if a load from there does.
    """
    regions = body.regions()
    live = _live(regions, private)
    for region in regions:
        region.ops = [op for op in region.ops if op in live]
        for op in region.ops:
            if op.regions:
                _drop_dead_results(op, live)


def _drop_dead_results(op: Op, live: set[Op | Value]) -> None:
    if op.opcode in LOOPS:
        keep = [True, *(each.param in live or each.final in live for each in op.carried())]
        op.args = list(compress(op.args, keep))
        op.body.params = list(compress(op.body.params, keep))
    else:
        keep = [result in live for result in op.results]
    op.results = list(compress(op.results, keep))
    for inner in op.regions:
        inner.yields = list(compress(inner.yields, keep))


def _only_writes(op: Op) -> bool:
    return op.opcode in WRITES and op.opcode not in READS


def _live(regions: list[Region], private: frozenset[Memory]) -> set[Op | Value]:
    """`regions` are a body and all inside it. What is defined outside them is not followed."""
    home = {op: region for region in regions for op in region.ops}
    owner = {inner: op for op in home for inner in op.regions}
    loop_of = {param: op for inner, op in owner.items() for param in inner.params}
    live: set[Op | Value] = set()
    pending: list[Op | Value] = [*regions[0].yields]
    waiting: dict[Memory, list[Op]] = defaultdict(list)
    for op in filter(has_effect, home):
        memories = touched(op) if private and _only_writes(op) else frozenset()
        if memories and memories <= private:
            for memory in memories:
                waiting[memory].append(op)
        else:
            pending.append(op)
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if isinstance(item, Op):
            if home[item] in owner:
                pending.append(owner[home[item]])
            if item.opcode in LOOPS:  # its variables live or die one by one
                pending += [item.count, item.body.yields[0]]
            else:
                pending += item.args
            if waiting and not _only_writes(item):
                pending += [store for memory in touched(item) for store in waiting.pop(memory, ())]
        elif isinstance(item, Var) and (source := item.op or loop_of.get(item)) and source in home:
            pending.append(source)
            if source.regions:
                position = (source.results if item.op else source.body.params).index(item)
                pending += [inner.yields[position] for inner in source.regions]
                if source.opcode in LOOPS:
                    pending.append(source.args[position])
    return live

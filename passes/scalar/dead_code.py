"""Removes operations, results and loop variables on which no effect depends."""

from collections import defaultdict

from ..analysis.effects import touched
from ..analysis.tree import Tree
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
    live = _live(body, private)
    for region in body.regions():
        region.ops = [op for op in region.ops if op in live]
        for op in region.ops:
            if op.opcode == "if":
                keep = [result in live for result in op.results]
            elif op.opcode in LOOPS:
                keep = [True, *(param in live or final in live for _, param, _, final in op.carried())]
                op.args = [arg for arg, kept in zip(op.args, keep, strict=True) if kept]
                op.body.params = [param for param, kept in zip(op.body.params, keep, strict=True) if kept]
            else:
                continue
            op.results = [result for result, kept in zip(op.results, keep, strict=True) if kept]
            for inner in op.regions:
                inner.yields = [value for value, kept in zip(inner.yields, keep, strict=True) if kept]


def _only_writes(op: Op) -> bool:
    return op.opcode in WRITES and op.opcode not in READS


def _live(body: Region, private: frozenset[Memory]) -> set[Op | Value]:
    tree = Tree(body)
    live: set[Op | Value] = set()
    pending: list[Op | Value] = [*body.yields]
    waiting: dict[Memory, list[Op]] = defaultdict(list)
    for op in filter(has_effect, body.walk()):
        memories = touched(op) if private and _only_writes(op) else frozenset()
        if memories and memories <= private:
            for memory in memories:
                waiting[memory].append(op)
        else:
            pending.append(op)
    while pending:
        item = pending.pop()
        if item in live or item not in tree.region:
            continue
        live.add(item)
        region = tree.region[item]
        if region in tree.owner:
            pending.append(tree.owner[region])
        if isinstance(item, Op):
            pending += item.args[:1] if item.regions else item.args  # a loop's variables live or die one by one
            if item.opcode in LOOPS:
                pending.append(item.body.yields[0])
            if waiting and not _only_writes(item):
                pending += [store for memory in touched(item) for store in waiting.pop(memory, ())]
        elif isinstance(item, Var) and (source := item.op or tree.owner.get(region)):
            pending.append(source)
            if source.regions:
                position = (source.results if item.op else region.params).index(item)
                pending += [inner.yields[position] for inner in source.regions]
                if source.opcode in LOOPS:
                    pending.append(source.args[position])
    return live

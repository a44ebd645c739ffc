"""Sorts the accesses through which a loop's iterations could conflict into groups, each with a range of addresses."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from ..analysis.polynomials import Polynomials
from ..ir.memory import Access
from ..ir.ops import Op, Region, definition
from ..ir.rewrite import uses
from ..ir.types import F32, F64
from ..ir.values import Value
from ..loops.noalias import may_alias
from .job import Usage
from .marks import Parallel

WRITES = ("store", "accumulate", "fill")
_NEAR = 512  # bytes between addresses that share a footprint


@dataclass
class Footprint:
    use: Usage
    accesses: list[Op] = field(default_factory=list)


def may_share(left: Access | None, right: Access | None) -> bool:
    """As `may_alias`, for any two iterations: buffers that cannot alias within one may trade places between them."""
    return left is None or right is None or replace(left, noalias=frozenset()).may_alias(right)


def find_footprints(loop: Op, mark: Parallel) -> list[Footprint]:
    """Records on the tape need none, as each belongs to one iteration."""
    accesses = [op for op in loop.body.walk() if op.opcode in ("load", *WRITES)]
    shared = {op: _shared_part(op, mark) for op in accesses if not _is_private(op, mark)}
    writes = [part for op, part in shared.items() if op.opcode in WRITES]
    updates = _updates(loop) if mark.reorders else set()
    polynomials = Polynomials()
    groups: dict[Hashable, Footprint] = {}
    for op, part in shared.items():
        if not any(may_share(part, write) for write in writes):
            continue
        use = Usage.WRITES if op.opcode in WRITES else Usage.READS
        if op.opcode == "accumulate" or op in updates:
            # An iteration that adds to its own memory may read the sum, with no footprint to show it.
            use = _adding(op) if part == op.access else _adding(op) | Usage.PINNED
        form = polynomials(op.address)
        key = use, form.symbolic, round(form.constant / _NEAR)
        groups.setdefault(key, Footprint(use)).accesses.append(op)
    return list(groups.values())


def _is_private(op: Op, mark: Parallel) -> bool:
    if op.access is None or not op.access.memories:
        return op.opcode == "load" and mark.calls.returned(op.address)
    return all(mark.owns(memory, op.access.space) for memory in op.access.memories)


def _shared_part(op: Op, mark: Parallel) -> Access | None:
    """The access without the iteration's own memory."""
    if (access := op.access) is None:
        return None
    return replace(access, memories=frozenset(each for each in access.memories if not mark.owns(each, access.space)))


def _adding(op: Op) -> Usage:
    type = op.accessed_type
    lane = type.member(0) if type.kind == "vector" else type
    return {F64: Usage.ADDS, F32: Usage.ADDS | Usage.SINGLE}.get(lane, Usage.WRITES)


def _updates(loop: Op) -> set[Op]:
    """The loads and stores of each `y[k] += z` whose sum is used for nothing else, as in a reduction into an array."""
    counts = Counter(uses(loop))
    found: set[Op] = set()
    for region in loop.body.regions():
        for store in region.ops:
            total = definition(store.value, "fadd", "fsub") if store.opcode == "store" else None
            if total and counts[total.result] == 1:
                for old in total.args if total.opcode == "fadd" else [total.left]:
                    if counts[old] == 1 and (load := _load_before(store, old, region)):
                        found |= {load, store}
                        break
    return found


def _load_before(store: Op, value: Value, region: Region) -> Op | None:
    """The load of `value`, if that is what `store` overwrites."""
    load = definition(value, "load")
    if load is None or load.address is not store.address or load not in region.ops:
        return None
    between = Region([], region.ops[region.ops.index(load) : region.ops.index(store)]).walk()
    return None if any(op.opcode in WRITES and may_alias(op, store) for op in between) else load

"""Sorts the accesses through which the rounds of a loop could meet into groups, each with one range of addresses."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from ..analysis.polynomials import Polynomials
from ..ir.ops import Op, Region, definition
from ..ir.rewrite import uses
from ..ir.types import F32, F64, Type
from ..ir.values import Value
from ..loops.inner_loops import may_meet
from .job import Use
from .marks import Parallel

WRITES = ("store", "accumulate", "fill")
_NEAR = 512  # bytes between addresses that share a footprint


@dataclass
class Footprint:
    use: Use
    accesses: list[Op] = field(default_factory=list)


def address_position(op: Op) -> int:
    return int(op.opcode in ("store", "accumulate"))


def accessed_type(op: Op) -> Type:
    return (op.result if op.opcode == "load" else op.args[0]).type


def may_share(left: Op, right: Op) -> bool:
    """As `may_meet`, for any two rounds: buffers that are apart in each may trade places between them."""
    return (
        left.access is None or right.access is None or replace(left.access, noalias=frozenset()).may_meet(right.access)
    )


def find_footprints(loop: Op, mark: Parallel) -> list[Footprint]:
    """Records on the tape need none, as each belongs to one round."""
    accesses = [op for op in loop.body.walk() if op.opcode in ("load", *WRITES)]
    shared = {op: part for op in accesses if (part := _shared_part(op, mark))}
    writes = [part for op, part in shared.items() if op.opcode in WRITES]
    updates = _updates(loop) if mark.reorders else set()
    polynomials = Polynomials()
    groups: dict[Hashable, Footprint] = {}
    for op, part in shared.items():
        if not any(may_share(part, write) for write in writes):
            continue
        use = Use.WRITES if op.opcode in WRITES else Use.READS
        if op.opcode == "accumulate" or op in updates:
            # A round that adds to its own memory may read the sum, with no footprint to show it.
            use = _adding(op) | Use.PINNED * (part.access != op.access)
        form = polynomials(op.args[address_position(op)])
        key = use, form.symbolic, round(form.constant / _NEAR)
        groups.setdefault(key, Footprint(Use(use))).accesses.append(op)
    return list(groups.values())


def _shared_part(op: Op, mark: Parallel) -> Op | None:
    """The same access without the round's own memory, unless that is all."""
    if op.access is None or not op.access.memories:
        return None if op.opcode == "load" and mark.calls.returned(op.args[0]) else op
    others = frozenset(memory for memory in op.access.memories if not mark.owns(memory, op.access.space))
    return Op(op.opcode, access=replace(op.access, memories=others)) if others else None


def _adding(op: Op) -> Use:
    type = accessed_type(op)
    lane = type.member(0) if type.kind == "vector" else type
    return {F64: Use.ADDS, F32: Use.ADDS | Use.SINGLE}.get(lane, Use.WRITES)


def _updates(loop: Op) -> set[Op]:
    """The loads and stores of each `y[k] += z` whose sum is used for nothing else, as in a reduction into an array."""
    counts, found = Counter(uses(loop)), set()
    for region in loop.body.regions():
        for store in region.ops:
            total = definition(store.args[0], "fadd", "fsub") if store.opcode == "store" else None
            if total and counts[total.result] == 1:
                for old in total.args[: 1 + (total.opcode == "fadd")]:
                    if counts[old] == 1 and (load := _load_before(store, old, region)):
                        found |= {load, store}
                        break
    return found


def _load_before(store: Op, value: Value, region: Region) -> Op | None:
    """The load of `value`, if that is what `store` overwrites."""
    load = definition(value, "load")
    if load is None or load.args[0] is not store.args[1] or load not in region.ops:
        return None
    between = Region([], region.ops[region.ops.index(load) : region.ops.index(store)]).walk()
    return None if any(op.opcode in WRITES and may_meet(op, store) for op in between) else load

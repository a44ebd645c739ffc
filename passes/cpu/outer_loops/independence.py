"""Whether the iterations of a one-pass sum may be interleaved, and which memory each then needs for itself."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from ...analysis.cfg import reverse_postorder
from ...analysis.effects import counts_references
from ...analysis.flow import moves
from ...analysis.polynomials import Polynomial, Polynomials
from ...analysis.reductions import Reductions
from ...ir.memory import Memory, Space
from ...ir.operations import LOOPS, MARKERS, PURE
from ...ir.ops import Op, Var, definition
from ...ir.types import F64
from ...ir.values import Value
from ...loops.bodies import free_variables
from ...program import Program
from ..vectors.straight import ACCESSES

_UNDERSTOOD = {*PURE, *MARKERS, *LOOPS, *ACCESSES, "if", "exit", "data", "tape.reserve", "tape.rewind"}


@dataclass(frozen=True)
class ScratchArray:
    """Or its shadow."""

    size: Value
    entries: Mapping[Value, Polynomial]
    """The pointers by which the loop reaches it, and how many bytes in each of them lies."""


@dataclass(frozen=True)
class Independence:
    pointers: Set[Value]
    """All that lead into a scratch array, its shadow or the tape. They lead nowhere else."""
    arrays: list[ScratchArray]
    ordered: Set[Op]
    """The one addition of each sum that has to be taken in order."""

    def is_private(self, op: Op) -> bool:
        return op.opcode in ACCESSES and op.address in self.pointers


def slot_of(access: Op) -> Hashable:
    """What the store of a value to the tape has in common with its loads."""
    return access.access and access.access.memories


def find_independence(loop: Op, scratch: Set[Memory], program: Program) -> Independence | None:
    ops = loop.body.walk()
    if not all((op.opcode in _UNDERSTOOD and op.is_plain) or counts_references(op, program) for op in ops):
        return None
    owners: dict[Hashable, list[Op]] = defaultdict(list)
    for op in ops:
        if op.opcode in ACCESSES:
            owners[_owner(op, scratch)].append(op)
    shared = owners.pop(None, [])
    if (ordered := _ordered_additions(loop)) is None or not all(_commutes(op, scratch) for op in shared):
        return None

    links = _pointer_links(ops)
    from_outside = free_variables(loop)
    taken: set[Hashable] = {op.address for op in shared}
    pointers: set[Value] = set()
    arrays = []
    for owner, accesses in owners.items():
        starts: list[Hashable] = [op.address for op in accesses]
        reached = {each for each in reverse_postorder(starts, links.__getitem__) if isinstance(each, Var)}
        entries = [each for each in from_outside if each in reached]
        if not taken.isdisjoint(reached) or (owner is Space.TAPE and entries):
            return None
        if owner is not Space.TAPE:
            if (array := _scratch_array(entries, accesses)) is None:
                return None
            arrays.append(array)
        taken |= reached
        pointers |= reached
    return Independence(pointers, arrays, ordered) if all(_only_addresses(op, pointers) for op in ops) else None


def _owner(access: Op, scratch: Set[Memory]) -> Hashable:
    """None for memory that the iterations share."""
    if access.opcode.startswith("tape."):
        return Space.TAPE
    if access.access and len(access.access.memories) == 1 and access.access.memories <= scratch:
        return access.access.memories, access.access.space
    return None


def _commutes(shared: Op, scratch: Set[Memory]) -> bool:
    if shared.access is None or not shared.access.memories.isdisjoint(scratch):
        return False
    return shared.opcode == ("load" if shared.access.space is Space.PRIMAL else "accumulate")


def _ordered_additions(loop: Op) -> set[Op] | None:
    """None unless the loop carries only sums, of which the exact ones get one term in every iteration."""
    reductions = Reductions(loop)
    ordered = set()
    for total in loop.carried():
        if total.param.type is not F64 or (additions := reductions.additions(total.param)) is None:
            return None
        if not reductions.is_reassociable(total.param):
            first, *others = additions
            if others or total.param not in first.args or first.result is not total.following:
                return None
            ordered.add(first)
    return ordered


def _pointer_links(ops: list[Op]) -> dict[Hashable, list[Hashable]]:
    """Joins the pointers that come from one another, by way of the tape too."""

    def pairs(op: Op) -> Iterator[tuple[Value, Hashable]]:
        yield from moves(op)
        if op.opcode == "offset":
            yield op.base, op.result
        elif op.opcode == "tape.store":
            yield op.value, slot_of(op)
        elif op.opcode == "tape.load":
            yield op.result, slot_of(op)

    links: dict[Hashable, list[Hashable]] = defaultdict(list)
    for pointer, other in (pair for op in ops for pair in pairs(op)):
        if isinstance(pointer, Var) and pointer.type.is_pointer:
            links[pointer].append(other)
            links[other].append(pointer)
    return links


def _only_addresses(op: Op, pointers: Set[Value]) -> bool:
    """Whether nothing that it does with these pointers would tell that their arrays have been laid out anew."""
    if op.regions or op.opcode in ("offset", "select", "freeze", "tape.load", "tape.store", "tape.reserve"):
        return True
    others = [arg for arg in op.args if op.opcode not in ACCESSES or arg is not op.address]
    return pointers.isdisjoint([*others, *op.results])


def _scratch_array(entries: Sequence[Value], accesses: list[Op]) -> ScratchArray | None:
    polynomials = Polynomials()
    size: Value | None = None
    positions = {}
    for pointer in entries:
        address = polynomials(pointer)
        data = definition(address.base, "data") if address.base else None
        if data is None or (allocation := definition(data.base, "call", "shadow.allocate")) is None:
            return None
        size = allocation.arguments[0] if allocation.opcode == "call" else allocation.size
        positions[pointer] = address - Polynomial.of(data.result)
    has_one_type = len({op.accessed_type for op in accesses}) == 1
    return ScratchArray(size, positions) if size and has_one_type else None

"""Takes all that can be gathered out of a reverse sweep, into launches of its own."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ...analysis.effects import touched
from ...ir.builder import Builder
from ...ir.memory import Memory, Space
from ...ir.operations import LOOPS
from ...ir.ops import Region
from ...ir.rewrite import erase_all
from ...ir.values import Value
from ...program import Sweeps
from ...scalar.dead_code import remove_dead_code
from ...scalar.promote import promote
from ...scalar.simplify import simplify
from ..premises import Premise
from .gather import Gather, Scatter
from .stencils import gather_stencils
from .sums import gather_sums
from .tiles import Tiles


class ForwardedInVain(Exception):
    """What the tiles hold cannot be gathered, so the kernel is better compiled with shadows for them."""


@dataclass(frozen=True)
class Gathers:
    launches: list[Gather] = field(default_factory=list)
    premises: frozenset[Premise] = frozenset()
    premises_of_sums: frozenset[Premise] = frozenset()
    owned: frozenset[Memory] = frozenset()
    """The shadows in which each update that is left goes to an entry of the thread's own."""

    def attach(self, body: Region, chosen: Value) -> None:
        """Makes the kernel run one of them in place of all else, when a launch asks for it by its number."""
        for number, gather in enumerate(self.launches, 1):
            ops, builder = body.detach(), Builder(body.ops)
            gathering, usual = builder.branch(builder.compare("eq", chosen, number)).regions
            gathering.ops += gather.code.ops
            usual.ops += ops
        promote(body)


def extract_gathers(
    sweeps: Sweeps,
    analyze: Callable[[], Scatter],
    tiles: Tiles,
    owned: frozenset[Memory],
    packed: Collection[Memory],
    with_sums: bool,
) -> Gathers:
    """`owned` are the shadows that need no atomics as it is."""
    body = sweeps.function.body
    _hoist_cotangents(body)
    with tiles.seen_through(body):
        scatter = analyze()
        shadows = scatter.updates(excluded=owned.union(packed))
        stencils = gather_stencils(scatter, shadows.values())
        gathered = {update for gather in stencils for update in gather.updates}
        others = {memory: updates for memory, updates in shadows.items() if updates[0].op not in gathered}
        sums, owned_now = gather_sums(scatter, others if with_sums else {})
    gathered.update(update for gather in sums for update in gather.updates)
    if gathered:
        erase_all(body, gathered.__contains__)
        remove_dead_code(body)
    scattered = {memory for op in body.walk() if op.opcode == "accumulate" for memory in touched(op, Space.SHADOW)}
    sources = {scatter.arguments[number] for number in tiles.sources}
    if (sources & scattered) - (owned | owned_now) or tiles.are_needed_after(body, sweeps.turn):
        raise ForwardedInVain
    return Gathers([*stencils, *sums], _premises_of(stencils), _premises_of(sums) | tiles.premises, owned_now)


def _premises_of(gathers: list[Gather]) -> frozenset[Premise]:
    return frozenset(premise for gather in gathers for premise in gather.premises)


def _hoist_cotangents(body: Region) -> None:
    """That of a sum is the same in each iteration. One round of `simplify` finds that out for one level of loops."""
    before = math.inf
    while 0 < (carried := sum(len(op.rest) for op in body.walk() if op.opcode in LOOPS)) < before:
        simplify(body)
        before = carried

"""Follows pointers to the allocations that are not the pool's, such as lists and what a rule's function returns.

A replay makes and frees those of its own iterations as the first pass did. It must leave alone the reference counts of
older ones, which no snapshot restores, as other threads may be counting too. So each must be known as either.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from ..analysis.cfg import reverse_postorder
from ..analysis.flow import moves
from ..interface import Effect
from ..ir.memory import Memory, Origin
from ..ir.ops import Op, Var
from .effects import ReplayEffects, moves_pointer


class Handles:
    def __init__(self, effects: ReplayEffects) -> None:
        self.effects = effects
        self.flows: dict[Hashable, list[Hashable]] = defaultdict(list)
        self.born: dict[Op, list[Hashable]] = {}
        points_to = effects.points_to
        self.given: list[Hashable] = [*effects.program.root.body.params, *points_to.arguments, points_to.foreign]
        for op in effects.function_of:
            self._add(op)

    def _link(self, sources: Iterable[Hashable], targets: Iterable[Hashable]) -> None:
        targets = [each for each in targets if not isinstance(each, Var) or "ptr" in each.type.text]
        for source in sources:
            if isinstance(source, Var | Memory):
                self.flows[source] += targets

    def _add(self, op: Op) -> None:
        effects, points_to = self.effects, self.effects.points_to
        for source, target in moves(op):
            self._link([source], [target])
        if op in effects.made:
            if op.opcode == "call" and effects.pooled.isdisjoint(effects.made[op]):
                self.born[op] = [op.result]
        elif effects.is_outlined(op):
            self.born[op] = [memory for memory in points_to(op.arguments[0]) if memory.origin is Origin.STACK]
        elif op.opcode == "load":
            self._link(points_to(op.address) or op.args, op.results)
        elif op.opcode == "store":
            self._link([op.value], points_to(op.address) if moves_pointer(op) else ())
        elif op.opcode == "call" and effects.effect(op) is None:
            self.born[op] = [*op.results, *points_to.exposed(op)]
        elif effects.effect(op) is Effect.INERT and not any(isinstance(arg, Var) for arg in op.args):
            self.born[op] = [*op.results]  # the tape of an inner derivative
        elif op.opcode == "call" and effects.effect(op) in (Effect.INERT, Effect.RESIZES, Effect.REPLACES):
            self._link(op.arguments[:1], op.results)
        elif not op.regions and op.opcode not in ("invoke", "call"):
            self._link(op.args, op.results)

    def split(self, inside: set[Op]) -> tuple[set[Hashable], set[Hashable]]:
        """The values and memory that may hold a pointer to what these operations make, and to anything older."""
        fresh = [each for op, made in self.born.items() if op in inside for each in made]
        older = [each for op, made in self.born.items() if op not in inside for each in made]
        follow = self.flows.__getitem__
        return set(reverse_postorder(fresh, follow)), set(reverse_postorder([*older, *self.given], follow))

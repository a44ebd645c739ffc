"""Finds the loads whose memory a pullback has no copy of, when it runs the function again.

The front end copies all that the arguments lead to, and the global arrays. That leaves the memory behind an address
that was made from an integer, or taken from a variable of the module.
"""

from collections.abc import Iterable
from functools import cached_property

from ..analysis.points_to import Place, PointsTo
from ..ir.memory import Memory
from ..ir.ops import Op, definition
from ..ir.values import Const, Value
from .effects import ReplayEffects

_STEADY = ("_numba_", "_Py")
"""The prefixes of variables that stay the same, such as the secret in the hash of a string."""


class StrayReads:
    def __init__(self, effects: ReplayEffects) -> None:
        self.effects = effects

    def __contains__(self, op: Op) -> bool:
        if op.opcode != "load" or op.result.type.is_pointer or op.location is None:
            return False
        is_foreign = self.effects.reads(op) == {self.effects.points_to.foreign}
        return is_foreign and self._origins.foreign in self._origins(op.address)

    @cached_property
    def _origins(self) -> PointsTo:
        return _Origins(self.effects.program)


class _Origins(PointsTo):
    """As `PointsTo`, except that nothing is foreign for being held by an argument, a container or a constant."""

    def _parameter(self, param: Value) -> Memory:
        memory = super()._parameter(param)
        self._contents[memory][None, True] = {(memory, None)}
        return memory

    def _of(self, value: Value) -> set[Place]:
        name = (value.symbol or "") if isinstance(value, Const) else ""
        entity = self.program.module.globals.get(name)
        if name.startswith(_STEADY) or (entity and entity.constant and "inttoptr" not in entity.text):
            return set()
        return super()._of(value)

    def _result(self, op: Op) -> Iterable[Place]:
        call = definition(op.args[0], "call") if op.opcode == "inttoptr" else None
        if call and self.program.external(call) and len(call.arguments) == 1:  # as for the length of a typed list
            containers = [(memory, None) for memory in self(call.arguments[0]) if memory.transient]
            if containers:
                return containers
        return super()._result(op)

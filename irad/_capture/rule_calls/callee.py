"""A call of a function with a rule, as each part of what stands in for it needs to know it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba.core import types

from ..._compat.compiled import Compiled
from ..._errors import IradError, definition_of, refusal
from ..._functions.arguments import parameters_of
from ..._functions.captured import is_stable
from ..._functions.rule import Rule
from ..._tree.leaves import Typed, extract, holds, leaves_of, unreachable_floats
from ..context import CaptureContext
from ..level import Level
from .memory import can_change
from .references import POINTERS


class ArgumentMemory(NamedTuple):
    """A leaf of an argument that a function could write."""

    position: int
    name: str
    part: Typed

    @property
    def is_array(self) -> bool:
        return isinstance(self.part[0], types.Array)


@dataclass(frozen=True)
class Callee:
    compiled: Compiled
    rule: Rule
    levels: list[Level]
    """The derivatives around the call, outermost first."""
    context: CaptureContext
    builder: Any
    args: list[Typed]
    """The value of one that was left to its default is None."""

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in parameters_of(self.compiled.dispatcher)]

    @property
    def is_trusted(self) -> bool:
        """Whether it is a library's, and so known to keep the contract."""
        return is_stable(self.compiled.py_func.__module__)

    @property
    def passed(self) -> list[int]:
        """The positions of the arguments that have a value."""
        return [position for position, (_, value) in enumerate(self.args) if value is not None]

    def memories(self) -> list[ArgumentMemory]:
        names = self.names
        return [
            ArgumentMemory(position, leaf.name, (leaf.type, extract(self.builder, value, leaf.path)))
            for position, (type, value) in enumerate(self.args)
            for leaf in leaves_of(type, names[position])
            if can_change(leaf.type) or hides_floats(leaf.type)
        ]

    def written_arrays(self) -> list[ArgumentMemory]:
        return [memory for memory in self.memories() if memory.is_array and memory.position in self.rule.outputs]

    def refusal(self, problem: str, advice: str) -> IradError:
        return refusal(problem, advice, definition_of(self.compiled.py_func))


def hides_floats(type: Any) -> bool:
    return holds(type, POINTERS) or bool(unreachable_floats(type))


def is_plain(type: Any) -> bool:
    """A float, a complex number, or an array of them."""
    return isinstance(type.dtype if isinstance(type, types.Array) else type, types.Float | types.Complex)

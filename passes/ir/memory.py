"""Classes of memory, and the summary that each access carries."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Origin(Enum):
    ARGUMENT = auto()
    HEAP = auto()
    STACK = auto()
    CONSTANT = auto()
    FOREIGN = auto()  # of unknown extent, so it can have no shadow


@dataclass(eq=False)
class Memory:
    """All the memory that one argument, global or allocation site stands for."""

    name: str
    origin: Origin
    site: Any = None  # the `Op` that allocates or marks it, if there is one
    mixed: bool = False  # an integer in it is an integer, not the bits of a float
    punned: bool = False
    transient: bool = False  # it may move or be freed, and nothing can keep it for the reverse sweep


class Space(Enum):
    PRIMAL = auto()
    SHADOW = auto()
    TAPE = auto()


@dataclass(frozen=True)
class Access:
    """What a load or store may touch. Accesses in different spaces, or with no memory in common, never overlap."""

    memories: frozenset[Memory]
    space: Space = Space.PRIMAL
    base: object = None
    noalias: frozenset[object] = frozenset()
    """The bases of the accesses in the same loop that lie in other allocations."""

    def may_alias(self, other: "Access") -> bool:
        if self.space is not other.space or other.base in self.noalias:
            return False
        known = all(each.memories and not each.includes(Origin.FOREIGN) for each in (self, other))
        return not known or not self.memories.isdisjoint(other.memories)

    def __str__(self) -> str:
        return f"{self.space.name.lower()} {'|'.join(sorted(memory.name for memory in self.memories))}"

    def includes(self, origin: Origin) -> bool:
        return any(memory.origin is origin for memory in self.memories)

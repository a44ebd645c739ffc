"""One derivative among those that are nested around a function."""

from dataclasses import dataclass, field
from typing import Any

from .._emit.indices import MarkedIndices
from .._functions.captured import Captured
from ..passes.interface import Structure


@dataclass(eq=False)
class Level:
    forward: bool
    lanes: int
    structure: Structure | None
    captured: tuple[Captured, ...]
    outer: "Level | None" = None
    """The derivative that this one is part of, and is written as text for."""
    owner: str = ""
    """If its code can be pointed at copies of the global arrays, the name by which. Its late code shares that."""
    marked_indices: MarkedIndices = MarkedIndices.NONE
    attachments: list[Any] = field(default_factory=list)
    """The libraries of the rules that it calls."""
    late_code: list[Any] = field(default_factory=list)
    """What those compile on demand. Unpickling it makes it available in another process."""
    inner: dict[object, Any] = field(default_factory=dict)
    """The linearizations that are written as text for this one."""

    @property
    def is_plain_gradient(self) -> bool:
        """Whether it is a reverse sweep with one seed that nothing traces, so that a shadow is an ordinary array."""
        return not self.forward and self.lanes == 1 and self.outer is None

    @property
    def outermost_first(self) -> list["Level"]:
        return [*self.outer.outermost_first, self] if self.outer else [self]

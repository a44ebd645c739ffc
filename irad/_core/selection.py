"""Picks what a transform returns out of the tuple that an entry does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from numba.core import types

from .._tree.leaves import Typed, member_of, pack


@dataclass(frozen=True)
class Selection:
    positions: tuple[int, ...]
    as_tuple: bool
    """If not, there is one position, and its member stands alone."""

    @classmethod
    def all_of(cls, items: Sequence[Any]) -> "Selection":
        return cls(tuple(range(len(items))), as_tuple=True)

    @classmethod
    def of_outcome(cls, outcome: Sequence[Any], outputs_as_tuple: bool) -> "Selection":
        """From the types of the result and the outputs. A result of None is left out."""
        positions = tuple(range(1 if outcome[0] == types.none else 0, len(outcome)))
        return cls(positions, outputs_as_tuple or len(positions) != 1)

    def among(self, items: Sequence[Any], make_tuple: Callable[[list[Any]], Any] = tuple) -> Any:
        chosen = [items[position] for position in self.positions]
        return make_tuple(chosen) if self.as_tuple else chosen[0]

    def type_in(self, whole: Sequence[Any]) -> Any:
        return self.among(whole, types.BaseTuple.from_types)

    def value_in(self, context: Any, builder: Any, whole: Typed) -> Typed:
        """A borrowed reference."""
        chosen: Typed = self.among(members(builder, whole), partial(pack, context, builder))
        return chosen


def members(builder: Any, whole: Typed) -> list[Typed]:
    return [member_of(builder, whole, (position,)) for position in range(len(whole[0]))]


def keep_only(context: Any, builder: Any, part: Typed, whole: Typed) -> Any:
    """Trades a reference to `whole` for one to `part`, which may borrow from it."""
    context.nrt.incref(builder, *part)
    context.nrt.decref(builder, *whole)
    return part[1]

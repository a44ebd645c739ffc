"""Jitclass instances, typed containers and StructRefs, whose numbers lie in native memory.

Python sees a new object each time that it reads such a number, so its cell is filed under the container's address and
the path to it. Their arrays need nothing of the kind, being known by their memory.
"""

from collections.abc import Iterator
from typing import Any

from numba.core import types
from numba.experimental.structref import StructRefProxy
from numba.typed import Dict, List

from .._compat.objects import Box, native_address
from .._tree.nodes import children_of
from .tape.memory import FLOATS, HostMemory
from .tape.places import Place

NATIVE_OBJECTS = (Box, List, Dict, StructRefProxy)
Slot = tuple[Any, ...]
"""A container's address, and the keys that lead to one of its numbers."""


class NativeNumbers:
    def __init__(self) -> None:
        self.places: dict[Slot, Place] = {}
        self.holders: dict[int, object] = {}
        """The containers that have held differentiated numbers, kept so that no other takes their address."""

    def clear(self) -> None:
        """Their cells are the memory's."""


def native_numbers(memory: HostMemory) -> NativeNumbers:
    numbers: NativeNumbers = memory.extras.get(NativeNumbers) or memory.extras.setdefault(
        NativeNumbers, NativeNumbers()
    )
    return numbers


def is_field(container: object, name: str) -> bool:
    kind = getattr(type(container), "_numba_type_", None)
    return isinstance(kind, types.ClassInstanceType) and name in kind.struct


def leaves_with_slots(tree: Any, slot: Slot = (), holder: Any = None) -> Iterator[tuple[Any, Slot, Any]]:
    """Every leaf in the order of `irad.leaves`. A number in native memory comes with its slot and its container."""
    if (children := children_of(tree)) is None:
        yield (tree, slot, holder) if isinstance(tree, FLOATS) else (tree, (), None)
        return
    if isinstance(tree, NATIVE_OBJECTS):
        slot, holder = (native_address(tree),), tree
    for key, child in children.items():
        yield from leaves_with_slots(child, slot and (*slot, key), holder)


def place_at(memory: HostMemory, leaf: Any, slot: Slot) -> Place | None:
    return native_numbers(memory).places.get(slot) if slot else memory.place(leaf)


def file_place(memory: HostMemory, slot: Slot, holder: Any, place: Place | None) -> None:
    numbers = native_numbers(memory)
    if place is None:
        numbers.places.pop(slot, None)
    else:
        numbers.places[slot] = place
        numbers.holders[slot[0]] = holder


def track_native_numbers(memory: HostMemory, container: Any) -> list[Place]:
    """Gives each of its numbers a new place."""
    places = []
    for leaf, slot, holder in leaves_with_slots(container):
        if slot:
            places.append(memory.track(leaf))
            file_place(memory, slot, holder, places[-1])
    return places

"""The float leaves of trees with their places, and their derivatives as one flat buffer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._tree.device_arrays import dtype_of
from .._tree.flat import count_floats, from_flat, to_flat
from .._tree.foreign_arrays import on_host
from .._tree.values import is_float_leaf
from .native_objects import leaves_with_slots, place_at
from .tape.memory import HostMemory, is_device_array
from .tape.places import Array, Place


class Leaves:
    """In the order of `irad.leaves`. A constant one has no place."""

    def __init__(self) -> None:
        self.places: list[Place | None] = []
        self.models: list[Any] = []
        """Zeros with each leaf's shape and type, which take no memory."""

    @classmethod
    def of(cls, memory: HostMemory, tree: Any) -> "Leaves":
        leaves = cls()
        for leaf, slot, _ in leaves_with_slots(tree):
            if is_float_leaf(leaf):
                leaves.append(leaf, place_at(memory, leaf, slot))
        return leaves

    def append(self, leaf: Any, place: Place | None) -> None:
        self.places.append(place)
        is_array = isinstance(leaf, np.ndarray) or is_device_array(leaf)
        self.models.append(np.broadcast_to(np.zeros((), dtype_of(leaf)), leaf.shape) if is_array else leaf)

    @property
    def size(self) -> int:
        """In real numbers."""
        return sum(map(_count, self.models))

    def flattened(self, derivatives: Sequence[Any]) -> Array:
        pairs = zip(self.models, derivatives, strict=True)
        return np.concatenate([np.empty(0), *(_flat(model, derivative) for model, derivative in pairs)])

    def split(self, numbers: Array) -> Iterator[Any]:
        start = 0
        for model in self.models:
            end = start + _count(model)
            is_real = not np.iscomplexobj(model) and not np.asarray(model).dtype.names
            yield numbers[start:end].reshape(np.shape(model)) if is_real else from_flat(model, numbers[start:end])
            start = end


def _count(model: Any) -> int:
    return 1 if isinstance(model, float) else int(count_floats(model))


def _flat(model: Any, derivative: Any) -> Any:
    if derivative is None:
        return np.zeros(_count(model))
    derivative = on_host(derivative) if is_device_array(derivative) else derivative
    if np.iscomplexobj(model):
        return np.array(derivative, complex).ravel().view(float)
    return to_flat(model, derivative) if np.asarray(model).dtype.names else np.ravel(derivative)

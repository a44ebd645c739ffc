"""The Numba type of a large tree."""

import hashlib
from typing import Any

from numba.core import errors, types
from numba.core.extending import register_model

from ..._errors import IradError
from ..tree_type import TreeType, TupleModel


class SharedInPool(IradError):
    """Leaves of a pool share memory. It counts as written if any leaf is, so with the tree spread they may be fine."""


def digest(text: str) -> int:
    """The same in every process, and small enough for a float64 to hold."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:6])


class PooledType(types.IterableType):
    """Reads as `group` does, or as its gradient, but is stored as `as_tuple`, which `pools` lays out.

    To the rest of irad it is one container. A walk meets its floats in the same order as those of `group`.
    """

    def __init__(self, group: Any, as_tuple: Any, fingerprint: int, is_gradient: bool = False) -> None:
        self.group, self.as_tuple, self.is_gradient = group, as_tuple, is_gradient
        self.fingerprint = fingerprint
        """Two trees that share it have their floats under the same keys, and in the same places."""
        self.is_dict = isinstance(group, TreeType) and group.is_dict
        self.is_sequence = isinstance(group, types.BaseTuple)
        self.is_uniform = len(set(group.types)) == 1
        kind = group.kind.__name__ if isinstance(group, TreeType) else "sequence"
        name = f"{kind}({len(group)} entries, {digest(group.name):x})"
        super().__init__(f"gradient of {name}" if is_gradient else name)

    @property
    def key(self) -> object:
        return self.group, self.is_gradient

    def __hash__(self) -> int:
        return hash(self.name)  # that of the key would visit every member again

    def as_gradient(self) -> "PooledType":
        return PooledType(self.group, self.as_tuple, self.fingerprint, is_gradient=True)

    @property
    def iterator_type(self) -> Any:
        if self.is_dict:
            return types.List(types.unicode_type).iterator_type
        if self.is_sequence and self.is_uniform and not self.is_gradient:
            return types.List(self.group[0]).iterator_type
        raise errors.TypingError(f"{self} is not iterable")


register_model(PooledType)(TupleModel)

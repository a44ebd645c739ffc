"""The arguments of a call as the arrays that a framework sees, and a hashable description of all the rest."""

import dataclasses
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from .._tree.treedef import TreeDef, flatten

NUMBERS = (float, int, complex, np.ndarray, np.generic, numbers.Number)


@dataclass(frozen=True)
class Skeleton:
    treedef: TreeDef
    """Of the tuple of the arguments."""
    constants: tuple[tuple[int, Any], ...] = ()
    """The leaves that are no arrays, by their place among all: such as None, a string or a jitted function."""

    def with_constants(self, arrays: Iterable[Any], convert: Any = lambda value: value) -> list[Any]:
        """All leaves of the tree."""
        constants, rest = dict(self.constants), iter(arrays)
        return [convert(constants[n]) if n in constants else next(rest) for n in range(self.treedef.leaf_count)]

    def unflatten(self, arrays: Iterable[Any]) -> Any:
        return self.treedef.unflatten(self.with_constants(arrays) if self.constants else arrays)

    def __hash__(self) -> int:
        """Cheaper than that of the whole tree, as each call looks up its plan."""
        return hash((self.treedef.leaf_count, self.constants))

    @property
    def array_paths(self) -> list[tuple[int, ...]]:
        constants = dict(self.constants)
        return [path for n, path in enumerate(self.treedef.paths()) if n not in constants]


def split(args: Sequence[Any], array_kinds: tuple[type, ...]) -> tuple[Skeleton, list[Any]]:
    """`array_kinds` includes the numbers."""
    if all(map(isinstance, args, repeat(array_kinds))):
        return _without_trees(len(args)), list(args)
    leaves, treedef = flatten(tuple(args), is_leaf=_is_no_group)
    constants = tuple((n, leaf) for n, leaf in enumerate(leaves) if not isinstance(leaf, array_kinds))
    return Skeleton(treedef, constants), [leaf for leaf in leaves if isinstance(leaf, array_kinds)]


@cache
def _without_trees(count: int) -> Skeleton:
    return Skeleton(flatten((0,) * count)[1])


def _is_no_group(value: Any) -> bool:
    """Compiled code can put together only tuples, dicts and dataclasses."""
    return not (isinstance(value, tuple | list | dict) or dataclasses.is_dataclass(type(value)))

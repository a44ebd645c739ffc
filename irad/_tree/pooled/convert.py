"""Moves the leaves of a large tree into their vectors on the way into compiled code, and back on the way out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numba.core import errors
from numba.core.extending import NativeValue, box, unbox

from ..float_arrays import is_float_leaf
from ..leaves import Path, gradient_type, is_group
from ..native import tuple_like
from ..nodes import make_node
from ..tree_type import NativeTree, TreeType, call_in_python, quick_typeof
from ..treedef import flatten
from .pools import FLOATS, pooled_type, pools_of
from .type import PooledType

_FEW_ARRAYS = 64
_MANY_FLOATS = 100_000


@dataclass(frozen=True)
class Pooled:
    _numba_type_: PooledType
    vectors: tuple[Any, ...]


class _SharedList(Exception):
    """A list occurs twice, and its two places in the vectors would not see each other's changes."""


def is_better_spread(args: Sequence[Any]) -> bool:
    """A pool's derivatives are copied through a flat buffer, which for a few dozen large arrays is not worth it."""
    leaves, _ = flatten(tuple(args), lambda node: hasattr(node, "_numba_type_"))
    sizes = [leaf.size for leaf in leaves if isinstance(leaf, np.ndarray) and is_float_leaf(leaf)]
    return len(sizes) <= _FEW_ARRAYS and sum(sizes) >= _MANY_FLOATS


def pooled_arguments(args: Sequence[Any], native: Sequence[Any]) -> list[Any] | None:
    """`native` with its large trees pooled, or None if there are none. What Numba takes as it is stays so."""
    wanted = {}
    for position, value in enumerate(native):
        if value is not args[position] and (type := _type_with_pools(value)) is not None:
            wanted[position] = type
    if not wanted:
        return None
    lists: set[int] = set()
    try:
        return [_pooled(wanted.get(position), value, lists) for position, value in enumerate(native)]
    except _SharedList:
        return None


def _type_with_pools(native: Any) -> Any:
    try:
        return _with_pools(quick_typeof(native))
    except (ValueError, errors.NumbaError):  # the call will report it
        return None


@lru_cache(maxsize=1024)
def _with_pools(type: Any) -> Any:
    pooled = pooled_type(type)
    return pooled if _has_pools(pooled) else None


def _has_pools(type: Any) -> bool:
    return isinstance(type, PooledType) or (is_group(type) and any(map(_has_pools, type.types)))


def _pooled(type: Any, native: Any, lists: set[int]) -> Any:
    """A native tree as a value of its `pooled_type`. `lists` collects the identities of those that are moved."""
    if isinstance(type, PooledType):
        return Pooled(type, _vectors(type, native, lists))
    if not _has_pools(type):
        _note_lists(native, lists)
        return native
    members = tuple(_pooled(*pair, lists) for pair in zip(type.types, _members(native), strict=True))
    return (
        NativeTree(native.kind, native.fields, members)
        if isinstance(native, NativeTree)
        else tuple_like(native, members)
    )


def _members(native: Any) -> tuple[Any, ...]:
    return native.values if isinstance(native, NativeTree) else native


def _note_lists(native: Any, lists: set[int]) -> None:
    if isinstance(native, list):
        if id(native) in lists:
            raise _SharedList
        lists.add(id(native))
    elif isinstance(native, NativeTree | tuple):
        for member in _members(native):
            _note_lists(member, lists)


def _vectors(type: PooledType, native: Any, lists: set[int]) -> tuple[Any, ...]:
    pools = pools_of(type.group)
    vectors: tuple[list[Any], list[Any]] = [], []
    for path, (vector, _, case) in pools.slots.items():
        leaf, leaf_type = native, type.group
        for position in path:
            leaf, leaf_type = _members(leaf)[position], leaf_type.types[position]
        if isinstance(leaf, NativeTree | tuple):
            leaf = _vectors(leaf_type, leaf, lists)
        elif isinstance(leaf, list):
            _note_lists(leaf, lists)
        count = len(pools.cases[vector])
        vectors[vector].append(leaf if count == 1 else (None,) * case + (leaf,) + (None,) * (count - case - 1))
    return *(vector or None for vector in vectors), list(native.fields) if type.is_dict else None


@lru_cache(maxsize=256)
def members_type(type: PooledType) -> Any:
    """The group that it reads as."""
    return gradient_type(type.group) if type.is_gradient else type.group


def spread(type: PooledType, vectors: tuple[Any, ...]) -> Any:
    """The tree whose leaves these are."""
    pools, is_gradient = pools_of(type.group), type.is_gradient

    def build(part: Any, path: Path) -> Any:
        if is_group(part):
            members = tuple([build(member, (*path, position)) for position, member in enumerate(part.types)])
            if isinstance(part, TreeType):
                return make_node(part.kind, part.fields, members)
            return part.instance_class(*members) if hasattr(part, "instance_class") else members
        slot = pools.slots.get(path)
        if slot is None or (is_gradient and slot.vector != FLOATS):
            return None
        item = vectors[slot.vector][slot.position]
        leaf = item if len(pools.cases[slot.vector]) == 1 else item[slot.case]
        return spread(part, leaf) if isinstance(part, PooledType) else leaf

    return build(members_type(type), ())


@unbox(PooledType)
def _unbox(type: PooledType, tree: Any, c: Any) -> NativeValue:
    vectors = c.pyapi.object_getattr_string(tree, "vectors")
    native = c.unbox(type.as_tuple, vectors)
    c.pyapi.decref(vectors)
    return native


@box(PooledType)
def _box(type: PooledType, value: Any, c: Any) -> Any:
    return call_in_python(c, spread, [type], c.box(type.as_tuple, value))

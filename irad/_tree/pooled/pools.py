"""Decides which groups are pooled, and where each of their leaves goes.

A pooled group is three vectors: its leaves with floats, its other leaves, and its keys. Leaves keep their order, so
the items of a vector may differ in type. Each is then a tuple of optionals, one per type, of which one is set:

    {"w": matrix, "n": 3, "b": row}    =>    [(matrix, None), (None, row)], [3], ["w", "n", "b"]

A member that is pooled itself counts as one leaf, so reading it copies nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from numba.core import types

from ..._errors import refusal
from ..leaves import Path, flatten_type, group_like, has_floats, holds, is_group, leaves_of
from ..tree_type import TreeType
from .type import PooledType, digest
from .vector import Vector

FLOATS, OTHERS, KEYS = range(3)

# What a leaf adds to the compile time if it is spread into parameters, where it runs fastest.
_SCALAR_COST, _ARRAY_COST, _POOL_COST = 1, 4, 24
_MOST_SPREAD = 24 * _ARRAY_COST
_SCALARS = (types.Number, types.Boolean, types.UnicodeType, types.NoneType, types.Dispatcher)
_OBJECTS = (types.Array, types.List, types.ListType, types.DictType, types.ClassInstanceType, types.StructRef)


class Slot(NamedTuple):
    vector: int
    position: int
    case: int


@dataclass(frozen=True)
class Pools:
    slots: dict[Path, Slot]
    """Of every leaf but None."""
    cases: tuple[list[Any], list[Any]]
    """The types among the floats, and among the others."""


@lru_cache(maxsize=256)
def pools_of(group: Any) -> Pools:
    slots, sizes = {}, [0, 0]
    cases: tuple[list[Any], list[Any]] = [], []
    for leaf in leaves_of(group, ""):
        if leaf.type == types.none:
            continue
        vector, stored = FLOATS if has_floats(leaf.type) else OTHERS, _stored(leaf.type)
        if stored not in cases[vector]:
            cases[vector].append(stored)
        slots[leaf.path] = Slot(vector, sizes[vector], cases[vector].index(stored))
        sizes[vector] += 1
    return Pools(slots, cases)


def _stored(type: Any) -> Any:
    """A type with the same layout. A gradient has it too, and so must be writable."""
    if isinstance(type, PooledType):
        return type.as_tuple
    if isinstance(type, types.List):
        return Vector(_stored(type.dtype))
    return type.copy(readonly=False) if isinstance(type, types.Array) else type


@lru_cache(maxsize=256)
def pooled_type(type: Any) -> Any:
    """`type` with its large groups pooled, the innermost first."""
    if not is_group(type):
        return type
    group = group_like(type, list(map(pooled_type, type.types)))
    leaf_types = flatten_type(group)[0]
    if sum(map(_cost, leaf_types)) <= _MOST_SPREAD or not all(map(_can_be_item, leaf_types)):
        return group
    vectors = list(map(_vector_type, pools_of(group).cases))
    vectors.append(Vector(types.unicode_type) if isinstance(group, TreeType) and group.is_dict else types.none)
    return PooledType(group, types.BaseTuple.from_types(vectors), _fingerprint(group))


def _cost(type: Any) -> int:
    if isinstance(type, _SCALARS):
        return _SCALAR_COST
    return _POOL_COST if isinstance(type, PooledType) else _ARRAY_COST


def _can_be_item(type: Any) -> bool:
    """Others, such as records and sets, borrow from their Python objects, and have to be released one by one."""
    is_record_list = isinstance(type, types.List) and holds(type, types.Record)
    return isinstance(type, (*_SCALARS, *_OBJECTS, PooledType)) and not is_record_list


def _vector_type(cases: list[Any]) -> Any:
    if not cases:
        return types.none
    return Vector(cases[0] if len(cases) == 1 else types.Tuple(list(map(types.Optional, cases))))


def _fingerprint(group: Any) -> int:
    slots = pools_of(group).slots
    floats = [leaf for leaf in leaves_of(group, "") if has_floats(leaf.type)]
    return digest(repr([(leaf.name, slots[leaf.path].case, getattr(leaf.type, "fingerprint", 0)) for leaf in floats]))


def require_spread(results: Iterable[Any]) -> None:
    """For results whose cotangents come in a later call, which could not fall back on spreading them."""
    if any(holds(type, PooledType) and has_floats(type) for type in results):
        problem = "this function returns or writes a tree with hundreds of leaves, and a pullback cannot take those"
        raise refusal(problem, "Return only the parts that you need, or keep the arrays in a numba.typed.List.", None)

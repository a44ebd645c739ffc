"""Converts between Python's trees and what Numba can take. This runs at each call, so common cases come first."""

import dataclasses
import operator
from functools import lru_cache
from typing import Any

import numpy as np
from numba import typeof

from .._annotations import Active, BatchDuplicated, Const, Duplicated
from .._errors import IradError
from .byte_order import require_native_order
from .nodes import make_node
from .tree_type import Tree, type_key

_SCALARS = frozenset({float, int, bool, complex, str, type(None), np.float64})
_LIST_ITEMS = (np.ndarray, float, int, complex, str, np.generic)


def to_native(value: Any) -> Any:
    """`value` itself if Numba can take it as it is. A list that it cannot take becomes a tuple."""
    kind = type(value)
    if kind in _SCALARS or (kind is np.ndarray and value.dtype.isbuiltin == 1):
        return value
    if isinstance(value, dict):
        return Tree(kind, _string_keys(tuple(value)), tuple(map(to_native, value.values())))
    if isinstance(value, list):
        members = tuple(map(to_native, value))
        return value if _is_uniform(value) else members
    if isinstance(value, tuple):
        members = tuple(map(to_native, value))
        return value if all(map(operator.is_, members, value)) else tuple_like(value, members)
    if isinstance(value, Const | Active | Duplicated | BatchDuplicated):
        raise IradError(f"{kind.__name__}(...) is for whole arguments of irad.autodiff. Pass the value itself.")
    if kind is not Tree and (names := _field_names(kind)) is not None and not hasattr(value, "_numba_type_"):
        return Tree(kind, names, tuple([to_native(getattr(value, name)) for name in names]))
    require_native_order([value])
    return value


@lru_cache(maxsize=4096)
def _string_keys(keys: tuple[Any, ...]) -> tuple[str, ...]:
    if not all(isinstance(key, str) for key in keys):
        raise IradError("the keys of a dict in a parameter tree have to be strings. Use a list or a typed Dict.")
    return keys


@lru_cache(maxsize=256)
def _field_names(kind: type) -> tuple[str, ...] | None:
    return tuple(field.name for field in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else None


def _is_uniform(items: list[Any]) -> bool:
    """Whether they are numbers, strings or arrays of one type."""
    if not (items and isinstance(items[0], _LIST_ITEMS)):
        return False
    if not all(isinstance(item, _LIST_ITEMS) for item in items):
        return False
    if type_key(items) == type_key(items[:1]) * len(items):
        return True
    ranks = {getattr(item, "ndim", 0) for item in items}
    return len(ranks) == 1 and len(set(map(typeof, items))) == 1


def from_native(value: Any, model: Any = None) -> Any:
    """Unwraps a result. Where it mirrors an argument, `model` tells which tuples were lists."""
    kind = type(value)
    if kind is np.ndarray or kind is float:
        return value
    if kind is Tree:
        fields = value.fields
        models = map(model.get, fields) if isinstance(model, dict) else [getattr(model, name, None) for name in fields]
        members = map(from_native, value.values, models)
        if value.kind is dict:
            return dict(zip(fields, members))  # noqa: B905 (a keyword would double the time of this line)
        is_like = isinstance(model, dict) and type(model) is value.kind
        return make_node(value.kind, fields, list(members), model if is_like else None)
    if not isinstance(value, tuple):
        return value
    if not (isinstance(model, (tuple, list)) and len(model) == len(value)):
        return tuple_like(value, list(map(from_native, value)))
    items = list(map(from_native, value, model))
    return items if isinstance(model, list) else tuple_like(value, items)


def tuple_like(model: tuple[Any, ...], members: Any) -> tuple[Any, ...]:
    return type(model)(*members) if hasattr(model, "_fields") else tuple(members)

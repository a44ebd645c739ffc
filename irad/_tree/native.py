"""Converts between Python's trees and what Numba can take. This runs at each call, so common cases come first."""

import dataclasses
import itertools
import operator
from functools import lru_cache
from typing import Any

import numpy as np
from numba import typeof

from .._annotations import Active, BatchDuplicated, Const, Duplicated
from .._errors import IradError
from .byte_order import UnreadableData, require_native_order
from .nodes import children_of, make_node
from .tree_type import NativeTree, type_key
from .treedef import TreeDef, flatten

_SCALARS = frozenset({float, int, bool, complex, str, type(None), np.float64})
_LEAVES = _SCALARS | {np.ndarray}
_USUAL_DTYPES = frozenset(map(np.dtype, "?ilqBfdFD"))
_LIST_ITEMS = (np.ndarray, float, int, complex, str, np.generic)


def to_native(value: Any) -> Any:
    """`value` itself if Numba can take it as it is. A list that it cannot take becomes a tuple."""
    kind: Any = type(value)
    if kind in _SCALARS or (kind is np.ndarray and value.dtype in _USUAL_DTYPES):
        return value
    if isinstance(value, dict):
        return NativeTree(kind, _string_keys(tuple(value)), tuple(map(to_native, value.values())))
    if isinstance(value, list):
        members = tuple(map(to_native, value))
        return value if _is_uniform(value) else members
    if isinstance(value, tuple):
        members = tuple(map(to_native, value))
        return value if all(map(operator.is_, members, value)) else tuple_like(value, members)
    if isinstance(value, Const | Active | Duplicated | BatchDuplicated):
        raise IradError(f"{kind.__name__}(...) is for whole arguments of irad.autodiff. Pass the value itself.")
    if kind is not NativeTree and (names := _field_names(kind)) is not None and not hasattr(value, "_numba_type_"):
        return NativeTree(kind, names, tuple([to_native(getattr(value, name)) for name in names]))
    require_native_order([value])
    _require_known_floats(value)
    return value


def _require_known_floats(value: Any) -> None:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.char in "egG":
        wanted = {"e": "float32", "g": "float64", "G": "complex128"}[value.dtype.char]
        raise UnreadableData(
            f"an argument has dtype {value.dtype}, with which Numba cannot compute on a CPU. "
            f"Convert it first: x = x.astype(np.{wanted})."
        )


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
    """Python's own form of a result. Where that mirrors an argument, `model` tells which tuples were lists."""
    kind: Any = type(value)
    if kind in _LEAVES or (model is None and kind is dict):
        return value
    if kind is dict and type(model) is dict:
        restored = value.copy()
        for key, part in model.items():
            if part is not None and key in value:
                restored[key] = from_native(value[key], part)
        return restored
    if isinstance(value, tuple):
        mirrors = isinstance(model, (tuple, list)) and len(model) == len(value)
        items = list(map(from_native, value, model) if mirrors else map(from_native, value))
        return items if mirrors and isinstance(model, list) else tuple_like(value, items)
    if kind is NativeTree:
        return from_native(make_node(value.kind, value.fields, list(map(from_native, value.values))), model)
    if type(model) is not kind or not (isinstance(value, dict) or dataclasses.is_dataclass(kind)):
        return value
    children, models = children_of(value) or {}, children_of(model) or {}
    members = [from_native(child, models.get(key)) for key, child in children.items()]
    keeps_model = isinstance(model, dict) and models.keys() == children.keys()  # a defaultdict has its factory there
    return make_node(kind, tuple(children), members, model if keeps_model else None)


def pruned_model(model: Any) -> Any:
    """Serves `from_native` as well, but holds no leaves, and has None for the parts that need no change."""

    def is_whole(node: Any) -> bool:
        return not (isinstance(node, dict | tuple | list) or dataclasses.is_dataclass(type(node)))

    def prune(node: TreeDef, children: list[Any]) -> Any:
        comes_out_right = node.kind is dict or not issubclass(node.kind or object, dict | list)
        return None if comes_out_right and all(child is None for child in children) else node.make_root(children)

    return flatten(model, is_whole)[1].fold(itertools.repeat(None), prune)


def tuple_like(model: tuple[Any, ...], members: Any) -> tuple[Any, ...]:
    return type(model)(*members) if hasattr(model, "_fields") else tuple(members)

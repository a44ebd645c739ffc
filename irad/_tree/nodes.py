"""The kinds of Python object that are inner nodes of a tree: how each is taken apart, and made again."""

import copy
import dataclasses
from collections import UserDict, deque
from collections.abc import MutableMapping, MutableSequence, Sequence
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np
from numba import njit
from numba.core import types
from numba.experimental.structref import StructRefProxy
from numba.typed import Dict, List

from .._compat.struct_fields import read_field, write_field

SEQUENCES = (tuple, list, List, deque)
MAPPINGS = (dict, Dict, UserDict, MappingProxyType)
_COMMON_LEAVES = frozenset({np.ndarray, float, int, np.float64, str, type(None)})


def cloned(value: Any) -> Any:
    """For compiled code only, where `clone` implements it."""
    raise NotImplementedError


@njit
def deep_copy(value: Any) -> Any:
    """Of one of Numba's own objects."""
    return cloned(value)


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def children_of(node: Any) -> dict[Any, Any] | None:
    """By key, position or field name. None for a leaf."""
    kind = type(node)
    if kind in _COMMON_LEAVES:
        return None
    if isinstance(node, MAPPINGS):
        return dict(node)
    if is_named_tuple(kind):
        return dict(zip(node._fields, node, strict=True))
    if isinstance(node, SEQUENCES):
        return dict(enumerate(node))
    if isinstance(node, SimpleNamespace):
        return dict(vars(node))
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    if isinstance(instance := getattr(node, "_numba_type_", None), types.ClassInstanceType):
        return {name: getattr(node, name) for name in instance.struct}
    if isinstance(node, StructRefProxy):
        return {name: read_field(node, name) for name in node._numba_type_.field_dict}
    return None


def children_like(keys: Sequence[Any], node: Any) -> list[Any]:
    """The children of `node` under the keys of another. A tuple or a list is matched by position."""
    if isinstance(node, tuple | list) and len(node) == len(keys):
        return list(node)
    children = children_of(node) or {}
    if children.keys() != set(keys):
        raise ValueError(f"the trees differ in structure: one has {list(keys)} where another has {list(children)}")
    return [children[key] for key in keys]


def needs_model(node: Any, keys: Sequence[Any]) -> bool:
    """Whether a node has more to it than its class and its children, as a `defaultdict` has its factory."""
    if type(node) is dict or isinstance(node, tuple | list):
        return False
    return not dataclasses.is_dataclass(node) or getattr(node, "__dict__", {}).keys() != set(keys)


def make_node(kind: type, keys: Sequence[Any], children: Sequence[Any], model: Any = None) -> Any:
    """Bypasses `__init__`, whose checks a gradient has no reason to pass."""
    if kind is dict:
        return dict(zip(keys, children))  # noqa: B905 (this runs at each call, and a keyword would double its time)
    if issubclass(kind, tuple):
        return kind(*children) if hasattr(kind, "_fields") else tuple(children)
    if issubclass(kind, list):
        return list(children)
    if kind is MappingProxyType:
        return kind(dict(zip(keys, children, strict=True)))
    if issubclass(kind, List):
        return List(children) if children else model.copy()
    if issubclass(kind, deque):
        return deque(children, model.maxlen)
    is_native = isinstance(getattr(model, "_numba_type_", None), types.ClassInstanceType | types.StructRef)
    node = deep_copy(model) if is_native else _blank(kind, model)
    for key, child in zip(keys, children, strict=True):
        if child is not None or not is_native:  # a typed field cannot hold None
            set_child(node, key, child)
    return node


def _blank(kind: type, model: Any) -> Any:
    if model is None:
        return kind() if issubclass(kind, dict) else object.__new__(kind)
    if isinstance(model, Dict):
        return Dict() if model else model.copy()
    return copy.copy(model)


def set_child(node: Any, key: Any, child: Any) -> None:
    """In place, even if the node is a frozen dataclass."""
    if isinstance(node, MutableMapping | MutableSequence):
        node[key] = child
    elif isinstance(node, StructRefProxy):
        write_field(node, key, child)
    else:
        object.__setattr__(node, key, child)


def step_to(kind: type, key: Any) -> str:
    """How Python spells the access to a child."""
    is_subscript = issubclass(kind, (*MAPPINGS, *SEQUENCES)) and not is_named_tuple(kind)
    return f"[{key!r}]" if is_subscript else f".{key}"

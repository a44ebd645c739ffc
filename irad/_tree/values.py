"""Parameter trees: floats and arrays, nested in tuples, lists, dicts, dataclasses and Numba's objects."""

import copy
import dataclasses
from collections import UserDict, deque
from collections.abc import Callable, MutableMapping, MutableSequence, Sequence
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np
from numba.core import types
from numba.experimental.structref import StructRefProxy
from numba.typed import Dict, List, Set

from .._compat.struct_fields import read_field, write_field
from .._errors import refusal
from .clone import deep_copy
from .foreign_arrays import detached, has_float_dtype, is_foreign_array, like, on_host
from .opaque import contents_of

Rebuild = Callable[[Sequence[Any]], Any]


def branches(tree: Any) -> tuple[dict[Any, Any], Rebuild] | None:
    """The children of an inner node by key, and how to make such a node from others. None for a leaf."""
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return dict(zip(tree._fields, tree, strict=True)), lambda children: type(tree)(*children)
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree)), tuple if isinstance(tree, tuple) else list
    if isinstance(tree, List):
        return dict(enumerate(tree)), lambda children: _typed_list(tree, children)
    if isinstance(tree, deque):
        return dict(enumerate(tree)), lambda children: deque(children, tree.maxlen)
    if isinstance(tree, dict | Dict | UserDict):
        return dict(tree), lambda children: _dictionary(tree, children)
    if isinstance(tree, MappingProxyType):
        return dict(tree), lambda children: MappingProxyType(dict(zip(tree, children, strict=True)))
    if isinstance(tree, SimpleNamespace):
        return dict(vars(tree)), lambda children: _with_fields(tree, list(vars(tree)), children)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        names = [field.name for field in dataclasses.fields(tree)]
        return {name: getattr(tree, name) for name in names}, lambda children: _with_fields(tree, names, children)
    if isinstance(instance := getattr(tree, "_numba_type_", None), types.ClassInstanceType):
        names = list(instance.struct)
        return {name: getattr(tree, name) for name in names}, lambda children: _instance(tree, names, children)
    if isinstance(tree, StructRefProxy):
        names = list(tree._numba_type_.field_dict)
        return {name: read_field(tree, name) for name in names}, lambda children: _instance(tree, names, children)
    return None


def set_child(node: Any, key: Any, child: Any) -> None:
    """In place, even if the node is a frozen dataclass."""
    if isinstance(node, MutableMapping | MutableSequence):
        node[key] = child
    elif isinstance(node, StructRefProxy):
        write_field(node, key, child)
    else:
        object.__setattr__(node, key, child)


def _typed_list(model: Any, items: Sequence[Any]) -> Any:
    return List(items) if items else model.copy()


def _dictionary(model: Any, values: Sequence[Any]) -> Any:
    result = Dict() if isinstance(model, Dict) and values else copy.copy(model) if values else model.copy()
    for key, value in zip(model, values, strict=True):
        result[key] = value
    return result


def _with_fields(model: Any, names: list[str], values: Sequence[Any]) -> Any:
    """Bypasses `__init__`, whose checks a gradient has no reason to pass."""
    result = copy.copy(model)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(result, name, value)
    return result


def _instance(model: Any, names: list[str], values: Sequence[Any]) -> Any:
    result = deep_copy(model)
    for name, value in zip(names, values, strict=True):
        if value is not None:
            set_child(result, name, value)
    return result


def _dtype_has_floats(dtype: Any) -> bool:
    if dtype.names:
        return any(_dtype_has_floats(dtype[name].base) for name in dtype.names)
    return bool(dtype.kind in "fc")


def is_float_leaf(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return _dtype_has_floats(value.dtype) or is_foreign_array(value)
    return isinstance(value, float | complex) or (is_foreign_array(value) and has_float_dtype(value))


def all_leaves(tree: Any) -> list[Any]:
    node = branches(tree)
    return [tree] if node is None else [leaf for child in node[0].values() for leaf in all_leaves(child)]


def float_leaves(tree: Any) -> list[Any]:
    return list(filter(is_float_leaf, all_leaves(tree)))


def refuse_hidden(tree: Any, is_wanted: Callable[[Any], bool] = is_float_leaf) -> None:
    """Refuses a tree in which an object of an unknown kind holds what would otherwise be skipped."""
    for leaf in all_leaves(tree):
        if not is_float_leaf(leaf) and any(map(is_wanted, contents_of(leaf, branches))):
            raise refusal(
                f"this tree has floats inside an object of type {type(leaf).__name__}, which irad cannot take apart",
                "Keep them in a dict, list, tuple or dataclass, or leave that object out of the tree.",
                None,
            )


def tree_map(fn: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `fn` to each float leaf of `tree`, with the matching leaves of `others`. Other parts stay as they are."""
    refuse_hidden(tree)
    return _mapped(fn, tree, *others)


def _mapped(fn: Callable[..., Any], tree: Any, *others: Any) -> Any:
    if (node := branches(tree)) is None:
        return fn(tree, *others) if is_float_leaf(tree) else tree
    if not float_leaves(tree):
        return tree
    children, rebuild = node
    matching = [children_like(children, other) for other in others]
    return rebuild([_mapped(fn, child, *rest) for child, *rest in zip(children.values(), *matching, strict=True)])


def summed(tree: Any, other: Any) -> Any:
    def add(left: Any, right: Any) -> Any:
        if not getattr(getattr(left, "dtype", None), "names", None):
            return left + right
        total = left.copy()
        for part, amount in zip(real_parts(total), real_parts(right), strict=True):
            part += amount
        return total

    return tree_map(add, tree, other)


def copy_tree(tree: Any, seen: dict[int, Any] | None = None) -> Any:
    """A copy that shares no array, container or random generator with `tree`.

    With `seen`, what occurs twice is copied once, so that two uses of one generator still draw different numbers.
    """
    if isinstance(tree, StructRefProxy):
        return deep_copy(tree)
    if node := branches(tree):
        return node[1]([copy_tree(child, seen) for child in node[0].values()])
    if isinstance(tree, Set):  # the original is held, so that no other object takes its id
        return tree.copy() if seen is None else seen.setdefault(id(tree), (tree.copy(), tree))[0]
    if is_float_leaf(tree) and is_foreign_array(tree):
        return detached(tree)
    return copy.deepcopy(tree, seen) if isinstance(tree, np.ndarray | np.void | np.random.Generator | set) else tree


def children_like(model: dict[Any, Any], tree: Any) -> list[Any]:
    """The children of `tree`, in the order of those of another node."""
    children = (branches(tree) or ({}, None))[0]
    if isinstance(tree, tuple | list) and len(tree) == len(model):
        return list(tree)
    if children.keys() != model.keys():
        raise ValueError(f"the trees differ in structure: one has {list(model)} where another has {list(children)}")
    return [children[key] for key in model]


def in_order_of(model: Any, tree: Any) -> Any:
    """`tree` as plain containers, with the keys of its dicts in the order that they have in `model`.

    What does not match the model is left as it is, for the caller to report.
    """
    node, own = branches(model), branches(tree)
    if node is None or own is None or len(node[0]) != len(own[0]):
        return tree
    if isinstance(tree, tuple | list | List | deque):
        return tuple(map(in_order_of, node[0].values(), tree))
    if node[0].keys() != own[0].keys():
        return tree
    return {key: in_order_of(child, own[0][key]) for key, child in node[0].items()}


def zeros_like(tree: Any) -> Any:
    """Zeros in the structure of `tree`, with None for the parts that hold no floats, where their container allows."""
    if (node := branches(tree)) is None:
        return _zero_leaf(tree) if is_float_leaf(tree) else None
    if not float_leaves(tree) and len(node[0]):
        return None
    return node[1]([zeros_like(child) for child in node[0].values()])


def _zero_leaf(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return np.zeros_like(leaf, order="K")
    if isinstance(leaf, np.generic):
        return np.zeros((), leaf.dtype)[()]
    return like(leaf, np.zeros(leaf.shape, np.float32)) if is_foreign_array(leaf) else type(leaf)()


def real_parts(leaf: Any) -> list[Any]:
    """Views of the real numbers in an array: its float fields, and the two halves of complex entries."""
    if leaf.dtype.names:
        return [part for name in leaf.dtype.names for part in real_parts(leaf[name])]
    return [leaf.real, leaf.imag] if leaf.dtype.kind == "c" else [leaf] if leaf.dtype.kind == "f" else []


def ravel(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """All floats of `tree` as one real vector, and a function that turns such a vector into a tree like it."""
    refuse_hidden(tree)
    parts = [part.ravel() for leaf in float_leaves(tree) for part in real_parts(on_host(leaf))]
    vector = np.concatenate(parts) if parts else np.empty(0)

    def unravel(numbers: Any) -> Any:
        numbers, start = np.asarray(numbers), 0
        if numbers.shape != vector.shape:
            raise ValueError(f"expected a vector of shape {vector.shape}, not {numbers.shape}")

        def fill(leaf: Any) -> Any:
            nonlocal start
            filled = np.array(on_host(leaf), order="K")
            for part in real_parts(filled):
                part[...] = numbers[start : start + part.size].reshape(part.shape)
                start += part.size
            if is_foreign_array(leaf):
                return like(leaf, filled)
            if isinstance(leaf, np.ndarray):
                return filled
            return filled[()] if isinstance(leaf, np.generic) else filled.item()

        return _mapped(fill, tree)

    return vector, unravel

"""Functions of parameter trees: floats and arrays, nested in tuples, lists, dicts, dataclasses and Numba's objects."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.experimental.structref import StructRefProxy

from .._compat.versions import TypedSet
from .._errors import refusal
from .device_arrays import is_numba_array
from .float_arrays import is_float_leaf as is_float_leaf
from .float_arrays import real_parts
from .foreign_arrays import detached, is_foreign_array, like, on_host, zeros_of
from .nodes import SEQUENCES, children_of, deep_copy
from .opaque import contents_of
from .treedef import flatten, flatten_floats


def float_leaves(tree: Any) -> list[Any]:
    return list(filter(is_float_leaf, flatten(tree)[0]))


def refuse_hidden(tree: Any, is_wanted: Callable[[Any], bool] = is_float_leaf) -> None:
    """Refuses a tree in which an object of an unknown kind holds what would otherwise be skipped."""
    for leaf in flatten(tree)[0]:
        if not is_float_leaf(leaf) and any(map(is_wanted, contents_of(leaf))):
            raise refusal(
                f"this tree has floats inside an object of type {type(leaf).__name__}, which irad cannot take apart",
                "Keep them in a dict, list, tuple or dataclass, or leave that object out of the tree.",
                None,
            )


def tree_map(fn: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `fn` to each float leaf of `tree`, with the matching leaves of `others`. Other parts stay as they are."""
    refuse_hidden(tree)
    leaves, treedef = flatten_floats(tree)
    rows = zip(leaves, *map(treedef.flatten_up_to, others), strict=True)
    return treedef.unflatten([fn(leaf, *rest) if is_float_leaf(leaf) else leaf for leaf, *rest in rows])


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
    leaves, treedef = flatten(tree, lambda node: isinstance(node, StructRefProxy))
    return treedef.unflatten([_copy_leaf(leaf, seen) for leaf in leaves])


def _copy_leaf(leaf: Any, seen: dict[int, Any] | None) -> Any:
    if isinstance(leaf, StructRefProxy):
        return deep_copy(leaf)
    if isinstance(leaf, TypedSet):  # the original is held, so that no other object takes its id
        return leaf.copy() if seen is None else seen.setdefault(id(leaf), (leaf.copy(), leaf))[0]
    if is_numba_array(leaf) or (is_float_leaf(leaf) and is_foreign_array(leaf)):
        return detached(leaf)
    return copy.deepcopy(leaf, seen) if isinstance(leaf, np.ndarray | np.void | np.random.Generator | set) else leaf


def in_order_of(model: Any, tree: Any) -> Any:
    """`tree` as plain containers, with the keys of its dicts in the order that they have in `model`.

    What does not match the model is left as it is, for the caller to report.
    """
    wanted, own = children_of(model), children_of(tree)
    if wanted is None or own is None or len(wanted) != len(own):
        return tree
    if isinstance(tree, SEQUENCES):
        return tuple(map(in_order_of, wanted.values(), tree))
    if wanted.keys() != own.keys():
        return tree
    return {key: in_order_of(child, own[key]) for key, child in wanted.items()}


def zeros_like(tree: Any) -> Any:
    """Zeros in the structure of `tree`, with None for the parts that hold no floats, where their container allows."""
    leaves, treedef = flatten_floats(tree)
    return treedef.unflatten(list(map(_zero_leaf, leaves)))


def _zero_leaf(leaf: Any) -> Any:
    if not is_float_leaf(leaf):
        return copy_tree(leaf) if children_of(leaf) == {} else None  # an empty container may be one of floats
    if isinstance(leaf, np.ndarray):
        return np.zeros_like(leaf, order="K")
    if isinstance(leaf, np.generic):
        return np.zeros((), leaf.dtype)[()]
    return zeros_of(leaf) if is_foreign_array(leaf) else type(leaf)()


def ravel(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """All floats of `tree` as one real vector, and a function that turns such a vector into a tree like it."""
    refuse_hidden(tree)
    leaves, treedef = flatten_floats(tree)
    parts = [part.ravel() for leaf in filter(is_float_leaf, leaves) for part in real_parts(on_host(leaf))]
    vector = np.concatenate(parts) if parts else np.empty(0)

    def unravel(numbers: Any) -> Any:
        numbers = np.asarray(numbers)
        if numbers.shape != vector.shape:
            raise ValueError(f"expected a vector of shape {vector.shape}, not {numbers.shape}")
        start = 0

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

        return treedef.unflatten([fill(leaf) if is_float_leaf(leaf) else leaf for leaf in leaves])

    return vector, unravel

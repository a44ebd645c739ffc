"""The one description of a tree's layout. Its leaves count depth first, and each node's children in their own order.

`flatten` describes a Python value, and `leaves.flatten_type` a Numba type.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .float_arrays import is_float_leaf
from .nodes import children_like, children_of, make_node, needs_model, step_to

Path = tuple[int, ...]
"""The positions of the children that lead to a part of a tree."""


@dataclass(frozen=True)
class TreeDef:
    kind: type | None = None
    """The class of the root, or None if that is a leaf."""
    keys: tuple[Any, ...] = ()
    children: tuple["TreeDef", ...] = ()
    model: Any = field(default=None, compare=False, repr=False)
    """The original root, where its class and its children do not suffice to make another."""

    @property
    def is_leaf(self) -> bool:
        return self.kind is None

    @cached_property
    def leaf_count(self) -> int:
        return 1 if self.is_leaf else sum(child.leaf_count for child in self.children)

    def paths(self) -> list[Path]:
        if self.is_leaf:
            return [()]
        return [(position, *path) for position, child in enumerate(self.children) for path in child.paths()]

    def names(self, root: str) -> list[str]:
        """The leaves as a user would write them, such as `p['layers'][0].w`."""
        if self.kind is None:
            return [root]
        pairs = zip(self.keys, self.children, strict=True)
        return [name for key, child in pairs for name in child.names(root + step_to(self.kind, key))]

    def fold(self, leaves: Iterable[Any], combine: Callable[["TreeDef", list[Any]], Any]) -> Any:
        """Works from the leaves up: `combine` takes an inner node, and what its children have become."""
        return self._fold(iter(leaves), combine)

    def _fold(self, leaves: Iterator[Any], combine: Callable[["TreeDef", list[Any]], Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        return combine(self, [child._fold(leaves, combine) for child in self.children])

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        return self.fold(leaves, TreeDef.make_root)

    def make_root(self, children: list[Any]) -> Any:
        assert self.kind is not None
        return make_node(self.kind, self.keys, children, self.model)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The parts of another tree that stand where this one has leaves. Raises `ValueError` if it has none there."""
        if self.is_leaf:
            return [tree]
        pairs = zip(self.children, children_like(self.keys, tree), strict=True)
        return [part for child, subtree in pairs for part in child.flatten_up_to(subtree)]


LEAF = TreeDef()


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], TreeDef]:
    """All leaves, whether floats or not. `is_leaf` picks nodes that are to stay whole."""
    leaves: list[Any] = []
    return leaves, _describe(tree, is_leaf, leaves)


def _describe(node: Any, is_leaf: Callable[[Any], bool] | None, leaves: list[Any]) -> TreeDef:
    """A closure that called itself would be a cycle, and keep the leaves alive until the next collection."""
    if (is_leaf and is_leaf(node)) or (children := children_of(node)) is None:
        leaves.append(node)
        return LEAF
    keys = tuple(children)
    members = tuple([_describe(child, is_leaf, leaves) for child in children.values()])
    return TreeDef(type(node), keys, members, _model(node, keys))


def flatten_floats(tree: Any) -> tuple[list[Any], TreeDef]:
    """As `flatten`, but a subtree without floats is one leaf."""
    if (children := children_of(tree)) is None:
        return [tree], LEAF
    flattened = list(map(flatten_floats, children.values()))
    leaves = [leaf for part, _ in flattened for leaf in part]
    if not any(map(is_float_leaf, leaves)):
        return [tree], LEAF
    keys = tuple(children)
    return leaves, TreeDef(type(tree), keys, tuple(treedef for _, treedef in flattened), _model(tree, keys))


def _model(node: Any, keys: tuple[Any, ...]) -> Any:
    return node if needs_model(node, keys) else None

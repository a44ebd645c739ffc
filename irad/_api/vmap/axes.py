"""`in_axes` and `out_axes`: trees that give an axis, or None, to whole subtrees of the arguments and the result."""

import operator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

from numba.core import types

from ..._tree.emitted.mapping import INSTANCES, LISTS, field_names, is_node
from ..._tree.leaves import Path, is_group, parts_of
from ..._tree.nodes import children_of
from ..._tree.tree_type import TreeType
from .errors import BatchError

SINGLETONS = types.NoneType | types.Omitted | types.Dispatcher | types.Function | types.NumberClass | types.DType
"""Types that have one value."""


@dataclass(frozen=True)
class AxesNode:
    names: tuple[str, ...] | None
    """None if the children go by position."""
    children: tuple["Axes", ...]


Axes: TypeAlias = int | AxesNode | None


def parse_axes(given: Any, option: str) -> Axes:
    if given is None or isinstance(given, AxesNode):
        return given
    if isinstance(given, Integral) and not isinstance(given, bool):
        return operator.index(given)
    if (children := children_of(given)) is None:
        raise TypeError(f"{option} holds {given!r}. It takes integers and None, alone or in tuples, lists and dicts.")
    names = None if isinstance(given, tuple | list) else tuple(children)
    return AxesNode(names, tuple(parse_axes(child, option) for child in children.values()))


@dataclass(frozen=True)
class BatchedLeaf:
    name: str
    type: Any
    axis: int


class Batched:
    """The leaves of a tree that have an axis, by path."""

    def __init__(self, option: str) -> None:
        self.option = option
        self.leaves: dict[Path, BatchedLeaf] = {}
        self._paths: set[Path] = set()

    def __contains__(self, path: Path) -> bool:
        """Whether the part at `path` is such a leaf, or holds one."""
        return path in self._paths

    def add(self, axes: Axes, type: Any, name: str, path: Path = ()) -> None:
        if axes is None or _holds_no_data(type):
            return
        if not is_node(type) and isinstance(axes, int):
            self.leaves[path] = BatchedLeaf(name, type, axes)
            self._paths.update(path[:length] for length in range(len(path) + 1))
            return
        if isinstance(type, types.Optional):
            raise BatchError(
                f"{self.option} gives an axis to `{name}`, which may be None. Make it a number or an array."
            )
        parts = zip(self._children(axes, type, name), parts_of(type), _names_of_parts(type, name), strict=True)
        for step, part in enumerate(parts):
            self.add(*part, (*path, step))

    def _children(self, axes: int | AxesNode, type: Any, name: str) -> tuple[Axes, ...]:
        count = len(parts_of(type))
        if isinstance(axes, int):
            return (axes,) * count
        if isinstance(type, LISTS | types.DictType):
            if len(set(axes.children)) == 1:
                return axes.children[:1]
            problem = f"{self.option} gives different axes to the items of `{name}`, which have to keep one type"
            raise BatchError(f"{problem}. Make it a tuple, or a Python dict.")
        if is_node(type) and axes.names is None and len(axes.children) == count:
            return axes.children
        if is_node(type) and axes.names is not None and set(axes.names) == set(field_names(type)):
            by_name = dict(zip(axes.names, axes.children, strict=True))
            return tuple(by_name[field] for field in field_names(type))
        given = f"{len(axes.children)} entries" if axes.names is None else f"the keys {list(axes.names)}"
        found = f"has the keys {list(field_names(type))}" if field_names(type) else f"has {count} parts"
        problem = f"{self.option} has {given} for `{name}`, which {found if is_node(type) else f'is one {type}'}"
        raise BatchError(f"{problem}. Give it one axis or None, or a tree of them with its structure.")


def _holds_no_data(type: Any) -> bool:
    return isinstance(type, SINGLETONS | types.UnicodeType | types.NumPyRandomGeneratorType)


def _names_of_parts(type: Any, name: str) -> list[str]:
    if not (is_group(type) or isinstance(type, INSTANCES)):
        return [f"{name}[...]"]
    if isinstance(type, TreeType) and type.is_dict:
        return [f"{name}[{key!r}]" for key in type.fields]
    return [f"{name}.{field}" for field in field_names(type)] or [f"{name}[{n}]" for n in range(len(type.types))]

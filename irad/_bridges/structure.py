"""Arguments as a flat list of leaves and a hashable structure, and the compiled code that puts them together again."""

import dataclasses
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.core.extending import intrinsic
from numba.core.imputils import impl_ret_borrowed

from .._functions.tree_dispatch import from_native
from .._tree.leaves import is_group, leaves_of, member_of, pack
from .._tree.tree_type import Tree, TreeType
from .source import listed

NUMBERS = (float, int, complex, np.ndarray, np.generic, numbers.Number)


class Group(NamedTuple):
    kind: type
    fields: tuple[str, ...] | None
    members: tuple[Any, ...]


class Constant(NamedTuple):
    """Such as None, a string or a jitted function, which is compiled in."""

    value: Any


def flatten(value: Any, leaves: list[Any], leaf_kinds: tuple[type, ...]) -> Group | Constant | None:
    """Appends the leaves, and returns the structure, in which each is None."""
    if isinstance(value, leaf_kinds):
        leaves.append(value)
        return None
    kind, fields = type(value), None
    if isinstance(value, dict):
        fields, value = tuple(value), value.values()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = tuple(field.name for field in dataclasses.fields(value))
        value = [getattr(value, name) for name in fields]
    elif not isinstance(value, tuple | list):
        return Constant(value)
    return Group(kind, fields, tuple(flatten(member, leaves, leaf_kinds) for member in value))


def count_leaves(structure: Any) -> int:
    return sum(map(count_leaves, structure.members)) if isinstance(structure, Group) else int(structure is None)


def expression(structure: Any, leaves: Iterator[str], names: dict[str, Any]) -> str:
    """Source that builds the value from its leaves. What else it needs is added to `names`."""

    def named(value: Any) -> str:
        names[name := f"constant{len(names)}"] = value
        return name

    if structure is None:
        return next(leaves)
    if isinstance(structure, Constant):
        return named(structure.value)
    members = listed([expression(member, leaves, names) for member in structure.members])
    if structure.fields is not None:
        return f"{named(_tree_maker(structure.kind, structure.fields))}({members})"
    return named(structure.kind) + members if hasattr(structure.kind, "_fields") else members


def _tree_maker(kind: type, fields: tuple[str, ...]) -> Any:
    if not all(isinstance(field, str) for field in fields):
        raise TypeError("the keys of a dict in a parameter tree have to be strings")

    def typer(typing_context: Any, members: Any) -> Any:
        tree = TreeType(kind, fields, [types.unliteral(member) for member in members])

        def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
            return impl_ret_borrowed(context, builder, tree, args[0])

        return tree(tree.as_tuple), emit

    return intrinsic(typer)


def present_leaves(type: Any) -> list[Any]:
    return [leaf for leaf in leaves_of(type, "the result") if leaf.type != types.none]


@intrinsic
def flattened(typing_context: Any, whole: Any) -> Any:
    """The `present_leaves` of a value, as one tuple."""
    leaves = present_leaves(whole)

    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        members = [member_of(builder, (whole, args[0]), leaf.path) for leaf in leaves]
        return impl_ret_borrowed(context, builder, *pack(context, builder, members))

    return types.BaseTuple.from_types([leaf.type for leaf in leaves])(whole), emit


def rebuilder(type: Any) -> Callable[[Iterator[Any]], Any]:
    """What makes a Python value with the structure of `type` from its `present_leaves`."""
    if not is_group(type):
        return (lambda leaves: None) if type == types.none else next
    parts = [rebuilder(member) for member in type.types]
    if isinstance(type, TreeType):
        return lambda leaves: from_native(Tree(type.kind, type.fields, tuple(part(leaves) for part in parts)))
    make = type.instance_class._make if isinstance(type, types.BaseNamedTuple) else tuple
    return lambda leaves: make([part(leaves) for part in parts])

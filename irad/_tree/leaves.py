"""Numba types as trees. Their inner nodes are groups: tuples, and Python's dicts and dataclasses.

A container is a leaf here, since only a call shows how much it holds. `walk` goes into those.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from numba.core import types
from numba.core.datamodel import default_manager

from .pooled.type import PooledType
from .tree_type import TreeType
from .treedef import LEAF, TreeDef
from .treedef import Path as Path

Typed = tuple[Any, Any]
"""A Numba type, and an LLVM value of it."""

CONTAINERS = (types.List, types.ListType, types.DictType, types.ClassInstanceType, types.StructRef)


@dataclass(frozen=True)
class Leaf:
    path: Path
    type: Any
    name: str

    @property
    def is_array(self) -> bool:
        return isinstance(self.type, types.Array)

    @property
    def is_number(self) -> bool:
        return isinstance(self.type, types.Float | types.Complex)


def is_group(type: Any) -> bool:
    return isinstance(type, types.BaseTuple | TreeType)


def parts_of(type: Any) -> list[Any]:
    """The types of what a value holds."""
    if is_group(type):
        return list(type.types)
    if isinstance(type, PooledType):
        return [type.as_tuple]
    if isinstance(type, types.Record):
        return [field.type for field in type.fields.values()]
    if isinstance(type, types.Array | types.List | types.ListType):
        return [type.dtype]
    if isinstance(type, types.DictType):
        return [type.value_type]
    if isinstance(type, types.ClassInstanceType | types.StructRef):
        return list((type.struct if isinstance(type, types.ClassInstanceType) else type.field_dict).values())
    return [type.type] if isinstance(type, types.Optional) else []


def holds(type: Any, kinds: Any) -> bool:
    return isinstance(type, kinds) or any(holds(part, kinds) for part in parts_of(type))


def has_floats(type: Any) -> bool:
    return holds(type, types.Float | types.Complex)


def has_memory(type: Any) -> bool:
    return holds(type, (types.Array, types.Record, types.DeferredType, *CONTAINERS))


def keeps_its_shape(type: Any) -> bool:
    """Whether no call can change how many floats a value holds."""
    return not holds(type, (types.Optional, *CONTAINERS))


def skeleton(type: Any) -> object:
    """What two types have in common if their floats lie in the same order."""
    if isinstance(type, types.Number):
        return isinstance(type, types.Complex)
    parts = [skeleton(part) for part in parts_of(type) if has_floats(part)]
    keys = type.fingerprint if isinstance(type, PooledType) else isinstance(type, types.DictType)
    return getattr(type, "ndim", None), keys, parts


def unreachable_floats(type: Any) -> list[Any]:
    """The types within this one that may hold floats, but whose parts `parts_of` does not know."""
    if parts := parts_of(type):
        return [found for part in parts for found in unreachable_floats(part)]
    if isinstance(type, types.DeferredType):
        return [type]
    if isinstance(type, types.Number | types.Callable):
        return []
    members = [type.dtype] if isinstance(type, types.Set | types.Buffer) else default_manager[type].traverse_types()
    return [type] if any(map(has_floats, members)) else []


def flatten_type(type: Any) -> tuple[list[Any], TreeDef]:
    """The types of the leaves, and the layout."""
    if not is_group(type):
        return [type], LEAF
    members = list(map(flatten_type, type.types))
    kind = type.kind if isinstance(type, TreeType) else getattr(type, "instance_class", tuple)
    keys = tuple(getattr(type, "fields", range(len(members))))
    return [leaf for leaves, _ in members for leaf in leaves], TreeDef(kind, keys, tuple(each for _, each in members))


def type_of(treedef: TreeDef, leaf_types: Iterable[Any]) -> Any:
    """The inverse of `flatten_type`. Lists become tuples."""
    return treedef.fold(leaf_types, _group_type)


def _group_type(node: TreeDef, members: list[Any]) -> Any:
    assert node.kind is not None
    if issubclass(node.kind, tuple | list):
        return types.BaseTuple.from_types(members, node.kind if hasattr(node.kind, "_fields") else None)
    return TreeType(node.kind, node.keys, members)


def leaves_of(type: Any, name: str, path: Path = ()) -> list[Leaf]:
    leaf_types, treedef = flatten_type(type)
    rows = zip(treedef.paths(), leaf_types, treedef.names(name), strict=True)
    return [Leaf((*path, *own_path), leaf_type, own_name) for own_path, leaf_type, own_name in rows]


def group_like(model: Any, members: list[Any]) -> Any:
    if isinstance(model, TreeType):
        return TreeType(model.kind, model.fields, members)
    return types.BaseTuple.from_types(members, getattr(model, "instance_class", None))


def gradient_type(type: Any) -> Any:
    """The same structure, shape and dtype, with None for the parts of groups that hold no floats."""
    if not has_floats(type):
        return types.none
    if is_group(type):
        return group_like(type, [gradient_type(member) for member in type.types])
    if isinstance(type, PooledType):
        return type.as_gradient()
    if isinstance(type, types.Array):
        return types.Array(type.dtype, type.ndim, "F" if type.layout == "F" else "C")
    return type.copy(reflected=False) if isinstance(type, types.List) else type


def extract(builder: Any, value: Any, path: Path) -> Any:
    return builder.extract_value(value, list(path)) if path else value


def insert(builder: Any, value: Any, part: Any, path: Path) -> Any:
    return builder.insert_value(value, part, list(path)) if path else part


def member_of(builder: Any, whole: Typed, path: Path) -> Typed:
    type = whole[0]
    for index in path:
        type = type[index]
    return type, extract(builder, whole[1], path)


def pack(context: Any, builder: Any, members: Sequence[Typed], model: Any = None) -> Typed:
    type = group_like(model, [type for type, _ in members])
    return type, context.make_tuple(builder, type, [value for _, value in members])


def with_default(context: Any, builder: Any, arg: Typed) -> Typed:
    """An argument, or the default that stands in for it."""
    if not isinstance(arg[0], types.Omitted):
        return arg
    type = context.typing_context.resolve_value_type(arg[0].value)
    return type, context.get_constant_generic(builder, type, arg[0].value)


def assemble(context: Any, builder: Any, type: Any, leaf: Callable[[Path], Any], path: Path = ()) -> Any:
    """A value of `type`, from its leaves."""
    if is_group(type):
        members = [assemble(context, builder, member, leaf, (*path, index)) for index, member in enumerate(type.types)]
        return context.make_tuple(builder, type, members)
    return context.get_dummy_value() if type == types.none else leaf(path)


def map_leaves(context: Any, builder: Any, whole: Typed, change: Callable[[Typed], Typed]) -> Typed:
    type, value = whole
    if not is_group(type):
        return change(whole)
    members = [(member, builder.extract_value(value, index)) for index, member in enumerate(type.types)]
    return pack(context, builder, [map_leaves(context, builder, member, change) for member in members], type)

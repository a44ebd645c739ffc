"""`tree_map` for compiled code, where the new leaves may have other types than the old.

Groups and typed dicts keep their kind. A list of either kind becomes a reflected one, and an instance of a jitclass or
a StructRef becomes a dict, since its fields have fixed types. All items of a container have one path.
"""

from collections.abc import Callable, Iterator
from typing import Any

from numba.core import cgutils, types
from numba.core.typing import signature
from numba.cpython.listobj import ListInstance
from numba.typed import Dict

from ..._compat.values import item_address
from ..._emit import markers
from ..leaves import Path, Typed, group_like, is_group, parts_of
from ..tree_type import TreeType
from .containers import DictEntries, ListItems
from .walk import fields_address

LISTS = types.List | types.ListType
INSTANCES = types.ClassInstanceType | types.StructRef


def is_node(type: Any) -> bool:
    return is_group(type) or isinstance(type, LISTS | INSTANCES | types.DictType | types.Optional)


def field_names(type: Any) -> tuple[str, ...]:
    """Those of a node whose parts have names."""
    if isinstance(type, INSTANCES):
        return tuple(type.struct if isinstance(type, types.ClassInstanceType) else type.field_dict)
    return tuple(getattr(type, "fields", ()))


def map_type(type: Any, change: Callable[[Any, Path], Any], path: Path = ()) -> Any:
    """`change` gives the new type of a part, or None for a node whose own parts are to be changed."""
    if (changed := change(type, path)) is not None:
        return changed
    parts = [map_type(part, change, (*path, step)) for step, part in enumerate(parts_of(type))]
    if is_group(type):
        return group_like(type, parts)
    if isinstance(type, INSTANCES):
        return TreeType(dict, field_names(type), parts)
    if isinstance(type, types.DictType):
        return types.DictType(type.key_type, parts[0])
    return types.List(parts[0]) if isinstance(type, LISTS) else types.Optional(parts[0])


def map_value(
    context: Any, builder: Any, tree: Typed, target: Any, change: Callable[[Typed, Any, Path], Any], path: Path = ()
) -> Any:
    """A value of the type `target`, from `map_type`. It takes over the references that `change` returns."""
    if (changed := change(tree, target, path)) is not None:
        return changed

    def mapped(part: Typed, step: int = 0) -> Any:
        return map_value(context, builder, part, parts_of(target)[step], change, (*path, step))

    def call(function: Callable[..., Any], result: Any, *arguments: Typed) -> Any:
        sig = signature(result, *(type for type, _ in arguments))
        return context.compile_internal(builder, function, sig, [value for _, value in arguments])

    type, value = tree
    if is_group(target):
        members = [mapped(member, step) for step, member in enumerate(members_of(context, builder, tree))]
        return context.make_tuple(builder, target, members)
    if isinstance(type, types.Optional):
        given = context.make_helper(builder, type, value)
        result = cgutils.alloca_once_value(builder, context.make_optional_none(builder, target.type))
        with builder.if_then(cgutils.as_bool_bit(builder, given.valid)):
            builder.store(context.make_optional_value(builder, target.type, mapped((type.type, given.data))), result)
        return builder.load(result)
    if isinstance(type, LISTS):
        items = ListInstance.allocate(context, builder, target, length := length_of(context, builder, tree))
        items.size = length
        for index, item in items_of(context, builder, tree):
            items.inititem(index, mapped(item), incref=False)
        return items.value
    key_type, value_type = target.key_type, target.value_type
    entries = target, call(lambda: Dict.empty(key_type, value_type), target)
    for index, item in items_of(context, builder, tree):
        new = value_type, mapped(item)
        call(_set_item, types.none, entries, key_at(context, builder, tree, index), new)
        context.nrt.decref(builder, *new)
    return entries[1]


def _set_item(entries: Any, key: Any, value: Any) -> None:
    entries[key] = value


def members_of(context: Any, builder: Any, node: Typed) -> list[Typed]:
    """Of a group or an instance, borrowed."""
    type, value = node
    if is_group(type):
        return [(member, builder.extract_value(value, step)) for step, member in enumerate(type.types)]
    fields = fields_address(context, builder, type, value)
    return [
        (member, context.unpack_value(builder, member, markers.member(builder, fields, (step,))))
        for step, member in enumerate(parts_of(type))
    ]


def length_of(context: Any, builder: Any, container: Typed) -> Any:
    if isinstance(container[0], types.DictType):
        return DictEntries(context, builder, *container).length
    return _list_view(context, builder, container).size


def items_of(context: Any, builder: Any, container: Typed) -> Iterator[tuple[Any, Typed]]:
    """Emits a loop over a list or a dict, whose body gets an index and a borrowed item."""
    if isinstance(container[0], types.DictType):
        for index in DictEntries(context, builder, *container).each_live():
            yield index, item_at(context, builder, container, index)
    else:
        with cgutils.for_range(builder, length_of(context, builder, container)) as loop:
            yield loop.index, item_at(context, builder, container, loop.index)


def item_at(context: Any, builder: Any, container: Typed, index: Any) -> Typed:
    """The indices of a dict have gaps only where entries have been deleted."""
    (type,) = parts_of(container[0])
    if isinstance(container[0], types.DictType):
        address = DictEntries(context, builder, *container).value(index)
    else:
        address = item_address(_list_view(context, builder, container), index)
    return type, context.unpack_value(builder, type, address)


def key_at(context: Any, builder: Any, entries: Typed, index: Any) -> Typed:
    type = entries[0].key_type
    return type, context.unpack_value(builder, type, DictEntries(context, builder, *entries).key(index))


def _list_view(context: Any, builder: Any, items: Typed) -> Any:
    view = ListInstance if isinstance(items[0], types.List) else ListItems
    return view(context, builder, *items)

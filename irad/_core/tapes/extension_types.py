"""Copies the arrays and containers in a type of the user's own, which is otherwise passed on as it is."""

from typing import Any

from numba.core import types
from numba.core.datamodel import default_manager, models

from ..._capture.rule_calls.memory import can_change, full_clone
from ..._tree.leaves import CONTAINERS, Typed, is_group, parts_of

_POINTERS = (types.CPointer, types.RawPointer, types.MemInfoPointer)


def _members(type: Any) -> list[Any]:
    """Those of an extension type, and none of any other."""
    is_known = type.__class__.__module__.partition(".")[0] in ("numba", "irad")
    if is_known or isinstance(type, CONTAINERS) or parts_of(type):
        return []
    model = default_manager[type]
    return [model.get_type(n) for n in range(model.field_count)] if isinstance(model, models.StructModel) else []


def hides_memory(type: Any) -> bool:
    members = _members(type)
    is_direct = any(can_change(member) or isinstance(member, _POINTERS) for member in members)
    return is_direct or any(map(hides_memory, members or parts_of(type)))


def can_copy(type: Any) -> bool:
    """Not beside a pointer, which may lead into the original, nor inside a container."""
    if not hides_memory(type):
        return not isinstance(type, _POINTERS)
    members = parts_of(type) if is_group(type) else _members(type)
    return bool(members) and all(map(can_copy, members))


def deep_copy(context: Any, builder: Any, original: Typed) -> Any:
    """A new reference."""
    type, value = original
    if not (hides_memory(type) and can_copy(type)):
        return full_clone(context, builder, original)
    for index, member in enumerate(_members(type) or parts_of(type)):
        copy = deep_copy(context, builder, (member, builder.extract_value(value, index)))
        value = builder.insert_value(value, copy, index)
    return value

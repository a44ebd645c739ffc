"""Saves what a call may change in a value, and puts it back in place, so that all aliases stay as they are."""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils, types
from numba.core.typing import signature

from ..._capture.extents import state_size
from ..._compat.values import allocate_array, value_of
from ..._compat.versions import SetType
from ..._emit import markers
from ..._emit.ownership import EmittedFrame
from ..._errors import IradError
from ..._tree.emitted.arrays import contiguous_copy, contiguous_type, copy_into, fields_of
from ..._tree.emitted.mapping import INSTANCES, LISTS, item_at, items_of, map_type, map_value, members_of
from ..._tree.emitted.walk import fields_address
from ..._tree.leaves import CONTAINERS, Path, Typed, holds, is_group, pack, parts_of

BYTES = types.Array(types.uint8, 1, "C")
SETS = types.Set | SetType
GENERATORS = types.NumPyRandomGeneratorType | types.NumPyRandomBitGeneratorType
_CHANGEABLE = (types.Buffer, types.Record, SETS, GENERATORS, *CONTAINERS)
_UNKNOWN_GENERATOR = IradError(
    "a Jacobian in forward mode runs the function several times, and cannot copy the state of this random generator. "
    "Use one of NumPy's own kinds, or mode='reverse'."
)


def snapshot_type(type: Any) -> Any:
    """A container's snapshot is a pair: what it holds, and the snapshots of that."""

    def changed(part: Any, _: Path) -> Any:
        if not _may_change(part):
            return types.none
        if isinstance(part, types.Buffer):
            return contiguous_type(part)
        if isinstance(part, types.Record | GENERATORS):
            return BYTES
        if is_group(part) or isinstance(part, types.Optional):
            return None
        contents = _contents_type(part)
        inner = snapshot_type(contents) if is_group(contents) else types.List(snapshot_type(contents.dtype))
        return types.Tuple([contents, inner if _may_change_inside(contents) else types.none])

    return map_type(type, changed)


def take_snapshot(frame: EmittedFrame, value: Typed) -> Typed:
    """A new reference."""
    context, builder = frame.context, frame.builder

    def taken(part: Typed, type: Any, _: Path) -> Any:
        if type == types.none:
            return context.get_dummy_value()
        if isinstance(part[0], types.Buffer):
            return contiguous_copy(context, builder, part)[1]
        if type == BYTES:
            return copy_of_bytes(frame, *_bytes_of(frame, part))[1]
        if is_group(part[0]) or isinstance(part[0], types.Optional):
            return None
        contents = _contents(frame, part)
        if type[1] == types.none:
            return context.make_tuple(builder, type, [contents[1], context.get_dummy_value()])
        inner = map_value(context, builder, contents, type[1], lambda *its: taken(*its) if its[-1] else None)
        return context.make_tuple(builder, type, [contents[1], inner])

    type = snapshot_type(value[0])
    return type, map_value(context, builder, value, type, taken)


def restore(frame: EmittedFrame, value: Typed, snapshot: Typed) -> None:
    context, builder, type = frame.context, frame.builder, value[0]
    if snapshot[0] == types.none:
        return
    if isinstance(type, types.Buffer):
        copy_into(context, builder, value, snapshot)
    elif snapshot[0] == BYTES:
        restore_bytes(frame, _bytes_of(frame, value)[0], snapshot)
    elif is_group(type):
        for pair in zip(members_of(context, builder, value), members_of(context, builder, snapshot), strict=True):
            restore(frame, *pair)
    elif isinstance(type, types.Optional):
        given, saved = (context.make_helper(builder, *each) for each in (value, snapshot))
        with builder.if_then(cgutils.as_bool_bit(builder, given.valid)):
            restore(frame, (type.type, given.data), (snapshot[0].type, saved.data))
    else:
        contents, inner = members_of(context, builder, snapshot)
        _refill(frame, value, contents)
        if is_group(contents[0]):
            restore(frame, contents, inner)
        elif inner[0] != types.none:
            for index, item in items_of(context, builder, contents):
                restore(frame, item, item_at(context, builder, inner, index))


def copy_of_bytes(frame: EmittedFrame, start: Any, size: Any) -> Typed:
    copy = allocate_array(frame.context, frame.builder, BYTES, [size])
    cgutils.raw_memcpy(frame.builder, copy.data, markers.raw(frame.builder, start), size, 1)
    return BYTES, value_of(copy)


def restore_bytes(frame: EmittedFrame, start: Any, copy: Typed) -> None:
    saved = fields_of(frame.context, frame.builder, copy)
    cgutils.raw_memcpy(frame.builder, markers.raw(frame.builder, start), saved.data, saved.nitems, 1)


def _may_change(type: Any) -> bool:
    return bool(type.mutable) if isinstance(type, types.Buffer) else _holds_changeable(type)


def _holds_changeable(type: Any) -> bool:
    if is_group(type) or isinstance(type, types.Optional):
        return any(map(_may_change, parts_of(type)))
    return holds(type, _CHANGEABLE)


def _may_change_inside(contents: Any) -> bool:
    return any(map(_may_change, parts_of(contents)))


def _bytes_of(frame: EmittedFrame, value: Typed) -> tuple[Any, Any]:
    """The start and the size of a record, or of a generator's state."""
    context, builder, type = frame.context, frame.builder, value[0]
    if isinstance(type, types.Record):
        return value[1], markers.I64(type.size)
    fields = context.make_helper(builder, *value)
    if isinstance(type, types.NumPyRandomGeneratorType):
        fields = context.make_helper(builder, types.NumPyRandomBitGeneratorType("bit_generator"), fields.bit_generator)
    size = frame.call_untraced(
        types.int64,
        [fields.parent, fields.state_address],
        lambda inner, values: state_size(context, inner, values[0], values[1], _UNKNOWN_GENERATOR),
    )
    return builder.inttoptr(fields.state_address, markers.POINTER), size


def _contents_type(container: Any) -> Any:
    if isinstance(container, INSTANCES):
        return types.BaseTuple.from_types(parts_of(container))
    if isinstance(container, types.DictType):
        return types.List(types.BaseTuple.from_types([container.key_type, container.value_type]))
    return types.List(container.key_type if isinstance(container, SetType) else container.dtype)


def _contents(frame: EmittedFrame, container: Typed) -> Typed:
    """A new reference to the very objects that it holds."""
    context, builder, type = frame.context, frame.builder, _contents_type(container[0])
    if isinstance(container[0], INSTANCES):
        return type, frame.retain(pack(context, builder, members_of(context, builder, container)))
    listed = _entries if isinstance(container[0], types.DictType) else _items
    return type, context.compile_internal(builder, listed, signature(type, container[0]), [container[1]])


def _refill(frame: EmittedFrame, container: Typed, contents: Typed) -> None:
    context, builder, type = frame.context, frame.builder, container[0]
    if isinstance(type, INSTANCES):
        former = pack(context, builder, members_of(context, builder, container))
        fields = fields_address(context, builder, *container)
        for step, member in enumerate(members_of(context, builder, contents)):
            context.pack_value(builder, member[0], frame.retain(member), markers.member(builder, fields, (step,)))
        context.nrt.decref(builder, *former)
        return
    refill: Callable[..., None] = _refill_list if isinstance(type, LISTS) else _refill_set
    if isinstance(type, types.DictType):
        refill = _refill_dict
    context.compile_internal(builder, refill, signature(types.none, type, contents[0]), [container[1], contents[1]])


def _items(container: Any) -> Any:
    return [item for item in container]  # noqa: C416  (Numba has no `list` of every container)


def _entries(container: Any) -> Any:
    return list(container.items())


def _refill_list(container: Any, items: Any) -> None:
    while len(container):
        container.pop()
    for item in items:
        container.append(item)


def _refill_set(container: Any, items: Any) -> None:
    for item in [item for item in container]:  # noqa: C416  (a typed set has no `clear`)
        container.discard(item)
    for item in items:
        container.add(item)


def _refill_dict(container: Any, entries: Any) -> None:
    container.clear()
    for key, value in entries:
        container[key] = value

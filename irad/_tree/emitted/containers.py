"""Typed lists and dicts, whose items Numba's C code moves about.

The C code still does the real work. Around it, markers tell the passes what it stored where, and when its memory
moved. The offsets here are those of Numba's `listobject.h` and `dictobject.h`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numba.core import cgutils, types

from ..._compat.functions import (
    dict_insert,
    dict_lookup,
    dict_popitem,
    list_append,
    list_delete_slice,
    list_delitem,
    list_getitem,
    list_setitem,
    make_dict,
    make_list,
)
from ..._compat.values import item_address, value_of
from ..._emit import markers
from ..._emit.markers import I64, POINTER
from ..._emit.overrides import Lowering, overrides
from ..._emit.views import mark_arrays, mark_block
from ...passes.analysis.views import REACH
from .records import float_fields

_LIST_SIZE, _LIST_ITEM_SIZE, _LIST_ALLOCATED, _LIST_ITEMS = 0, 8, 16, 48
_DICT_USED, _DICT_KEYS = 0, 8
_KEYS_USABLE, _KEYS_COUNT, _KEYS_ENTRY_SIZE, _KEYS_ENTRY_OFFSET, _KEYS_TABLE = 8, 16, 40, 48, 96
_ITERATOR_POSITION = 24
_DELETED = -1


class _Container:
    def __init__(self, context: Any, builder: Any, type: Any, value: Any) -> None:
        self.context, self.builder, self.type = context, builder, type
        self.handle = context.make_helper(builder, type, value).data
        self.is_captured = getattr(context, "is_capturing", False)

    def read(self, pointer: Any, offset: int, type: Any = I64) -> Any:
        """A field of a C struct, which the passes need not follow."""
        builder = self.builder
        pointer = markers.pointer_marker(builder, "opaque", pointer) if self.is_captured else pointer
        return builder.load(cgutils.pointer_add(builder, pointer, offset, type.as_pointer()))

    def traced(self, memory: Any) -> Any:
        return (
            markers.call(self.builder, "irad.data.at", [self.handle, memory], POINTER) if self.is_captured else memory
        )

    def note(self, type: Any, value: Any, address: Any) -> None:
        if isinstance(type, types.Record):
            self.note_move(type, value, address)
        else:
            stored = self.context.data_model_manager[type].as_data(self.builder, value)
            mark_arrays(self.builder, REACH, stored)
            markers.note_store(self.builder, stored, address)

    def note_move(self, type: Any, source: Any, target: Any) -> None:
        builder = self.builder
        if not isinstance(type, types.Record):
            markers.note_store(builder, builder.load(source), target)
        for offset, scalar in float_fields(self.context, type) if isinstance(type, types.Record) else ():
            start, to = (cgutils.pointer_add(builder, p, offset, scalar.as_pointer()) for p in (source, target))
            markers.note_store(builder, builder.load(start, align=1), to)

    def note_resize(self, size: Any) -> None:
        markers.call(self.builder, "irad.resized", [self.handle, size, self.handle], POINTER)


class ListItems(_Container):
    @property
    def size(self) -> Any:
        return self.read(self.handle, _LIST_SIZE)

    @property
    def capacity(self) -> Any:
        return self.builder.mul(self.read(self.handle, _LIST_ALLOCATED), self.read(self.handle, _LIST_ITEM_SIZE))

    def _gep(self, index: Any) -> Any:
        """Named as in Numba's view of a reflected list."""
        items = self.traced(self.read(self.handle, _LIST_ITEMS, POINTER))
        return self.builder.gep(
            self.builder.bitcast(items, self.context.get_data_type(self.type.dtype).as_pointer()), [index]
        )

    @contextmanager
    def resizing(self) -> Iterator[None]:
        before = self.capacity
        yield
        with cgutils.if_unlikely(self.builder, self.builder.icmp_signed("!=", before, after := self.capacity)):
            self.note_resize(after)


class DictEntries(_Container):
    def field(self, offset: int) -> Any:
        return self.read(self.read(self.handle, _DICT_KEYS, POINTER), offset)

    @property
    def length(self) -> Any:
        return self.read(self.handle, _DICT_USED)

    @property
    def capacity(self) -> Any:
        return self.builder.mul(
            self.builder.add(self.field(_KEYS_USABLE), self.field(_KEYS_COUNT)), self.field(_KEYS_ENTRY_SIZE)
        )

    def _address(self, index: Any, offset: int, type: Any, traced: bool = True) -> Any:
        builder = self.builder
        start = builder.add(self.field(_KEYS_ENTRY_OFFSET), I64(_KEYS_TABLE))
        entries = cgutils.pointer_add(builder, self.read(self.handle, _DICT_KEYS, POINTER), start)
        at = builder.add(builder.mul(index, self.field(_KEYS_ENTRY_SIZE)), I64(offset))
        return cgutils.pointer_add(builder, self.traced(entries) if traced else entries, at, type.as_pointer())

    def key(self, index: Any, traced: bool = True) -> Any:
        return self._address(index, 8, self.context.get_data_type(self.type.key_type), traced)

    def value(self, index: Any) -> Any:
        key_size = self.context.get_abi_sizeof(self.context.get_data_type(self.type.key_type))
        return self._address(index, 8 + -(-key_size // 8) * 8, self.context.get_data_type(self.type.value_type))

    def is_live(self, index: Any) -> Any:
        return self.builder.icmp_signed(
            "!=", self.builder.load(self._address(index, 0, I64, traced=False)), I64(_DELETED)
        )

    def each_live(self) -> Iterator[Any]:
        with (
            cgutils.for_range(self.builder, self.field(_KEYS_COUNT)) as loop,
            self.builder.if_then(self.is_live(loop.index)),
        ):
            yield loop.index

    def load(self, index: Any) -> tuple[Any, Any]:
        unpack = self.context.unpack_value
        return unpack(self.builder, self.type.key_type, self.key(index)), unpack(
            self.builder, self.type.value_type, self.value(index)
        )


def _succeeded(builder: Any, status: Any) -> Any:
    return builder.if_then(builder.icmp_signed(">=", status, status.type(0)), likely=True)


def _increment(builder: Any, counter: Any) -> Any:
    builder.store(builder.add(value := builder.load(counter), I64(1)), counter)
    return value


@overrides(list_append)
def _append(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    items = ListItems(context, builder, sig.args[0], args[0])
    with items.resizing():
        status = original(context, builder, sig, args)
    with _succeeded(builder, status):
        items.note(sig.args[1], args[1], item_address(items, builder.sub(items.size, I64(1))))
    return status


@overrides(list_getitem)
def _get_item(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Numba checks the index everywhere but in `getitem_unchecked`."""
    if context.fndesc.qualname.startswith("ol_getitem_unchecked."):
        items = ListItems(context, builder, sig.args[0], args[0])
        first, width = item_address(items, I64(0)), items.read(items.handle, _LIST_ITEM_SIZE)
        mark_block(builder, first, builder.mul(items.size, width))
        mark_block(builder, builder.gep(first, [args[1]]), width, REACH)
    return original(context, builder, sig, args)


@overrides(list_setitem)
def _set_item(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    items, status = ListItems(context, builder, sig.args[0], args[0]), original(context, builder, sig, args)
    with _succeeded(builder, status):
        items.note(sig.args[2], args[2], item_address(items, args[1]))
    return status


@overrides(list_delitem, list_delete_slice)
def _delete(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    items = ListItems(context, builder, sig.args[0], args[0])
    start, stop, step = args[1:] if len(args) == 4 else (args[1], builder.add(args[1], I64(1)), I64(1))
    rising = builder.icmp_signed(">", step, I64(0))
    first = builder.select(rising, start, builder.add(stop, I64(1)))
    end = builder.select(rising, stop, builder.add(start, I64(1)))
    kept = cgutils.alloca_once_value(builder, first)
    with cgutils.for_range(builder, items.size, start=first) as loop:
        off_step = cgutils.is_not_null(builder, builder.srem(builder.sub(loop.index, start), step))
        with builder.if_then(builder.or_(builder.icmp_signed(">=", loop.index, end), off_step)):
            items.note_move(
                sig.args[0].dtype, item_address(items, loop.index), item_address(items, _increment(builder, kept))
            )
    with items.resizing():
        return original(context, builder, sig, args)


@overrides(dict_insert)
def _insert(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    type, entries = sig.args[0], DictEntries(context, builder, sig.args[0], args[0])
    key = cgutils.alloca_once_value(builder, context.data_model_manager[type.key_type].as_data(builder, args[1]))
    cgutils.memset_padding(builder, key)
    found = cgutils.alloca_once(builder, context.get_data_type(type.value_type))
    lookup = [entries.handle, markers.raw(builder, key), args[2], markers.raw(builder, found)]
    index = markers.call(builder, "numba_dict_lookup", lookup, I64)
    is_new = builder.icmp_signed("<", index, I64(0))
    grows = builder.and_(is_new, builder.icmp_signed("<=", entries.field(_KEYS_USABLE), I64(0)))
    with cgutils.if_unlikely(builder, grows):  # the new table will leave out the deleted entries
        kept = cgutils.alloca_once_value(builder, I64(0))
        for live in entries.each_live():
            place = _increment(builder, kept)
            entries.note_move(type.key_type, entries.key(live), entries.key(place))
            entries.note_move(type.value_type, entries.value(live), entries.value(place))
    status = original(context, builder, sig, args)
    with _succeeded(builder, status):
        with cgutils.if_unlikely(builder, grows):
            entries.note_resize(entries.capacity)
        index = builder.select(is_new, builder.sub(entries.field(_KEYS_COUNT), I64(1)), index)
        with builder.if_then(is_new):
            entries.note(type.key_type, args[1], entries.key(index))
        entries.note(type.value_type, args[3], entries.value(index))
    return status


def _if_valid(context: Any, builder: Any, type: Any, result: Any) -> Iterator[Any]:
    """Lets the caller replace the Optional in a result `(status, Optional)`. The references stay as they are."""
    optional = context.make_helper(builder, type, builder.extract_value(builder.load(result), 1))
    with builder.if_then(cgutils.as_bool_bit(builder, optional.valid)):
        yield optional
    builder.store(builder.insert_value(builder.load(result), value_of(optional), 1), result)


@overrides(dict_lookup)
def _look_up(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    result = cgutils.alloca_once_value(builder, original(context, builder, sig, args))
    for optional in _if_valid(context, builder, sig.return_type[1], result):
        index = builder.extract_value(builder.load(result), 0)
        optional.data = DictEntries(context, builder, sig.args[0], args[0]).load(index)[1]
    return builder.load(result)


@overrides(dict_popitem)
def _pop_item(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    entries, pair_type = DictEntries(context, builder, sig.args[0], args[0]), sig.return_type[1].type
    pair = cgutils.alloca_once(builder, context.get_value_type(pair_type), zfill=True)
    count = entries.field(_KEYS_COUNT)
    with cgutils.for_range(builder, count) as loop:  # read ahead, since the C code clears the entry
        index = builder.sub(builder.sub(count, I64(1)), loop.index)
        with builder.if_then(entries.is_live(index)):
            builder.store(context.make_tuple(builder, pair_type, entries.load(index)), pair)
            loop.do_break()
    result = cgutils.alloca_once_value(builder, original(context, builder, sig, args))
    for optional in _if_valid(context, builder, sig.return_type[1], result):
        optional.data = builder.load(pair)
    return builder.load(result)


@overrides("iternext", when=lambda sig: isinstance(sig.args[0], types.DictIteratorType))
def _next_entry(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    type, iterator = sig.args[0], context.make_helper(builder, sig.args[0], args[0])
    result = context.make_helper(builder, sig.return_type, original(context, builder, sig, args))
    entries = DictEntries(context, builder, type.parent, iterator.parent)
    with builder.if_then(cgutils.as_bool_bit(builder, result.second)):
        key, value = entries.load(builder.sub(entries.read(iterator.state, _ITERATOR_POSITION), I64(1)))
        if isinstance(type.iterable, types.DictItemsIterableType):
            result.first = context.make_tuple(builder, type.yield_type, [key, value])
        else:
            result.first = key if isinstance(type.iterable, types.DictKeysIterableType) else value
    return value_of(result)


def _adopt(view: type[ListItems] | type[DictEntries], context: Any, builder: Any, type: Any, value: Any) -> Any:
    container, fields = view(context, builder, type, value), context.make_helper(builder, type, value)
    fields.data = markers.call(builder, "irad.adopt", [container.capacity, fields.data], POINTER)
    return value_of(fields)


@overrides(make_list, make_dict)
def _create(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    view = DictEntries if isinstance(sig.return_type, types.DictType) else ListItems
    return _adopt(view, context, builder, sig.return_type, original(context, builder, sig, args))

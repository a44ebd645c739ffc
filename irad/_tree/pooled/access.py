"""What compiled code can do with a pooled tree. For anything else, the dispatcher compiles with the tree spread."""

import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    overload,
    overload_method,
)
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.cpython.listobj import ListInstance

from ..._emit.markers import I64
from ..leaves import Path, Typed, assemble
from ..tree_type import position_of
from .convert import members_type
from .pools import KEYS, pools_of
from .type import PooledType

_KEY_LIST = types.List(types.unicode_type)


def _member(context: Any, builder: Any, tree: Typed, position: int, offset: Any = None) -> Any:
    """A borrowed member. If all have one type, `offset` moves on from `position` as the code runs."""
    type, vectors = tree
    pools = pools_of(type.group)
    strides = Counter(slot.vector for path, slot in pools.slots.items() if path[0] == position) if offset else {}

    def load(path: Path) -> Any:
        slot = pools.slots[position, *path]
        index = I64(slot.position)
        if offset:
            index = builder.add(index, builder.mul(offset, I64(strides[slot.vector])))
        vector_type = type.as_tuple[slot.vector]
        item = ListInstance(context, builder, vector_type, builder.extract_value(vectors, slot.vector)).getitem(index)
        if len(pools.cases[slot.vector]) == 1:
            return item
        return context.make_helper(builder, vector_type.dtype[slot.case], builder.extract_value(item, slot.case)).data

    return assemble(context, builder, members_type(type)[position], load)


def _fields(tree: PooledType) -> Sequence[str]:
    return getattr(tree.group, "fields", ())


def _constant_position(tree: PooledType, key: Any) -> int | None:
    if tree.is_dict and isinstance(key, types.StringLiteral):
        return position_of(key.literal_value, _fields(tree))
    count = len(tree.group)
    if tree.is_sequence and isinstance(key, types.IntegerLiteral) and -count <= key.literal_value < count:
        return int(key.literal_value % count)
    return None


@infer_global(operator.getitem)
class _PooledItem(AbstractTemplate):
    prefer_literal = True

    def generic(self, args: Sequence[Any], keywords: Any) -> Any:
        tree, key = args
        position = _constant_position(tree, key) if isinstance(tree, PooledType) else None
        return None if position is None else members_type(tree)[position](tree, key)


@lower_builtin(operator.getitem, PooledType, types.StringLiteral)
@lower_builtin(operator.getitem, PooledType, types.IntegerLiteral)
def _at_constant_key(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    position = _constant_position(*sig.args)
    assert position is not None
    member = _member(context, builder, (sig.args[0], args[0]), position)
    return impl_ret_borrowed(context, builder, sig.return_type, member)


@infer_getattr
class _PooledFields(AttributeTemplate):
    key = PooledType

    def generic_resolve(self, tree: PooledType, name: str) -> Any:
        return members_type(tree)[_fields(tree).index(name)] if not tree.is_dict and name in _fields(tree) else None


@lower_getattr_generic(PooledType)
def _field(context: Any, builder: Any, tree: PooledType, value: Any, name: str) -> Any:
    position = _fields(tree).index(name)
    member = _member(context, builder, (tree, value), position)
    return impl_ret_borrowed(context, builder, members_type(tree)[position], member)


@intrinsic
def _at(typing_context: Any, tree: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        member = _member(context, builder, (tree, args[0]), 0, args[1])
        return impl_ret_borrowed(context, builder, sig.return_type, member)

    return members_type(tree)[0](tree, types.intp), emit


def _new_values(context: Any, builder: Any, tree: Typed) -> Any:
    count = I64(len(tree[0].group))
    values = ListInstance.allocate(context, builder, types.List(members_type(tree[0])[0]), count)
    values.size = count
    with cgutils.for_range(builder, count) as loop:
        values.inititem(loop.index, _member(context, builder, tree, 0, loop.index), incref=True)
    return values.value


@intrinsic
def _values(typing_context: Any, tree: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        return _new_values(context, builder, (tree, args[0]))

    return types.List(members_type(tree)[0])(tree), emit


@intrinsic
def _keys(typing_context: Any, tree: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        return impl_ret_borrowed(context, builder, _KEY_LIST, builder.extract_value(args[0], KEYS))

    return _KEY_LIST(tree), emit


@lower_builtin("getiter", PooledType)
def _iterate(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    (tree,) = sig.args
    list_type = sig.return_type.container
    iterate = context.get_function("getiter", sig.return_type(list_type))
    if tree.is_dict:
        return iterate(builder, [builder.extract_value(args[0], KEYS)])
    values = _new_values(context, builder, (tree, args[0]))
    iterator = iterate(builder, [values])
    context.nrt.decref(builder, list_type, values)
    return iterator


def _find(tree: Any, key: str) -> int:
    """The key's position, or -1. For compiled code only."""
    raise NotImplementedError


@overload(_find)
def _search(tree, key):  # type: ignore[no-untyped-def]
    fields = _fields(tree)
    order = np.array(sorted(range(len(fields)), key=fields.__getitem__))

    def bisect(tree, key):  # type: ignore[no-untyped-def]
        keys, low, high = _keys(tree), 0, len(order) - 1
        while low < high:
            middle = (low + high) // 2
            if keys[order[middle]] < key:
                low = middle + 1
            else:
                high = middle
        return order[low] if keys[order[low]] == key else -1

    return bisect


@overload(operator.getitem)
def _at_any_key(tree, key):  # type: ignore[no-untyped-def]
    if not (isinstance(tree, PooledType) and tree.is_uniform):
        return None
    count = len(tree.group)

    def by_name(tree, key):  # type: ignore[no-untyped-def]
        position = _find(tree, key)
        if position < 0:
            raise KeyError(key)
        return _at(tree, position)

    def by_position(tree, key):  # type: ignore[no-untyped-def]
        position = np.intp(key)
        if not -count <= position < count:
            raise IndexError("tuple index out of range")
        return _at(tree, position + count if position < 0 else position)

    if tree.is_dict:
        return by_name if isinstance(key, types.UnicodeType) else None
    if tree.is_sequence and isinstance(key, types.SliceType):
        return lambda tree, key: _values(tree)[key]
    return by_position if tree.is_sequence and isinstance(key, types.Integer) else None


@overload(len)
def _length(tree):  # type: ignore[no-untyped-def]
    if not (isinstance(tree, PooledType) and (tree.is_dict or tree.is_sequence)):
        return None
    count = len(tree.group)
    return lambda tree: count


@overload(operator.contains)
def _contains(tree, key):  # type: ignore[no-untyped-def]
    if isinstance(tree, PooledType) and tree.is_dict and isinstance(key, types.UnicodeType):
        return lambda tree, key: _find(tree, key) >= 0
    return None


@overload_method(PooledType, "keys")
def _dict_keys(tree):  # type: ignore[no-untyped-def]
    return (lambda tree: _keys(tree)) if tree.is_dict else None


@overload_method(PooledType, "values")
def _dict_values(tree):  # type: ignore[no-untyped-def]
    return (lambda tree: _values(tree)) if tree.is_dict and tree.is_uniform else None


@overload_method(PooledType, "items")
def _dict_items(tree):  # type: ignore[no-untyped-def]
    if tree.is_dict and tree.is_uniform:
        return lambda tree: [(key, _at(tree, position)) for position, key in enumerate(_keys(tree))]
    return None

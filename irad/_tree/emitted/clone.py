"""Deep copies in compiled code, from which gradients of containers and `stop_gradient` are made."""

from typing import Any

from numba.core import cgutils, types
from numba.core.extending import intrinsic, overload
from numba.core.typing import signature
from numba.cpython.listobj import ListInstance
from numba.experimental import structref
from numba.experimental.jitclass.base import imp_dtor
from numba.typed import Dict, List

from ..._compat.values import value_of
from ..._emit import markers
from ..leaves import Typed, is_group, map_leaves, parts_of
from ..nodes import cloned
from ..pooled.type import PooledType
from .arrays import contiguous_copy
from .walk import fields_address


def clone(context: Any, builder: Any, original: Typed) -> Any:
    """A new reference to a value of the same type, which shares no array or container with the original."""
    type, value = original
    if is_group(type):
        return map_leaves(context, builder, original, lambda leaf: (leaf[0], clone(context, builder, leaf)))[1]
    if isinstance(type, PooledType):
        return clone(context, builder, (type.as_tuple, value))
    if isinstance(type, types.Array):
        return contiguous_copy(context, builder, original)[1]
    if isinstance(type, types.Optional):
        optional = context.make_helper(builder, type, value)
        with builder.if_then(cgutils.as_bool_bit(builder, optional.valid)):
            optional.data = clone(context, builder, (type.type, optional.data))
        return value_of(optional)
    if isinstance(type, types.List):
        return _clone_list(context, builder, type, value)
    if isinstance(type, types.ListType | types.DictType):
        return context.compile_internal(builder, _copier(type), signature(type, type), [value])
    if isinstance(type, types.ClassInstanceType | types.StructRef):
        return _clone_instance(context, builder, type, value)
    context.nrt.incref(builder, type, value)
    return value


@intrinsic
def _cloned(typing_context: Any, value: Any) -> Any:
    return value(value), lambda context, builder, sig, args: clone(context, builder, (sig.args[0], args[0]))


@overload(cloned)
def _compiled_cloned(value):  # type: ignore[no-untyped-def]
    return lambda value: _cloned(value)


def _clone_list(context: Any, builder: Any, type: Any, value: Any) -> Any:
    original = ListInstance(context, builder, type, value)
    copy = ListInstance.allocate(context, builder, type.copy(reflected=False), original.size)
    copy.size = original.size
    with cgutils.for_range(builder, original.size) as loop:
        item = clone(context, builder, (type.dtype, original.getitem(loop.index)))
        copy.inititem(loop.index, item, incref=False)
    return copy.value


def _copier(type: Any) -> Any:
    key_type, item_type = getattr(type, "key_type", None), parts_of(type)[0]

    def copy_list(items: Any) -> Any:
        copy = List.empty_list(item_type)
        for item in items:
            copy.append(_cloned(item))
        return copy

    def copy_dict(items: Any) -> Any:
        copy = Dict.empty(key_type, item_type)
        for key, item in items.items():
            copy[key] = _cloned(item)
        return copy

    return copy_list if key_type is None else copy_dict


def _clone_instance(context: Any, builder: Any, type: Any, value: Any) -> Any:
    """Without running `__init__`, whose arguments are unknown."""
    if isinstance(type, types.StructRef):
        copy = context.compile_internal(builder, lambda: structref.new(type), signature(type), [])
    else:
        data_type, instance = context.get_data_type(type.get_data_type()), context.make_helper(builder, type)
        size = context.get_constant(types.uintp, context.get_abi_sizeof(data_type))
        destructor = imp_dtor(context, builder.module, type)
        destructor.linkage = "linkonce_odr"  # the code that makes an instance defines it too
        instance.meminfo = context.nrt.meminfo_alloc_dtor(builder, size, destructor)
        instance.data = builder.bitcast(context.nrt.meminfo_data(builder, instance.meminfo), data_type.as_pointer())
        copy = value_of(instance)
    for index, member in enumerate(parts_of(type)):
        source, target = (
            markers.member(builder, fields_address(context, builder, type, each), (index,)) for each in (value, copy)
        )
        context.pack_value(
            builder, member, clone(context, builder, (member, context.unpack_value(builder, member, source))), target
        )
    return copy

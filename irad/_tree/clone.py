"""Deep copies in compiled code, from which gradients of containers and `stop_gradient` are made."""

from collections.abc import Sequence
from typing import Any

from numba import njit
from numba.core import cgutils, types
from numba.core.extending import intrinsic
from numba.core.typing import signature
from numba.experimental import structref
from numba.experimental.jitclass.base import imp_dtor
from numba.typed import Dict, List

from .._emit import markers
from ..passes.errors import Refusal
from .arrays import contiguous_copy
from .leaves import Path, Typed, has_floats, is_group, map_leaves, parts_of, unreachable_floats
from .walk import Walk, fields_address


def clone(context: Any, builder: Any, original: Typed) -> Any:
    """A new reference to a value of the same type, which shares no array or container with the original."""
    type, value = original
    if is_group(type):
        return map_leaves(context, builder, original, lambda leaf: (leaf[0], clone(context, builder, leaf)))[1]
    if isinstance(type, types.Array):
        return contiguous_copy(context, builder, original)[1]
    if isinstance(type, types.Optional):
        optional = context.make_helper(builder, type, value)
        with builder.if_then(cgutils.as_bool_bit(builder, optional.valid)):
            optional.data = clone(context, builder, (type.type, optional.data))
        return optional._getvalue()
    if isinstance(type, types.List | types.ListType | types.DictType):
        result = type.copy(reflected=False) if isinstance(type, types.List) else type
        return context.compile_internal(builder, _copier(type), signature(result, type), [value])
    if isinstance(type, types.ClassInstanceType | types.StructRef):
        return _clone_instance(context, builder, type, value)
    context.nrt.incref(builder, type, value)
    return value


@intrinsic
def _cloned(typing_context: Any, value: Any) -> Any:
    return value(value), lambda context, builder, sig, args: clone(context, builder, (sig.args[0], args[0]))


@njit
def deep_copy(value: Any) -> Any:
    return _cloned(value)


def _copier(type: Any) -> Any:
    if isinstance(type, types.List):
        return lambda items: [_cloned(item) for item in items]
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
        copy = instance._getvalue()
    for index, member in enumerate(parts_of(type)):
        source, target = (
            markers.member(builder, fields_address(context, builder, type, each), (index,)) for each in (value, copy)
        )
        context.pack_value(
            builder, member, clone(context, builder, (member, context.unpack_value(builder, member, source))), target
        )
    return copy


class _Stop(Walk):
    def enter(self, type: Any, value: Any, path: Path) -> Any:
        if isinstance(type, types.Record) and has_floats(type):  # it has no copy, so its array would be stopped too
            raise Refusal(
                "stop_gradient cannot copy a single record", "Pass it the field, or a slice of the array.", None
            )
        return value

    def scalar(self, value: Any) -> Any:
        return markers.math(self.builder, "stop", value)

    def write(self, value: Any, address: Any) -> None:
        self.builder.store(value, address, align=1)


@intrinsic
def detached(typing_context: Any, value: Any) -> Any:
    """A copy with no derivative."""

    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        if getattr(context, "is_capturing", False) and (hidden := unreachable_floats(sig.args[0])):
            raise Refusal(
                f"stop_gradient cannot reach the floats in a {hidden[0]}", "Pass it the numbers, or a list.", None
            )
        copy = clone(context, builder, (sig.args[0], args[0]))
        return _Stop(context, builder).visit(sig.args[0], copy) if getattr(context, "is_capturing", False) else copy

    return (value.copy(reflected=False) if isinstance(value, types.List) else value)(value), emit

"""A list whose items are known to have its type. Numba would ask for each item's at each call, for 10 microseconds."""

from typing import Any

from numba.core import cgutils, types
from numba.core.datamodel import models
from numba.core.extending import NativeValue, register_model, unbox
from numba.cpython.listobj import ListInstance


class Vector(types.List):
    def __init__(self, dtype: Any, reflected: bool = False) -> None:
        super().__init__(dtype, reflected)
        self.name = f"{'reflected ' if reflected else ''}vector({self.dtype})"

    def __unliteral__(self) -> "Vector":
        return self  # as an item of another container, it would turn into a plain list


register_model(Vector)(models.ListModel)


@unbox(Vector)
def _unbox(type: Vector, items: Any, c: Any) -> NativeValue:
    if not type.reflected:
        return _new_vector(type, items, c)
    # As with Numba's own lists, one that is passed twice becomes one native list.
    builder, known = c.builder, c.pyapi.object_get_private_data(items)
    result = cgutils.alloca_once(builder, c.context.get_value_type(type))
    failed = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with builder.if_else(cgutils.is_null(builder, known)) as (first_time, again):
        with first_time:
            native = _new_vector(type, items, c)
            builder.store(native.value, result)
            builder.store(native.is_error, failed)
            c.pyapi.object_set_private_data(items, ListInstance(c.context, builder, type, native.value).meminfo)
        with again:
            builder.store(ListInstance.from_meminfo(c.context, builder, type, known).value, result)
    vector = ListInstance(c.context, builder, type, builder.load(result))
    vector.parent = items
    return NativeValue(vector.value, builder.load(failed), lambda: c.pyapi.object_reset_private_data(items))


def _new_vector(type: Vector, items: Any, c: Any) -> NativeValue:
    builder, size = c.builder, c.pyapi.list_size(items)
    has_memory, vector = ListInstance.allocate_ex(c.context, builder, type, size)
    failed = cgutils.alloca_once_value(builder, builder.not_(has_memory))
    with builder.if_else(has_memory, likely=True) as (allocated, exhausted):
        with allocated:
            vector.size = size
            with cgutils.for_range(builder, size) as loop:
                item = c.unbox(type.dtype, c.pyapi.list_getitem(items, loop.index))
                with cgutils.if_unlikely(builder, item.is_error):
                    builder.store(cgutils.true_bit, failed)
                    loop.do_break()
                vector.inititem(loop.index, item.value, incref=False)
            with cgutils.if_unlikely(builder, builder.load(failed)):
                c.context.nrt.decref(builder, type, vector.value)
        with exhausted:
            c.pyapi.err_set_string("PyExc_MemoryError", "cannot allocate the leaves of a tree")
    return NativeValue(vector.value, builder.load(failed))

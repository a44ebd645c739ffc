"""Numba's loops for an array expression, with another use for the entries than a new array."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from numba.core import cgutils, errors
from numba.np import npyimpl


@contextmanager
def entries_sent_to(consume: Callable[[Any], None], own_builder: Any) -> Iterator[None]:
    """The expression that this builder lowers meanwhile has a null array as its value. It needs the compiler's lock."""
    allocate = npyimpl._build_array

    def stand_in(context: Any, builder: Any, type: Any, input_types: Any, inputs: Sequence[Any]) -> Any:
        if builder is not own_builder:  # lowering may have Numba compile something for real
            return allocate(context, builder, type, input_types, inputs)
        return SimpleNamespace(
            shape=_broadcast(context, builder, inputs, type.ndim),
            base_type=type.dtype,
            store_data=lambda index, value: consume(value),
            return_val=context.get_constant_null(type),
        )

    npyimpl._build_array = stand_in
    try:
        yield
    finally:
        npyimpl._build_array = allocate


def _broadcast(context: Any, builder: Any, inputs: Sequence[Any], ndim: int) -> list[Any]:
    """The shape of the result, or the error that Numba raises."""
    place = errors.loc_info.get("loc")
    where = f'\nFile "{place.filename}", line {place.line}, ' if place else ""
    shape = [cgutils.intp_t(1)] * ndim
    for number, operand in enumerate(inputs):
        message = f"unable to broadcast argument {number} to output array{where}"
        broadcast_onto(context, builder, shape, getattr(operand, "shape", ()), message)
    return shape


def broadcast_onto(context: Any, builder: Any, shape: list[Any], other: Sequence[Any], message: str) -> None:
    """Widens the axes of length one in `shape`, and raises a ValueError if the other does not fit it then."""
    one = cgutils.intp_t(1)
    for axis, size in enumerate(other, len(shape) - len(other)):
        shape[axis] = builder.select(builder.icmp_signed("==", shape[axis], one), size, shape[axis])
        differs = builder.and_(builder.icmp_signed("!=", size, one), builder.icmp_signed("!=", size, shape[axis]))
        with cgutils.if_unlikely(builder, differs):
            context.call_conv.return_user_exc(builder, ValueError, (message,))

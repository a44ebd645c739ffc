"""The exception of `vmap`, and how its compiled loop raises it."""

from typing import Any

from numba import njit
from numba.core import cgutils, types

from ..._emit.ownership import EmittedFrame
from ..._errors import IradError
from ..._functions.overloads import resolve_overload
from ..._tree.leaves import pack


class BatchError(IradError, ValueError):
    """The axes do not fit the arguments or the results."""

    def __init__(self, message: str, numbers: tuple[int, ...] = ()) -> None:
        super().__init__(message % numbers if numbers else message)


def fail_if(frame: EmittedFrame, condition: Any, message: str, *numbers: Any) -> None:
    """The numbers, which only a run shows, fill each `%d` of the message."""
    if not numbers:
        frame.raise_if(condition, BatchError(message))
        return
    context, builder = frame.context, frame.builder
    with cgutils.if_unlikely(builder, condition), frame.scope():
        text = types.unicode_type, context.get_constant_generic(builder, types.unicode_type, message)
        details = pack(context, builder, [(types.intp, number) for number in numbers])
        frame.call(resolve_overload(_fail, (text[0], details[0])), [text, details])


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _fail(message: str, numbers: tuple[int, ...]) -> None:
    raise BatchError(message, numbers)

"""What all handlers of numeric functions share.

A handler sees only numbers, arrays, sequences of them, and objects without differentiated data. It is not called where
everything is constant. It may return `NotImplemented` before it has had any effect, and the call is then opaque, as it
is if the handler's parameters do not fit. Calls with arrays of objects go to `OBJECT_HANDLERS` instead.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..calls import ARRAY_FUNCTION, call_override, call_special, follow, is_plain, written_in_python
from ..opaque import block_if_parsed, call_opaquely
from ..reach import ATOMS, Reach, exported_by
from ..registry import Decorated, Handler, handles, handles_methods
from ..run import Run
from ..tape.memory import FLOATS

NUMERIC_TYPES = (np.ndarray, np.generic, float, complex)
OBJECT_HANDLERS: list[Handler] = []
"""Holds the handler of all calls with differentiated data in an array of objects."""
_CONVERSIONS = ("__float__", "__complex__", "__getitem__")
_OPTIONS = (np.generic, np.dtype, np.ufunc, type, slice)


class _Hidden(Exception):
    """An argument holds differentiated data in a way that the handlers do not know."""


def numeric(*functions: object) -> Callable[[Decorated], Decorated]:
    def register(handler: Decorated) -> Decorated:
        handles(*functions)(screened(handler))
        return handler

    return register


def numeric_methods(names: str) -> Callable[[Decorated], Decorated]:
    """Of arrays and of numbers."""

    def register(handler: Decorated) -> Decorated:
        handles_methods(NUMERIC_TYPES, names)(screened(handler))
        return handler

    return register


def screened(handler: Handler) -> Handler:
    return functools.partial(screen, handler)


def screen(handler: Handler, run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    run.pause()
    try:
        if is_plain(run, args) and is_plain(run, keywords.values()):
            result = function(*args, **keywords)
            return block_if_parsed(run, function, args, result) if run.printed.texts else result
        result = call_override(run, function, args, keywords) if type(function) is ARRAY_FUNCTION else NotImplemented
        if result is NotImplemented:
            result = _attempt(handler, run, function, args, keywords)
    finally:
        run.resume()
    return run.watching(call_opaquely, run, function, *args, **keywords) if result is NotImplemented else result


def _attempt(handler: Handler, run: Run, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    try:
        args = _opened(run, args)
        keywords = {name: _opened(run, value) for name, value in keywords.items()}
        return handler(run, function, *args, **keywords)
    except _Hidden:
        has_objects = any(map(is_object_array, args))
        return OBJECT_HANDLERS[0](run, function, *args, **keywords) if has_objects else NotImplemented
    except TypeError as error:
        assert error.__traceback__ is not None
        if error.__traceback__.tb_next is None:  # from binding the parameters
            return NotImplemented
        raise


def is_object_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "O"


def _opened(run: Run, value: Any) -> Any:
    kind = type(value)
    if kind in ATOMS or isinstance(value, FLOATS) or (isinstance(value, np.ndarray) and value.dtype.kind != "O"):
        return value
    if isinstance(value, list | tuple):
        items = [_opened(run, item) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, _OPTIONS):
        return value
    if isinstance(value, np.flatiter):
        return _opened(run, call_special(np.ndarray.flatten, value.base))
    if method := written_in_python(kind, "__array__"):
        return _opened(run, run.watching(call_special, method, value))
    converts_itself = any(written_in_python(kind, name) for name in _CONVERSIONS)  # perhaps from a closure or a global
    if not Reach(run, [value], into_methods=converts_itself).is_tracked:
        return value
    if method := written_in_python(kind, "__float__") or written_in_python(kind, "__complex__"):
        return run.watching(call_special, method, value)
    if isinstance(value, Sequence) and exported_by(value) is None:
        return _opened(run, run.watching(follow(list), value))
    if (exported := exported_by(value)) is not None and run.memory.place(exported):
        return exported
    raise _Hidden

"""Printing. It is no reason to refuse, but the text is remembered, in case its numbers are read back."""

import contextlib
import logging
from typing import Any

from ..arrays.screening import NUMERIC_TYPES
from ..calls import call_special, is_plain, lookup, written_in_python
from ..code.rewrite import HOOKS
from ..reach import reaches_tracked
from ..registry import bound, handles, handles_methods
from ..run import Run


@handles_methods([str], "format format_map __mod__")
@handles_methods([*NUMERIC_TYPES, object, list, tuple, dict], "__repr__ __str__ __format__")
@handles("numpy:array2string array_str array_repr format_float_positional format_float_scientific", "json:dumps")
def formatted(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    text = function(*args, **keywords)
    if not (is_plain(run, args) and not keywords) and run.quietly(reaches_tracked, run, args, keywords):
        run.printed.texts.append(text)
    return text


@handles(str, repr, ascii, format)
def _converted(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    if function is not ascii and len(args) == (2 if function is format else 1):
        kind = type(args[0])
        if method := written_in_python(kind, f"__{function.__name__}__"):
            return call_special(method, *args)
        if function is format and not args[1] and lookup(kind, "__format__") is object.__format__:
            return _converted(run, str, args[0])
        if function is str and lookup(kind, "__str__") is object.__str__:
            return _converted(run, repr, args[0])
    return formatted(run, function, *args, **keywords)


HOOKS.update({function.__name__: bound(_converted, function) for function in (str, repr, ascii, format)})


@handles(print)
def _print(run: Run, function: Any, /, *values: Any, **options: Any) -> None:
    run.quietly(print, *[_converted(run, str, value) for value in values], **options)


@handles(
    *(getattr(logging.Logger, name) for name in ("debug", "info", "warning", "error", "critical", "exception", "log"))
)
def _log(run: Run, function: Any, logger: Any, /, *args: Any, stacklevel: int = 1, **options: Any) -> None:
    """The record names the caller's line, as it would without irad's three frames."""
    if run.quietly(reaches_tracked, run, args):
        message, *values = args[1:] if function.__name__ == "log" else args
        record = logging.LogRecord("", 0, "", 0, message, tuple(values), None)
        with contextlib.suppress(TypeError, ValueError):  # logging reports those itself
            run.printed.texts.append(record.getMessage())
    run.quietly(function, logger, *args, stacklevel=stacklevel + 3, **options)

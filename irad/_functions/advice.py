"""Adds a way out to the errors that Numba and Python raise on a user's mistake. Their types stay as they are."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np
from numba.core import errors, types

from .._tree.leaves import is_group
from .._tree.tree_type import TreeType
from .captured import current_value, is_stable, readers

_OTHERWISE = (
    "Check those types and dimensions against the line shown above. If they are right, Numba lacks a function, an "
    "option or a construct that the line uses: write it with simpler NumPy, or as a loop."
)
_DRIVER = "If it is ordinary Python around compiled kernels, differentiate irad.driver(f) in place of f."
_BY_MESSAGE = {
    r"Function\(<built-in function (zeros|ones|empty)>\).*>>> \w+\(Literal\[int\]\(\d+\), Literal\[int\]": (
        "A shape is one tuple: write np.zeros((2, 3))."
    ),
    r"Exception object cannot be stored": "Write a bare `except Exception:`, without `as`.",
}


@contextmanager
def compile_errors_explained(function: Any, argument_types: Iterable[Any]) -> Iterator[None]:
    try:
        yield
    except (errors.TypingError, errors.UnsupportedError, errors.UnsupportedBytecodeError) as error:
        if not (is_stable(function.__module__) or hasattr(error, "__notes__")):
            every_type = list(argument_types)
            arguments = dict(
                zip(inspect.signature(function, follow_wrapped=False).parameters, every_type, strict=False)
            )
            arguments = dict(list(arguments.items())[len(getattr(function, "_irad_hidden", ())) :])
            call = ", ".join(f"{name}: {_shortened(type)}" for name, type in arguments.items())
            advice = [
                *_for_globals(function, str(error)),
                *_for_arguments(arguments),
                *_for_methods(every_type, str(error)),
            ]
            advice += [text for pattern, text in _BY_MESSAGE.items() if re.search(pattern, str(error), re.S)]
            error.add_note(
                f"\nirad differentiates what Numba compiles, and Numba cannot compile {function.__name__}({call}).\n"
                f"{' '.join(advice) or _OTHERWISE}\n{_DRIVER}"
            )
        raise


def _shortened(type: Any) -> str:
    return textwrap.shorten(str(type), 200, placeholder=" ...")


def _for_methods(argument_types: Iterable[Any], message: str) -> Iterator[str]:
    pending = list(argument_types)
    for type in pending:
        pending += type.types if is_group(type) else ()
    for kind in dict.fromkeys(type.kind for type in pending if isinstance(type, TreeType) and not type.is_dict):
        name = re.escape(kind.__name__)
        methods = re.findall(rf"Unknown attribute '(\w+)' of type {name}\(", message)
        if re.search(rf"No type info available for {name}\(", message):
            methods.append("__call__")
        for method in {each for each in methods if isinstance(getattr(kind, each, None), FunctionType)}:
            yield (
                f"Compiled code reads the fields of a dataclass, but cannot call its methods. Outside the function, "
                f"write `run = numba.njit({kind.__name__}.{method})`, and call `run(instance, ...)`."
            )


def for_non_function(value: Any) -> str:
    """What to differentiate in place of something that is no Python function."""
    if not callable(value):
        return "Pass the function itself, as in irad.grad(f)(x), not its result."
    owner = getattr(value, "__self__", value)
    if dataclasses.is_dataclass(owner) and not isinstance(owner, type):
        method = f"{type(owner).__name__}.{getattr(value, '__name__', '__call__')}"
        return f"Pass the method, and the instance as its first argument: irad.grad({method}, wrt=...)(instance, ...)."
    return f"Call it from a function of your own, such as `lambda x: np.sin(x)`, that Numba can compile. {_DRIVER}"


def _for_globals(function: Any, message: str) -> Iterator[str]:
    for name in set(re.findall(r"Untyped global name '(\w+)'", message)):
        values = [current_value(each, name) for each in readers(function)]
        if any(isinstance(value, FunctionType) for value in values):
            yield f"Put @numba.njit on `{name}`: compiled code can call only functions that are compiled too."
        elif any(isinstance(value, np.ndarray) and not value.dtype.isnative for value in values):
            yield f"`{name}` has another byte order than this machine. Use {name}.astype({name}.dtype.newbyteorder())."
        elif any(isinstance(value, dict | list) or dataclasses.is_dataclass(value) for value in values):
            yield f"Pass `{name}` as an argument: an @njit function reads no global dicts, lists or dataclasses."
        else:
            yield f"Numba does not know `{name}`. Write that step in NumPy or as a loop, or do it outside the function."


def _for_arguments(arguments: Mapping[str, Any]) -> Iterator[str]:
    for name, type in arguments.items():
        if isinstance(type, types.List) or (isinstance(type, types.UniTuple) and isinstance(type.dtype, types.Number)):
            kind = "list" if isinstance(type, types.List) else "tuple"
            yield f"`{name}` is a {kind}. If the function uses it as an array, pass np.asarray({name})."
        elif type in (types.none, types.unicode_type):
            kind = "None" if type == types.none else "a string"
            yield f"`{name}` is {kind}. If the function computes with it, pass a number or an array."
        elif type == types.pyobject:
            yield f"`{name}` is an object that Numba does not know. Pass an array, as np.asarray({name})."


def explain_call(error: Exception, derivative: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """Notes how to call `derivative`, if the error comes from arguments that do not fit its parameters."""
    signature = inspect.signature(derivative)
    try:
        signature.bind(*args, **keywords)
    except TypeError as mismatch:
        names = list(signature.parameters)
        advice = f"{derivative!r} takes ({', '.join(names)}): {mismatch}."
        if options := sorted(keywords.keys() & {"wrt", "argnums", "out", "has_aux"} - set(names)):
            advice += f" Options such as {options[0]} go to the transform, as in irad.grad(f, wrt=...)(x)."
        elif names[:1] == ["self"]:
            advice += " A method takes its instance first, which has to be a dataclass or a jitclass."
        error.add_note(advice)
    if any(isinstance(arg, np.ma.MaskedArray) for arg in args):
        error.add_note("Pass a masked array's .filled(), and its mask as an array of its own.")

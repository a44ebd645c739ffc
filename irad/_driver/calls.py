"""Decides what runs in place of each callable: a handler, a rewritten twin, or the callable itself, opaquely."""

import functools
import inspect
from collections.abc import Callable, Iterable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np
from numba.core.ccallback import CFunc

from .._capture.references import is_library, package_of
from .._functions.rule import rule_of
from .code.rewrite import hook, rewritten
from .frames import name_of, refused
from .mappings import block_if_reopened
from .opaque import block_if_parsed, call_opaquely, call_unfollowed
from .reach import ATOMS
from .registry import LOADERS, bound, handler_of, handler_of_instance, handler_of_method, is_bound_handler
from .run import Run, this_thread
from .tape.memory import FLOATS

MISSING: Any = object()
ARRAY_FUNCTION: Any = type(np.concatenate)
RULE_HANDLERS: list[Callable[..., Any]] = []
"""Holds the handler of Python functions that have a rule, which itself follows functions."""

_PLAIN = (np.dtype, type, np.generic, slice, np.ufunc)
_TOOLS = ("numba", "llvmlite", "irad", "importlib", "typing")
_FOLLOWED_TOOLS = (
    "numba.experimental.",
    "numba.typed.",
    "irad._tree.",
    "irad._driver.",
    "numba.cuda.deviceufunc",
    "numba.cuda.vectorizers",
    "numba.cuda.kernels.",
)


def lookup(kind: type, name: str) -> Any:
    """As the interpreter finds special methods and descriptors."""
    for base in kind.__mro__:
        if name in (namespace := base.__dict__):
            return namespace[name]
    return MISSING


def written_in_python(kind: type, name: str) -> Any:
    """The special method if it is a Python function or wraps one, else None."""
    method = lookup(kind, name)
    return method if isinstance(method, FunctionType | staticmethod | functools.partialmethod) else None


def call_special(method: Any, instance: Any, /, *args: Any, **keywords: Any) -> Any:
    if type(method) is FunctionType:
        return follow(method)(instance, *args, **keywords)
    binder = getattr(type(method), "__get__", None)
    return follow(binder(method, instance, type(instance)) if binder else method)(*args, **keywords)


@hook("callable")
def follow(function: Any) -> Any:
    """A callable that does the same, while the tape hears of what it does."""
    run = this_thread.run
    if known := run.followers.get(id(function)):
        return known[1]
    kind = type(function)
    if kind is MethodType:
        return MethodType(follow(function.__func__), function.__self__)
    if run.tracer is None:
        return function
    if kind in (BuiltinFunctionType, MethodWrapperType) and not isinstance(function.__self__, ModuleType | None):
        return _follow_bound(function)
    is_nested = kind is FunctionType and function.__code__.co_flags & inspect.CO_NESTED
    if is_nested and function.__name__.startswith("<") and not vars(function) and not is_library(function.__globals__):
        return run.quietly(rewritten, function) or bound(call_opaquely, function)  # a comprehension or a lambda
    follower = run.quietly(_follower_of, function)
    if not is_nested and hasattr(function, "__name__"):  # others are made anew all the time
        run.followers[id(function)] = function, follower
    return follower


def _follow_bound(method: Any) -> Any:
    instance, name = method.__self__, method.__name__
    unbound = lookup(type(instance), name)
    if type(unbound) not in (MethodDescriptorType, WrapperDescriptorType):  # reached through `super`, or static
        owners = (kind.__dict__.get(name) for kind in type(instance).__mro__)
        unbound = next((each for each in owners if type(each) in (MethodDescriptorType, WrapperDescriptorType)), None)
    if unbound is not None and (type(method) is not MethodWrapperType or unbound.__objclass__ is method.__objclass__):
        follower = follow(unbound)
        return method if follower is unbound else functools.partial(follower, instance)
    if type(method) is MethodWrapperType:
        return functools.partial(follow(method.__objclass__.__dict__[name]), instance)
    owner = next((kind for kind in getattr(instance, "__mro__", ()) if name in kind.__dict__), None)
    handler = handler_of(method) or (owner and handler_of_method(owner, name))
    return bound(handler or call_opaquely, method)


def _follower_of(function: Any) -> Any:
    kind = type(function)
    if is_bound_handler(function) or not callable(function):
        return function
    for load in LOADERS:  # the driver itself may have imported the package
        load()
    if kind is FunctionType and rule_of(function):
        return bound(RULE_HANDLERS[0], function)
    if handler := handler_of(function) or handler_of_instance(function):
        return bound(handler, function)
    if kind in (MethodDescriptorType, WrapperDescriptorType):
        return bound(handler_of_method(function.__objclass__, function.__name__) or call_opaquely, function)
    if kind is ARRAY_FUNCTION:
        return bound(call_library, function)
    if kind is FunctionType:
        return _follow_function(function)
    if method := written_in_python(kind, "__call__"):
        return functools.partial(call_special, method, function)
    return bound(construct if isinstance(function, type) else call_opaquely, function)


def _follow_function(function: FunctionType) -> Any:
    package = package_of(function.__globals__)
    if package in _TOOLS and not function.__globals__["__name__"].startswith(_FOLLOWED_TOOLS):
        return bound(_call_tool, function)
    if package in ("numpy", "scipy") and not function.__closure__:
        return bound(call_library, function)
    return rewritten(function) or bound(call_opaquely, function)


def _call_tool(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Compilers and the like run at full speed."""
    if package_of(function.__globals__) == "irad":  # a pullback, for one, hides what it was made from
        return run.quietly(call_opaquely, run, function, *args, **keywords)
    exposures, error = run.exposures, run.quietly(refused, f"irad cannot follow {name_of(function)}")
    result = run.quietly(call_unfollowed, run, function, args, keywords, error)
    if run.exposures != exposures and isinstance(result, CFunc | np.ufunc):  # these are used by their address
        problem = "this compiles differentiated data into a function as a constant"
        raise run.fail(refused(problem, "Pass the data to it as an argument."))
    return result


def construct(run: Run, kind: Any, /, *args: Any, **keywords: Any) -> Any:
    has_python = written_in_python(kind, "__new__") or written_in_python(kind, "__init__")
    if not has_python and issubclass(kind, BaseException):
        return kind(*args, **keywords)
    if not has_python and not issubclass(kind, dict | list | tuple):
        return call_opaquely(run, kind, *args, **keywords)
    instance = follow(kind.__new__)(kind, *args, **keywords)
    initializer = lookup(type(instance), "__init__")
    if kind in type(instance).__mro__ and initializer is not object.__init__:
        call_special(initializer, instance, *args, **keywords)
    return instance


def call_library(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """NumPy's and SciPy's Python code is followed like any other, but only where the tape has to hear of it."""
    arguments = (*args, *keywords.values())
    if is_plain(run, arguments):
        result = run.quietly(function, *args, **keywords)
        if run.memory.mapped:
            run.quietly(block_if_reopened, run, arguments, result)
        return run.quietly(block_if_parsed, run, function, args, result) if run.printed.texts else result
    if type(function) is ARRAY_FUNCTION:
        if (result := call_override(run, function, args, keywords)) is not NotImplemented:
            return result
        function = function.__wrapped__
    twin = run.quietly(rewritten, function) if type(function) is FunctionType else None
    return twin(*args, **keywords) if twin else call_opaquely(run, function, *args, **keywords)


def call_override(run: Run, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Follows an argument's `__array_function__`, if it has one in Python."""
    arguments = [
        item for each in (*args, *keywords.values()) for item in (each if type(each) in (list, tuple) else [each])
    ]
    unusual = {
        type(each): each for each in arguments if type(each) not in ATOMS and hasattr(type(each), "__array_function__")
    }
    for kind, argument in unusual.items():
        if method := written_in_python(kind, "__array_function__"):
            result = run.watching(call_special, method, argument, function, tuple(unusual), args, keywords)
            if result is not NotImplemented:
                return result
    return NotImplemented


def is_plain(run: Run, values: Iterable[Any]) -> bool:
    """Whether these are constant numbers, arrays and options, of which no step needs anything."""
    for value in values:
        kind = type(value)
        if kind in ATOMS:
            continue
        if kind is np.ndarray:
            if value.dtype.kind == "O" or run.memory.guarded(value):
                return False
        elif kind in (list, tuple):
            if not is_plain(run, value):
                return False
        elif isinstance(value, FLOATS):
            if id(value) in run.cells:
                return False
        elif isinstance(value, np.void) or not isinstance(value, _PLAIN):
            return False
    return True

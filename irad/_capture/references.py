"""Follows references between Python objects, and from a function also the globals that it names."""

import ctypes
import gc
import sys
import weakref
from collections.abc import Collection, Iterable
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

import numpy as np
from numba.core.ccallback import CFunc
from numba.core.dispatcher import Dispatcher
from numba.core.types import Type

from .._functions.captured import source_of
from .._functions.rule import codes_in

DEFINITIONS = (FunctionType, type)
WRAPPERS = (np.flatiter, np.nditer, np.broadcast, weakref.ref)
HOLD_NO_DATA = (ModuleType, CodeType, FrameType, TracebackType, np.dtype, np.ufunc, Type)
_LIBRARIES = frozenset({"irad", "numba", "numpy", "scipy", *sys.stdlib_module_names}) - {"__main__"}


def package_of(namespace: dict[str, object]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def is_library(namespace: dict[str, object]) -> bool:
    """Whether these globals belong to code that the user neither wrote nor chose."""
    return package_of(namespace) in _LIBRARIES


def leads_into(roots: Iterable[Any], start: int, size: int) -> bool:
    """Whether code that starts from `roots` could get at that memory, through an array or by its address."""
    memory = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(start))
    pending = list(roots)
    seen: dict[int, Any] = {}
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if type(value) is int and start <= value < start + size:
            return True
        if issubclass(type(value), np.ndarray) and np.may_share_memory(np.asarray(value), memory):
            return True
        pending += _referents(value)
    return False


def _referents(value: Any) -> Iterable[Any]:
    kind = type(value)
    if issubclass(kind, HOLD_NO_DATA):
        return ()
    if issubclass(kind, np.ndarray):
        return np.asarray(value).flat if value.dtype.kind == "O" else ()
    if issubclass(kind, Dispatcher):
        return [source_of(value)]
    if issubclass(kind, CFunc):
        return [value.__wrapped__]
    if issubclass(kind, DEFINITIONS):
        return variables_of(value, into_methods=True)
    return wrapped_by(value) if issubclass(kind, WRAPPERS) else gc.get_referents(value)


def variables_of(definition: Any, into_methods: bool) -> Iterable[Any]:
    if isinstance(definition, FunctionType):
        own = [definition.__closure__, definition.__defaults__, definition.__kwdefaults__, vars(definition)]
        return [*own, *named_globals(definition.__code__, definition.__globals__)]
    if is_library({"__name__": vars(definition).get("__module__", "builtins")}):
        return ()
    members = [*vars(definition).values(), *definition.__bases__]
    return [each for each in members if into_methods or not hasattr(type(each), "__get__")]


def named_globals(code: CodeType, namespace: dict[str, Any]) -> list[Any]:
    if is_library(namespace):
        return []
    return values_named({name for each in codes_in(code) for name in each.co_names}, namespace)


def values_named(names: Collection[str], namespace: dict[str, Any]) -> list[Any]:
    """With the variables of the same names in the modules among them."""
    values = [namespace[name] for name in names if name in namespace]
    modules: dict[int, ModuleType] = {}
    for value in values:
        if type(value) is ModuleType and id(value) not in modules and not is_library(vars(value)):
            modules[id(value)] = value
            values += [vars(value)[name] for name in names if name in vars(value)]
    return values


def wrapped_by(value: Any) -> Iterable[Any]:
    """These do not show the garbage collector what they hold."""
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, np.flatiter):
        return [value.base]
    try:
        return value.iters if isinstance(value, np.broadcast) else value.operands
    except ValueError:  # closed
        return ()

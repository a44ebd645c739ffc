"""The callables that a driver knows. A handler is called in their place, as `handler(run, callable, *args)`."""

import functools
import sys
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType
from typing import Any, TypeVar

from .run import this_thread

Handler = Callable[..., Any]
Decorated = TypeVar("Decorated", bound=Handler)

LOADERS: list[Callable[[], object]] = []
"""Each may import the handlers of an optional package that the program has imported."""

_by_id: dict[int, tuple[object, Handler]] = {}
_by_name: dict[str, list[tuple[str, Handler]]] = {}
_by_method: dict[tuple[type, str | None], Handler] = {}
_by_type: dict[type, Handler] = {}


def harmless(run: object, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """The handler of what only moves references, or returns nothing that depends smoothly on its arguments."""
    return function(*args, **keywords)


def handles(*functions: object) -> Callable[[Decorated], Decorated]:
    """Takes callables, or for optional packages text such as "scipy.linalg:solve", which waits for their import."""

    def register(handler: Decorated) -> Decorated:
        for function in functions:
            if isinstance(function, str):
                module, _, names = function.partition(":")
                _by_name.setdefault(module, []).extend((name, handler) for name in names.split())
            else:
                _by_id[id(function)] = function, handler
                if isinstance(inner := getattr(function, "__wrapped__", None), BuiltinFunctionType):
                    _by_id[id(inner)] = inner, handler  # NumPy also calls its functions without their dispatch
        return handler

    return register


def handles_methods(owners: Iterable[type], names: str | None = None) -> Callable[[Decorated], Decorated]:
    """For methods that are written in C, by default all. The handler gets one unbound, and then `self`."""

    def register(handler: Decorated) -> Decorated:
        for owner in owners:
            _by_method.update({(owner, name): handler for name in (names.split() if names else [None])})
        return handler

    return register


def handles_instances(*kinds: type) -> Callable[[Decorated], Decorated]:
    """For every callable of these classes, such as compiled functions."""

    def register(handler: Decorated) -> Decorated:
        _by_type.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def handler_of(function: object) -> Handler | None:
    if id(function) not in _by_id and not _by_name.keys().isdisjoint(sys.modules.keys()):
        _resolve_names()
    return _by_id.get(id(function), (None, None))[1]


def handler_of_instance(function: object) -> Handler | None:
    return next((_by_type[kind] for kind in type(function).__mro__ if kind in _by_type), None)


def handler_of_method(owner: type, name: str) -> Handler | None:
    """`owner` is the class that defines it."""
    named = (_by_method.get((kind, name)) for kind in owner.__mro__ if kind is owner or kind is not object)
    return next(filter(None, named), None) or _by_method.get((owner, None))


def bound(handler: Handler, function: Any) -> Any:
    """What to call in place of `function`."""
    return function if handler is harmless else functools.partial(_handle, handler, function)


def is_bound_handler(function: object) -> bool:
    return type(function) is functools.partial and function.func is _handle


def _handle(handler: Handler, function: Any, /, *args: Any, **keywords: Any) -> Any:
    return handler(this_thread.run, function, *args, **keywords)


def _resolve_names() -> None:
    for module in [name for name in _by_name if name in sys.modules]:
        if getattr(getattr(sys.modules[module], "__spec__", None), "_initializing", False):
            continue
        for path, handler in _by_name.get(module, ()):
            found: Any = sys.modules[module]
            for name in path.split("."):
                found = getattr(found, name, None)
            if found is not None:
                _by_id[id(found)] = found, handler
        _by_name.pop(module, None)

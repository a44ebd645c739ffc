"""Lets a dispatcher take Python's dicts, lists and dataclasses, by wrapping them on the way in."""

import dataclasses
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import typeof
from numba.core import errors, types
from numba.core.registry import CPUDispatcher

from .._annotations import Active, BatchDuplicated, Const, Duplicated
from .._errors import IradError
from .._tree.byte_order import require_native_order
from .._tree.tree_type import Tree
from .advice import compile_errors_explained


def to_native(value: Any) -> Any:
    """`value` itself if Numba can take it as it is. A list that it cannot take becomes a tuple."""
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise IradError("the keys of a dict in a parameter tree have to be strings. Use a list or a typed Dict.")
        return Tree(type(value), tuple(value), tuple(map(to_native, value.values())))
    if isinstance(value, Const | Active | Duplicated | BatchDuplicated):
        raise IradError(f"{type(value).__name__}(...) is for whole arguments of irad.autodiff. Pass the value itself.")
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not hasattr(value, "_numba_type_"):
        names = tuple(field.name for field in dataclasses.fields(value))
        return Tree(type(value), names, tuple(to_native(getattr(value, name)) for name in names))
    if isinstance(value, np.ndarray | np.void | list):
        require_native_order([value])
    if isinstance(value, list):
        is_flat = all(isinstance(item, int | float | complex | str | np.generic | np.ndarray) for item in value)
        return value if is_flat and len(set(map(typeof, value))) == 1 else tuple(map(to_native, value))
    if isinstance(value, tuple):
        members = list(map(to_native, value))
        return value if all(map(operator.is_, members, value)) else tuple_like(value, members)
    return value


def from_native(value: Any, model: Any = None) -> Any:
    """Unwraps a result. Where it mirrors an argument, `model` tells which tuples were lists."""
    if isinstance(value, Tree):
        models = model if isinstance(model, dict) else {name: getattr(model, name, None) for name in value.fields}
        members = {
            name: from_native(each, models.get(name)) for name, each in zip(value.fields, value.values, strict=True)
        }
        if issubclass(value.kind, dict):
            return members if value.kind is dict else _updated(model.copy() if model else value.kind(), members)
        instance: object = object.__new__(value.kind)
        for name, member in members.items():
            object.__setattr__(instance, name, member)
        return instance
    if isinstance(value, tuple):
        mirrors = isinstance(model, tuple | list) and len(model) == len(value)
        items = list(map(from_native, value, model if mirrors else [None] * len(value)))
        return items if mirrors and isinstance(model, list) else tuple_like(value, items)
    return value


def _updated(dictionary: dict[str, Any], members: dict[str, Any]) -> dict[str, Any]:
    dictionary.update(members)
    return dictionary


def tuple_like(model: tuple[Any, ...], members: list[Any]) -> tuple[Any, ...]:
    return type(model)(*members) if hasattr(model, "_fields") else tuple(members)


class TreeDispatcher(CPUDispatcher):
    def _compile_for_args(self, *args: Any, **keywords: Any) -> Callable[..., Any]:
        """Numba comes here when no compiled signature fits, as none ever does for a dict, and calls what it gets."""
        native = to_native(args)
        if native is args:
            with compile_errors_explained(self.py_func, map(self._type_or_object, args)):
                return super()._compile_for_args(*args, **keywords)  # type: ignore[no-any-return]
        if self.py_func.__code__.co_flags & inspect.CO_VARARGS:  # Numba has already gathered *args
            native = (*native[:-1], *native[-1])
        return lambda *_: from_native(self(*native), self.result_model(args))

    def _type_or_object(self, value: Any) -> Any:
        try:
            return typeof(value)
        except (ValueError, errors.NumbaError):
            return types.pyobject

    def result_model(self, args: Sequence[Any]) -> Any:
        return None

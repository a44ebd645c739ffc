"""Lets a dispatcher take Python's dicts, lists and dataclasses, by wrapping them on the way in."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from numba import typeof
from numba.core import errors, types
from numba.core.registry import CPUDispatcher

from .._tree.native import from_native as from_native
from .._tree.native import to_native as to_native
from .._tree.native import tuple_like as tuple_like
from .advice import compile_errors_explained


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

"""Lets a dispatcher take Python's dicts, lists and dataclasses, by wrapping them on the way in."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from numba import typeof
from numba.core import errors, types
from numba.core.registry import CPUDispatcher

from .._errors import IradError
from .._tree.leaves import flatten_type
from .._tree.native import from_native as from_native
from .._tree.native import to_native as to_native
from .._tree.native import tuple_like as tuple_like
from .._tree.pooled import access as _access  # noqa: F401 (registers its operations)
from .._tree.pooled.convert import pooled_arguments
from .._tree.pooled.type import SharedInPool
from . import in_compiled_code as _in_compiled_code  # noqa: F401 (likewise)
from .advice import compile_errors_explained
from .watch import is_harmless

_MOST_LEAVES_TO_RETRY = 400  # with more, a second attempt would compile for many minutes


class TreeDispatcher(CPUDispatcher):
    def typeof_pyval(self, value: Any) -> Any:
        """Numba would take 10 microseconds to find that it has no type for a dict."""
        is_tree = type(value) is dict or (type(value) is list and value and type(value[0]) is dict)
        return types.pyobject if is_tree else super().typeof_pyval(value)

    def _compile_for_args(self, *args: Any, **keywords: Any) -> Callable[..., Any]:
        """Numba comes here when no compiled signature fits, as none ever does for a dict, and calls what it gets."""
        native = to_native(args)
        if native is args:
            with compile_errors_explained(self.py_func, map(_type_or_object, args)):
                return super()._compile_for_args(*args, **keywords)  # type: ignore[no-any-return]
        model = self.result_model(args)
        if self.py_func.__code__.co_flags & inspect.CO_VARARGS:  # Numba has already gathered *args
            args, native = (*args[:-1], *args[-1]), (*native[:-1], *native[-1])
        return lambda *_: from_native(self._call_with_trees(args, native), model)

    def _call_with_trees(self, args: Sequence[Any], native: Sequence[Any]) -> Any:
        """With large trees pooled, unless the function needs them spread."""
        pooled = pooled_arguments(args, native)
        if pooled is None:
            return self(*native)
        signature = tuple(map(_type_or_object, pooled))
        needing_spread = vars(self).setdefault("_irad_spread", set())
        if signature not in needing_spread:
            try:
                return self(*pooled)
            except (IradError, errors.NumbaError) as error:
                if not self._may_retry(error) or _count_leaves(native) > _MOST_LEAVES_TO_RETRY:
                    raise
        result = self(*native)
        needing_spread.add(signature)
        return result

    def _may_retry(self, error: Exception) -> bool:
        """Only if nothing has run. A derivative checks for shared memory first, but its plain caller may not."""
        if isinstance(error, SharedInPool):
            return hasattr(self, "differentiated")
        return isinstance(error, errors.NumbaError) or is_harmless(error)

    def result_model(self, args: Sequence[Any]) -> Any:
        return None


def _count_leaves(native: Sequence[Any]) -> int:
    return sum(len(flatten_type(_type_or_object(value))[0]) for value in native)


def _type_or_object(value: Any) -> Any:
    try:
        return typeof(value)
    except (ValueError, errors.NumbaError):
        return types.pyobject

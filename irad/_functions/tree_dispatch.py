"""Lets a dispatcher take Python's dicts, lists and dataclasses, by wrapping them on the way in."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from numba import typeof
from numba.core import errors, types

from .._compat.dispatchers import OpenDispatcher
from .._errors import IradError
from .._tree.leaves import flatten_type
from .._tree.native import from_native, pruned_model, to_native
from .._tree.pooled import access as _access  # noqa: F401 (registers its operations)
from .._tree.pooled.convert import is_better_spread, pooled_arguments
from .._tree.pooled.type import SharedInPool
from . import in_compiled_code as _in_compiled_code  # noqa: F401 (likewise)
from .advice import compile_errors_explained
from .converter import Converter, converter_like
from .watch import is_harmless, mark_harmless

_MOST_LEAVES_TO_RETRY = 400  # with more, a second attempt would compile for many minutes
_MOST_LAYOUTS = 4


@dataclass
class _KnownArguments:
    """A layout of arguments that has been passed before."""

    convert: Converter
    has_star: bool
    is_pooled: bool
    result_model: Any


class TreeDispatcher(OpenDispatcher):
    _layouts: tuple[_KnownArguments, ...] = ()

    def typeof_pyval(self, value: Any) -> Any:
        """Numba would take 10 microseconds to find that it has no type for a dict."""
        is_tree = type(value) is dict or (type(value) is list and value and type(value[0]) is dict)
        return types.pyobject if is_tree else super().typeof_pyval(value)

    def compile_for_values(self, *args: Any, **keywords: Any) -> Callable[..., Any]:
        """Numba comes here when no compiled signature fits, as none ever does for a dict, and calls what it gets."""
        if call := self.shortcut(args, is_folded=True):
            return call
        native = to_native(args)
        if native is args:
            with compile_errors_explained(self.py_func, map(_type_or_object, args)):
                try:
                    return super().compile_for_values(*args, **keywords)  # type: ignore[no-any-return]
                except IradError as error:
                    mark_harmless(error)
                    raise
        return partial(self._call_first, native)

    def shortcut(self, args: tuple[Any, ...], is_folded: bool = False) -> Callable[..., Any] | None:
        """What to call with positional arguments whose trees are known. It spares Numba's vain search for a match."""
        for layout in self._layouts:
            if (native := layout.convert(args)) is not None and (is_folded or not layout.has_star):
                return partial(self._call_like, layout, native)
        return None

    def _call_like(self, layout: _KnownArguments, native: Sequence[Any], *args: Any) -> Any:
        if layout.is_pooled:
            result, layout.is_pooled = self._call_pooled(args, native)
        else:
            result = self(*self._unfolded(native)) if layout.has_star else self(*native)
        return result if layout.result_model is None else from_native(result, layout.result_model)

    def _call_first(self, native: tuple[Any, ...], *args: Any) -> Any:
        if is_better_spread(args):
            result, is_pooled = self(*self._unfolded(native)), False
        else:
            result, is_pooled = self._call_pooled(args, native)
        model = pruned_model(self.result_model(args))
        layout = _KnownArguments(converter_like(args, native), self._has_star_args(), is_pooled, model)
        self._layouts = (layout, *self._layouts[: _MOST_LAYOUTS - 1])
        return from_native(result, layout.result_model)

    def _has_star_args(self) -> bool:
        return bool(self.py_func.__code__.co_flags & inspect.CO_VARARGS)

    def _unfolded(self, args: Sequence[Any]) -> Sequence[Any]:
        """Numba has gathered `*args` in a tuple."""
        return (*args[:-1], *args[-1]) if self._has_star_args() else args

    def _call_pooled(self, args: Sequence[Any], native: Sequence[Any]) -> tuple[Any, bool]:
        """The result, and whether pools have served. If the function cannot do with them, the trees are spread."""
        args, native = self._unfolded(args), self._unfolded(native)
        if (pooled := pooled_arguments(args, native)) is not None:
            try:
                return self(*pooled), True
            except (IradError, errors.NumbaError) as error:
                if not self._may_retry(error) or _count_leaves(native) > _MOST_LEAVES_TO_RETRY:
                    raise
        return self(*native), False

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

"""Keeps irad's own jitted functions on disk, such as the rules for linear algebra, without being asked.

An overload is saved once it has machine code, which one that is only traced or linked never gets. Only one that holds
nothing of the user's is kept: no type, no function and no address.
"""

import copy
import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numpy as np
from numba.core import config, serialize, sigutils, types
from numba.core.caching import NullCache
from numba.core.dispatcher import Dispatcher

from ..._compat.compiled import compiled_into
from ..._compat.deferred import DeferredDispatcher, EntryPoint
from ..._compat.dispatchers import rebuild_overload, reduce_overload, set_cache
from ..._compat.libraries import final_module
from ..._functions.captured import current_value, is_stable
from ..._functions.fingerprint import Fingerprint, Uncacheable
from ..._runtime.disk import own_file, read_pickle, write_pickle
from .files import refusing_to_pickle
from .relocations import Relocation, relocations_of

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SCALARS = (types.Number, types.Boolean, types.NoneType, types.StringLiteral, types.UnicodeType)


@dataclass(frozen=True)
class LibraryJit:
    """A decorator like `njit`. It has the same defaults, so that both share what Numba compiles for `np.empty`."""

    error_model: str

    def __call__(self, function: _Function) -> "Dispatcher[_Function]":
        if config.DISABLE_JIT:
            return cast("Dispatcher[_Function]", function)
        options = {"nopython": True, "boundscheck": None, "fastmath": False, "error_model": self.error_model}
        dispatcher = DeferredDispatcher(function, targetoptions=options)
        set_cache(dispatcher, _Cache(dispatcher))
        return dispatcher


@dataclass(frozen=True)
class _Stored:
    compiled: tuple[Any, ...]
    relocations: list[Relocation]
    imports: list[str]
    """The C functions that it calls. LLVM would end the process if it lacked one."""


class _Cache(NullCache):
    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def load_overload(self, sig: Any, context: Any) -> Any:
        path = self._file(sig)
        stored: _Stored | None = read_pickle(path) if path else None
        if stored is None:
            return None
        context.refresh()
        if not all(map(llvm.address_of_symbol, stored.imports)):
            return None
        for relocation in stored.relocations:
            relocation.apply(Fingerprint(), "")
        return rebuild_overload(stored.compiled)._replace(entry_point=EntryPoint())

    def save_overload(self, sig: Any, result: Any) -> None:
        result.library.when_loaded = partial(self._save, sig, result)

    def _save(self, sig: Any, result: Any) -> None:
        if (path := self._file(sig)) and _holds_only_library_code(result):
            with suppress(Uncacheable), refusing_to_pickle():
                write_pickle(path, serialize.dumps(_portable(result)))

    def _file(self, sig: Any) -> Path | None:
        arguments, result = sigutils.normalize_signature(sig)
        if not all(map(_is_builtin, arguments)):
            return None
        try:
            fingerprint = Fingerprint(self._dispatcher)
        except Uncacheable:
            return None
        if any(map(_captures_a_closure, fingerprint.functions)):
            return None
        constants = math.pi, math.e, np.pi, np.e  # which a program may have redefined
        name = self._dispatcher.py_func.__name__.strip("<>")
        return own_file(name, fingerprint.digest(), arguments, result, constants)


def _captures_a_closure(function: Any) -> bool:
    """A fingerprint knows a library's Python function by its name, which several closures may share."""
    captured = (current_value(function, name) for name in function.__code__.co_freevars)
    return any(inspect.isfunction(each) and "<" in each.__qualname__ for each in captured)


def _is_builtin(type: Any) -> bool:
    """Whether its `repr` tells it from all others, in any process."""
    if isinstance(type, types.Omitted):
        return isinstance(type.value, int | float | str | None)
    if isinstance(type, types.Tuple | types.UniTuple):
        return all(map(_is_builtin, type))
    return isinstance(type.dtype if type.__class__ is types.Array else type, _SCALARS)


def _holds_only_library_code(result: Any) -> bool:
    """The key has no version of another package. What Numba generates from text belongs to no module."""
    modules = {compiled.py_func.__module__ for compiled in compiled_into([result.library])}
    return all(module is None or is_stable(module) for module in modules)


def _portable(result: Any) -> _Stored:
    declared = [function.name for function in final_module(result.library).functions if function.is_declaration]
    imports = [name for name in declared if not name.startswith("llvm.")]
    if not all(map(llvm.address_of_symbol, imports)):
        raise Uncacheable("it calls code that exists in this process only")
    relocations = relocations_of(result.library, "", Fingerprint(), ())
    without_listing = result._replace(type_annotation="", fndesc=copy.copy(result.fndesc))
    return _Stored(reduce_overload(without_listing), relocations, imports)

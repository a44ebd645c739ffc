"""Keeps irad's own jitted functions on disk, such as the rules for linear algebra, without being asked.

Only an overload that holds nothing of the user's is kept: no type, no function and no address.
"""

import copy
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from numba import njit
from numba.core import compiler, serialize, sigutils, types
from numba.core.caching import NullCache

from ..._compat.compiled import compiled_into
from ..._compat.dispatchers import rebuild_overload, reduce_overload, set_cache
from ..._compat.libraries import AdjustedLibrary, final_module
from ..._functions.captured import is_stable
from ..._functions.fingerprint import Fingerprint, Uncacheable
from ..._runtime.disk import own_file, read_pickle, write_pickle
from .files import refusing_to_pickle
from .relocations import Relocation, relocations_of

_SCALARS = (types.Number, types.Boolean, types.NoneType, types.StringLiteral, types.UnicodeType)
_OWN_COPY = ".in."


def library_jit(**options: Any) -> Callable[[Any], Any]:
    """As `njit`."""

    def decorate(function: Any) -> Any:
        dispatcher = njit(function, pipeline_class=_Compiler, **options)
        if dispatcher is not function:  # as it is under NUMBA_DISABLE_JIT
            set_cache(dispatcher, _Cache(dispatcher))
        return dispatcher

    return decorate


class _Compiler(compiler.Compiler):
    """Numba tells closures apart by a counter, which means something else in the next process.

    So the function gets a random number in its place, and its callees get that as a suffix.
    """

    def define_pipelines(self) -> list[Any]:
        identity = self.state.func_id
        identity.unique_id = secrets.randbits(62)
        library = self.state.library = _Library(self.state.targetctx.codegen(), identity.func_qualname)
        library.number = identity.unique_id
        library.enable_object_caching()
        return list(super().define_pipelines())


class _Library(AdjustedLibrary):
    number: int

    def adjust(self, module: llvm.ModuleRef) -> None:
        for function in module.functions:
            is_callee = function.linkage == llvm.Linkage.linkonce_odr and function.name.startswith("_ZN")
            if is_callee and _OWN_COPY not in function.name:
                function.name += f"{_OWN_COPY}{self.number}"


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
        return rebuild_overload(stored.compiled)

    def save_overload(self, sig: Any, result: Any) -> None:
        if (path := self._file(sig)) and _holds_only_library_code(result):
            with suppress(Uncacheable), refusing_to_pickle():
                write_pickle(path, serialize.dumps(_portable(result)))

    def _file(self, sig: Any) -> Path | None:
        arguments, result = sigutils.normalize_signature(sig)
        if not all(map(_is_builtin, arguments)):
            return None
        try:
            function = Fingerprint(self._dispatcher).digest()
        except Uncacheable:
            return None
        return own_file(self._dispatcher.py_func.__name__.strip("<>"), function, arguments, result)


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
    return not result.lifted and all(module is None or is_stable(module) for module in modules)


def _portable(result: Any) -> _Stored:
    declared = [function.name for function in final_module(result.library).functions if function.is_declaration]
    imports = [name for name in declared if not name.startswith("llvm.")]
    if not all(map(llvm.address_of_symbol, imports)):
        raise Uncacheable("it calls code that exists in this process only")
    relocations = relocations_of(result.library, "", Fingerprint(), ())
    without_listing = result._replace(type_annotation="", fndesc=copy.copy(result.fndesc))
    return _Stored(reduce_overload(without_listing), relocations, imports)

"""The addresses in cached code, described so that another process can find its own.

Fixed addresses are those of SciPy's routines, of irad's callbacks, and of functions that are passed as values. Late
ones belong to other derivatives' dispatchers that were linked in. Each of those begins with a guard, so binding a
retired guard sends every call to the dispatcher of the loading process.
"""

import ctypes
import importlib
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import llvmlite.binding as llvm
from numba.extending import get_cython_function_address

from ..._compat.libraries import dynamic_globals
from ..._functions.fingerprint import Fingerprint, Uncacheable
from ..._runtime.link import LATE_PREFIX, ROUTINE_PREFIX, bind
from ..dispatchers.guard import Guard, guard_named
from .files import caching_in
from .references import dumps, loads

_CYTHON_MODULES = ("scipy.linalg.cython_blas", "scipy.linalg.cython_lapack", "scipy.special.cython_special")
_CALLBACK = ctypes.CFUNCTYPE(None).__mro__[1]
_kept: list[object] = []  # Numba never unloads the code that points to them

OVERRULED = ".overruled"
"""Ends the name of a late address, which is not null once the tapes of a derivative no longer follow its rules."""


@dataclass(frozen=True)
class _Routine:
    cell: str
    module: str
    name: str

    def apply(self, fingerprint: Fingerprint, folder: str) -> None:
        importlib.import_module(self.module)
        bind(self.cell, get_cython_function_address(self.module, self.name))


@dataclass(frozen=True)
class _Callback:
    """A ctypes function of irad's."""

    cell: str
    module: str
    name: str

    def apply(self, fingerprint: Fingerprint, folder: str) -> None:
        bind(self.cell, _address_of(getattr(importlib.import_module(self.module), self.name)))


@dataclass(frozen=True)
class _Function:
    """A dispatcher that is passed as a value."""

    cell: str
    pickled: bytes

    def apply(self, fingerprint: Fingerprint, folder: str) -> None:
        _kept.append(dispatcher := loads(self.pickled, fingerprint))
        bind(self.cell, id(dispatcher))


@dataclass(frozen=True)
class _Callee:
    guard: str
    pickled: bytes
    """The dispatcher, and the types of its arguments."""

    def apply(self, fingerprint: Fingerprint, folder: str) -> None:
        if guard_named(self.guard) is None:
            _kept.append(stand_in := Guard((), partial(self._address, fingerprint, folder), self.guard))
            stand_in.retire()

    def _address(self, fingerprint: Fingerprint, folder: str) -> int:
        with caching_in(folder):
            dispatcher, argument_types = loads(self.pickled, fingerprint)
            _kept.append(dispatcher)
            return int(dispatcher.address_for(argument_types))


@dataclass(frozen=True)
class _Unused:
    name: str

    def apply(self, fingerprint: Fingerprint, folder: str) -> None:
        if llvm.address_of_symbol(LATE_PREFIX + self.name) is None:
            bind(self.name, 0)


Relocation = _Routine | _Callback | _Function | _Callee | _Unused


def relocations_of(library: Any, owner: str, fingerprint: Fingerprint, provided: Collection[str]) -> list[Relocation]:
    """`provided` has the names, up to a suffix, of the late addresses that the loader binds by itself."""
    if not all(name.startswith(LATE_PREFIX) for name in dynamic_globals(library)):
        raise Uncacheable("it holds addresses that are valid in this process only")
    names = [name for name in _late_names(library) if not name.startswith(tuple(provided))]
    found: list[Relocation] = []
    behind_guards: set[str] = set()
    for guard in filter(None, map(guard_named, names)):
        if guard.overload:
            dispatcher, result = guard.overload
            found.append(_Callee(guard.name, dumps((dispatcher, tuple(result.signature.args)), fingerprint)))
            behind_guards.update(_late_names(result.library))
    for name in names:
        if name.startswith(ROUTINE_PREFIX):
            found.append(_Routine(name, *name.removeprefix(ROUTINE_PREFIX).rsplit(".", 1)))
        elif name in behind_guards or name.endswith(OVERRULED):
            found.append(_Unused(name))
        elif owner and name.startswith(owner + "."):
            found.append(_fixed_address(name, int(name.removeprefix(owner + ".").partition(".")[0], 16), fingerprint))
        else:
            raise Uncacheable("it calls code that exists in this process only")
    return found


def name_no_function(relocations: Iterable[Relocation]) -> bool:
    """Whether they can be applied with any fingerprint."""
    return not any(isinstance(each, _Function | _Callee) for each in relocations)


def _late_names(library: Any) -> Iterable[str]:
    return [name.removeprefix(LATE_PREFIX) for name in dynamic_globals(library)]


def _fixed_address(cell: str, address: int, fingerprint: Fingerprint) -> Relocation:
    for module in _CYTHON_MODULES:
        for name in getattr(sys.modules.get(module), "__pyx_capi__", ()):
            if get_cython_function_address(module, name) == address:
                return _Routine(cell, module, name)
    for module in [name for name in sys.modules if name.startswith("irad.")]:
        for name, value in vars(sys.modules[module]).items():
            if isinstance(value, _CALLBACK) and _address_of(value) == address:
                return _Callback(cell, module, name)
    for dispatcher in (*fingerprint.dispatchers, *fingerprint.derivatives):
        if id(dispatcher) == address:
            return _Function(cell, dumps(dispatcher, fingerprint))
    raise Uncacheable("it holds an address that is valid in this process only, of foreign code or a large global array")


def _address_of(callback: Any) -> int:
    return ctypes.cast(callback, ctypes.c_void_p).value or 0

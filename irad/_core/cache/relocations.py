"""The addresses in cached code, described so that another process can find its own.

Fixed addresses are those of SciPy's compiled routines. Late ones belong to the dispatchers of other derivatives that
were linked in. Each of those begins with a guard, so binding a retired guard sends every call to the dispatcher of the
loading process.
"""

import importlib
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import llvmlite.binding as llvm
from numba.core import serialize
from numba.extending import get_cython_function_address

from ..._functions.fingerprint import Fingerprint, Uncacheable
from ..._runtime.link import LATE_PREFIX, bind
from ..guard import Guard, guard_named
from .files import caching_in

_CYTHON_MODULES = ("scipy.linalg.cython_blas", "scipy.linalg.cython_lapack", "scipy.special.cython_special")
_stand_ins: list[Guard] = []  # Numba never unloads the code that reads them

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
class _Callee:
    guard: str
    dispatcher: int | bytes
    """Its place among the fingerprint's derivatives, or else its pickle."""
    argument_types: tuple[Any, ...]

    def apply(self, fingerprint: Fingerprint, folder: str) -> None:
        if guard_named(self.guard) is None:
            known = fingerprint.derivatives[self.dispatcher] if isinstance(self.dispatcher, int) else None
            _stand_ins.append(stand_in := Guard((), partial(self._address, known, folder, []), self.guard))
            stand_in.retire()

    def _address(self, dispatcher: Any, folder: str, kept: list[Any]) -> int:
        kept.append(dispatcher or serialize.cloudpickle.loads(self.dispatcher))
        with caching_in(folder):
            return int(kept[-1].address_for(self.argument_types))


@dataclass(frozen=True)
class _Unused:
    name: str

    def apply(self, fingerprint: Fingerprint, folder: str) -> None:
        if llvm.address_of_symbol(LATE_PREFIX + self.name) is None:
            bind(self.name, 0)


Relocation = _Routine | _Callee | _Unused


def relocations_of(library: Any, owner: str, fingerprint: Fingerprint, provided: Collection[str]) -> list[Relocation]:
    """`provided` has the names, up to a suffix, of the late addresses that the loader binds by itself."""
    if not all(name.startswith(LATE_PREFIX) for name in library._dynamic_globals):
        raise Uncacheable("it holds addresses that are valid in this process only")
    names = [name for name in _late_names(library) if not name.startswith(tuple(provided))]
    found: list[Relocation] = []
    behind_guards: set[str] = set()
    for guard in filter(None, map(guard_named, names)):
        if guard.overload:
            dispatcher, result = guard.overload
            found.append(_Callee(guard.name, _reference(dispatcher, fingerprint), tuple(result.signature.args)))
            behind_guards.update(_late_names(result.library))
    for name in names:
        if name in behind_guards or name.endswith(OVERRULED):
            found.append(_Unused(name))
        elif owner and name.startswith(owner + "."):
            found.append(_routine_at(name, int(name.removeprefix(owner + ".").partition(".")[0], 16)))
        else:
            raise Uncacheable("it calls code that exists in this process only")
    return found


def _late_names(library: Any) -> Iterable[str]:
    return [name.removeprefix(LATE_PREFIX) for name in library._dynamic_globals]


def _reference(dispatcher: Any, fingerprint: Fingerprint) -> int | bytes:
    if dispatcher in fingerprint.derivatives:
        return fingerprint.derivatives.index(dispatcher)
    if "_irad_recipe" not in vars(dispatcher):
        raise Uncacheable(f"it calls {dispatcher!r} other than by name")
    return bytes(serialize.dumps(dispatcher))


def _routine_at(cell: str, address: int) -> _Routine:
    for module in _CYTHON_MODULES:
        for name in getattr(sys.modules.get(module), "__pyx_capi__", ()):
            if get_cython_function_address(module, name) == address:
                return _Routine(cell, module, name)
    raise Uncacheable(
        "it holds addresses that are valid in this process only, as of foreign code or a large global array"
    )

"""Keeps a dispatcher's own code on disk too, so that a later process need not even start Numba's compiler.

This only saves time. Where it cannot be done, the dispatcher compiles again, and finds its derivatives on disk.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from ..._compat.dispatchers import rebuild_overload, reduce_overload
from ..._compat.libraries import final_module
from ..._functions.fingerprint import Uncacheable
from ..._runtime.threads import load_runtime
from ..._tree.leaves import holds
from ..derivative import CompiledDerivative
from ..tapes.tape import TapeType
from .derivatives import Stored, load_stored
from .files import CacheFile, brings_code
from .relocations import Relocation, relocations_of


@dataclass(frozen=True)
class StoredOverload:
    argument_types: tuple[Any, ...]
    compiled: tuple[Any, ...]
    guard: str
    derivatives: list[tuple[str, Stored]]
    """Each with the name by which the code calls it."""
    relocations: list[Relocation]
    runtime_calls: frozenset[str]
    """The functions of irad's runtimes that it calls, perhaps only from other derivatives that were linked in."""

    def load_derivatives(self) -> list[tuple[str, CompiledDerivative]] | None:
        loaded = [(name, load_stored(stored)) for name, stored in self.derivatives]
        found = [(name, derivative) for name, derivative in loaded if derivative]
        return found if len(found) == len(loaded) else None

    def load(self, file: CacheFile) -> Any:
        """Once its guard and its derivatives are bound."""
        rtsys.initialize(cpu_target.target_context)
        if self.runtime_calls:
            load_runtime(any(name.startswith("irad_threads") for name in self.runtime_calls))
        for relocation in self.relocations:
            relocation.apply(file.fingerprint, str(file.path.parent))
        return rebuild_overload(self.compiled)


def save_overload(file: CacheFile, result: Any, guard: str, derivatives: Sequence[CompiledDerivative]) -> None:
    sig = result.signature
    if holds(sig.return_type, TapeType) or any(map(brings_code, (sig.return_type, *sig.args))):
        raise Uncacheable("its signature belongs to one process")
    stored = [(each.name, each.stored) for each in derivatives if isinstance(each.stored, Stored)]
    if len(stored) < len(derivatives):
        raise Uncacheable("one of its derivatives is not on disk")
    relocations = relocations_of(result.library, "", file.fingerprint, [guard, *(name for name, _ in stored)])
    functions = list(final_module(result.library).functions)
    if any(map(_may_have_a_namesake, functions)):
        raise Uncacheable("it calls a function by a name that another process may give to something else")
    runtime_calls = frozenset(each.name for each in functions if each.is_declaration and each.name.startswith("irad_"))
    file.write(StoredOverload(tuple(sig.args), reduce_overload(result), guard, stored, relocations, runtime_calls))


def _may_have_a_namesake(function: Any) -> bool:
    """Numba tells lambdas and closures apart by a counter, and the linker takes the first that it has seen."""
    is_shared = function.linkage == llvm.Linkage.linkonce_odr and not function.name.startswith("_ZN5numba")
    return is_shared and ("_3clambda_3e" in function.name or "_3clocals_3e" in function.name)

"""The whole program below a root function as one unoptimised LLVM module.

Numba's own libraries are already vectorised, and have no text after a cache hit, so every function is lowered again.
"""

import warnings
import weakref
from dataclasses import dataclass, field
from typing import Any

import llvmlite.binding as llvm

from ..passes.interface import External
from .compiled import Compiled, everything_compiled
from .context import TextLibrary
from .externals import EXTERNALS
from .lowering import lower_again

_ALL_FAST_MATH = frozenset({"nsz", "arcp", "contract", "afn", "reassoc"})  # less nnan and ninf, which erase guards
_lowered: weakref.WeakKeyDictionary[Any, TextLibrary] = weakref.WeakKeyDictionary()


@dataclass
class Capture:
    module: Any = None
    externals: dict[str, External] = field(default_factory=lambda: dict(EXTERNALS))
    opaque: set[str] = field(default_factory=set)
    fast_math: frozenset[str] = _ALL_FAST_MATH
    """The flags that every function with any has allowed."""
    libraries: list[Any] = field(default_factory=list)
    """Compiled code that stays a declaration, to be linked after differentiation."""
    arrays_by_address: list[Any] = field(default_factory=list)

    def add(self, library: TextLibrary) -> None:
        for text in library.texts:
            module = llvm.parse_assembly(text)
            if self.module is None:
                self.module = module
            else:
                self.module.link_in(module)
        self.externals |= library.externals
        self.opaque |= library.opaque
        self.arrays_by_address += library.arrays_by_address
        for flags in library.fast_math:
            self.fast_math &= _ALL_FAST_MATH if "fast" in flags else flags


def capture(root: TextLibrary) -> Capture:
    program, owners = Capture(), _Owners()
    pending, seen = [root], set()
    while pending:
        library = pending.pop()
        if isinstance(library, str):
            library = owners[library].result.library
        if library in seen:
            continue
        seen.add(library)
        if not isinstance(library, TextLibrary):
            compiled = owners.find(library)
            if compiled is None or compiled.result.objectmode:
                program.libraries.append(library)
                continue
            library = _text_of(compiled)
        program.add(library)
        owners.update({subroutine.result.library: subroutine for subroutine in library.subroutines})
        pending += library.dependencies
    return program


def _text_of(compiled: Compiled) -> TextLibrary:
    if compiled.result.library not in _lowered:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user saw them when Numba compiled the function
            _lowered[compiled.result.library] = lower_again(compiled)
    return _lowered[compiled.result.library]


class _Owners(dict[Any, Compiled]):
    """Compiled functions by library and by symbol. Lowering can compile more of them."""

    def find(self, key: Any) -> Compiled | None:
        if key not in self:
            for compiled in everything_compiled():
                self[compiled.result.library] = self[compiled.result.fndesc.mangled_name] = compiled
        return self.get(key)

    def __missing__(self, key: Any) -> Compiled:
        if (compiled := self.find(key)) is None:
            raise KeyError(key)
        return compiled

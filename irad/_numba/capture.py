"""The whole program below a root function as one unoptimised LLVM module.

Numba's own libraries are already vectorised, and have no text after a cache hit, so every function is lowered again.
"""

import warnings
import weakref
from dataclasses import dataclass, field
from typing import Any

import llvmlite.binding as llvm

from .._errors import definition_of, refusal
from ..passes.interface import External
from .captured import Captured, outside_names, readers
from .compiled import Compiled, everything_compiled
from .context import TextLibrary
from .externals import EXTERNALS
from .lowering import lower_again
from .rule import hides_a_rule, rule_of, source_lines
from .rule_call import write_rule_call

_ALL_FAST_MATH = frozenset({"nsz", "arcp", "contract", "afn", "reassoc"})  # less nnan and ninf, which erase guards
_lowered: weakref.WeakKeyDictionary[Any, dict[bool, TextLibrary]] = weakref.WeakKeyDictionary()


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
    makes_contiguous: bool = False
    """Whether the user's code asks if an array is contiguous, to copy it only if not."""
    user_functions: list[set[tuple[str, int]]] = field(default_factory=list)
    """The source lines of each."""
    parallel_lines: dict[tuple[str, int], bool] = field(default_factory=dict)

    def add(self, library: TextLibrary) -> None:
        for text in library.texts:
            module = llvm.parse_assembly(text)
            if self.module is None:
                self.module = module
            else:
                self.module.link_in(module)
        self.externals |= library.externals
        self.opaque |= library.opaque
        self.parallel_lines |= library.parallel_lines
        self.makes_contiguous |= library.makes_contiguous
        self.arrays_by_address += library.arrays_by_address
        self.user_functions += [library.source_lines] if library.source_lines else []
        for flags in library.fast_math:
            self.fast_math &= _ALL_FAST_MATH if "fast" in flags else flags


def capture(root: TextLibrary, captured: tuple[Captured, ...] = ()) -> Capture:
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
            library = _text_of(compiled, captured)
        program.add(library)
        owners.update({subroutine.result.library: subroutine for subroutine in library.subroutines})
        pending += library.dependencies
    return program


def _text_of(compiled: Compiled, captured: tuple[Captured, ...]) -> TextLibrary:
    if rule := rule_of(compiled.dispatcher):
        functions = readers(compiled.py_func) if captured else []
        for variable in captured:
            if any(variable.name in outside_names(f) and variable.is_read_as(f, variable.name) for f in functions):
                problem = f"this function reads `{variable.name}`, but its rule can give no derivative for it"
                raise refusal(problem, "Pass it as an argument.", definition_of(compiled.py_func))
        return write_rule_call(compiled, rule)
    library = _lower(compiled, True, ())
    inline = not hides_a_rule(compiled.dispatcher, library.source_lines)
    if not any(variable.name in library.outside_names for variable in captured):
        return _lower(compiled, inline, ())
    if compiled.dispatcher:  # an inlined function would see other variables under the same names
        inline = inline and library.source_lines <= source_lines(compiled.dispatcher)
    return _lower(compiled, inline, captured)


def _lower(compiled: Compiled, inline: bool, captured: tuple[Captured, ...]) -> TextLibrary:
    variants = {} if captured else _lowered.setdefault(compiled.result.library, {})
    if inline not in variants:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user saw them when Numba compiled the function
            variants[inline] = lower_again(compiled, inline, captured)
    return variants[inline]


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

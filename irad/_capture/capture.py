"""The whole program below a root function as one unoptimised LLVM module.

Numba's own libraries are already vectorised, and have no text after a cache hit, so every function is lowered again.
"""

import warnings
import weakref
from dataclasses import dataclass, field
from typing import Any, cast

import llvmlite.binding as llvm
from numba.core.registry import cpu_target

from .._compat.compiled import Compiled, everything_compiled
from .._emit.externals import EXTERNALS
from .._emit.indices import MarkedIndices
from .._functions.captured import Captured
from .._functions.rule import hides_a_rule, rule_of, source_lines
from ..passes.interface import Effect, External, ReplayPolicy
from ..passes.ir.values import quote
from .context import PRINTER, TextLibrary
from .level import Level
from .lowering import lower_again
from .rule_calls.call import write_rule_call
from .uncaptured import only_raises, write_raising_call

_ALL_FAST_MATH = frozenset(
    {"nsz", "arcp", "contract", "afn", "reassoc"}
)  # less nnan and ninf, which erase strong zeros
_lowered: weakref.WeakKeyDictionary[Any, dict[tuple[bool, MarkedIndices], TextLibrary]] = weakref.WeakKeyDictionary()


@dataclass
class Capture:
    module: Any = None
    externals: dict[str, External] = field(default_factory=lambda: dict(EXTERNALS))
    levels: dict[str, object] = field(default_factory=dict)
    opaque: set[str] = field(default_factory=set)
    fast_math: frozenset[str] = _ALL_FAST_MATH
    """The flags that every function with any has allowed."""
    libraries: list[Any] = field(default_factory=list)
    """Compiled code that stays a declaration, to be linked after differentiation."""
    arrays_by_address: list[Any] = field(default_factory=list)
    real_functions: dict[str, Any] = field(default_factory=dict)
    prints: bool = False
    makes_contiguous: bool = False
    """Whether the user's code asks if an array is contiguous, to copy it only if not."""
    asks_layout: bool = False
    """Whether it looks at the flags, strides or address of a strided array, or at its memory through other strides."""
    user_functions: list[set[tuple[str, int]]] = field(default_factory=list)
    """The source lines of each."""
    parallel_lines: dict[tuple[str, int], bool] = field(default_factory=dict)

    def around(self, name: str, text: str, level: Level) -> TextLibrary:
        """The derivative that `level` has made of this program, as a library for the next level to capture."""
        library = TextLibrary(cpu_target.target_context.codegen(), name)
        library.texts, library.dependencies = [text], [*self.libraries, *level.attachments]
        library.externals = {key: each for key, each in self.externals.items() if self.levels.get(key) is not level}
        library.levels, library.opaque, library.fast_math = self.levels, self.opaque, [self.fast_math]
        library.arrays_by_address, library.makes_contiguous = self.arrays_by_address, self.makes_contiguous
        library.asks_layout, library.parallel_lines = self.asks_layout, self.parallel_lines
        library.prints, library.real_functions = self.prints, self.real_functions
        library.source_lines = set().union(*self.user_functions)
        return library

    def facts(self) -> "Capture":
        """Without the code, and without all else that cannot outlive this process."""
        return Capture(
            prints=self.prints,
            makes_contiguous=self.makes_contiguous,
            asks_layout=self.asks_layout,
            user_functions=self.user_functions,
            parallel_lines=self.parallel_lines,
        )

    def silence(self) -> None:
        """Has the functions that print do nothing."""
        skipped = {name for name, each in self.externals.items() if each.replay_policy is ReplayPolicy.SKIPPED}
        skipped |= {name for name in self.externals if PRINTER in name}
        for function in [each for each in self.module.functions if each.name in skipped and not each.is_declaration]:
            parameters = ", ".join(str(argument.type) for argument in function.arguments)
            function.linkage = "weak_any"  # so that the next definition takes its place
            self.module.link_in(
                llvm.parse_assembly(f"define i32 @{quote(function.name)}({parameters}) {{ ret i32 0 }}")
            )

    def externals_at(self, level: Level) -> dict[str, External]:
        return {
            name: each
            if self.levels.get(name, level) is level
            else External(Effect.INERT, each.writes, replay_policy=each.replay_policy)
            for name, each in self.externals.items()
        }

    def set_apart(self, suffix: str) -> None:
        """Renames the functions that are known by name, since the outer program may have copies of them."""
        for function in [each for each in self.module.functions if not each.is_declaration]:
            name = function.name
            if name in self.externals:
                function.name, self.externals[name + suffix] = name + suffix, self.externals.pop(name)
            elif name in self.opaque:
                function.name, self.opaque = name + suffix, self.opaque - {name} | {name + suffix}

    def add(self, library: TextLibrary) -> None:
        for text in library.texts:
            module = llvm.parse_assembly(text)
            if self.module is None:
                self.module = module
            else:
                self.module.link_in(module)
        self.externals |= library.externals
        self.real_functions |= library.real_functions
        self.prints |= library.prints
        self.levels |= library.levels
        self.opaque |= library.opaque
        self.parallel_lines |= library.parallel_lines
        self.makes_contiguous |= library.makes_contiguous
        self.asks_layout |= library.asks_layout
        self.arrays_by_address += library.arrays_by_address
        self.user_functions += [library.source_lines] if library.source_lines else []
        for flags in library.fast_math:
            self.fast_math &= _ALL_FAST_MATH if "fast" in flags else flags


def capture(root: TextLibrary, level: Level) -> Capture:
    program, owners = Capture(), _Owners()
    pending, seen = [root], set()
    while pending:
        library = pending.pop()
        if callable(library):  # it is written once those after it in the list are known
            library = library(program)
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
            library = _text_of(compiled, level)
        program.add(library)
        owners.update({subroutine.result.library: subroutine for subroutine in library.subroutines})
        pending += library.dependencies
    return program


def _text_of(compiled: Compiled, level: Level) -> TextLibrary:
    captured, marked = level.captured, level.marked_indices
    if rule := rule_of(compiled.dispatcher):
        return write_rule_call(compiled, rule, level)
    if hasattr(compiled.dispatcher, "differentiated"):
        return cast(TextLibrary, compiled.dispatcher.as_text(compiled.result, level))
    if only_raises(compiled):
        return write_raising_call(compiled)
    library = _lower(compiled, True, marked, ())
    inline = not hides_a_rule(compiled.dispatcher, library.source_lines)
    if not any(variable.name in library.outside_names for variable in captured):
        return _lower(compiled, inline, marked, ())
    if compiled.dispatcher:  # an inlined function would see other variables under the same names
        inline = inline and library.source_lines <= source_lines(compiled.dispatcher)
    return _lower(compiled, inline, marked, captured)


def _lower(compiled: Compiled, inline: bool, marked: MarkedIndices, captured: tuple[Captured, ...]) -> TextLibrary:
    variants = {} if captured else _lowered.setdefault(compiled.result.library, {})
    if (inline, marked) not in variants:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user saw them when Numba compiled the function
            variants[inline, marked] = lower_again(compiled, inline, marked, captured)
    return variants[inline, marked]


def forget_callers_of(libraries: list[Any]) -> None:
    """They are lowered again, and so link to what has replaced these."""
    for caller, texts in list(_lowered.items()):
        if any(library in text.dependencies for text in texts.values() for library in libraries):
            del _lowered[caller]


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

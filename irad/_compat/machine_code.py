"""Compiles a typed function as Numba did, without loading it, and compares the result with what Numba runs.

A callee takes `fastmath` and `error_model` from its first caller. So one that was compiled into a cached function may
have had other flags than it has in this process. The names of the cached code's environments tell which. They do not
for Numba's subroutines, such as that for integer powers, so those are tried each way.
"""

import copy
import re
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from numba.core import compiler, cpu, errors, generators, imputils, targetconfig, types
from numba.core.base import _wrap_impl
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu_options import FastMathOptions
from numba.core.lowering import Lower
from numba.core.registry import cpu_target
from numba.parfors.parfor_lowering import ParforLower

from .compiled import Compiled, TypedFunction, everything_compiled, flags_of, linked_into, retyped_ir
from .listing import Listing

Recover = Callable[[Compiled], TypedFunction]

_ENVIRONMENT = re.compile(r"(_ZN08NumbaEnv.*?)B\d+v\d+B(\d+)(.*)")
_INHERITED = ("fastmath", "error_model")


@global_compiler_lock
def compiles_the_same(compiled: Compiled, typed: TypedFunction, recover: Recover) -> bool:
    """`recover` gives the typed IR of a callee."""
    old, symbols = Listing.of(compiled.result.library), _symbols(compiled, typed)

    def is_same(new: Listing) -> bool:
        return all(new.digest(symbol) == old.digest(symbol) for symbol in symbols)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user saw them when Numba compiled the function
        flags = compiled.flags(threaded=True)
        try:
            library = _replica(compiled, typed, flags, None)
        except (errors.NumbaError, AttributeError, LookupError, ReferenceError, TypeError, ValueError):
            return False  # what it reads is gone, or has another type
        if is_same(new := Listing.of(library)):
            return True
        attempts = (_Callees(_tags(old), each, recover) for each in _subroutine_options(old, new))
        return compiled.from_disk and any(
            is_same(Listing.of(_replica(compiled, typed, flags, each))) for each in attempts
        )


def _symbols(compiled: Compiled, typed: TypedFunction) -> list[str]:
    descriptor, result_type = typed.descriptor, compiled.result.signature.return_type
    if not typed.ir.is_generator:
        return [descriptor.mangled_name]
    mangler = cpu_target.target_context.mangler
    step = generators.GeneratorDescriptor.from_generator_fndesc(typed.ir, descriptor, result_type, mangler)
    return [descriptor.mangled_name, step.mangled_name]


class _Unloaded(JITCodeLibrary):
    def _finalize_final_module(self) -> None:
        self._codegen._tm.emit_object(self._final_module)  # code generation has changed the original's IR too
        self._finalized = True


def _replica(compiled: Compiled, typed: TypedFunction, flags: Any, callees: "_Callees | None", suffix: str = "") -> Any:
    is_as_compiled = callees is None and not compiled.is_parallel
    context = compiled.context() if is_as_compiled else compiler._make_subtarget(cpu_target.target_context, flags)
    if callees:
        context.__class__ = _WithOldFlags
        context.callees, context.cached_internal_func = callees, callees.subroutines
    elif retired := _retired_derivatives(compiled, typed):
        context = context.subtarget()
        context.__class__, context.retired = _WithRetired, retired
    if compiled.is_parallel:
        typed = retyped_ir(compiled, typed.frozen, threaded=True)
    descriptor, library = copy.copy(typed.descriptor), _Unloaded(context.codegen(), compiled.result.library.name)
    descriptor.mangled_name += suffix
    with targetconfig.ConfigStack().enter(flags), context.push_code_library(library):
        kind = ParforLower if compiled.is_parallel else Lower
        kind(context, library, descriptor, typed.ir, metadata=typed.metadata).lower()
    library.finalize()
    return library


def _retired_derivatives(compiled: Compiled, typed: TypedFunction) -> dict[tuple[Any, ...], Any]:
    """The overloads of irad's that it was linked to, if others have replaced them. These hand each call on."""
    callees = {type._wr() for type in typed.descriptor.typemap.values() if isinstance(type, types.Dispatcher)}
    linked = set(linked_into([compiled.result.library]))
    return {
        (callee, arguments): result
        for callee in callees
        for overloads, _ in getattr(callee, "_retired", ())
        for arguments, result in overloads.items()
        if result.library in linked
    }


class _WithRetired(cpu.CPUContext):
    retired: dict[tuple[Any, ...], Any]

    def get_function(self, fn: Any, sig: Any, _firstcall: bool = True) -> Any:
        if isinstance(fn, types.Dispatcher) and (result := self.retired.get((fn.dispatcher, tuple(sig.args)))):
            return _wrap_impl(imputils.user_function(result.fndesc, [result.library]), self, sig)
        return super().get_function(fn, sig, _firstcall)


def _parse(environment: str) -> tuple[str, str]:
    """What names a function and its argument types in any process, and the tag of its flags."""
    if not (parts := _ENVIRONMENT.fullmatch(environment)):
        return environment, ""
    function, length, rest = parts[1], int(parts[2]), parts[3]
    return function + rest[length:], rest[:length]


def _tags(listing: Listing) -> dict[str, set[str]]:
    tags = defaultdict(set)
    for function, tag in map(_parse, listing.variables):
        if tag and "_0x" not in function:  # an address names the body of a loop or of an array expression
            tags[function].add(tag)
    return dict(tags)


def _subroutine_options(old: Listing, new: Listing) -> list[dict[str, Any]]:
    """Those that are worth a try: their callers', strict, and fast."""
    strict, fast = {"fastmath": False}, {"fastmath": FastMathOptions(True)}
    if old.has_fast_math:
        return [{}, strict, fast]
    return [strict] if new.has_fast_math or _tags(new) != _tags(old) else []


class _Callees:
    """Compiles each callee again, with the flags that it had in the cached code."""

    def __init__(self, tags: dict[str, set[str]], subroutine_options: dict[str, Any], recover: Recover) -> None:
        self.tags, self.subroutine_options, self.recover = tags, subroutine_options, recover
        self.subroutines: dict[object, Any] = {}
        self.implementations: dict[str, Any] = {}

    def implementation(self, library: Any) -> Any:
        compiled = next((each for each in everything_compiled() if each.result.library is library), None)
        if compiled is None or isinstance(compiled.result.signature.return_type, types.Generator):
            return None
        flags, descriptor = self._old_flags(compiled), copy.copy(compiled.result.fndesc)
        suffix = f".{flags.get_mangle_string().encode().hex()}"
        descriptor.mangled_name += suffix
        if descriptor.mangled_name not in self.implementations:
            self.implementations[descriptor.mangled_name] = imputils.user_function(descriptor, [])  # for recursion
            replica = _replica(compiled, self.recover(compiled), flags, self, suffix)
            self.implementations[descriptor.mangled_name] = imputils.user_function(descriptor, [replica])
        return self.implementations[descriptor.mangled_name]

    def _old_flags(self, compiled: Compiled) -> Any:
        """Numba's own functions are compiled once for each set of flags, and then the caller's apply."""
        flags, caller = compiled.flags(threaded=True), targetconfig.ConfigStack().top()
        candidates = map(flags_of, sorted(self.tags.get(_parse(compiled.result.fndesc.env_name)[0], ())))
        old = max(candidates, key=lambda each: _inherited(each) == _inherited(caller), default=flags)
        for name in _INHERITED:
            if name not in compiled.options:
                setattr(flags, name, getattr(old, name))
        return flags


def _inherited(flags: Any) -> list[object]:
    return [getattr(flags, name) for name in _INHERITED]


class _WithOldFlags(cpu.CPUContext):
    callees: _Callees

    def get_function(self, fn: Any, sig: Any, _firstcall: bool = True) -> Any:
        original = super().get_function(fn, sig, _firstcall)
        libraries = list(getattr(original, "libs", ())) if _firstcall else []
        implementation = self.callees.implementation(libraries[0]) if len(libraries) == 1 else None
        return _wrap_impl(implementation, self, sig.as_function()) if implementation else original

    def compile_subroutine(self, *args: Any, caching: bool = True, **options: Any) -> Any:
        context = self.subtarget(**self.callees.subroutine_options) if caching else self
        return cpu.CPUContext.compile_subroutine(context, *args, caching=caching, **options)

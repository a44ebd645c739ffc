"""Loads a compiled derivative from disk, or compiles and saves it."""

from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import lookup_environment
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from ..._compat.compiled import compiled_into
from ..._compat.libraries import final_module
from ..._functions.fingerprint import Fingerprint, Uncacheable
from ..._functions.watch import note
from ..._runtime.checkpoints import load_checkpoint_runtime
from ..._runtime.threads import load_runtime
from ..derivative import CompiledDerivative, compile_derivative
from ..global_arrays import arrays_of_derivatives
from ..problem import Problem
from .files import CacheFile, read_file, warn_uncacheable
from .relocations import Relocation, name_no_function, relocations_of

_in_memory: dict[str, CompiledDerivative] = {}
"""By name, since a process must not load the same symbols twice."""


@dataclass(frozen=True)
class Stored:
    """A file that can be loaded without its function, and the code in Numba's cache that it was made from."""

    path: Path
    made_from: frozenset[str]


@dataclass(frozen=True)
class _Content:
    derivative: CompiledDerivative
    code: object
    has_checkpoints: bool
    has_threads: bool
    """Also if only a derivative that a rule calls has."""
    environments: list[Any]
    relocations: list[Relocation]


def cached_derivative(problem: Problem, folder: str, has_strong_zeros: bool = False) -> CompiledDerivative:
    try:
        file = CacheFile(
            folder, problem.dispatcher, problem.argument_types, (_description(problem), has_strong_zeros), "irad"
        )
        content = file.read()
    except Uncacheable as reason:
        warn_uncacheable(problem.dispatcher, problem.options, reason)
        uncached: CompiledDerivative = compile_derivative(problem, has_strong_zeros=has_strong_zeros)
        return uncached
    derivative: CompiledDerivative
    if content:
        note(*file.watches())
        derivative = _loaded(content, file.fingerprint, folder)
    else:
        derivative = compile_derivative(problem, has_strong_zeros=has_strong_zeros, is_for_disk=True)
        try:
            content = _save(problem, derivative, file)
        except Uncacheable as reason:
            warn_uncacheable(problem.dispatcher, problem.options, reason)
            return derivative
        _in_memory[derivative.name] = derivative
    fallback = partial(_fallback_address, problem, folder)
    stored = Stored(file.path, file.made_from) if name_no_function(content.relocations) else None
    return replace(derivative, stored=stored, compile_fallback=fallback)


def load_stored(stored: Stored) -> CompiledDerivative | None:
    """For a caller whose own file has shown that the function is still the same."""
    code, content = read_file(stored.path)
    if content is None or frozenset(digest for *_, digest in code) != stored.made_from:
        return None
    found: _Content | None = content()
    if found is None:
        return None
    return replace(_loaded(found, Fingerprint(), str(stored.path.parent)), stored=stored)


@global_compiler_lock
def _fallback_address(problem: Problem, folder: str) -> int:
    return cached_derivative(problem, folder, has_strong_zeros=True).address


def _description(problem: Problem) -> object:
    described = replace(problem, options=replace(problem.options, cache=False, check_nan=False))
    own = {field.name: getattr(described, field.name) for field in fields(Problem)}
    return own | {"dispatcher": None, "argument_types": None, "captured": [each.name for each in problem.captured]}


def _loaded(content: _Content, fingerprint: Fingerprint, folder: str) -> CompiledDerivative:
    derivative, context = content.derivative, cpu_target.target_context
    if derivative.name not in _in_memory:
        rtsys.initialize(context)
        load_runtime(content.has_threads)
        if content.has_checkpoints:
            load_checkpoint_runtime()
        for relocation in content.relocations:
            relocation.apply(fingerprint, folder)
        _in_memory[derivative.name] = replace(derivative, library=context.codegen().unserialize_library(content.code))
        for environment in content.environments:
            context.codegen().set_env(environment.env_name, environment)
    return _in_memory[derivative.name]


def _save(problem: Problem, derivative: CompiledDerivative, file: CacheFile) -> _Content:
    library, level = derivative.library, derivative.level
    file.require_covered(derivative.program.user_functions)
    if arrays_of_derivatives(compiled_into(level.attachments)):
        raise Uncacheable("a derivative inside a rule reads a large global array")
    relocations = relocations_of(library, derivative.name, file.fingerprint, [each.name for each in level.late_code])
    names = [variable.name for variable in final_module(library).global_variables]
    portable = replace(
        derivative,
        library=None,
        program=derivative.program.facts(),
        level=replace(level, captured=(), attachments=[], inner={}),
        compile_fallback=None,
    )
    environments = [each for each in map(lookup_environment, names) if each is not None and each.can_cache()]
    code, has_checkpoints = library.serialize_using_object_code(), problem.tape_limit is not None
    calls_threads = any(each.name.startswith("irad_threads") for each in final_module(library).functions)
    has_threads = calls_threads or bool(derivative.program.parallel_lines)
    content = _Content(portable, code, has_checkpoints, has_threads, environments, relocations)
    file.write(content)
    return content

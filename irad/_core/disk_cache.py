"""Keeps the derivatives of `cache=True` functions on disk, beside Numba's own cache.

An entry is one file, named by a digest of all that went into it, and led by a checksum. It appears by an atomic rename,
so processes may race to write it. One that fails its checksum is compiled again, and so is one that was made from other
machine code than Numba's own cache now holds.
"""

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import compiler, serialize, types
from numba.core.environment import lookup_environment
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from .. import passes
from .._capture.capture import Capture
from .._compat.compiled import Compiled
from .._compat.listing import Listing
from .._functions.captured import original_of
from .._functions.fingerprint import Fingerprint, Uncacheable
from .._functions.frozen import is_as_today
from .._functions.rule import source_lines
from .._runtime.link import LATE_PREFIX, load_tape_runtime
from .._runtime.threads import load_runtime
from .._tree.leaves import holds
from .derivative import CompiledDerivative

_FOLDERS = [Path(file or "").parent for file in (Path(__file__).parent, passes.__file__, numba.__file__)]
_SETTINGS = ("IRAD_DISABLE", "NUMBA_BOUNDSCHECK", "NUMBA_OPT", "NUMBA_DEBUG_NRT")


def is_cached(dispatcher: Any) -> bool:
    return getattr(dispatcher._cache, "cache_path", None) is not None


class Entry:
    def __init__(self, derivative: Any, argument_types: tuple[Any, ...]) -> None:
        if any(map(_brings_code, argument_types)):
            raise Uncacheable("an argument brings code of its own")
        self.fingerprint, dispatcher = Fingerprint(derivative), original_of(derivative)
        signature = [(repr(type), getattr(type, "fields", None)) for type in argument_types]
        self.key = self.fingerprint.digest(_environment(), [os.environ.get(name) for name in _SETTINGS], signature)[:32]
        self.path = Path(dispatcher._cache.cache_path, f"{dispatcher.__name__.strip('<>')}.{self.key}.irad")

    def load(self) -> tuple[Callable[[], Any], CompiledDerivative] | None:
        """A way to load the compiled driver, once the addresses that it reads are bound, and its adjoint."""
        try:
            content = self.path.read_bytes()
        except OSError:
            return None
        if hashlib.sha256(self.key.encode() + content[32:]).digest() != content[:32]:
            return None
        code, runtime, driver, library, environments, adjoint = serialize.cloudpickle.loads(content[32:])
        self._require_current_values()
        dispatchers = self.fingerprint.dispatchers
        if any(_machine_code(dispatchers[number], arguments) != digest for number, arguments, digest in code):
            return None
        context = cpu_target.target_context
        rtsys.initialize(context)
        load_tape_runtime(runtime)
        load_runtime(bool(adjoint.program.parallel_lines))
        adjoint = replace(adjoint, library=context.codegen().unserialize_library(library))
        for environment in environments:
            context.codegen().set_env(environment.env_name, environment)
        return (lambda: compiler.CompileResult._rebuild(context, *driver)), adjoint

    def save(self, driver: Any, adjoint: CompiledDerivative) -> None:
        if any(
            not name.startswith(LATE_PREFIX) for each in (driver, adjoint) for name in each.library._dynamic_globals
        ):
            raise Uncacheable("it holds addresses that are valid in this process only")
        known = {line for function in self.fingerprint.functions for line in source_lines(function)}
        for file, _ in set().union(*adjoint.program.user_functions) - known:
            if not file.startswith("<") and not any(Path(file).is_relative_to(folder) for folder in _FOLDERS):
                raise Uncacheable(f"it reaches code in {file} other than by name")
        self._require_current_values()
        names = [variable.name for variable in adjoint.library._final_module.global_variables]
        environments = [each for each in map(lookup_environment, names) if each is not None and each.can_cache()]
        lines = Capture(user_functions=adjoint.program.user_functions, parallel_lines=adjoint.program.parallel_lines)
        plain = replace(adjoint, library=None, program=lines, level=replace(adjoint.level, captured=(), attachments=[]))
        library = adjoint.library.serialize_using_object_code()
        content = serialize.dumps(
            (self._cached_code(), load_tape_runtime(), driver._reduce(), library, environments, plain)
        )
        with contextlib.suppress(OSError):  # a full or read-only disk only costs the next process its time
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.path.parent, delete=False) as draft:
                draft.write(hashlib.sha256(self.key.encode() + content).digest() + content)
            os.chmod(draft.name, 0o644)
            os.replace(draft.name, self.path)

    def _cached_code(self) -> list[tuple[int, tuple[Any, ...], str]]:
        """Digests of the overloads that the next process will take from Numba's cache, however old that is by then."""
        return [
            (number, arguments, _machine_code(dispatcher, arguments))
            for number, dispatcher in enumerate(self.fingerprint.dispatchers)
            if is_cached(dispatcher)
            for arguments in list(dispatcher.overloads)
            if not any(map(_brings_code, arguments))
        ]

    def _require_current_values(self) -> None:
        """The key has today's globals, while the derivative has to have those that Numba froze."""
        for dispatcher in self.fingerprint.dispatchers:
            for result in list(dispatcher.overloads.values()):
                compiled = Compiled(result, dispatcher)
                if not compiled.from_disk and not is_as_today(compiled):
                    raise Uncacheable(f"a global or a callee has changed since {dispatcher.__name__} was compiled")


def _machine_code(dispatcher: Any, arguments: tuple[Any, ...]) -> str:
    """A digest of what a call would run, or "" if it would compile. Loading that code would take Numba a second."""
    if result := dispatcher.overloads.get(arguments):
        return Listing.of(result.library).digest(result.fndesc.mangled_name)
    cache, codegen = dispatcher._cache, cpu_target.target_context.codegen()
    if not (is_cached(dispatcher) and (saved := cache._cache_file.load(cache._index_key(arguments, codegen)))):
        return ""
    (_, _, (_, bitcode)), descriptor, *_ = saved
    return Listing(str(llvm.parse_bitcode(bitcode))).digest(descriptor.mangled_name)


def _brings_code(type: Any) -> bool:
    return holds(type, (types.Callable, types.ClassInstanceType, types.StructRef))


@cache
def _environment() -> object:
    """The versions, the CPU, and irad's own files, which change more often than its version."""
    files = sorted(path for folder in _FOLDERS[:2] for pattern in ("*.py", "*.ll") for path in folder.rglob(pattern))
    stamps = [(path.name, (status := path.stat()).st_size, status.st_mtime_ns) for path in files]
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    return versions, cpu_target.target_context.codegen().magic_tuple(), stamps

"""Derivatives that go through the disk cache if their function does."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from numba.core import sigutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaWarning

from .._capture.fallback import bind_fallback
from .._capture.level import Level
from .._compat.interrupts import safe_interrupts
from .._functions.captured import original_of
from .._functions.fingerprint import Uncacheable
from .._functions.frozen import compiling_now
from .._runtime.checkpoints import load_checkpoint_runtime
from .._runtime.link import bind
from .derivative import CompiledDerivative, compile_derivative
from .disk_cache import Entry, is_cached
from .dispatch import Specialization, Transformed
from .problem import Problem


class Cached(Transformed):
    _options: Any
    _keeps_result = True
    _symbol = ""

    def _problem(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Problem:
        raise NotImplementedError

    def _adjoint(self, problem: Problem, outer: Level | None) -> CompiledDerivative:
        adjoint: CompiledDerivative = compile_derivative(
            problem, self._keeps_result, "" if outer else self._symbol, outer=outer
        )
        return adjoint

    @property
    def cache_key(self) -> object:
        return replace(self._options, captured=()), [variable.name for variable in self._captured]

    def compile(self, sig: Any) -> Any:
        argument_types = tuple(sigutils.normalize_signature(sig)[0])
        with compiling_now(), safe_interrupts():
            if argument_types not in self.overloads and is_cached(original_of(self)):
                try:
                    self._compile_through_disk(argument_types)
                except Uncacheable as reason:
                    warnings.warn(f"irad cannot cache {self!r}: {reason}", NumbaWarning, stacklevel=2)
            return super().compile(sig)

    def _compile_through_disk(self, argument_types: tuple[Any, ...]) -> None:
        entry = Entry(self, argument_types)
        if self._options.shared.tape_limit is not None:
            load_checkpoint_runtime()
        if loaded := entry.load():
            self._install(argument_types, *loaded)
            return
        # Symbols that hold the key cannot clash with those of the process that loads them.
        name, self._symbol = self.py_func.__qualname__, f"derivative.{entry.key}"
        self.py_func.__qualname__ += f"_{entry.key}"
        try:
            super().compile(argument_types)
        finally:
            self.py_func.__qualname__, self._symbol = name, ""
        entry.save(self.overloads[argument_types], self._specializations[argument_types].adjoint)

    def _install(
        self, argument_types: tuple[Any, ...], load_driver: Callable[[], Any], adjoint: CompiledDerivative
    ) -> None:
        def compile_guarded() -> int:
            with global_compiler_lock:
                return int(compile_derivative(self._problem(argument_types), self._keeps_result, guarded=True).address)

        bind(adjoint.name, adjoint.address)
        bind_fallback(adjoint.name, compile_guarded)
        self.guard_loaded(argument_types, adjoint.name)
        driver = load_driver()
        self.targetctx.insert_user_function(driver.entry_point, driver.fndesc, [driver.library])
        self.add_overload(driver)
        self._specializations[argument_types] = Specialization(driver.signature.return_type, lambda *_: None, adjoint)
        self._cache_hits[argument_types] += 1

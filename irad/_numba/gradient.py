"""The dispatcher behind `grad` and `value_and_grad`."""

import operator
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numba.core import sigutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaWarning

from .adjoint import Adjoint, compile_adjoint
from .captured import Captured
from .checkpoints import load_checkpoint_runtime
from .disk_cache import Entry, is_cached
from .dispatch import ChecksCaptured, Specialization, Transformed
from .driver import Driver, gradients_type
from .fallback import bind_fallback
from .fingerprint import Uncacheable
from .leaves import Typed, member_of, pack
from .level import Level
from .link import bind
from .problem import Problem


@dataclass(frozen=True)
class GradientOptions:
    positions: tuple[int, ...]
    captured: tuple[Captured, ...]
    as_tuple: bool
    with_value: bool
    has_aux: bool
    tape_limit: int | None = None


class Gradient(Transformed):
    def __init__(self, function: Any, options: GradientOptions) -> None:
        self._options = options
        self._keeps_result = options.with_value or options.has_aux
        self._symbol = ""
        super().__init__(function, function.py_func, options.positions, options.captured)

    def __repr__(self) -> str:
        return self._describe("value_and_grad" if self._options.with_value else "grad", self._options.as_tuple)

    def _arrange(
        self, gradients: Any, result: Any, pick: Callable[[Any, int], Any], pack: Callable[[list[Any]], Any]
    ) -> Any:
        """What a call returns, whether made of types, compiled values or Python's."""
        options = self._options
        chosen = [pick(gradients, position) for position in options.positions]
        gradient = pack(chosen) if options.as_tuple else chosen[0]
        if options.with_value:
            return pack([result, gradient])
        return pack([gradient, pick(result, 1)]) if options.has_aux else gradient

    def result_model(self, args: Sequence[Any]) -> Any:
        return self._arrange([*args, *[None] * len(self._options.captured)], (None, None), operator.getitem, tuple)

    @global_compiler_lock
    def compile(self, sig: Any) -> Any:
        argument_types = tuple(sigutils.normalize_signature(sig)[0])
        if argument_types not in self.overloads and is_cached(self.differentiated):
            try:
                self._compile_through_disk(argument_types)
            except Uncacheable as reason:
                warnings.warn(
                    f"irad cannot cache the gradient of {self.__name__}: {reason}", NumbaWarning, stacklevel=2
                )
        return super().compile(sig)

    def _compile_through_disk(self, argument_types: tuple[Any, ...]) -> None:
        options = self._options
        names = [variable.name for variable in options.captured]
        entry = Entry(self.differentiated, argument_types, (replace(options, captured=()), names))
        if options.tape_limit is not None:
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

    def _install(self, argument_types: tuple[Any, ...], load_driver: Callable[[], Any], adjoint: Adjoint) -> None:
        def compile_guarded() -> int:
            with global_compiler_lock:
                return int(compile_adjoint(self._problem(argument_types), self._keeps_result, guarded=True).address)

        bind(adjoint.name, adjoint.address)
        bind_fallback(adjoint.name, compile_guarded)
        driver = load_driver()
        self.targetctx.insert_user_function(driver.entry_point, driver.fndesc, [driver.library])
        self.add_overload(driver)
        self._specializations[argument_types] = Specialization(driver.signature.return_type, lambda *_: None, adjoint)
        self._cache_hits[argument_types] += 1

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        problem = self._problem(argument_types, outer)
        adjoint = compile_adjoint(problem, self._keeps_result, "" if outer else self._symbol, outer=outer)
        result_type = self._arrange(
            gradients_type(problem), problem.result_type, operator.getitem, types.BaseTuple.from_types
        )

        def emit(context: Any, builder: Any, arguments: Typed) -> Any:
            found, results = Driver(problem, adjoint, context, builder).call(arguments)
            parts = (gradients_type(problem), found), (problem.result_type, builder.extract_value(results, 0))
            returned = self._arrange(
                *parts, lambda whole, n: member_of(builder, whole, (n,)), partial(pack, context, builder)
            )
            context.nrt.incref(builder, *returned)
            for part in parts:
                context.nrt.decref(builder, *part)
            return returned[1]

        return Specialization(result_type, emit, adjoint)

    def _problem(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Problem:
        options = self._options
        problem = replace(self._posed(argument_types, outer), seeded=((0,) if options.has_aux else (),))
        problem = replace(
            problem, tape_limit=None if outer else options.tape_limit
        )  # an inner tape is the outer's data
        value = problem.result_type
        if options.has_aux:
            if not isinstance(value, types.BaseTuple) or len(value) != 2:
                raise problem.refusal(f"has_aux needs a result (value, aux), not {value}", "Return such a pair.")
            value = value[0]
        if isinstance(value, types.Array) and value.ndim == 0:
            value = value.dtype
        if not isinstance(value, types.Float):
            raise problem.refusal(
                f"a gradient needs a real float as the result, and this function returns {value}",
                "Reduce it to one number, or set has_aux=True for (value, extras). For arrays, use irad.jacobian or "
                "irad.vjp, with out= if the function writes its result to an argument.",
            )
        return problem


class GradientOfCaptured(ChecksCaptured, Gradient):
    pass

"""The dispatcher behind `grad` and `value_and_grad`."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from numba.core import types

from ..passes.interface import Role
from .adjoint import compile_adjoint
from .captured import Captured
from .dispatch import Generated, Specialization, given_type
from .driver import Driver, gradients_type
from .leaves import Typed, has_floats, member_of, pack
from .problem import Problem, require_floats, resolve_overload


@dataclass(frozen=True)
class GradientOptions:
    positions: tuple[int, ...]
    captured: tuple[Captured, ...]
    as_tuple: bool
    with_value: bool
    has_aux: bool


class Gradient(Generated):
    def __init__(self, function: Any, options: GradientOptions) -> None:
        self._function, self._options = function, options
        super().__init__(function.py_func, nogil=bool(function.targetoptions.get("nogil")))

    def __repr__(self) -> str:
        inputs = [*self._compiler.pysig.parameters, *(variable.name for variable in self._options.captured)]
        names = [inputs[position] for position in self._options.positions]
        wrt = tuple(names) if self._options.as_tuple else names[0]
        return f"irad.{'value_and_grad' if self._options.with_value else 'grad'}({self.__name__}, wrt={wrt!r})"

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

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        problem = self._problem(argument_types)
        adjoint = compile_adjoint(problem, keeps_result=self._options.with_value or self._options.has_aux)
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

    def _problem(self, argument_types: tuple[Any, ...]) -> Problem:
        options, function = self._options, self._function
        roles = tuple(Role.INPUT if n in options.positions else Role.CONSTANT for n in range(len(argument_types)))
        chosen = [
            given_type(type) if role is Role.INPUT else type for type, role in zip(argument_types, roles, strict=True)
        ]
        if not function._can_compile:  # an explicit signature may turn an integer into a float
            declared = resolve_overload(function, tuple(chosen)).signature.args
            chosen = [type if has_floats(type) else wanted for type, wanted in zip(chosen, declared, strict=True)]
        problem = Problem(
            function, tuple(chosen), roles, seeded=((0,) if options.has_aux else (),), captured=options.captured
        )
        require_floats(problem)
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
                "Reduce it to one number, set has_aux=True for (value, extras), or give autodiff a seed.",
            )
        return problem


class GradientOfCaptured(Gradient):
    """Compiled callers see the variables as they were frozen. A call from Python can check that they still are."""

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        for variable in self._options.captured:
            variable.require_unchanged()
        return super().__call__(*args, **keywords)

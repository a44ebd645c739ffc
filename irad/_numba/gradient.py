"""The dispatcher behind `grad` and `value_and_grad`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numba.core import types

from ..passes.interface import Role
from .adjoint import compile_adjoint
from .dispatch import Generated, Specialization, given_type
from .driver import Driver, gradients_type
from .leaves import has_floats
from .problem import Problem, require_floats, resolve_overload


@dataclass(frozen=True)
class GradientOptions:
    positions: Sequence[int]
    as_tuple: bool
    with_value: bool
    has_aux: bool


class Gradient(Generated):
    def __init__(self, function: Any, options: GradientOptions) -> None:
        self._function, self._options = function, options
        super().__init__(function.py_func, nogil=bool(function.targetoptions.get("nogil")))

    def __repr__(self) -> str:
        names = [list(self._compiler.pysig.parameters)[position] for position in self._options.positions]
        wrt = tuple(names) if self._options.as_tuple else names[0]
        return f"irad.{'value_and_grad' if self._options.with_value else 'grad'}({self.__name__}, wrt={wrt!r})"

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        options = self._options
        problem = self._problem(argument_types)
        adjoint = compile_adjoint(problem)
        gradients = gradients_type(problem)

        def arrange(all_gradients: Any, result: Any, pack: Any, pick: Any) -> Any:
            chosen = [pick(all_gradients, position) for position in options.positions]
            gradient = pack(chosen) if options.as_tuple else chosen[0]
            if options.with_value:
                return pack([result, gradient])
            return pack([gradient, pick(result, 1)]) if options.has_aux else gradient

        result_type = arrange(gradients, problem.result_type, types.BaseTuple.from_types, lambda type, i: type[i])

        def emit(context: Any, builder: Any, arguments: Any) -> Any:
            def pack(parts: list[tuple[Any, Any]]) -> tuple[Any, Any]:
                type = types.BaseTuple.from_types([type for type, _ in parts])
                return type, context.make_tuple(builder, type, [value for _, value in parts])

            def pick(whole: tuple[Any, Any], index: int) -> tuple[Any, Any]:
                return whole[0][index], builder.extract_value(whole[1], index)

            seed = context.get_constant(types.float64, 1.0)
            if options.has_aux:
                seed = context.make_tuple(builder, problem.seed_type, [seed, context.get_dummy_value()])
            found, result = Driver(problem, adjoint, context, builder).call(arguments, seed)
            _, returned = arrange((gradients, found), (problem.result_type, result), pack, pick)
            context.nrt.incref(builder, result_type, returned)
            context.nrt.decref(builder, gradients, found)
            context.nrt.decref(builder, problem.result_type, result)
            return returned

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
        seed_type = types.Tuple([types.float64, types.none]) if options.has_aux else types.float64
        problem = Problem(function, tuple(chosen), roles, seed_type)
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

"""The native entry behind `autodiff`."""

from functools import cached_property
from typing import Any

from numba.core import types

from .adjoint import Adjoint, compile_adjoint
from .dispatch import Generated, Specialization
from .driver import Driver, gradients_type
from .problem import Problem


class Sweep(Generated):
    """Takes tuples of the arguments and their shadows, and the seed. Returns the gradients and the result."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        super().__init__(lambda arguments, shadows, seed: None, bool(problem.dispatcher.targetoptions.get("nogil")))

    @cached_property
    def adjoint(self) -> Adjoint:
        return compile_adjoint(self._problem)

    def _forget(self) -> None:
        super()._forget()
        del self.adjoint

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        problem = self._problem
        result_type = types.Tuple([gradients_type(problem), problem.result_type])

        def emit(context: Any, builder: Any, packed: Any) -> Any:
            given, shadows, (_, seed) = (
                (type, builder.extract_value(packed[1], n)) for n, type in enumerate(packed[0])
            )
            parts = Driver(problem, self.adjoint, context, builder).call(given, seed, shadows)
            return context.make_tuple(builder, result_type, parts)

        return Specialization(result_type, emit, self.adjoint)


def sweep_for(problem: Problem) -> Sweep:
    """Kept on the function, so that it goes when the function does."""
    sweeps: dict[tuple[Any, ...], Sweep] = problem.dispatcher.__dict__.setdefault("_irad_sweeps", {})
    key = (problem.overload.library, problem.argument_types, problem.roles, problem.seed_type, problem.twins)
    if key not in sweeps:
        sweeps[key] = Sweep(problem)
    return sweeps[key]

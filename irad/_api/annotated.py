"""The arguments of `autodiff`, matched to the function's parameters."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from numba.core import types

from .._annotations import Active, Const, Duplicated
from .._core.call import Call
from .._core.modes import SweepMode
from .._core.options import Options
from .._core.problem import Problem, require_floats
from .._core.shadows import assign
from .._errors import IradError, definition_of, refusal
from .._functions.arguments import parameters_of
from .._functions.captured import Captured, find_captured, source_of
from .._tree.leaves import CONTAINERS, is_group
from .._tree.values import float_leaves, summed
from ..passes.interface import Role


class Annotated:
    def __init__(self, function: Any, f: Any, args: Sequence[Any], mode: SweepMode, options: Options) -> None:
        """`f` is the function as it was passed, perhaps with a shadow of its own."""
        self.function, self.shadow = function, f.shadow if isinstance(f, Duplicated) else SimpleNamespace()
        self.given = [arg if isinstance(arg, Const | Active | Duplicated) else Const(arg) for arg in args]
        self.call = Call(function, [arg.value for arg in self.given], {})
        self._star = next((n for n, p in enumerate(parameters_of(function)) if p.kind is p.VAR_POSITIONAL), None)
        gathered = self._gather()
        repeats = self._repeats(gathered, with_arrays=mode.lanes is not None)
        self.gathered: list[Any] = [Const(None) if n in repeats else arg for n, arg in enumerate(gathered)]
        """One annotation per parameter."""
        roles = tuple(
            {Const: Role.CONSTANT, Active: Role.INPUT}.get(type(arg), Role.DUPLICATED) for arg in self.gathered
        )
        self.problem = Problem(
            function,
            tuple(self.call.types),
            roles,
            mode,
            captured=self._captured(),
            repeats=(*repeats.items(),),
            options=options,
        )
        if self.problem.is_forward and Role.INPUT in roles:
            name = self.problem.input_names[roles.index(Role.INPUT)]
            raise self._refusal(f"`{name}` is Active, which is for reverse mode", "Give it a tangent with Duplicated.")
        require_floats(self.problem)

    @property
    def captured_shadows(self) -> list[Any]:
        return [getattr(self.shadow, variable.name) for variable in self.problem.captured]

    def add_to_captured(self, derivatives: Sequence[Any]) -> None:
        for variable, old, new in zip(self.problem.captured, self.captured_shadows, derivatives, strict=True):
            setattr(self.shadow, variable.name, assign(old, summed(old, new)))

    def entries(self, derivatives: Sequence[Any]) -> tuple[Any, ...]:
        """From one derivative per parameter to one per argument, with None unless that is Active."""
        if self._star is not None and derivatives[self._star] is not None:
            derivatives = (*derivatives[: self._star], *derivatives[self._star])
        return tuple(derivatives[n] if isinstance(arg, Active) else None for n, arg in enumerate(self.given))

    def _refusal(self, problem: str, advice: str) -> IradError:
        return refusal(problem, advice, definition_of(source_of(self.function)))

    def _captured(self) -> tuple[Captured, ...]:
        names = getattr(self.shadow, "__dict__", [""])
        variables = tuple(filter(None, (find_captured(self.function, name) for name in names)))
        if len(variables) < len(names):
            raise self._refusal("this shadow is not one of this function", "Use irad.make_zero(f).")
        for variable in variables:
            variable.require_unchanged()
        return variables

    def _repeats(self, gathered: list[Any], with_arrays: bool) -> dict[int, int]:
        """Trees and containers that are passed again with the same shadow, or again as constants."""
        first: dict[tuple[int, int], int] = {}
        repeats, kinds = {}, (*CONTAINERS, types.Array) if with_arrays else CONTAINERS
        for position, (arg, type) in enumerate(zip(gathered, self.call.types, strict=True)):
            if not isinstance(arg, Active) and (is_group(type) or isinstance(type, kinds)):
                original = first.setdefault((id(arg.value), id(getattr(arg, "shadow", None))), position)
                if original != position and self.call.types[original] == type:
                    repeats[position] = original
        return repeats

    def _gather(self) -> list[Any]:
        star, given, call = self._star, self.given, self.call
        gathered = given[:star] + [Const(value) for value in call.values[len(given[:star]) :]]
        rest = [] if star is None else [arg for arg in given[star:] if float_leaves(arg.value)]
        if star is None or all(isinstance(arg, Const) for arg in rest):
            return gathered
        if not any(isinstance(arg, Duplicated) for arg in rest):
            return [*gathered[:star], Active(call.originals[star])]
        if all(isinstance(arg, Duplicated) for arg in rest):
            shadows = tuple(getattr(arg, "shadow", None) for arg in given[star:])
            return [*gathered[:star], Duplicated(call.originals[star], shadows)]
        problem = "among the floats passed as *args, some are Duplicated and some are not"
        raise self._refusal(problem, "Annotate all of them as Duplicated, or none.")

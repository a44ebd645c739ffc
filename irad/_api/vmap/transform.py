"""The public `vmap`, and the dispatcher that it returns."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, Unpack, cast

from numba.core import types

from ..._capture.level import Level
from ..._core.dispatch import as_dispatcher
from ..._core.dispatchers.generated import Specialization
from ..._core.dispatchers.transformed import Transformed, given_type
from ..._core.front_ends import front_end_of
from ..._core.options import Keywords, Options
from ..._functions.arguments import parameters_of
from ..._functions.captured import source_of
from ..._functions.variant import hidden_parameters
from ..following import NO_WRT, follow, is_followed
from ..recipes import remembered
from .axes import Axes, AxesNode, parse_axes
from .errors import BatchError
from .loop import BatchLoop

Parameters = ParamSpec("Parameters")


@remembered
def vmap(
    f: Callable[Parameters, Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    parallel: bool = False,
    **keywords: Unpack[Keywords],
) -> Callable[Parameters, Any]:
    """`f` applied to each element of a batch, in one compiled loop, with the results stacked.

    `in_axes` gives the axis of the batch in the arguments: one for all, or a tuple with an entry for each. An entry is
    an axis, None for what all elements share, or a tree of those with the argument's structure. `out_axes` does the
    same for the result. With `parallel`, the elements run on Numba's threads.
    """
    if front_end := front_end_of(f):
        raise front_end.refusal("vmap")
    if not (isinstance(in_axes, tuple | list | AxesNode) or isinstance(parse_axes(in_axes, "in_axes"), int)):
        raise TypeError(f"in_axes is an axis, or a tuple with an entry for each argument, not {in_axes!r}")
    axes = MappedAxes(parse_axes(in_axes, "in_axes"), parse_axes(out_axes, "out_axes"), bool(parallel))
    if is_followed(function := as_dispatcher(f)):
        options: dict[str, Any] = {
            "in_axes": axes.inputs,
            "out_axes": axes.outputs,
            "parallel": axes.parallel,
            **keywords,
        }
        return cast(Callable[Parameters, Any], follow(function, vmap, NO_WRT, **options))
    made: dict[object, Mapped] = vars(function).setdefault("_irad_gradients", {})
    if (key := (axes, Options.of(keywords))) not in made:
        made[key] = Mapped(function, *key)
    return made[key]


@dataclass(frozen=True)
class MappedAxes:
    inputs: Axes
    outputs: Axes
    parallel: bool


class Mapped(Transformed):
    def __init__(self, function: Any, axes: MappedAxes, options: Options) -> None:
        self._axes = axes
        self._hidden = len(hidden_parameters(source_of(function)))
        self._loops: dict[tuple[Any, ...], BatchLoop] = {}
        super().__init__(function, function.py_func, (), (), options)

    def __repr__(self) -> str:
        function = self.differentiated
        return f"irad.vmap({repr(function) if isinstance(function, Transformed) else function.__name__})"

    @property
    def cache_key(self) -> object:
        return super().cache_key, self._axes

    def result_model(self, args: Sequence[Any]) -> Any:
        return getattr(self.differentiated, "result_model", lambda _: None)(args)

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        loop = self._loops.get(argument_types)  # an outer derivative lowers the same loop again
        if loop is None or not loop.is_current():
            names = [parameter.name for parameter in parameters_of(self.differentiated)]
            given = [type if isinstance(type, types.Omitted) else given_type(type) for type in argument_types]
            in_axes = self._in_axes(argument_types)
            loop = BatchLoop(self.differentiated, names, given, in_axes, self._axes.outputs, self._axes.parallel)
            self._loops[argument_types] = loop
        return Specialization(loop.result_type, loop.emit)

    def _in_axes(self, argument_types: tuple[Any, ...]) -> list[Axes]:
        """An entry for each parameter. Those of `*args` are gathered, as the arguments are."""
        hidden, own = [None] * self._hidden, argument_types[self._hidden :]
        if not isinstance(self._axes.inputs, AxesNode):
            return [*hidden, *[self._axes.inputs] * len(own)]
        entries = list(self._axes.inputs.children)
        parameters = parameters_of(self.differentiated)[self._hidden :]
        if parameters and parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL:
            fixed = len(own) - 1
            if len(entries) == fixed + len(own[-1]):
                return [*hidden, *entries[:fixed], AxesNode(None, tuple(entries[fixed:]))]
            own = (*own[:-1], *own[-1])
        elif len(entries) <= len(own) and all(isinstance(type, types.Omitted) for type in own[len(entries) :]):
            return [*hidden, *entries, *[None] * (len(own) - len(entries))]
        count = sum(not isinstance(type, types.Omitted) for type in own)
        problem = f"in_axes has {len(entries)} entries, and {self.py_func.__name__} was called with {count} arguments"
        raise BatchError(f"{problem}. Give one for each, with None for what all elements share.")

"""Matches `wrt`, `out` and the arguments of a call to a function's parameters."""

import inspect
import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from .._errors import definition_of, refusal
from .captured import Captured, find_captured

Selector = int | str | Sequence[int | str]


def parameters_of(dispatcher: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(dispatcher.py_func, follow_wrapped=False).parameters.values())


def with_tangent(parameters: list[inspect.Parameter], positions: Sequence[int]) -> tuple[list[inspect.Parameter], int]:
    """The parameters of a `jvp` for the inputs at `positions`, and the place of the tangent among them."""
    fixed = sum(parameter.kind is not parameter.VAR_POSITIONAL for parameter in parameters)
    place = min(max((n + 1 for n in positions if n < len(parameters)), default=fixed), fixed)
    name = "tangent"
    while any(parameter.name == name for parameter in parameters):
        name += "_"
    follows_default = any(each.default is not each.empty for each in parameters[:place])
    default = None if follows_default else inspect.Parameter.empty
    tangent = inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)
    return [*parameters[:place], tangent, *parameters[place:]], place


def positions_of(dispatcher: Any, selector: Selector, option: str = "wrt") -> list[int]:
    names = [parameter.name for parameter in parameters_of(dispatcher)]
    positions = []
    for item in selector if isinstance(selector, tuple | list) else [selector]:
        if isinstance(item, str) and item in names:
            positions.append(names.index(item))
        elif isinstance(item, Integral) and -len(names) <= operator.index(item) < len(names):
            positions.append(operator.index(item) % len(names))
        else:
            shown = ["*" * (p.kind is p.VAR_POSITIONAL) + p.name for p in parameters_of(dispatcher)]
            raise refusal(
                f"{option}={item!r} names no parameter of {dispatcher.__name__}({', '.join(shown)})",
                f"Give {option} a parameter's name or position, or a tuple of them. Arguments go to the derivative."
                + "".join(f" {name} counts as one parameter, a tuple." for name in shown if name[0] == "*"),
                definition_of(dispatcher.py_func),
            )
    return positions


def inputs_of(dispatcher: Any, wrt: Selector) -> tuple[tuple[int, ...], tuple[Captured, ...]]:
    """The positions that `wrt` names, and the captured variables among them, which count on from the parameters."""
    names = [parameter.name for parameter in parameters_of(dispatcher)]
    positions: list[int] = []
    captured: dict[Captured, int] = {}
    for item in wrt if isinstance(wrt, tuple | list) else [wrt]:
        variable = find_captured(dispatcher, item) if isinstance(item, str) and item not in names else None
        if variable is None:
            positions += positions_of(dispatcher, item)
        else:
            positions.append(captured.setdefault(variable, len(names) + len(captured)))
    if not positions:
        raise refusal("wrt names nothing", "Give it a parameter's name or position.", definition_of(dispatcher.py_func))
    return tuple(positions), tuple(captured)

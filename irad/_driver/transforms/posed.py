"""Matches `wrt`, `out` and the arguments of a call to a driver's parameters."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._core.options import Options
from ..._errors import IradError, definition_of, refusal
from ..._functions.arguments import Selector
from ..._tree.values import float_leaves, refuse_hidden
from ..function import Driver
from ..recording import Recording
from ..trees import matching_leaves


class Posed:
    """A driver, with the parameters that are its inputs and outputs."""

    def __init__(self, f: Driver[..., Any], wrt: Selector, options: Options, out: Selector | None = None) -> None:
        self.f, self.options, self.signature = f, options, inspect.signature(f.function)
        self.inputs, self._has_inputs_tuple = self._names(wrt, "wrt"), isinstance(wrt, tuple | list)
        self.outputs, self._has_outputs_tuple = self._names(out, "out"), isinstance(out, tuple | list)
        if not self.inputs:
            raise self.refusal("wrt names nothing", "Give it a parameter's name or position.")

    def refusal(self, problem: str, advice: str) -> IradError:
        return refusal(problem, advice, definition_of(self.f.function))

    def _names(self, selector: Selector | None, option: str) -> list[str]:
        names, found = list(self.signature.parameters), []
        for item in selector if isinstance(selector, tuple | list) else [] if selector is None else [selector]:
            if isinstance(item, int | np.integer) and -len(names) <= item < len(names):
                item = names[item]
            if item not in names:
                advice = f"Give {option} a parameter's name or position. A driver's variables have to become arguments."
                raise self.refusal(f"{option}={item!r} names no parameter of {self.f.__name__}{self.signature}", advice)
            found.append(item)
        return found

    def bind(self, args: Sequence[Any], keywords: dict[str, Any]) -> inspect.BoundArguments:
        bound = self.signature.bind(*args, **keywords)
        if not bound.arguments.keys() >= {*self.inputs, *self.outputs}:
            bound.apply_defaults()
        for name in self.inputs:
            refuse_hidden(bound.arguments[name])
            if not float_leaves(bound.arguments[name]):
                problem = f"`{name}` holds no floats, so there is no derivative with respect to it"
                raise self.refusal(problem, f"Pass a float, such as float({name}) or {name}.astype(float).")
        return bound

    def values(self, bound: inspect.BoundArguments) -> list[Any]:
        """Each input once."""
        return [bound.arguments[name] for name in dict.fromkeys(self.inputs)]

    def record(self, bound: inspect.BoundArguments, tangents: Sequence[Any] | None = None) -> tuple[Recording, Any]:
        """Runs the driver. The outcome is what it returns, and then the final contents of `out`."""
        recording = Recording(self.values(bound), self.options, tangents)
        return recording, self.run(recording, bound)

    def run(self, recording: Recording, bound: inspect.BoundArguments) -> Any:
        arguments = {**bound.arguments, **dict(zip(dict.fromkeys(self.inputs), recording.copies, strict=True))}
        given = inspect.BoundArguments(self.signature, arguments)
        returned = recording.call(self.f.function, *given.args, **given.kwargs)
        parts = [
            *([] if returned is None and self.outputs else [returned]),
            *(arguments[name] for name in self.outputs),
        ]
        return tuple(parts) if self._has_outputs_tuple or len(parts) > 1 else parts[0]

    def per_input(self, trees: Sequence[Any]) -> Any:
        by_name = dict(zip(dict.fromkeys(self.inputs), trees, strict=True))
        return tuple(by_name[name] for name in self.inputs) if self._has_inputs_tuple else trees[0]

    def require_floats(self, outcome: Any) -> None:
        if not float_leaves(outcome):
            raise self.refusal("this driver returns no floats", "Name the arguments that it writes with out=.")

    def leaves_like(self, model: Any, derivative: Any, what: str) -> list[Any]:
        try:
            return matching_leaves(model, derivative)
        except ValueError as error:
            raise self.refusal(
                f"the {what} does not fit: {error}", "Give it the structure and shapes of its value."
            ) from None

    def named(self, derivative: Callable[..., Any], signature: inspect.Signature | None = None) -> Any:
        functools.update_wrapper(derivative, self.f, updated=())
        derivative.__signature__ = signature or self.signature  # type: ignore[attr-defined]
        return derivative

"""`check_grad` for a driver."""

import inspect
from collections.abc import Sequence
from typing import Any

from ..._api.check import GradientCheck
from ..._core.options import Options
from ..._functions.arguments import Selector
from ..._tree.values import float_leaves
from ..function import Driver
from .posed import Posed


class _DriverCheck(GradientCheck):
    def __init__(self, posed: Posed, values: dict[str, Any]) -> None:
        self._posed, self._names = posed, list(values)
        super().__init__(posed.f, (), tuple(values.values()), list(map(self._names.index, posed.outputs)))

    def _bound(self, args: list[Any]) -> Any:
        bound = self._posed.signature.bind_partial()
        bound.arguments.update(zip(self._names, args, strict=True))
        return bound

    def run(self, args: list[Any]) -> tuple[Any, ...]:
        bound = self._bound(args)
        return self.function(*bound.args, **bound.kwargs), *(args[position] for position in self.outputs)

    def gradients(self, inputs: list[int]) -> dict[int, Any]:
        posed = self._posed
        recording, outcome = posed.record(self._bound(self.copies()))
        recording.finish(posed.f.function, outcome)
        return dict(zip(inputs, recording.as_trees(recording.pull(float_leaves(self.weights))), strict=True))


def check_grad(f: Driver[..., Any], args: Sequence[Any], wrt: Selector | None, options: Options, out: Any) -> None:
    if wrt is None:
        wrt = [
            name for name, value in inspect.signature(f.function).bind(*args).arguments.items() if float_leaves(value)
        ]
        if not wrt:
            raise AssertionError("no argument holds floats, so there is nothing to check")
    posed = Posed(f, wrt, options, out)
    values = posed.bind(args, {}).arguments
    names = list(dict.fromkeys(posed.inputs))
    check = _DriverCheck(posed, values)
    for name, (position, gradient) in zip(names, check.gradients([*map([*values].index, names)]).items(), strict=True):
        check.compare(position, name, gradient)

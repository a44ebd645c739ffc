"""One call of a function that runs as Python, such as a driver, on a framework's arrays."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._api.transforms import jvp
from .._api.vjp import vjp
from .._core.dispatchers.forwarding import model_with
from .._tree.values import float_leaves
from .arguments import NUMBERS, Skeleton, split
from .call_plan import CallKind
from .flat import Positions, Pull


class HostFunction:
    """Has those attributes of a dispatcher that describe its function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self.py_func = inspect.unwrap(function)
        if not inspect.isfunction(self.py_func):
            self.py_func = model_with(list(inspect.signature(function).parameters.values()))
            self.py_func.__name__ = self.py_func.__qualname__ = self.__name__


class HostCall:
    """Runs once, on copies of the arrays, by one of its methods. Each returns the leaves of the result as arrays."""

    result: Skeleton
    """That of a tuple of one. Known after the run."""

    def __init__(self, function: HostFunction, kind: CallKind, arrays: Sequence[Any]) -> None:
        self._function = function.function
        self._kind = kind
        self._owners = [path[0] for path in kind.skeleton.array_paths]
        self._arrays = arrays
        self._args = self._as_arguments(arrays)
        self._out: Any = None
        if kind.outputs:
            self._out = kind.outputs if kind.outputs_as_tuple else kind.outputs[0]

    def run(self) -> list[Any]:
        returned = self._function(*self._args)
        parts = [] if returned is None else [returned]
        parts += [self._args[position] for position in self._kind.outputs]
        return self._leaves_of(parts[0] if len(parts) == 1 and not self._kind.outputs_as_tuple else tuple(parts))

    def record(self, wrt: Positions) -> tuple[list[Any], Pull]:
        positions = self._positions(wrt)
        result, pullback = vjp(self._function, positions, out=self._out)(*self._args)
        results = self._leaves_of(result)

        def pull(cotangents: Sequence[Any]) -> list[Any]:
            pairs = zip(cotangents, results, strict=True)
            seeds = [np.zeros_like(model) if seed is None else seed for seed, model in pairs]
            gradients = float_leaves(pullback(self.result.unflatten(seed[()] for seed in seeds)[0]))
            floats = [n for n, owner in enumerate(self._owners) if owner in positions and self._has_floats(n)]
            by_input = dict(zip(floats, gradients, strict=True))
            return [np.array(by_input[n], x.dtype, order="C") if n in wrt else None for n, x in enumerate(self._arrays)]

        return results, pull

    def push(self, wrt: Positions, tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The results, and the tangents of those that hold floats."""
        positions, given = self._positions(wrt), dict(zip(wrt, tangents, strict=True))
        trees = self._as_arguments([given.get(n, np.zeros_like(array)) for n, array in enumerate(self._arrays)])
        place = positions[-1] + 1
        args = *self._args[:place], tuple(trees[position] for position in positions), *self._args[place:]
        result, tangent = jvp(self._function, positions, out=self._out)(*args)
        return self._leaves_of(result), [np.array(leaf, order="C") for leaf in float_leaves(tangent)]

    def _as_arguments(self, arrays: Sequence[Any]) -> Any:
        """An array without axes stands for a number, unless `out` names it."""
        pairs = zip(arrays, self._owners, strict=True)
        leaves = (array.copy() if array.ndim or owner in self._kind.outputs else array[()] for array, owner in pairs)
        return self._kind.skeleton.unflatten(leaves)

    def _positions(self, wrt: Positions) -> Positions:
        return tuple(sorted({self._owners[n] for n in wrt}))

    def _has_floats(self, number: int) -> bool:
        return bool(self._arrays[number].dtype.kind in "fc")

    def _leaves_of(self, result: Any) -> list[Any]:
        self.result, leaves = split((result,), NUMBERS)
        return [np.array(leaf, order="C") for leaf in leaves]

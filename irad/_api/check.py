"""`check_grad`: compares derivatives with finite differences."""

import inspect
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from .._annotations import Active, Const, Duplicated, Reverse
from .._core.dispatch import as_dispatcher
from .._core.extensions import refuse_local_sweeps
from .._core.front_ends import front_end_of
from .._core.options import DEFAULTS, Keywords, Options
from .._errors import IradError
from .._functions.arguments import Selector, parameters_of, positions_of
from .._tree.native import from_native, to_native
from .._tree.values import copy_tree, float_leaves, ravel, tree_map
from .autodiff import autodiff
from .explain import explanation_of
from .following import run_now, wanted_by

_MOST_ENTRIES = 100
_DOUBLE = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7), 1e-6  # relative steps, and the tolerance
_SINGLE = (3e-2, 1e-2, 3e-3, 1e-3), 5e-3


def check_grad(
    f: Callable[..., Any],
    *args: Any,
    wrt: Selector | None = None,
    out: Selector | None = None,
    **keywords: Unpack[Keywords],
) -> None:
    """Compare the derivatives of `f` at `args` with finite differences, on copies of the arguments.

    `wrt` defaults to every argument that holds floats. The final contents of the arguments in `out` count as results.
    Of an argument with more than 100 entries, a sample is checked, and a random direction through all of them.
    Raises `AssertionError`, with the argument and its worst entry, and any decisions that may be the cause.
    """
    options = Options.of(keywords)
    try:
        if front_end := front_end_of(f):
            front_end.check_grad(f, args, wrt, options, out)
        else:
            _check_compiled(f, args, wrt, out, options)
    except _Mismatch as mismatch:
        raise AssertionError(f"{mismatch}{_suspects(f, args, mismatch.position)}") from None


class _Mismatch(AssertionError):
    def __init__(self, message: str, position: int) -> None:
        super().__init__(message)
        self.position = position


def _suspects(f: Callable[..., Any], args: tuple[Any, ...], position: int) -> str:
    try:
        lines = explanation_of(f, args, position, DEFAULTS).decisions
    except IradError:  # the mismatch is the news
        return ""
    places = [f"  {line.file}:{line.number}\n      {line.text.strip()}\n  is {line.decision}" for line in lines]
    advice = (
        "Differences across a solver's tolerance or a special case can be off themselves. "
        "Tighten the tolerance, or give the solver its equation with @irad.defroot."
    )
    return "\n\n".join(["", "These suspect decisions are on the way:", *places, advice]) if places else ""


def _check_compiled(
    f: Callable[..., Any], args: tuple[Any, ...], wrt: Selector | None, out: Selector | None, options: Options
) -> None:
    function = as_dispatcher(f)
    parameters = parameters_of(function)
    bound = inspect.Signature(parameters).bind(*args)
    inputs = [n for n, arg in enumerate(args) if float_leaves(arg)] if wrt is None else positions_of(function, wrt)
    if not inputs:
        raise AssertionError("no argument holds floats, so there is nothing to check")
    if max(inputs) >= len(args):
        bound.apply_defaults()
    outputs = [] if out is None else positions_of(function, out, "out")

    def compare(now: Any, hidden: tuple[Any, ...]) -> None:
        check = GradientCheck(now, hidden, bound.args, outputs, options)
        for position, gradient in check.gradients(inputs).items():
            check.compare(position, parameters[min(position, len(parameters) - 1)].name, gradient)

    run_now(function, wanted_by(function), compare)


class GradientCheck:
    """Reduces the outputs to one number with random weights. Another front end replaces `run` and `gradients`."""

    def __init__(
        self,
        function: Any,
        hidden: tuple[Any, ...],
        args: tuple[Any, ...],
        outputs: list[int],
        options: Options = DEFAULTS,
    ) -> None:
        self.function = function
        self.hidden = hidden
        self.args = args
        self.outputs = outputs
        self.options = options
        self.random = np.random.default_rng(0)
        results = self.run(self.copies())
        refuse_local_sweeps(function, "check_grad")
        self.weights = tree_map(self._weigh, results) if ravel(results)[0].size > 1 else tree_map(_one, results)
        if not float_leaves(results):
            raise AssertionError(f"{function.__name__} returns no floats; name the arguments that it writes with out=")
        dtypes = {np.asarray(leaf).real.dtype for leaf in float_leaves((args, results))}
        self.steps: tuple[float, ...]
        self.steps, self.tolerance = _SINGLE if np.dtype(np.float32) in dtypes else _DOUBLE

    def _weigh(self, leaf: Any) -> Any:
        vector, unravel = ravel(leaf)
        return unravel(self.random.uniform(0.5, 1.5, vector.size))

    def copies(self) -> list[Any]:
        return list(map(copy_tree, self.args))

    def run(self, args: list[Any]) -> tuple[Any, ...]:
        returned = self.function(*to_native((*copy_tree(self.hidden), *args)))
        return (from_native(returned), *(args[position] for position in self.outputs))

    def gradients(self, inputs: list[int]) -> dict[int, Any]:
        shadows = dict(zip(self.outputs, copy_tree(self.weights[1:]), strict=True))
        annotated = [
            Duplicated(arg, shadows[n]) if n in shadows else Active(arg) if n in inputs else Const(arg)
            for n, arg in enumerate(self.copies())
        ]
        hidden = copy_tree(self.hidden)
        arguments = (*hidden, *annotated)
        returned = autodiff(Reverse, self.function, *arguments, seed=self.weights[0], **self.options.keywords)
        returned = returned[len(hidden) :]
        return {position: shadows.get(position, returned[position]) for position in inputs}

    def _slope(self, position: int, direction: Any, expected: float) -> tuple[float, float]:
        """The five-point difference that comes closest to `expected`, and the rounding error in it."""
        point, unravel = ravel(self.args[position])
        weights, estimates = ravel(self.weights)[0], []
        scale = float(np.max(np.abs(point[direction != 0]))) or 1.0

        def value(step: float) -> Any:
            args = self.copies()
            args[position] = unravel(point + step * direction)
            return ravel(self.run(args))[0].astype(float) * weights

        for step in sorted({relative * size for relative in self.steps for size in (scale, max(scale, 1))})[::-1]:
            near, far = value(step), value(2 * step)
            slope = np.sum(8 * (near - value(-step)) - (far - value(-2 * step))) / (12 * step)
            precision = np.finfo(np.float32 if self.steps is _SINGLE[0] else float).eps
            estimates.append((float(slope), float(4 * precision * np.abs(near).sum() / step)))
            if abs(slope - expected) <= self.tolerance * abs(expected) + estimates[0][1]:
                return float(slope), estimates[0][1]
        finite = [slope for slope, _ in estimates if np.isfinite(slope)] or [float("nan")]
        return min(finite, key=lambda slope: abs(slope - expected)), estimates[0][1]

    def compare(self, position: int, name: str, gradient: Any) -> None:
        flat = ravel(gradient)[0].astype(float)
        directions = {}
        for entry in sorted(self.random.permutation(flat.size)[:_MOST_ENTRIES]):
            directions[f"entry {_label(gradient, entry)}"] = np.arange(flat.size) == entry
        if flat.size > _MOST_ENTRIES:
            directions["a random direction"] = self.random.uniform(0.5, 1, flat.size)
        failures = []
        for where, direction in directions.items():
            computed = float(flat[direction != 0] @ direction[direction != 0])
            measured, noise = self._slope(position, direction, computed)
            allowed = self.tolerance * max(abs(computed), 1e-2 * np.abs(flat[np.isfinite(flat)]).max(initial=0)) + noise
            if not (np.isfinite(computed) and abs(computed - measured) <= allowed):
                error = np.nan_to_num(abs(computed - measured), nan=np.inf)
                failures.append((where.startswith("entry"), error, where, computed, measured))
        if failures:
            _, _, where, computed, measured = max(failures)
            raise _Mismatch(
                f"the derivative of {self.function.__name__} with respect to `{name}` is off; worst at {where}: "
                f"irad gives {computed!r}, finite differences {measured!r}",
                position,
            )


def _one(leaf: Any) -> Any:
    return leaf * 0 + 1 if np.all(np.isfinite(leaf)) else np.ones_like(leaf)[()]


def _label(gradient: Any, entry: int) -> str:
    is_real_array = isinstance(gradient, np.ndarray) and gradient.dtype.kind == "f"
    return str([int(index) for index in np.unravel_index(entry, gradient.shape)] if is_real_array else entry)

"""`vjp`: the forward sweep now, and the reverse sweep as often as wanted."""

import functools
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core import types

from ._arguments import Selector, inputs_of, positions_of
from ._call import Call
from ._memory import close_tape
from ._numba.dispatch import as_dispatcher
from ._numba.leaves import has_floats, has_memory
from ._numba.problem import Problem, Seeding, require_floats
from ._numba.sweep import Sweep, sweep_for
from ._numba.tree_dispatch import from_native, tuple_like
from ._numba.tree_type import Tree
from ._shadows import overlaps_itself
from ._stream import SeedStream, is_ignored
from ._trees import in_order_of, zeros_like
from .passes.interface import Role


def vjp(
    f: Callable[..., Any], wrt: Selector = 0, *, out: Selector | None = None
) -> Callable[..., tuple[Any, "Pullback"]]:
    """A function with the parameters of `f` that returns `(result, pullback)`.

    `pullback(cotangent)` gives the derivatives for `wrt`. It may run many times, whatever has happened to the arguments
    since. `out` names the arguments that `f` writes: their final contents count as the result, after what `f` returns.
    """
    function = as_dispatcher(f)
    inputs, captured = inputs_of(function, wrt)
    outputs = () if out is None else tuple(positions_of(function, out, "out"))

    @functools.wraps(function.py_func, updated=())
    def forward(*args: Any, **keywords: Any) -> tuple[Any, Pullback]:
        call = Call(function, args, keywords, (*inputs, *outputs))
        for variable in captured:
            variable.require_unchanged()
        values = [_unbroadcast(value) if n in inputs else value for n, value in enumerate(call.values)]
        roles = tuple(Role.INPUT if position in inputs else Role.CONSTANT for position in range(len(values)))
        problem = Problem(function, tuple(call.types), roles, Seeding.LATER, outputs=outputs, captured=captured)
        require_floats(problem)
        _require_outputs(problem)
        sweep = sweep_for(problem)
        models, returned, seeds, tape, derivatives = sweep(None, None, *values)
        parts = [from_native(returned)] if problem.result_type != types.none else []
        parts += [call.originals[position] for position in outputs]
        is_bare = len(parts) == 1 and not isinstance(out, tuple | list)

        def arrange(gradients: tuple[Any, ...]) -> Any:
            gradients = from_native(gradients, (*call.originals, *[None] * len(captured)))
            return tuple(gradients[n] for n in inputs) if isinstance(wrt, tuple | list) else gradients[inputs[0]]

        result = parts[0] if is_bare else tuple(parts)
        return result, Pullback(sweep, tape, seeds, derivatives, models, result, is_bare, arrange)

    return forward


def _require_outputs(problem: Problem) -> None:
    for position in problem.outputs:
        name, type = problem.input_names[position], problem.inputs_type[position]
        if not (has_memory(type) and has_floats(type)):
            text = f"out names `{name}`, of type {type}, into which a function cannot write floats"
            raise problem.refusal(text, "Name the arrays or containers that it writes.")
    if not (problem.returns_floats or problem.outputs):
        raise problem.refusal("this function returns no floats", "Name the arguments that it writes with out=.")


def _unbroadcast(value: Any) -> Any:
    """Entries that share memory could not have derivatives of their own. Containers stay, as `f` may write them."""
    if isinstance(value, Tree):
        return replace(value, values=_unbroadcast(value.values))
    if isinstance(value, tuple):
        return tuple_like(value, list(map(_unbroadcast, value)))
    is_broadcast = isinstance(value, np.ndarray) and not value.flags.writeable and overlaps_itself(value)
    return value.copy() if is_broadcast else value


class Pullback:
    """Maps a cotangent of the result to derivatives. It holds its tape for as long as it lives."""

    def __init__(
        self,
        sweep: Sweep,
        tape: int,
        seeds: Any,
        derivatives: Any,
        models: Any,
        result: Any,
        is_bare: bool,
        arrange: Callable[[tuple[Any, ...]], Any],
    ) -> None:
        weakref.finalize(self, close_tape, tape).atexit = False
        self._problem, self._reverse = sweep.problem, sweep.reverse
        self._tape, self._seeds, self._derivatives, self._models = tape, seeds, derivatives, models
        self._result, self._is_bare, self._arrange = result, is_bare, arrange
        self._lock = threading.Lock()
        self._failure: BaseException | None = None

    def __call__(self, cotangent: Any) -> Any:
        stream = self._flatten(cotangent)
        seeds = stream.array()
        with self._lock:
            if seeds.size != self._seeds.size or (seeds[stream.lengths] != self._seeds[stream.lengths]).any():
                raise self._problem.refusal("the cotangent differs from the result in shape or keys", "Match them.")
            if self._failure:  # the sweep stopped halfway, and left its shadows as they were then
                raise self._failure
            self._seeds[:], self._derivatives[:] = seeds, 0
            try:
                return self._arrange(self._reverse(self._tape, self._derivatives, self._models))
            except Exception as error:
                self._failure = error
                raise

    def _flatten(self, cotangent: Any) -> SeedStream:
        problem, stream = self._problem, SeedStream(self._problem)
        parts = [("the result", problem.result_type)] if problem.result_type != types.none else []
        parts += [(f"`{problem.input_names[n]}`", problem.inputs_type[n]) for n in problem.outputs]
        cotangent = in_order_of(self._result, _with_zeros(cotangent, self._result))
        given = [cotangent] if self._is_bare else cotangent
        if not isinstance(given, tuple | list) or len(given) != len(parts):
            text = f"the cotangent is not a tuple of {len(parts)}, as the result is"
            raise problem.refusal(text, "Give one per part.")
        for (name, type), seed in zip(parts, given, strict=True):
            stream.add(type, seed, name)
        return stream


def _with_zeros(cotangent: Any, result: Any) -> Any:
    if is_ignored(cotangent):
        return zeros_like(result)
    if isinstance(cotangent, tuple | list) and isinstance(result, tuple) and len(cotangent) == len(result):
        return tuple(map(_with_zeros, cotangent, result))
    return cotangent

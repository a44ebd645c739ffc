"""`vjp`: the forward sweep now, and the reverse sweep as often as wanted."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from numba.core import types

from ._arguments import Selector, inputs_of, positions_of
from ._call import Call
from ._memory import close_tape
from ._numba.dispatch import as_dispatcher
from ._numba.problem import Problem, Seeding, require_floats, require_outputs
from ._numba.sweep import Sweep, sweep_for
from ._numba.tree_dispatch import from_native
from ._shadows import unbroadcast
from ._stream import SeedStream, with_zeros
from ._trees import in_order_of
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
        values = [unbroadcast(value) if n in inputs else value for n, value in enumerate(call.values)]
        roles = tuple(Role.INPUT if position in inputs else Role.CONSTANT for position in range(len(values)))
        problem = Problem(function, tuple(call.types), roles, Seeding.LATER, outputs=outputs, captured=captured)
        require_floats(problem)
        require_outputs(problem)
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
        cotangent = in_order_of(self._result, with_zeros(cotangent, self._result))
        given = [cotangent] if self._is_bare else cotangent
        if not isinstance(given, tuple | list) or len(given) != len(parts):
            text = f"the cotangent is not a tuple of {len(parts)}, as the result is"
            raise problem.refusal(text, "Give one per part.")
        for (name, type), seed in zip(parts, given, strict=True):
            stream.add(type, seed, name)
        return stream

"""`vjp`: the forward sweep now, and the reverse sweep as often as wanted."""

import functools
import operator
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core import types

from ._arguments import Selector, inputs_of, positions_of
from ._call import Call
from ._memory import Size, close_tape, parse_size
from ._numba.dispatch import as_dispatcher
from ._numba.problem import Problem, Seeding, require_floats, require_outputs
from ._numba.sweep import Sweep, sweep_for
from ._numba.tree_dispatch import from_native
from ._recipes import remembered
from ._rerun import Rerun
from ._shadows import unbroadcast
from ._stream import SeedStream, with_zeros
from ._trees import in_order_of
from .passes.interface import Role


@remembered
def vjp(
    f: Callable[..., Any], wrt: Selector = 0, *, out: Selector | None = None, tape_limit: Size | None = None
) -> Callable[..., tuple[Any, Callable[[Any], Any]]]:
    """A function with the parameters of `f` that returns `(result, pullback)`.

    `pullback(cotangent)` gives the derivatives for `wrt`. It may run many times, whatever has happened to the arguments
    since. `out` names the arguments that `f` writes: their final contents count as the result, after what `f` returns.
    With a `tape_limit` the pullback holds a copy of the arguments instead of a tape, and runs `f` again.
    """
    function = as_dispatcher(f)
    inputs, captured = inputs_of(function, wrt)
    outputs = () if out is None else tuple(positions_of(function, out, "out"))

    is_tuple, outputs_as_tuple = isinstance(wrt, tuple | list), isinstance(out, tuple | list)
    limit = None if tape_limit is None else parse_size(tape_limit)
    by_array_kinds: dict[object, Sweep] = {}

    def prepare(args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Sweep, Sequence[Any], Sequence[Any]]:
        """The sweep, its arguments and the caller's. Typing takes longer than many a sweep, so plain arrays skip it."""
        kinds = None if keywords else _array_kinds(args)
        if (known := by_array_kinds.get(kinds)) and _is_current(known.problem):
            return known, args, args
        call = Call(function, args, keywords, (*inputs, *outputs))
        values = [unbroadcast(value) if n in inputs else value for n, value in enumerate(call.values)]
        roles = tuple(Role.INPUT if position in inputs else Role.CONSTANT for position in range(len(values)))
        problem = Problem(function, tuple(call.types), roles, Seeding.LATER, outputs=outputs, captured=captured)
        if limit is not None:
            problem = replace(problem, seeding=Seeding.GIVEN, tape_limit=limit, is_rerun=True)
        require_floats(problem)
        require_outputs(problem)
        sweep = sweep_for(problem)
        if kinds and len(values) == len(args) and all(map(operator.is_, values, args)):
            by_array_kinds[kinds] = sweep
        return sweep, values, call.originals

    @functools.wraps(function.py_func, updated=())
    def forward(*args: Any, **keywords: Any) -> tuple[Any, Callable[[Any], Any]]:
        for variable in captured:
            variable.require_unchanged()
        sweep, values, originals = prepare(args, keywords)
        if limit is None:
            models, returned, seeds, tape, derivatives = sweep(None, None, *values)
        else:
            rerun, returned = Rerun(sweep, values), sweep.plain(*values)
        is_plain = values is args  # no tree went in, so none comes out
        parts = [returned if is_plain else from_native(returned)] if sweep.problem.result_type is not types.none else []
        parts += [originals[position] for position in outputs]
        is_bare = len(parts) == 1 and not outputs_as_tuple

        def arrange(gradients: tuple[Any, ...]) -> Any:
            gradients = gradients if is_plain else from_native(gradients, (*originals, *[None] * len(captured)))
            return tuple([gradients[n] for n in inputs]) if is_tuple else gradients[inputs[0]]

        result = parts[0] if is_bare else tuple(parts)
        if limit is not None:
            return result, lambda seed: arrange(rerun.pull(_flatten(sweep.problem, result, is_bare, seed).array()))
        return result, Pullback(sweep, tape, seeds, derivatives, models, result, is_bare, arrange)

    return forward


def _array_kinds(args: tuple[Any, ...]) -> object:
    """What decides their types, if all are plain arrays."""
    kinds = [(arg.dtype, arg.ndim, arg.flags.num) for arg in args if type(arg) is np.ndarray and arg.flags.forc]
    return tuple(kinds) if len(kinds) == len(args) else None


def _is_current(problem: Problem) -> bool:
    """Whether the function has not been recompiled since."""
    return id(problem.overload) in map(id, problem.dispatcher.overloads.values())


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
        self._problem, self._reverse = sweep.problem, sweep.reverse
        self._tape, self._seeds, self._derivatives, self._models = tape, seeds, derivatives, models
        self._result, self._is_bare, self._arrange = result, is_bare, arrange
        self._lock = threading.Lock()
        self._failure: BaseException | None = None

    def __del__(self) -> None:
        if not sys.is_finalizing():
            close_tape(self._tape)

    def __reduce__(self) -> Any:
        raise TypeError("a pullback owns its tape, so it can be neither copied nor pickled")

    def __call__(self, cotangent: Any) -> Any:
        with self._lock:
            if self._failure:  # the sweep stopped halfway, and left its shadows as they were then
                raise self._failure
            if not self._seed_arrays(cotangent):
                self._seed(cotangent)
            self._derivatives.fill(0)
            try:
                return self._arrange(self._reverse(self._tape, self._derivatives, self._models))
            except Exception as error:
                self._failure = error
                raise

    def _seed_arrays(self, cotangent: Any) -> bool:
        """A short cut for the usual result, real arrays. In the stream, each follows its extents."""
        results, given = self._result, cotangent
        if type(results) is not tuple:
            results, given = (results,), (given,)
        if type(given) is not tuple or len(given) != len(results):
            return False
        places, end = [], 0
        for result, seed in zip(results, given, strict=True):
            if not (type(result) is type(seed) is np.ndarray and result.dtype.kind == "f"):
                return False
            if seed.dtype != result.dtype or seed.shape != result.shape:
                return False
            end += seed.ndim + seed.size
            places.append((end - seed.size, end, seed))
        if end != self._seeds.size:
            return False
        for start, end, seed in places:
            self._seeds[start:end] = seed.ravel()
        return True

    def _seed(self, cotangent: Any) -> None:
        stream = _flatten(self._problem, self._result, self._is_bare, cotangent)
        seeds = stream.array()
        if seeds.size != self._seeds.size or (seeds[stream.lengths] != self._seeds[stream.lengths]).any():
            raise self._problem.refusal("the cotangent differs from the result in shape or keys", "Match them.")
        self._seeds[:] = seeds


def _flatten(problem: Problem, result: Any, is_bare: bool, cotangent: Any) -> SeedStream:
    stream = SeedStream(problem)
    parts = [("the result", problem.result_type)] if problem.result_type != types.none else []
    parts += [(f"`{problem.input_names[n]}`", problem.inputs_type[n]) for n in problem.outputs]
    cotangent = in_order_of(result, with_zeros(cotangent, result))
    given = [cotangent] if is_bare else cotangent
    if not isinstance(given, tuple | list) or len(given) != len(parts):
        text = f"the cotangent is not a tuple of {len(parts)}, as the result is"
        raise problem.refusal(text, "Give one per part.")
    for (name, type), seed in zip(parts, given, strict=True):
        stream.add(type, seed, name)
    return stream

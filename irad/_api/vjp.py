"""`vjp`: the forward sweep now, and the reverse sweep as often as wanted."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Unpack, cast

from numba.core import types

from .._core.call import Call
from .._core.dispatch import as_dispatcher
from .._core.front_ends import front_end_of
from .._core.options import Keywords, Options
from .._core.problem import Problem, Seeding, require_floats, require_outputs
from .._core.recording import Recording
from .._core.rerun import Rerun
from .._core.shadows import unbroadcast
from .._core.stream import SeedStream, with_zeros
from .._core.sweep import Sweep, sweep_for
from .._functions.arguments import Selector, inputs_of, positions_of
from .._functions.tree_dispatch import from_native
from .._runtime.memory import Size
from .._tree.values import in_order_of
from .following import follow, is_followed
from .recipes import remembered

Pullback = Callable[[Any], Any]


@remembered
def vjp(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    out: Selector | None = None,
    tape_limit: Size | None = None,
    **keywords: Unpack[Keywords],
) -> Callable[..., tuple[Any, Pullback]]:
    """A function with the parameters of `f` that returns `(result, pullback)`.

    `pullback(cotangent)` gives the derivatives for `wrt`. It may run many times, whatever has happened to the arguments
    since. `out` names the arguments that `f` writes: their final contents count as the result, after what `f` returns.
    With a `tape_limit` the pullback holds a copy of the arguments instead of a tape, and runs `f` again.
    """
    options = Options.of(keywords, tape_limit)
    if front_end := front_end_of(f):
        return cast(Callable[..., tuple[Any, Pullback]], front_end.vjp(f, wrt, options, out))
    function, limit = as_dispatcher(f), options.tape_limit
    if is_followed(function):
        return cast(
            Callable[..., tuple[Any, Pullback]], follow(function, vjp, wrt, out=out, tape_limit=limit, **keywords)
        )
    inputs, captured = inputs_of(function, wrt)
    outputs = () if out is None else tuple(positions_of(function, out, "out"))

    @functools.wraps(function.py_func, updated=())
    def forward(*args: Any, **keywords: Any) -> tuple[Any, Pullback]:
        try:
            call = Call(function, args, keywords, (*inputs, *outputs))
        except TypeError as error:
            error.add_note("This returns (result, pullback), and the cotangent goes to the pullback.")
            raise
        for variable in captured:
            variable.require_unchanged()
        values = [unbroadcast(value) if n in inputs else value for n, value in enumerate(call.values)]
        roles = call.roles(inputs)
        problem = Problem(
            function, tuple(call.types), roles, Seeding.LATER, outputs=outputs, captured=captured, options=options
        )
        if limit is not None:
            problem = replace(problem, seeding=Seeding.GIVEN, tape_limit=limit, is_rerun=True)
        require_floats(problem)
        require_outputs(problem)
        sweep = sweep_for(problem)
        returned, pull = _record(sweep, values) if limit is None else _run(sweep, values)
        parts = [from_native(returned)] if problem.result_type != types.none else []
        parts += [call.originals[position] for position in outputs]
        is_bare = len(parts) == 1 and not isinstance(out, tuple | list)
        result = parts[0] if is_bare else tuple(parts)

        def pullback(cotangent: Any) -> Any:
            """The derivatives for a cotangent with the structure of the result. A plain 0 stands for zeros."""
            gradients = pull(_flatten(problem, result, is_bare, cotangent))
            gradients = from_native(gradients, (*call.originals, *[None] * len(captured)))
            return tuple(gradients[n] for n in inputs) if isinstance(wrt, tuple | list) else gradients[inputs[0]]

        return result, pullback

    return forward


def _record(sweep: Sweep, values: Sequence[Any]) -> tuple[Any, Callable[[SeedStream], Any]]:
    recording = Recording(sweep, values)

    def pull(stream: SeedStream) -> Any:
        seeds, wanted = stream.array(), recording.seeds
        if seeds.size != wanted.size or (seeds[stream.lengths] != wanted[stream.lengths]).any():
            raise sweep.problem.refusal("the cotangent differs from the result in shape or keys", "Match them.")
        return recording.pull([(0, seeds)])

    return recording.returned, pull


def _run(sweep: Sweep, values: Sequence[Any]) -> tuple[Any, Callable[[SeedStream], Any]]:
    rerun = Rerun(sweep, values)
    return sweep.plain(*values), lambda stream: rerun.pull(stream.array())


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

"""`autodiff`: one sweep, with every argument's part spelled out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from numba.core import types

from ._annotations import Active, Const, Duplicated, Mode
from ._arguments import cuda_back_end, parameters_of
from ._call import Call
from ._errors import IradError, definition_of, refusal
from ._numba.captured import Captured, find_captured
from ._numba.dispatch import as_dispatcher
from ._numba.leaves import CONTAINERS, is_group
from ._numba.problem import Problem, Seeding, require_floats
from ._numba.sweep import sweep_for
from ._numba.tree_dispatch import from_native
from ._shadows import Shadows, assign
from ._stream import SeedStream
from ._trees import float_leaves, in_order_of, tree_map
from .passes.interface import Role


def autodiff(mode: Mode, f: Callable[..., Any] | Const | Duplicated, *args: Any, seed: Any = None) -> Any:
    """Run `f` once, and differentiate it as its arguments' annotations say: `Const`, `Active` or `Duplicated`.

    `Reverse` returns one entry per argument: the derivative where it is `Active`, and None elsewhere.
    `ReverseWithPrimal` returns `(those entries, the result)`.

    `seed` is the cotangent of the result, and has its structure. It is 1 by default for a real scalar, and has to be
    given for any other result that holds floats. `seed=0` ignores the result.

    With `Duplicated(f, make_zero(f))`, the derivatives for the variables that `f` captures are added to the shadow.
    """
    if not isinstance(mode, Mode):
        raise TypeError(f"the first argument of autodiff is a mode, such as irad.Reverse, not {mode!r}")
    if isinstance(f, Active):
        raise IradError("a function cannot be Active. For what it captures, pass Duplicated(f, irad.make_zero(f)).")
    target = f.value if isinstance(f, Const | Duplicated) else f
    if cuda := cuda_back_end(target):
        return cuda.autodiff(mode, target, args, seed)
    function = as_dispatcher(target)
    annotated = [arg if isinstance(arg, Const | Active | Duplicated) else Const(arg) for arg in args]
    call = Call(function, [arg.value for arg in annotated], {})
    gathered = _gather(function, annotated, call)
    repeats = _repeats(gathered, call)
    gathered = [Const(None) if position in repeats else arg for position, arg in enumerate(gathered)]
    roles = tuple({Const: Role.CONSTANT, Active: Role.INPUT}.get(type(arg), Role.DUPLICATED) for arg in gathered)
    captured = _captured(function, f)
    problem = Problem(function, tuple(call.types), roles, Seeding.GIVEN, captured=captured, repeats=(*repeats.items(),))
    require_floats(problem)
    shadows = Shadows(problem, gathered)

    stream = SeedStream(problem)
    seed = 1.0 if seed is None and isinstance(problem.result_type, types.Float) else seed
    seeded = tuple(stream.add_result(problem.result_type, seed))
    for position in shadows.indirect:
        shadow = in_order_of(gathered[position].value, gathered[position].shadow)
        stream.add(call.types[position], shadow, f"`{problem.input_names[position]}`")
    roles = tuple(Role.INPUT if position in shadows.indirect else role for position, role in enumerate(roles))
    sweep = sweep_for(replace(problem, roles=roles, seeded=seeded, outputs=shadows.indirect, twins=shadows.twins))
    with shadows.separated(sweep) as native_shadows:
        gradients, result = sweep(stream.array(), native_shadows, *call.values)

    gradients = from_native(gradients, (*call.originals, *[None] * len(problem.captured)))
    for position in shadows.indirect:
        assign(gathered[position].shadow, gradients[position])
    for variable, gradient in zip(problem.captured, gradients[len(gathered) :], strict=True):
        assert isinstance(f, Duplicated)
        total = tree_map(lambda old, new: old + new, getattr(f.shadow, variable.name), gradient)
        setattr(f.shadow, variable.name, assign(getattr(f.shadow, variable.name), total))
    entries = _scatter(function, annotated, gradients)
    return (entries, from_native(result)) if mode.with_primal else entries


def _captured(function: Any, f: object) -> tuple[Captured, ...]:
    if not isinstance(f, Duplicated):
        return ()
    found = [find_captured(function, name) for name in getattr(f.shadow, "__dict__", [""])]
    variables = tuple(filter(None, found))
    if len(variables) < len(found):
        raise _refusal(function, "this shadow is not one of this function", "Use irad.make_zero(f).")
    for variable in variables:
        variable.require_unchanged()
    return variables


def _repeats(gathered: list[Any], call: Call) -> dict[int, int]:
    """Trees and containers that are passed again with the same shadow, or again as constants."""
    first: dict[tuple[int, int], int] = {}
    repeats = {}
    for position, (arg, type) in enumerate(zip(gathered, call.types, strict=True)):
        if not isinstance(arg, Active) and (is_group(type) or isinstance(type, CONTAINERS)):
            original = first.setdefault((id(arg.value), id(getattr(arg, "shadow", None))), position)
            if original != position and call.types[original] == type:
                repeats[position] = original
    return repeats


def _refusal(function: Any, problem: str, advice: str) -> IradError:
    return refusal(problem, advice, definition_of(function.py_func))


def _star(function: Any) -> int | None:
    return next((n for n, p in enumerate(parameters_of(function)) if p.kind is p.VAR_POSITIONAL), None)


def _gather(function: Any, annotated: list[Any], call: Call) -> list[Any]:
    """One annotation per parameter."""
    star = _star(function)
    gathered = annotated[:star] + [Const(value) for value in call.values[len(annotated[:star]) :]]
    rest = [] if star is None else [arg for arg in annotated[star:] if float_leaves(arg.value)]
    if star is None or all(isinstance(arg, Const) for arg in rest):
        return gathered
    if not any(isinstance(arg, Duplicated) for arg in rest):
        return [*gathered[:star], Active(call.originals[star])]
    if all(isinstance(arg, Duplicated) for arg in rest):
        shadows = tuple(getattr(arg, "shadow", None) for arg in annotated[star:])
        return [*gathered[:star], Duplicated(call.originals[star], shadows)]
    problem = "among the floats passed as *args, some are Duplicated and some are not"
    raise _refusal(function, problem, "Annotate all of them as Duplicated, or none.")


def _scatter(function: Any, annotated: list[Any], gradients: tuple[Any, ...]) -> tuple[Any, ...]:
    star = _star(function)
    if star is not None and gradients[star] is not None:
        gradients = (*gradients[:star], *gradients[star])
    return tuple(gradients[position] if isinstance(arg, Active) else None for position, arg in enumerate(annotated))

"""`autodiff`: one sweep, with every argument's part spelled out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Unpack

from numba.core import types

from .._annotations import Active, BatchDuplicated, Const, Duplicated, Mode
from .._core.dispatch import as_dispatcher
from .._core.front_ends import front_end_of
from .._core.linearization import linearization_of
from .._core.modes import GivenSeeds, TangentMode
from .._core.options import Keywords, Options
from .._core.problem import Problem
from .._core.seed_buffer import SeedBuffer
from .._core.shadows import ShadowBuffers, assign
from .._errors import IradError
from .._functions.captured import source_of
from .._functions.in_compiled_code import python_only
from .._functions.variant import hidden_parameters
from .._tree.leaves import has_memory
from .._tree.native import from_native, to_native
from .._tree.values import in_order_of, summed
from ..passes.interface import Role
from .annotated import Annotated
from .batch import autodiff_batch
from .following import run_now, wanted_by


def autodiff(
    mode: Mode,
    f: Callable[..., Any] | Const | Duplicated | BatchDuplicated,
    *args: Any,
    seed: Any = None,
    **keywords: Unpack[Keywords],
) -> Any:
    """Run `f` once, and differentiate it as its arguments' annotations say: `Const`, `Active` or `Duplicated`.

    `Reverse` returns one entry per argument: the derivative where it is `Active`, and None elsewhere.
    `ReverseWithPrimal` returns `(those entries, the result)`.

    `Forward` returns the tangent of the result, and `ForwardWithPrimal` `(that, the result)`. With `BatchDuplicated`,
    each of these derivatives, and `seed`, is a tuple with one entry per direction.

    `seed` is the cotangent of the result, and has its structure. It is 1 by default for a real scalar, and has to be
    given for any other result that holds floats. `seed=0` ignores the result.

    With `Duplicated(f, make_zero(f))`, the derivatives for the variables that `f` captures are added to the shadow.
    """
    if not isinstance(mode, Mode):
        raise TypeError(f"the first argument of autodiff is a mode, such as irad.Reverse, not {mode!r}")
    if any(arg is kind for arg in args for kind in (Active, Const, Duplicated, BatchDuplicated)):
        raise TypeError("annotations wrap their values, as in Active(x), and the result needs none")
    if isinstance(f, Active):
        raise IradError("a function cannot be Active. For what it captures, pass Duplicated(f, irad.make_zero(f)).")
    if mode.forward and seed is not None:
        raise IradError("forward mode takes no seed. Give the inputs their tangents with Duplicated.")
    target = f.value if isinstance(f, Const | Duplicated | BatchDuplicated) else f
    options = Options.of(keywords)
    if front_end := front_end_of(target):
        return front_end.autodiff(mode, target, args, options, seed)
    function = as_dispatcher(target)
    names = [name for shadow in _shadows_of(f) for name in getattr(shadow, "__dict__", [""])]
    found, result = run_now(
        function,
        wanted_by(function, names),
        lambda now, hidden: _with_hidden(mode, now, f, hidden, args, options, seed),
    )
    return (found, result) if mode.with_primal else found


python_only(autodiff, "Make a derivative outside the function, as in g = irad.grad(f), and call g inside.")


def _shadows_of(f: Any) -> Sequence[Any]:
    return f.shadows if isinstance(f, BatchDuplicated) else [f.shadow] if isinstance(f, Duplicated) else []


def _with_hidden(
    mode: Mode, function: Any, f: Any, hidden: Sequence[Any], args: Sequence[Any], options: Options, seed: Any
) -> tuple[Any, Any]:
    """The hidden arguments of a plain function take their annotations from its shadow."""
    if not hidden:
        return _sweep(mode, function, f, args, options, seed)
    names, shadows = list(hidden_parameters(source_of(function)).values()), _shadows_of(f)
    is_batch = isinstance(f, BatchDuplicated)
    annotated: list[Any] = []
    for name, value in zip(names, hidden, strict=True):
        parts = [vars(shadow)[name] for shadow in shadows if name in vars(shadow)]
        if not (parts and mode.forward):
            annotated.append(Active(value) if parts else Const(value))
        else:
            annotated.append(BatchDuplicated(value, tuple(parts)) if is_batch else Duplicated(value, parts[0]))
    rest = [SimpleNamespace(**{k: part for k, part in vars(shadow).items() if k not in names}) for shadow in shadows]
    f = BatchDuplicated(function, tuple(rest)) if is_batch else Duplicated(function, rest[0]) if rest else function
    found, result = _sweep(mode, function, f, (*annotated, *args), options, seed)
    if mode.forward:
        return found, result
    for name, annotation, derivatives in zip(names, annotated, found, strict=False):
        if isinstance(annotation, Active):
            for shadow, new in zip(shadows, derivatives if is_batch else [derivatives], strict=True):
                old = getattr(shadow, name)
                setattr(shadow, name, assign(old, summed(old, new)))
    return found[len(hidden) :], result


def _sweep(mode: Mode, function: Any, f: Any, args: Sequence[Any], options: Options, seed: Any) -> tuple[Any, Any]:
    if any(isinstance(each, BatchDuplicated) for each in (f, *args)):
        return autodiff_batch(mode.forward, function, f, args, options, seed)
    if mode.forward:
        return _forward(Annotated(function, f, args, TangentMode(), options))
    return _reverse(Annotated(function, f, args, GivenSeeds(), options), seed)


def _with_inputs(problem: Problem, shadows: ShadowBuffers) -> Problem:
    """What is more than arrays in tuples is an input and an output, whose shadow is copied in and out."""
    roles = tuple(Role.INPUT if position in shadows.indirect else role for position, role in enumerate(problem.roles))
    outputs = tuple(position for position in shadows.indirect if has_memory(problem.inputs_type[position]))
    return replace(problem, roles=roles, outputs=outputs, twins=shadows.twins)


def _reverse(annotated: Annotated, seed: Any) -> tuple[Any, Any]:
    problem, call, gathered = annotated.problem, annotated.call, annotated.gathered
    shadows, seeds = ShadowBuffers(problem, gathered), SeedBuffer(problem)
    seed = 1.0 if seed is None and isinstance(problem.result_type, types.Float) else seed
    seeded = tuple(seeds.add_result(problem.result_type, seed))
    for position in shadows.indirect:
        shadow = in_order_of(gathered[position].value, gathered[position].shadow)
        seeds.add(call.types[position], shadow, f"`{problem.input_names[position]}`")
    problem = replace(_with_inputs(problem, shadows), seeded=seeded, outputs=shadows.indirect)
    fused = linearization_of(problem).fused(seeded=True)
    with shadows.separated(fused) as native_shadows:
        gradients, result = fused(seeds.array(), native_shadows, *call.values)

    gradients = from_native(gradients, (*call.originals, *[None] * len(problem.captured)))
    for position in shadows.indirect:
        assign(gathered[position].shadow, gradients[position])
    annotated.add_to_captured(gradients[len(gathered) :])
    return annotated.entries(gradients), from_native(result)


def _forward(annotated: Annotated) -> tuple[Any, Any]:
    call, gathered = annotated.call, annotated.gathered
    shadows = ShadowBuffers(annotated.problem, gathered)
    problem = _with_inputs(annotated.problem, shadows)
    entry = linearization_of(problem).tangent()
    problem.require_reachable("the result", problem.result_type)
    shadows.check(entry)
    tangents = (*(getattr(arg, "shadow", None) for arg in gathered), *annotated.captured_shadows)
    (tangent, *finals), result = entry(to_native(tangents), *call.values)
    for position, final in zip(problem.outputs, finals, strict=True):
        if position in entry.derivative.written_arguments:
            assign(gathered[position].shadow, from_native(final, call.originals[position]))
    return from_native(tangent), from_native(result)

"""The one way in which a function gets a rule, be it the user's or a library's."""

import inspect
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from .._capture.rule_calls.providers import PROVIDERS
from .._core.directional import RuleJvpDispatcher
from .._core.dispatch import adopt_rule, as_dispatcher
from .._core.front_ends import front_end_of
from .._errors import definition_of, refusal
from .._functions.arguments import Selector, parameters_of, positions_of
from .._functions.rule import Root, Rule, rule_of, set_rule

Function = TypeVar("Function", bound=Callable[..., Any])

PROVIDERS.jvp = RuleJvpDispatcher


def defvjp(
    f: Callable[..., Any],
    *,
    out: Selector | None = None,
    forward: Callable[..., Any] | None = None,
    wrt: int | str | None = None,
    pure: bool = False,
) -> Callable[[Function], Function]:
    """Decorate the reverse-mode rule of `f`, which then applies wherever `f` is called.

    The rule takes the arguments of `f` as they were on entry, then the result and its cotangent, and returns one
    derivative per argument, with None where there is none. Where compiled code calls `f`, it has to be Numba code.

    `out` names the arguments that `f` writes; their final contents count as its result. `forward` runs in place of `f`
    and returns `(result, saved)`; the rule then takes `saved` last. With `wrt`, the rule returns only the derivative
    for that argument, and runs only when it is needed; give each argument its own. `pure` promises that `f` depends
    only on its arguments, so that `tape_limit` may run it again even if it calls foreign code.
    """
    function = _on_device(f) or as_dispatcher(f)
    blank = _blank_rule(function, out, pure)
    position = None if wrt is None else positions_of(function, wrt)[0]
    saver = None if forward is None else as_dispatcher(forward)
    extras = ["result", "cotangent"] if forward is None else ["result", "cotangent", "saved"]

    def register(pullback: Function) -> Function:
        part = _as_part(pullback, "rule", function, extras)
        rule = _extended(function, blank, out, other_mode=lambda earlier: earlier.pushforwards)
        kept = _other_parts(rule.pullbacks, position) if rule.forward is saver else {}
        _adopt(function, replace(rule, pullbacks={**kept, position: part}, forward=saver))
        return pullback

    return register


def defjvp(
    f: Callable[..., Any], *, out: Selector | None = None, wrt: int | str | None = None, pure: bool = False
) -> Callable[[Function], Function]:
    """Decorate the forward-mode rule of `f`, which then applies wherever `f` is called.

    The rule takes the arguments of `f` as they were on entry, the result, and one tangent per argument, which is zero
    where the argument is constant. It returns the tangent of the result.

    `out` and `pure` are as for `defvjp`. With `wrt`, the rule takes only the tangent of that argument, and runs only
    when it is needed; give each argument its own, and their results are added up.
    """
    function = _on_device(f) or as_dispatcher(f)
    blank = _blank_rule(function, out, pure)
    position = None if wrt is None else positions_of(function, wrt)[0]
    names = [parameter.name for parameter in parameters_of(function)]
    varied = names if position is None else [names[position]]

    def register(pushforward: Function) -> Function:
        part = _as_part(pushforward, "rule", function, ["result", *(f"d{name}" for name in varied)])
        rule = _extended(function, blank, out, other_mode=lambda earlier: earlier.pullbacks)
        _adopt(function, replace(rule, pushforwards={**_other_parts(rule.pushforwards, position), position: part}))
        return pushforward

    return register


def defroot(
    f: Callable[..., Any],
    *,
    out: Selector | None = None,
    solve: Callable[..., Any] | None = None,
    symmetric: bool = False,
    pure: bool = False,
) -> Callable[[Function], Function]:
    """Decorate the residual of the solver `f`, whose answer is then differentiated in place of its steps.

    The residual takes the arguments of `f` as they were on entry, then the result, and is zero at the answer. It holds
    as many floats as the result. If it is a tuple as long as the result, None marks a part with no derivative. It
    serves every mode and order, and replaces any earlier rule.

    irad solves the linearised equation itself, unless `solve(*args, result, rhs, transposed)` does. `symmetric` says
    that the residual's Jacobian in the result is symmetric. `out` and `pure` are as for `defvjp`.
    """
    function = _on_device(f) or as_dispatcher(f)
    blank = _blank_rule(function, out, pure)
    extras = ["result", "rhs", "transposed"]
    linear_solver = None if solve is None else _as_part(solve, "linear solver", function, extras)

    def register(residual: Function) -> Function:
        root = Root(_as_part(residual, "residual", function, ["result"]), linear_solver, symmetric)
        _adopt(function, replace(blank, root=root))
        return residual

    return register


def constant_in(f: Callable[..., Any], *parameters: str) -> None:
    """For a library's pure function: says that in both modes the derivative for these is zero."""
    function = as_dispatcher(f)
    rule = rule_of(function) or _blank_rule(function, None, pure=True)
    _adopt(function, replace(rule, constants=rule.constants.union(positions_of(function, parameters))))


def keeps_only_shapes(f: Callable[..., Any], *parameters: str) -> None:
    """For a library's linear function: says that its rules read no more of these, and of its result, than the shape."""
    function = as_dispatcher(f)
    rule = rule_of(function) or _blank_rule(function, None, pure=True)
    _adopt(function, replace(rule, shapes_only=frozenset({None, *positions_of(function, parameters)})))


def pulls_in_place(f: Callable[..., Any]) -> Callable[[Function], Function]:
    """For a library's function that has pullbacks: decorates a compiled form of them that needs no temporaries.

    It takes the arguments, the result and its cotangent, and then the shadow of each array that is not constant, or
    None. It adds to those, and may spoil the cotangent. The arguments that it does not mention are not kept for it.
    """

    def register(pullback: Function) -> Function:
        function = as_dispatcher(f)
        rule = rule_of(function)
        assert rule is not None
        _adopt(function, replace(rule, in_place=pullback))
        return pullback

    return register


def _on_device(f: Any) -> Any:
    """The dispatcher of a CUDA kernel or device function, which holds its rule. None for any other function."""
    dispatcher = getattr(f, "dispatcher", f)
    return dispatcher if front_end_of(f) and hasattr(dispatcher, "py_func") else None


def _blank_rule(function: Any, out: Selector | None, pure: bool) -> Rule:
    outputs = () if out is None else tuple(positions_of(function, out, "out"))
    return Rule({}, {}, outputs, outputs_as_tuple=isinstance(out, tuple | list), forward=None, is_pure=pure)


def _as_part(part: Callable[..., Any], kind: str, function: Any, extras: list[str]) -> Any:
    """The dispatcher of a rule's part, which takes the function's parameters and then `extras`."""
    compiled = (_on_device(function) and _on_device(part)) or as_dispatcher(part, error_model="numpy")
    signature = inspect.signature(compiled.py_func)
    expected = [*(parameter.name for parameter in parameters_of(function)), *extras]
    try:
        signature.bind(*expected)
    except TypeError:
        problem = f"the {kind} for {function.__name__} takes {signature}"
        raise refusal(problem, f"It has to take ({', '.join(expected)}).", definition_of(compiled.py_func)) from None
    return compiled


def _extended(function: Any, blank: Rule, out: Selector | None, other_mode: Callable[[Rule], object]) -> Rule:
    """The rule that a new part joins. Both modes share `out`, so a part with another starts afresh."""
    earlier = rule_of(function)
    if earlier is None or earlier.root or (out is not None and earlier.outputs != blank.outputs):
        return blank
    is_shared = bool(other_mode(earlier))
    shape = earlier if is_shared and out is None else blank
    is_pure = blank.is_pure or earlier.is_pure
    return replace(earlier, outputs=shape.outputs, outputs_as_tuple=shape.outputs_as_tuple, is_pure=is_pure)


def _other_parts(parts: dict[int | None, Any], position: int | None) -> dict[int | None, Any]:
    """Those that stay beside a new part: parts for single arguments go together, and one for all stands alone."""
    if position is None:
        return {}
    return {other: part for other, part in parts.items() if other is not None}


def _adopt(function: Any, rule: Rule) -> None:
    adopt = set_rule if _on_device(function) else adopt_rule
    adopt(function, replace(rule, time=time.time_ns()))

"""Custom derivative rules."""

import inspect
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from .._core.dispatch import adopt_rule, as_dispatcher
from .._errors import definition_of, refusal
from .._functions.arguments import Selector, parameters_of, positions_of
from .._functions.rule import Rule, rule_of

Function = TypeVar("Function", bound=Callable[..., Any])


def defvjp(
    f: Callable[..., Any],
    *,
    out: Selector | None = None,
    forward: Callable[..., Any] | None = None,
    wrt: int | str | None = None,
) -> Callable[[Function], Function]:
    """Decorate the reverse-mode rule of `f`, which then applies wherever compiled code calls `f`.

    The rule is Numba code. It takes the arguments of `f` as they were on entry, then the result and its cotangent, and
    returns one derivative per argument, with None where there is none.

    `out` names the arguments that `f` writes; their final contents count as its result. `forward` runs in place of `f`
    and returns `(result, saved)`; the rule then takes `saved` last. With `wrt`, the rule returns only the derivative
    for that argument, and runs only when it is needed; give each argument its own.
    """
    extras = ["result", "cotangent"] if forward is None else ["result", "cotangent", "saved"]
    return _registrar(as_dispatcher(f), "pullbacks", extras, out, wrt, forward and as_dispatcher(forward))


def defjvp(
    f: Callable[..., Any], *, out: Selector | None = None, wrt: int | str | None = None
) -> Callable[[Function], Function]:
    """Decorate the forward-mode rule of `f`, which then applies wherever compiled code calls `f`.

    The rule is Numba code. It takes the arguments of `f` as they were on entry, the result, and one tangent per
    argument, which is zero where the argument is constant. It returns the tangent of the result.

    `out` is as for `defvjp`. With `wrt`, the rule takes only the tangent of that argument, and runs only when it is
    needed; give each argument its own, and their results are added up.
    """
    function = as_dispatcher(f)
    names = [parameter.name for parameter in parameters_of(function)]
    varied = names if wrt is None else [names[positions_of(function, wrt)[0]]]
    return _registrar(function, "pushforwards", ["result", *(f"d{name}" for name in varied)], out, wrt, None)


def _registrar(
    function: Any, mode: str, extras: list[str], out: Selector | None, wrt: int | str | None, forward: Any
) -> Callable[[Function], Function]:
    outputs = () if out is None else tuple(positions_of(function, out, "out"))
    position = None if wrt is None else positions_of(function, wrt)[0]
    expected = [*(parameter.name for parameter in parameters_of(function)), *extras]

    def register(derivative: Function) -> Function:
        compiled = as_dispatcher(derivative, error_model="numpy")
        try:
            inspect.signature(compiled.py_func).bind(*expected)
        except TypeError:
            problem = f"the rule for {function.__name__} takes {inspect.signature(compiled.py_func)}"
            advice = f"It has to take ({', '.join(expected)})."
            raise refusal(problem, advice, definition_of(compiled.py_func)) from None
        rule = Rule({}, {}, outputs, isinstance(out, tuple | list), forward)
        if (earlier := rule_of(function)) and (out is None or earlier.outputs == outputs):
            rule = _merged(earlier, rule, mode, keeps_parts=position is not None, has_out=out is not None)
        getattr(rule, mode)[position] = compiled
        adopt_rule(function, replace(rule, time=time.time_ns()))
        return derivative

    return register


def _merged(earlier: Rule, new: Rule, mode: str, keeps_parts: bool, has_out: bool) -> Rule:
    """What stays of an earlier rule: the other mode, and the parts for other arguments. Both modes share `out`."""
    is_reverse = mode == "pullbacks"
    keeps_parts = keeps_parts and (earlier.forward is new.forward or not is_reverse)
    parts = {
        position: part for position, part in getattr(earlier, mode).items() if keeps_parts and position is not None
    }
    other = earlier.pushforwards if is_reverse else earlier.pullbacks
    shape = earlier if other and not has_out else new
    if is_reverse:
        return replace(shape, pullbacks=parts, pushforwards=other, forward=new.forward)
    return replace(shape, pullbacks=other, pushforwards=parts, forward=earlier.forward)

"""Custom derivative rules."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from ._arguments import Selector, parameters_of, positions_of
from ._errors import definition_of, refusal
from ._numba.dispatch import as_dispatcher, forget_derivatives_through
from ._numba.rule import Rule, rule_of, set_rule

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
    function = as_dispatcher(f)
    outputs = () if out is None else tuple(positions_of(function, out, "out"))
    position = None if wrt is None else positions_of(function, wrt)[0]
    expected = [parameter.name for parameter in parameters_of(function)]
    expected += ["result", "cotangent"] if forward is None else ["result", "cotangent", "saved"]

    def register(pullback: Function) -> Function:
        compiled = as_dispatcher(pullback, error_model="numpy")
        try:
            inspect.signature(compiled.py_func).bind(*expected)
        except TypeError:
            problem = f"the rule for {function.__name__} takes {inspect.signature(compiled.py_func)}"
            advice = f"It has to take ({', '.join(expected)})."
            raise refusal(problem, advice, definition_of(compiled.py_func)) from None
        rule = Rule({}, outputs, isinstance(out, tuple | list), forward and as_dispatcher(forward))
        earlier = rule_of(function)
        if position is not None and earlier and (earlier.outputs, earlier.forward) == (rule.outputs, rule.forward):
            rule.pullbacks.update({other: part for other, part in earlier.pullbacks.items() if other is not None})
        rule.pullbacks[position] = compiled
        set_rule(function, rule)
        forget_derivatives_through(function)
        return pullback

    return register

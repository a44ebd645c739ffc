"""The ways in which a library function gets its derivative: from a rule, or from a surrogate that is traced."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import njit
from numba.core import types
from numba.core.typing import signature

from .._errors import IradError, refusal
from .._numba import markers
from .._numba.leaves import extract
from .._numba.overrides import Lowering, call_dispatcher, overrides
from ..passes.ir.ops import Location

Override = Callable[..., Any]

jit = njit(fastmath=False, error_model="numpy")
"""Without these a function inherits its first caller's options, and `fastmath` would erase the tests for NaN."""

_sites: list[Location | None] = []


class NoDerivativeError(IradError):
    """What a rule raises at a point where no derivative exists. Compiled code knows the user's line by its number."""

    def __init__(self, problem: str, advice: str = "", site: int | None = None) -> None:
        super().__init__(*refusal(problem, advice, None if site is None else _sites[site]).args)


def replaces(*keys: object) -> Callable[[Any], Any]:
    """Compiles a function, which is to get a rule, and has capture call it in place of `keys`.

    If its first parameter is `site`, that gets the number of the user's line, for `NoDerivativeError`.
    """

    def register(function: Any) -> Any:
        dispatcher = jit(function)

        @overrides(*keys)
        def _(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
            if function.__code__.co_varnames[0] == "site":
                _sites.append(_location(builder))
                sig = signature(sig.return_type, types.intp, *sig.args)
                args = [context.get_constant(types.intp, len(_sites) - 1), *args]
            return call_dispatcher(context, builder, dispatcher, sig, args)

        return dispatcher

    return register


def _location(builder: Any) -> Location | None:
    """Numba's own code has no lines."""
    if builder.debug_metadata is None:
        return None
    position = dict(builder.debug_metadata.operands)
    function = dict(position["scope"].operands)
    file = dict(function["file"].operands)
    return Location(f"{file['directory']}/{file['filename']}", position["line"], function["name"])


def with_slope(builder: Any, value: Any, surrogate: Any) -> Any:
    """A real or complex `value`, with the derivative of `surrogate`."""
    for path, _ in markers.scalars(value.type):
        part = markers.math(builder, "proxy", extract(builder, value, path), extract(builder, surrogate, path))
        value = builder.insert_value(value, part, list(path)) if path else part
    return value


def untraced(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Numba's result, as a constant."""
    return context.outline(builder, sig.return_type, args, lambda inner, own: original(context, inner, sig, own), [])


def by_surrogate(surrogate: Callable[..., Any]) -> Override:
    """An override with Numba's value and the derivative of `surrogate(value, *args)`, in which `value` is constant.

    The surrogate's own value is never used, so it only has to be right up to a constant.
    """
    dispatcher = jit(surrogate)

    def override(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        value = untraced(original, context, builder, sig, args)
        extended = signature(sig.return_type, sig.return_type, *sig.args)
        return with_slope(builder, value, call_dispatcher(context, builder, dispatcher, extended, [value, *args]))

    return override

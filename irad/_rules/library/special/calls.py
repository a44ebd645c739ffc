"""Recognises calls of SciPy's `cython_special` functions by their address, and gives them rules."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numba.core import types
from numba.core.typing import signature

from ...._emit.overrides import call_dispatcher, overrides_foreign
from ..routes import defjvp, defvjp, depending_on, jit, stopped, tripwire
from .cython_special import MODULE, Export, exports
from .partials import HOLOMORPHIC, PARTIALS

_ADVICE = (
    "Pass that argument through irad.stop_gradient, or give the function around the call a rule with @irad.defvjp."
)


@overrides_foreign
def _special_function(address: int, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    export = exports().get(address) if MODULE in sys.modules else None
    if export is None or export.name not in (HOLOMORPHIC if export.result == types.complex128 else PARTIALS):
        return None
    count = len(export.parameters)  # callers may or may not declare Cython's last parameter, which is unused
    if sig.return_type != export.result or tuple(sig.args[:count]) != export.parameters:
        return None
    partials = PARTIALS[export.name]
    passed = [arg if partial else stopped(context, builder, arg) for arg, partial in zip(args, partials, strict=False)]
    result = call_dispatcher(
        context, builder, _with_rules(export), signature(export.result, *export.parameters), passed
    )
    for position, partial in enumerate(partials):
        if partial is None and not isinstance(export.parameters[position], types.Integer):
            problem = f"no derivative is known for scipy.special.{export.name} in its argument {position + 1}"
            wire = tripwire(context, builder, [args[position]], problem, _ADVICE)
            result = depending_on(context, builder, result, wire)
    return result


@cache
def _with_rules(export: Export) -> Any:
    function = jit(export.as_function())
    for position, partial in enumerate(PARTIALS[export.name]):
        if partial is not None:
            slope = jit(partial)
            is_complex = export.result == types.complex128
            as_it_is = np.positive if is_complex else np.real  # some real slopes pass through complex numbers
            defvjp(function, wrt=position)(_rule(slope, np.conj if is_complex else np.real))
            defjvp(function, wrt=position)(_rule(slope, as_it_is))
    return function


def _rule(slope: Any, adjust: Any) -> Any:
    """Its parameters are the arguments, the result and the seed."""
    return jit(lambda *values: values[-1] * adjust(slope(values[-2], *values[:-2])))

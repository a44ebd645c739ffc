"""Tangents that do not exist, or would have few right digits.

A forward rule marks them with a NaN whose payload holds the fault and the user's line. Arithmetic passes a payload on,
and an unused value adds exactly zero, so a mark reaches an output only if that depends on it. There it is refused.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from ...._core.undefined import announce_marks
from ...._emit.overrides import call_dispatcher
from ..routes import SHORT_SITES, count_as_result, defjvp, defvjp, jit
from .faults import SMOOTH, refuse

_QUIET_NAN, _PAYLOADS = 0x7FF8 << 48, 1 << 22
_SHIFT = 29  # a float32 keeps the bits above these


@jit
def mark(site: int, fault: int) -> float:
    """The tangent to give. The function with that rule has to be called after `expect_marks`."""
    payload = fault * SHORT_SITES + site % SHORT_SITES
    return float(np.int64(_QUIET_NAN | payload << _SHIFT).view(np.float64))


@intrinsic
def expect_marks(typing_context: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        if getattr(context, "is_capturing", False):
            announce_marks(context, _check)
        return context.get_dummy_value()

    return types.none(), emit


def _check(context: Any, builder: Any, output: Any) -> None:
    wide = builder.fpext(output, context.get_value_type(types.float64))
    count_as_result(
        context, builder, call_dispatcher(context, builder, _unmarked, types.float64(types.float64), [wide])
    )


@jit
def _unmarked(output: float) -> float:
    return 0.0


@defjvp(_unmarked)
@jit
def _(output: float, result: float, tangent: float) -> None:
    payload = (np.float64(tangent).view(np.int64) >> _SHIFT) % _PAYLOADS
    refuse(payload % SHORT_SITES, payload // SHORT_SITES if tangent != tangent else SMOOTH)


defvjp(_unmarked)(jit(lambda output, result, cotangent: None))

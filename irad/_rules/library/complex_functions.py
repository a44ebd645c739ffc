"""Complex functions. The others are traced: the inverse ones through `sqrt`, and `tan` through `tanh`."""

import cmath
import math
from typing import Any

import numpy as np
from numba.core import types

from ..._emit.overrides import overrides, overrides_ufuncs
from .routes import amended, proxy


def _is_complex(sig: Any) -> bool:
    return isinstance(sig.return_type, types.Complex)


@overrides_ufuncs(np.sqrt, kinds="FD")
@overrides(cmath.sqrt, when=_is_complex)
@amended
def _square_root(value: Any, z: Any) -> Any:
    """On the negative axis Numba takes `abs` of the imaginary part. The sign of that zero picks the side of the cut."""
    radius = math.hypot(z.real, z.imag)
    if z.real >= 0:
        root = math.sqrt(radius / 2 + z.real / 2)
        return proxy(value, complex(root, z.imag / (2 * root)))
    root = math.copysign(1.0, z.imag) * math.sqrt(radius / 2 - z.real / 2)
    return proxy(value, complex(z.imag / (2 * root), root))


@overrides_ufuncs(np.arccosh, kinds="FD")
@amended
def _inverse_cosh(value: Any, z: Any) -> Any:
    """The ufunc has its own copy of the square root."""
    return proxy(value, cmath.acosh(z))


@overrides_ufuncs(np.arctanh, kinds="FD")
@overrides(cmath.atanh, when=_is_complex)
@amended
def _inverse_tanh(value: Any, z: Any) -> Any:
    """Numba's short cuts, far out and beside the poles, each ignore a part of `z`. `atan` goes through this too."""
    if 1e9 < abs(z.real) + abs(z.imag) < math.inf:
        return proxy(value, np.reciprocal(z))
    if abs(z.real) == 1:
        return proxy(value, 0.5 * (cmath.log(1 + z) - cmath.log(1 - z)))
    return value


@overrides_ufuncs(np.tanh, kinds="FD")
@overrides(cmath.tanh, when=_is_complex)
@amended
def _hyperbolic_tangent(value: Any, z: Any) -> Any:
    """Numba's formula goes through tan(z.imag), and its slope cancels to nothing near the poles of that."""
    if abs(z.real) + abs(z.imag) < 0.5:  # where the curvature of the formula below cancels
        return value
    sign = math.copysign(1.0, z.real)
    return proxy(value, 2 * sign * np.reciprocal(1 + cmath.exp(-2 * sign * z)))


@overrides_ufuncs(np.divide, kinds="FD")
@amended
def _quotient(value: Any, z: Any, w: Any) -> Any:
    """The ufunc multiplies by a reciprocal, whose tangent is out of range long before that of the quotient is."""
    return proxy(value, z / w) if w != 0 else value

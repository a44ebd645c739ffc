"""Fourier transforms. NumPy writes the others in terms of these four."""

from typing import Any

import numpy as np

from ..calls import follow
from ..run import Run
from ..tape.places import Array
from .indexing import deliver
from .screening import numeric

_DUAL_NORMS = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


@numeric(np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft)
def _transform(
    run: Run, function: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None
) -> Any:
    a = follow(np.asarray)(a)
    result = function(a, n, axis, norm)
    given = a.shape[axis]
    length = n or (result.shape[axis] if function is np.fft.irfft else given)
    dual: Any = _DUAL_NORMS[norm]

    def pull(cotangent: Array) -> Array:
        cotangent = np.moveaxis(cotangent, axis, -1)
        if function is np.fft.irfft:
            derivative = np.fft.rfft(cotangent, norm=dual)
            derivative[..., 1 : (length + 1) // 2] *= 2  # these stand for their mirror images too
        else:
            derivative = (np.fft.fft if function is np.fft.ifft else np.fft.ifft)(cotangent, length, norm=dual)
        padding = [(0, 0)] * (derivative.ndim - 1) + [(0, max(given - derivative.shape[-1], 0))]
        return np.moveaxis(np.pad(derivative[..., :given], padding), -1, axis)

    return deliver(run, run.link(result, [(a, lambda tangent: function(tangent, n, axis, norm), pull)]), out)

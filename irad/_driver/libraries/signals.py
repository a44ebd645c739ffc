"""The transforms of `scipy.fft`, and the filters of `scipy.signal`."""

import importlib
from typing import Any

import numpy as np

from ..arrays.equivalents import evaluate, formula_for, formula_writing, relabelled
from ..arrays.screening import numeric
from ..calls import follow
from ..run import Run
from ..tape.places import Array
from .windows import correlated, extended

_LONGEST_BY_MATRIX = 4096
_FOURIER = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}


def _as_numpy(name: str) -> Any:
    def transform(x: Any, *args: Any, workers: Any = None, plan: None = None, **options: Any) -> Any:
        return getattr(np.fft, name)(x, *args[:3], **options)

    return transform


for _name in _FOURIER.split():
    formula_for(f"scipy.fft:{_name}")(_as_numpy(_name))
formula_for("scipy.fftpack:fft")(lambda x, n=None, axis=-1: np.fft.fft(x, n, axis))
formula_for("scipy.fftpack:ifft")(lambda x, n=None, axis=-1: np.fft.ifft(x, n, axis))
formula_for("scipy.fftpack:fft2")(lambda x, shape=None, axes=(-2, -1): np.fft.fft2(x, shape, axes))
formula_for("scipy.fftpack:ifft2")(lambda x, shape=None, axes=(-2, -1): np.fft.ifft2(x, shape, axes))


def linear_along(run: Run, x: Array, axis: int, apply: Any) -> Any:
    """For a function that is linear in `x` and acts along one axis. Its transpose is read off its matrix."""
    length = x.shape[axis]
    if length > _LONGEST_BY_MATRIX:
        return NotImplemented

    def pull(cotangent: Array) -> Any:
        return np.moveaxis(np.moveaxis(cotangent, axis, -1) @ apply(np.eye(length), 0).conj(), -1, axis)

    return run.link(apply(x, axis), [(x, lambda tangent: apply(tangent, axis), pull)])


@numeric("scipy.fft:dct idct dst idst", "scipy.fftpack:dct idct dst idst")
def _transform(run: Run, function: Any, x: Any, type: int = 2, n: Any = None, axis: int = -1, **options: Any) -> Any:
    options.pop("overwrite_x", None)
    return linear_along(run, follow(np.asarray)(x), axis, lambda x, axis: function(x, type, n, axis, **options))


def _along_each_axis(name: str) -> Any:
    def transform(x: Any, type: int = 2, s: Any = None, axes: Any = None, norm: Any = None, workers: Any = None) -> Any:
        for axis in range(np.ndim(x)) if axes is None else np.atleast_1d(axes):
            x = getattr(importlib.import_module("scipy.fft"), name)(x, type, axis=axis, norm=norm)
        return x if s is None else None

    return transform


for _name in ("dct", "idct", "dst", "idst"):
    formula_for(f"scipy.fft:{_name}n")(_along_each_axis(_name))


@numeric("scipy.signal:lfilter")
def _filter(run: Run, function: Any, b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """From a * y = b * x follows dy = (b * dx + db * x - da * y) / a, where * convolves."""
    if zi is not None:
        return relabelled(
            run, function, function(b, a, x, axis, zi), evaluate(_from_state, function, b, a, x, axis, zi)
        )
    b, a, x = (follow(np.atleast_1d)(each) for each in (b, a, x))
    y = function(b, a, x, axis)
    numerator, denominator = np.array(b), np.array(a)

    def transposed(cotangent: Array, numerator: Any) -> Any:
        return np.flip(function(np.conj(numerator), denominator.conj(), np.flip(cotangent, axis), axis), axis)

    def along_coefficients(coefficients: Array, signal: Array) -> tuple[Any, Any, Any]:
        def pull(cotangent: Array) -> Array:
            back, given = (np.moveaxis(each, axis, 0) for each in (transposed(cotangent, [1]), signal))
            return np.array([np.vdot(given[: max(len(given) - lag, 0)], back[lag:]) for lag in range(count)])

        count = len(coefficients)
        return coefficients, lambda tangent: function(tangent, denominator, signal, axis), pull

    maps = [(x, lambda tangent: function(numerator, denominator, tangent, axis), lambda c: transposed(c, numerator))]
    maps += [along_coefficients(b, run.tape.keep(x))] if run.memory.place(b) else []
    maps += [along_coefficients(a, -y)] if run.memory.place(a) else []
    return run.link(y, maps)


def _from_state(lfilter: Any, b: Any, a: Any, x: Any, axis: int, state: Any) -> tuple[Array, Array]:
    """The state holds what the past adds to the coming terms of b * x - a * y."""
    b, a = (np.atleast_1d(each) / np.ravel(a)[0] for each in (b, a))
    x, state = np.moveaxis(x, axis, -1), np.moveaxis(state, axis, -1)
    length, order = x.shape[-1], state.shape[-1]
    pending = _followed_by_zeros(np.broadcast_to(state, (*x.shape[:-1], order)), length)
    y = lfilter(b, a, x) + lfilter([1.0], a, pending[..., :length])
    pending = (
        pending + lfilter(b, [1.0], _followed_by_zeros(x, order)) - lfilter(a, [1.0], _followed_by_zeros(y, order))
    )
    return np.moveaxis(y, -1, axis), np.moveaxis(pending[..., length:], -1, axis)


def _followed_by_zeros(x: Array, count: int) -> Array:
    return np.concatenate([x, np.zeros((*x.shape[:-1], count), x.dtype)], -1)


@formula_for("scipy.signal:sosfilt")
def _filter_in_sections(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    lfilter, states = importlib.import_module("scipy.signal").lfilter, []
    for n, section in enumerate(np.atleast_2d(sos)):
        if zi is None:
            x = lfilter(section[:3], section[3:], x, axis)
        else:
            x, state = lfilter(section[:3], section[3:], x, axis, zi[n])
            states.append(state)
    return x if zi is None else (x, np.array(states))


@formula_for("scipy.signal:upfirdn", takes_result=True)
def _resampled(
    result: Array, h: Any, x: Any, up: int = 1, down: int = 1, axis: int = -1, mode: str = "constant", cval: Any = 0
) -> Any:
    """Output m is the sum over n of h[m * down - n * up] * x[n]."""
    if mode != "constant" or cval:
        return None
    x, taps = np.moveaxis(x, axis, -1), -(-len(h) // up)
    latest, phase = np.divmod(np.arange(result.shape[axis]) * down, up)
    x, h = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(taps, taps)]), np.pad(h, (0, up))
    total: Any = sum(h[phase + n * up] * x[..., latest + taps - n] for n in range(taps))
    return np.moveaxis(total, -1, axis)


@formula_writing(2, "scipy.signal._sigtools:_correlateND", takes_result=True)
def _correlated_directly(result: Array, x: Array, weights: Array, mode: int) -> Any:
    """SciPy has already put zeros behind `x`."""
    valid, same, full = range(3)
    lengths = np.array(weights.shape)
    before = {valid: 0 * lengths, same: lengths // 2, full: lengths - 1}[mode]
    whole = correlated(np.pad(x, [(width, 0) for width in before]), weights.conj())
    return whole[tuple(map(slice, result.shape))]


@formula_for("scipy.signal:convolve2d")
def _convolved(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    if mode == "valid" and np.size(in2) > np.size(in1):
        in1, in2 = in2, in1
    return _slid(in1, np.flip(in2), [n // 2 for n in np.shape(in2)], mode, boundary, fillvalue)


@formula_for("scipy.signal:correlate2d")
def _correlated(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    if mode == "valid" and np.size(in2) > np.size(in1):
        return _convolved(np.flip(np.conj(in2)), in1, mode)
    return _slid(in1, np.conj(in2), [(n - 1) // 2 for n in np.shape(in2)], mode, boundary, fillvalue)


def _slid(x: Any, weights: Array, centre: list[int], mode: str, boundary: str, fill: Any) -> Any:
    widths = [
        {"valid": (0, 0), "same": (before, n - 1 - before), "full": (n - 1, n - 1)}[mode]
        for n, before in zip(weights.shape, centre, strict=True)
    ]
    return correlated(extended(x, widths, _BOUNDARIES.get(boundary, "symmetric"), fill), weights)

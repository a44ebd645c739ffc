"""The transforms of `np.fft` and `scipy.fft`. The value is always rocket-fft's own, from the same call."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numba.core import types

from ...._compat.values import set_value, value_of
from ...._emit import markers
from ...._emit.overrides import Lowering, overrides
from ...._tree.emitted.arrays import copy_into, fields_of, shape_of
from ...._tree.leaves import Typed
from . import transposes
from .linear import as_type, call_linear, named_arguments

_SUFFIXES = ("", "2", "n")


def _transform(
    function: Any, transpose: Any, original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]
) -> Any:
    """The rule is for a new result. `out` and `overwrite_x` then copy that, where the passes can see it."""
    named = named_arguments(context, builder, sig, args)
    out = named.pop("out", (types.none, None))
    overwrites = named.get("overwrite_x")
    if overwrites:
        named["overwrite_x"] = types.boolean, context.get_constant(types.boolean, False)
    x, *options = named.values()
    hints = [_is_orthogonal(context, builder, named)] if "orthogonalize" in named else []
    result = call_linear(context, builder, function, transpose, x, options, hints)
    if out[0] != types.none:
        return _copied_to(context, builder, result, out)
    value = as_type(context, builder, result, sig.return_type)
    keeps_type = x[0].dtype == result[0].dtype and x[0].mutable and (hints or isinstance(x[0].dtype, types.Complex))
    if overwrites and keeps_type and sig.return_type.layout in ("A", x[0].layout):
        return _in_place_if(context, builder, overwrites, (sig.return_type, value), x)
    return value


def _is_orthogonal(context: Any, builder: Any, named: dict[str, Typed]) -> Typed:
    (type, value), norm = named["orthogonalize"], named["norm"]
    if type != types.none:
        return types.boolean, context.cast(builder, value, type, types.boolean)
    if norm[0] == types.none:
        return types.boolean, context.get_constant(types.boolean, False)
    # Of the names that are valid, only this one has five letters. Comparing strings is slow to compile.
    text = context.cast(builder, norm[1], norm[0], types.unicode_type)
    length = context.make_helper(builder, types.unicode_type, text).length
    return types.boolean, builder.icmp_signed("==", length, length.type(len("ortho")))


def _copied_to(context: Any, builder: Any, result: Typed, out: Typed) -> Any:
    for pair in zip(shape_of(context, builder, result), shape_of(context, builder, out), strict=True):
        markers.raise_if(
            context, builder, builder.icmp_signed("!=", *pair), ValueError("output array has wrong shape.")
        )
    copy_into(context, builder, out, result)
    context.nrt.decref(builder, *result)
    context.nrt.incref(builder, *out)
    return out[1]


def _in_place_if(context: Any, builder: Any, overwrites: Typed, result: Typed, x: Typed) -> Any:
    """Unless it has to be padded, the start of `x` becomes the result."""
    shape = shape_of(context, builder, result)
    is_reused = context.cast(builder, overwrites[1], overwrites[0], types.boolean)
    for needed, room in zip(shape, shape_of(context, builder, x), strict=True):
        is_reused = builder.and_(is_reused, builder.icmp_signed("<=", needed, room))
    chosen = fields_of(context, builder, result)
    with builder.if_then(is_reused):
        view = fields_of(context, builder, x)
        view.shape = chosen.shape
        view.nitems = chosen.nitems
        view.parent = view.parent.type(None)
        start = result[0], value_of(view)
        copy_into(context, builder, start, result)
        context.nrt.incref(builder, *start)
        context.nrt.decref(builder, *result)
        set_value(chosen, start[1])
    return value_of(chosen)


def _register(module: Any, name: str, transpose: Any) -> None:
    if function := getattr(module, name, None):
        overrides(function)(partial(_transform, function, transpose))


def _register_fourier(module: Any) -> None:
    fft = np.fft
    for suffix in _SUFFIXES:
        is_1d = not suffix
        _register(module, f"fft{suffix}", transposes.of_complex_transform(fft.fft, is_1d))
        _register(module, f"ifft{suffix}", transposes.of_complex_transform(fft.ifft, is_1d))
        _register(module, f"rfft{suffix}", transposes.of_real_input(fft.fft, fft.hfft, is_1d))
        _register(module, f"ihfft{suffix}", transposes.of_real_input(fft.ifft, fft.irfft, is_1d))
        _register(module, f"hfft{suffix}", transposes.of_real_output(fft.fft, fft.rfft, is_1d))
        _register(module, f"irfft{suffix}", transposes.of_real_output(fft.ifft, fft.ihfft, is_1d))


def _register_trigonometric(module: Any) -> None:
    for name in ("dct", "dst", "idct", "idst"):
        for suffix in ("", "n"):
            transpose = transposes.of_trigonometric_transform(
                getattr(module, name), name.endswith("dst"), name.startswith("i"), not suffix
            )
            _register(module, name + suffix, transpose)


_register_fourier(np.fft)
if scipy_fft := sys.modules.get("scipy.fft"):  # rocket-fft imports it if it is installed
    _register_fourier(scipy_fft)
    _register_trigonometric(scipy_fft)

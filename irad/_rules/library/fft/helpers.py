"""The rest of rocket-fft: rolls and shifts, frequencies, lengths and the Hankel transform."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numba.core import types

from ...._capture.rule_calls.parts import call_own
from ...._emit.overrides import Lowering, overrides
from ...._tree.emitted.arrays import contiguous_copy, element_pointers
from ...._tree.leaves import Typed, has_floats
from ..routes import constant, depending_on, jit, proxy, tripwire, untraced
from . import transposes
from .linear import as_type, call_linear, integers, named_arguments

_rocket_fft = sys.modules["rocket_fft"]
_scipy_fft = sys.modules.get("scipy.fft")
_ADVICE = "Pass it through irad.stop_gradient, or give the function around the call a rule with @irad.defvjp."


def _all_named(*names: str) -> list[Any]:
    modules = filter(None, (np.fft, _scipy_fft, _rocket_fft))
    return [getattr(module, name) for module in modules for name in names if hasattr(module, name)]


overrides(*_all_named("next_fast_len", "prev_fast_len", "good_size", "prev_good_size", "get_workers"))(untraced)


@overrides(np.roll, when=lambda sig: len(sig.args) == 3 and isinstance(sig.args[0], types.Array))
def _roll(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """With three parameters it is rocket-fft's, which has replaced Numba's."""
    array, shift, axis = named_arguments(context, builder, sig, args).values()
    if axis[0] == types.none and isinstance(shift[0], types.Integer):  # a loop that is traced costs less than a rule
        rolled = call_own(context, builder, _roll_flat, [array, shift])
    else:
        rolled = call_linear(context, builder, np.roll, _roll_back, array, [shift, axis])
    return as_type(context, builder, rolled, sig.return_type)


@jit
def _roll_flat(array: Any, shift: int) -> Any:
    rolled = np.empty(array.shape, array.dtype)
    source, target = array.flat, rolled.flat
    ahead = shift % max(array.size, 1)
    behind = array.size - ahead
    for place in range(behind):
        target[ahead + place] = source[place]
    for place in range(ahead):
        target[place] = source[behind + place]
    return rolled


@jit
def _roll_back(cotangent: Any, x: Any, options: Any, hints: Any) -> Any:
    shift, axis = options
    shifts = integers(shift)
    for index in range(shifts.size):
        shifts[index] = -shifts[index]
    return np.roll(cotangent, shifts, axis)


def _shift(
    function: Any, transpose: Any, original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]
) -> Any:
    array, axes = named_arguments(context, builder, sig, args).values()
    return as_type(context, builder, call_linear(context, builder, function, transpose, array, [axes]), sig.return_type)


overrides(*_all_named("fftshift"))(partial(_shift, np.fft.fftshift, transposes.by_calling(np.fft.ifftshift)))
overrides(*_all_named("ifftshift"))(partial(_shift, np.fft.ifftshift, transposes.by_calling(np.fft.fftshift)))


@overrides(*_all_named("fftfreq", "rfftfreq"))
def _frequencies(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    spacing = named_arguments(context, builder, sig, args)["d"]
    values = sig.return_type, untraced(original, context, builder, sig, args)
    if has_floats(spacing[0]):
        _, frequencies = call_own(context, builder, _inversely_proportional, [values, spacing])
    else:
        _, frequencies = contiguous_copy(context, builder, values)  # to memory that the passes know
    context.nrt.decref(builder, *values)
    return frequencies


@jit
def _inversely_proportional(values: Any, spacing: Any) -> Any:
    frequencies = np.empty(values.size, values.dtype)
    ratio = constant(spacing) / spacing
    for index in range(values.size):
        frequencies[index] = proxy(values[index], values[index] * ratio)
    return frequencies


def _no_derivative_in(context: Any, builder: Any, name: str, numbers: Sequence[Typed]) -> Any:
    problem = f"no derivative is known for scipy.fft.{name} in the numbers that set it up"
    return tripwire(context, builder, [value for type, value in numbers if has_floats(type)], problem, _ADVICE)


def _hankel(function: Any, original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Its matrix is symmetric, with a bias too, since that weighs the rows as it does the columns."""
    array, *options = named_arguments(context, builder, sig, args).values()
    result = call_linear(context, builder, function, transposes.by_calling(function), array, options)
    wire = _no_derivative_in(context, builder, function.__name__, options)
    for (entry,) in element_pointers(context, builder, result):
        builder.store(depending_on(context, builder, builder.load(entry), wire), entry)
    return as_type(context, builder, result, sig.return_type)


for _function in _all_named("fht", "ifht"):
    overrides(_function)(partial(_hankel, _function))


@overrides(*_all_named("fhtoffset"))
def _hankel_offset(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    wire = _no_derivative_in(context, builder, "fhtoffset", list(named_arguments(context, builder, sig, args).values()))
    return depending_on(context, builder, untraced(original, context, builder, sig, args), wire)

"""The methods of ufuncs, and those of arrays that reduce."""

import importlib
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..calls import follow
from ..registry import handles_methods
from ..run import Run, is_float
from ..tape.places import Array
from .equivalents import evaluate, relabelled
from .indexing import add_at, as_operand, deliver, store
from .screening import NUMERIC_TYPES, numeric, numeric_methods
from .slopes import scaled
from .ufuncs import call_ufunc_method

Axes = tuple[int, ...]
_METHODS = importlib.import_module("numpy._core._methods" if np.__version__ >= "2" else "numpy.core._methods")
_IMPLEMENTATIONS = {name: f"_{name}" for name in ("sum", "prod", "mean", "var", "std", "clip", "any", "all", "ptp")}
_IMPLEMENTATIONS |= {"max": "_amax", "min": "_amin"}


def _shares(array: Array, result: Array, axes: Axes, where: Any) -> Array:
    """Ties split equally."""
    is_chosen = ((array == result) | (np.isnan(array) & np.isnan(result))) & where
    return is_chosen / np.maximum(is_chosen.sum(axes, keepdims=True), 1)  # type: ignore[no-any-return]


def _other_factors(array: Array, result: Array, axes: Axes, where: Any) -> Array:
    """Without a division, which a zero would spoil."""
    last = tuple(range(-len(axes), 0))
    moved = np.moveaxis(np.where(where, array, 1), axes, last)
    rows = moved.reshape(*moved.shape[: moved.ndim - len(axes)], -1)
    others = np.ones_like(rows)
    others[..., 1:] *= np.cumprod(rows[..., :-1], -1)
    others[..., :-1] *= np.cumprod(rows[..., :0:-1], -1)[..., ::-1]
    return np.moveaxis(others.reshape(moved.shape), last, axes)


# The slope of the result along each entry.
_WEIGHTS: dict[Any, Callable[[Array, Array, Axes, Any], Array]] = {
    **dict.fromkeys((np.maximum, np.minimum, np.fmax, np.fmin), _shares),
    np.multiply: _other_factors,
    np.logaddexp: lambda array, result, axes, where: np.exp(array - result),
    np.hypot: lambda array, result, axes, where: np.where(result == 0, 0, array / result),
}
_ASSOCIATIVE = (*_WEIGHTS, np.add, np.logaddexp2)


def _reduce(
    run: Run,
    method: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = np._NoValue,
    where: Any = True,
) -> Any:
    ufunc, array = method.__self__, as_operand(run, array)
    dtype = out[0].dtype if dtype is None and isinstance(out, tuple) else getattr(out, "dtype", dtype)
    result = method(array, axis, dtype, None, keepdims, initial, where)
    if ufunc in (np.logical_or, np.logical_and) and not np.all(result):  # a zero has decided `any` or `all`
        run.decisions.equality(array, 0)
    if not is_float(result) or not (run.memory.place(array) or run.memory.place(initial)):
        return deliver(run, result, out)
    has_factor = ufunc is np.multiply and initial is not np._NoValue
    if run.memory.place(initial) or has_factor or not (ufunc is np.add or ufunc in _WEIGHTS):
        twin = evaluate(_folded, ufunc, array, axis, initial) if where is True else None
        return deliver(run, relabelled(run, method, result, twin), out)
    shape, result_shape = np.shape(array), np.shape(result)
    axes = tuple(range(len(shape))) if axis is None or not shape else tuple(np.atleast_1d(axis) % len(shape))
    kept_shape = tuple(1 if n in axes else length for n, length in enumerate(shape))
    where = run.tape.keep(where)
    entries, extreme = (
        (None, None) if ufunc is np.add else (run.tape.keep(array), np.reshape(np.array(result), kept_shape))
    )

    def weighted(derivative: Any, adjust: Callable[[Any], Any]) -> Any:
        if ufunc is not np.add and math.prod(shape):
            derivative = scaled(derivative, [adjust(_WEIGHTS[ufunc](np.asarray(entries), extreme, axes, where))])  # type: ignore[arg-type]
        return derivative if where is True else np.where(where, derivative, 0)

    def push(tangent: Any) -> Any:
        return np.sum(weighted(tangent, np.asarray), axes).reshape(result_shape)

    def pull(cotangent: Any) -> Any:
        return weighted(np.reshape(cotangent, kept_shape), np.conj)

    return deliver(run, run.link(result, [(array, push, pull)], f"{ufunc.__name__}.reduce"), out)


def _folded(ufunc: Any, array: Array, axis: Any, initial: Any) -> Any:
    if isinstance(axis, tuple) or not np.size(array):
        return None
    if initial is not np._NoValue and initial is not None:
        return ufunc(initial, ufunc.reduce(array, axis)) if ufunc in _ASSOCIATIVE else None
    return _scan(ufunc, np.ravel(array), 0)[-1] if axis is None else np.take(_scan(ufunc, array, axis), -1, axis)


def _accumulate(run: Run, method: Any, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    ufunc, array = method.__self__, as_operand(run, array)
    result = method(array, axis, dtype)
    if ufunc is np.add:
        maps = array, lambda d: np.cumsum(d, axis), lambda d: np.flip(np.cumsum(np.flip(d, axis), axis), axis)
        return deliver(run, run.link(result, [maps]), out)
    return deliver(run, relabelled(run, method, result, evaluate(_scan, ufunc, array, axis)), out)


def _scan(ufunc: Any, array: Array, axis: int) -> Array:
    """In a logarithmic number of passes, if the function is associative."""
    array, step = np.moveaxis(array, axis, 0), 1
    if ufunc not in _ASSOCIATIVE:
        return np.stack(list(itertools.accumulate(array, ufunc)), axis)
    while step < len(array):
        array = np.concatenate([array[:step], ufunc(array[:-step], array[step:])])
        step *= 2
    return np.moveaxis(array, 0, axis)


def _outer(ufunc: Any, left: Any, right: Any) -> Any:
    return ufunc(np.reshape(left, np.shape(left) + (1,) * np.ndim(right)), right)


def _reduce_at(ufunc: Any, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    array, starts = np.moveaxis(np.asarray(array), axis, 0), np.asarray(indices)
    if ufunc is np.add and starts.size and np.all(np.diff(starts) > 0):
        total = np.zeros((len(starts), *array.shape[1:]), array.dtype)
        np.add.at(total, np.repeat(np.arange(len(starts)), np.diff(starts, append=len(array))), array[starts[0] :])
    else:
        ends = np.maximum(np.append(starts[1:], len(array)), starts + 1)
        total = np.array([ufunc.reduce(array[start:end]) for start, end in zip(starts, ends, strict=False)])
    return np.moveaxis(total, 0, axis)


def _at(run: Run, method: Any, array: Array, index: Any, value: Any) -> Any:
    ufunc = method.__self__
    if ufunc in (np.add, np.subtract):
        return add_at(run, ufunc, array, index, value)
    result = np.array(array)
    method(result, index, value)
    return store(run, array, ..., relabelled(run, method, result, evaluate(_in_rounds, ufunc, array, index, value)))


def _in_rounds(ufunc: Any, array: Array, index: Any, value: Any) -> Array:
    """Each round updates an entry at most once."""
    targets = np.arange(array.size).reshape(array.shape)[index]
    entries, values, targets = array.flatten(), np.broadcast_to(value, targets.shape).ravel(), targets.ravel()
    while targets.size:
        distinct, first = np.unique(targets, return_index=True)
        entries[distinct] = ufunc(entries[distinct], values[first])
        values, targets = np.delete(values, first), np.delete(targets, first)
    return entries


def _by_formula(formula: Any) -> Any:
    def handle(run: Run, method: Any, *args: Any, out: Any = None, **keywords: Any) -> Any:
        result = method(*args, **keywords)
        if is_float(result):
            result = relabelled(run, method, result, evaluate(formula, method.__self__, *args, **keywords))
        return deliver(run, result, out)

    return handle


_HANDLERS = {
    "reduce": _reduce,
    "accumulate": _accumulate,
    "outer": _by_formula(_outer),
    "reduceat": _by_formula(_reduce_at),
    "at": _at,
}


@handles_methods([np.ufunc], " ".join(_HANDLERS))
def _ufunc_method(run: Run, method: Any, ufunc: Any, /, *args: Any, **keywords: Any) -> Any:
    return call_ufunc_method(_HANDLERS[method.__name__], run, ufunc, method.__name__, *args, **keywords)


@handles_methods(NUMERIC_TYPES, " ".join(_IMPLEMENTATIONS))
def _array_method(run: Run, method: Any, array: Any, /, *args: Any, **keywords: Any) -> Any:
    """C hands these to Python, and so does this."""
    array = array if isinstance(array, np.ndarray) else follow(np.asarray)(array)
    return follow(getattr(_METHODS, _IMPLEMENTATIONS[method.__name__]))(array, *args, **keywords)


@numeric_methods("cumsum cumprod")
def _cumulative(run: Run, method: Any, array: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    if not is_float(array):
        return deliver(run, method(array, axis, dtype), out)
    ufunc = np.add if method.__name__ == "cumsum" else np.multiply
    return _accumulate(run, ufunc.accumulate, follow(np.ravel)(array) if axis is None else array, axis or 0, dtype, out)


@numeric(np.bincount)
def _bincount(run: Run, function: Any, bins: Any, weights: Any = None, minlength: int = 0) -> Any:
    weights = as_operand(run, weights)
    result, bins = function(bins, weights, minlength), run.tape.keep(bins)
    return run.link(result, [(weights, lambda d: function(bins, d, minlength), lambda d: d[bins])])

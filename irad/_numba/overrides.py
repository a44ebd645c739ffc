"""Functions that capture lowers in its own way, because Numba's code has the right values and the wrong slopes.

An override takes Numba's implementation ahead of the usual arguments, and leaves the value to it wherever it can.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.typing import signature
from numba.cpython.builtins import do_minmax

from ..passes.interface import Again
from . import markers

Lowering = Callable[[Any, Any, Any, Sequence[Any]], Any]
_Override = Callable[..., Any]
_OVERRIDES: dict[object, tuple[Callable[[Any], bool], _Override]] = {}
_UFUNC_OVERRIDES: dict[object, list[tuple[str, _Override]]] = {}
_FOREIGN_OVERRIDES: list[_Override] = []


def overrides(*keys: object, when: Callable[[Any], bool] = lambda sig: True) -> Callable[[_Override], _Override]:
    def register(override: _Override) -> _Override:
        _OVERRIDES.update(dict.fromkeys(keys, (when, override)))
        return override

    return register


def overrides_ufuncs(*ufuncs: object, kinds: str = "fd") -> Callable[[_Override], _Override]:
    """Applies to the loops whose type codes are all among `kinds`."""

    def register(override: _Override) -> _Override:
        for ufunc in ufuncs:
            _UFUNC_OVERRIDES.setdefault(ufunc, []).append((kinds, override))
        return override

    return register


def overrides_foreign(override: _Override) -> _Override:
    """It takes a foreign function's address in place of Numba's implementation, and returns None if that is unknown."""
    _FOREIGN_OVERRIDES.append(override)
    return override


def lower_known_foreign(address: int | None, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    results = (override(address, context, builder, sig, args) for override in _FOREIGN_OVERRIDES if address)
    return next(filter(None, results), None)


def override_for(function: Any, sig: Any, original: Any) -> Lowering | None:
    key = function.typing_key if isinstance(function, types.BoundFunction | types.Function) else function
    applies, override = _OVERRIDES.get(key, (None, None))
    if applies is None or override is None or not applies(sig):
        return None
    return lambda context, builder, sig, args: override(
        lambda _, builder, __, args: original(builder, args), context, builder, sig, args
    )


def ufunc_overrides(ufunc: object, loops: dict[str, Lowering]) -> dict[str, Lowering]:
    """The loops of a ufunc, by type codes such as `dd->d`."""
    for kinds, override in _UFUNC_OVERRIDES.get(ufunc, ()):
        fits = set(kinds + "->").issuperset
        loops = {codes: partial(override, loop) if fits(codes) else loop for codes, loop in loops.items()}
    return loops


def returns_float(sig: Any) -> bool:
    return isinstance(sig.return_type, types.Float)


def by_python(implementation: Callable[..., Any]) -> _Override:
    """An override that compiles a Python function in place of Numba's."""
    return lambda _, context, builder, sig, args: context.compile_internal(builder, implementation, sig, args)


def call_dispatcher(context: Any, builder: Any, dispatcher: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Calls a jitted function, perhaps one with a rule, with the arguments and the result type of `sig`."""
    function = types.Dispatcher(dispatcher)
    own = function.get_call_type(context.typing_context, sig.args, {})
    given = [context.cast(builder, *each) for each in zip(args, sig.args, own.args, strict=False)]
    result = context.get_function(function, own)(builder, given + [None] * (len(own.args) - len(given)))
    return context.cast(builder, result, own.return_type, sig.return_type)


def _extremum(comparison: Any, original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """`max(0.0, x)` and `x if x > 0 else 0.0` lower alike, yet only the first splits a tie."""
    type, argument_types = sig.return_type, sig.args
    while len(args) == 1 and isinstance(argument_types[0], types.BaseTuple):
        argument_types, args = argument_types[0], cgutils.unpack_tuple(builder, args[0])
    if not isinstance(argument_types[0], types.Number | types.Boolean):
        fold = _fold_max if comparison is operator.gt else _fold_min
        return context.compile_internal(builder, fold, signature(type, argument_types[0]), args)

    def pair(left: Any, right: Any) -> Any:
        chosen = do_minmax(context, builder, (type, type), (left, right), comparison)
        return markers.math(builder, "extremum", chosen, left, right)

    return reduce(pair, [context.cast(builder, arg, t, type) for arg, t in zip(args, argument_types, strict=True)])


def _fold_max(values: Any) -> Any:
    rest = iter(values)
    best = next(rest)
    for value in rest:
        best = max(best, value)
    return best


def _fold_min(values: Any) -> Any:
    rest = iter(values)
    best = next(rest)
    for value in rest:
        best = min(best, value)
    return best


overrides(max, when=returns_float)(partial(_extremum, operator.gt))
overrides(min, when=returns_float)(partial(_extremum, operator.lt))


@overrides_ufuncs(np.maximum, np.minimum, np.fmax, np.fmin)
def _ufunc_extremum(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    return markers.math(builder, "extremum", original(context, builder, sig, args), *args)


def _array_max(array: Any) -> Any:
    if array.size == 0:
        raise ValueError("zero-size array to reduction operation maximum which has no identity")
    best = array.flat[0]
    for position, view in enumerate(np.nditer(array)):
        value = view.item()  # type: ignore[attr-defined]
        if np.isnan(value):
            return value
        best = max(best, value) if position else value
    return best


def _array_min(array: Any) -> Any:
    if array.size == 0:
        raise ValueError("zero-size array to reduction operation minimum which has no identity")
    best = array.flat[0]
    for position, view in enumerate(np.nditer(array)):
        value = view.item()  # type: ignore[attr-defined]
        if np.isnan(value):
            return value
        best = min(best, value) if position else value
    return best


def _reduces_float_array(sig: Any) -> bool:
    return returns_float(sig) and len(sig.args) == 1 and isinstance(sig.args[0], types.Array)


overrides(np.max, np.amax, (types.Array, "max"), when=_reduces_float_array)(by_python(_array_max))
overrides(np.min, np.amin, (types.Array, "min"), when=_reduces_float_array)(by_python(_array_min))


@overrides_ufuncs(np.sign, np.spacing, np.floor_divide)
@overrides(round, operator.floordiv, operator.ifloordiv, when=returns_float)
def _piecewise_constant(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Numba returns the argument itself at some points, such as `np.sign(0.0)`."""
    return markers.math(builder, "stop", original(context, builder, sig, args))


@overrides_ufuncs(np.cbrt)
def _cube_root(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Numba writes `pow`, with the fast-math flags that make LLVM call libm's `cbrt` instead, in double precision."""
    root = markers.math(builder, "cbrt", context.cast(builder, args[0], sig.args[0], types.float64))
    return context.cast(builder, root, types.float64, sig.return_type)


@overrides(math.frexp)
def _frexp(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    result = original(context, builder, sig, args)
    mantissa, exponent = cgutils.unpack_tuple(builder, result, 2)
    scaled = context.get_function(math.ldexp, signature(sig.args[0], sig.args[0], types.intc))
    surrogate = scaled(builder, (args[0], builder.neg(exponent)))
    return builder.insert_value(result, markers.math(builder, "proxy", mantissa, surrogate), 0)


@overrides(print)
def _print(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    def emit(inner: Any, values: Sequence[Any]) -> Any:
        return original(context, inner, sig, values)

    context.active_code_library.prints = True
    return context.outline(builder, types.none, args, emit, [], Again.SKIPPED)


def _changes_dtype(sig: Any) -> bool:
    def scalar(type: Any) -> Any:
        return getattr(dtype := getattr(type, "dtype", None), "underlying_float", dtype)

    return isinstance(sig.return_type, types.Array) and scalar(sig.args[0]) != scalar(sig.return_type)


@overrides("array.view", np.frombuffer, when=_changes_dtype)
def _reinterpret(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    view = context.make_array(sig.return_type)(context, builder, original(context, builder, sig, args))
    view.data = markers.pointer_marker(builder, "pun", view.data)
    return view._getvalue()

"""The register of the functions that capture lowers in its own way, as where Numba's code has the wrong slopes.

An override takes Numba's implementation ahead of the usual arguments, and leaves the value to it wherever it can.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numba.core import types

Lowering = Callable[[Any, Any, Any, Sequence[Any]], Any]
_Override = Callable[..., Any]
_OVERRIDES: dict[object, tuple[Callable[[Any], bool], _Override]] = {}
_UFUNC_OVERRIDES: dict[object, list[tuple[str, _Override]]] = {}
_FOREIGN_OVERRIDES: list[_Override] = []
_DEFERRED: dict[str, str] = {}


def defer_overrides(package: str, module: str) -> None:
    """Has `module`, which registers the overrides for an optional package, imported once that package has been."""
    _DEFERRED[package] = module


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
    for package in [package for package in _DEFERRED if package in sys.modules]:
        importlib.import_module(_DEFERRED.pop(package))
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


def call_dispatcher(context: Any, builder: Any, dispatcher: Any, sig: Any, args: Sequence[Any]) -> Any:
    """Calls a jitted function, perhaps one with a rule, with the arguments and the result type of `sig`."""
    function = types.Dispatcher(dispatcher)
    own = function.get_call_type(context.typing_context, sig.args, {})
    given = [context.cast(builder, *each) for each in zip(args, sig.args, own.args, strict=False)]
    result = context.get_function(function, own)(builder, given + [None] * (len(own.args) - len(given)))
    return context.cast(builder, result, own.return_type, sig.return_type)

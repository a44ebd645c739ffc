"""A digest of all that a function's machine code depends on, taken without compiling anything."""

import hashlib
import sys
import sysconfig
import types as python_types
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import types
from numba.core.dispatcher import Dispatcher

from .._compat.dispatchers import can_compile
from .captured import attached_derivatives, current_value, outside_names
from .rule import codes_in, rule_of
from .variant import Lifted, hidden_parameters

_VERSIONED = ("numba", "numpy", "irad")
_SIMPLE = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, types.Type, type(...))


class Uncacheable(Exception):
    pass


class Fingerprint:
    """Follows the names that the function uses: into callees, modules and values, in any file."""

    def __init__(self, *dispatchers: Any) -> None:
        self.dispatchers: list[Any] = []
        self.derivatives: list[Any] = []
        self.functions: list[Any] = []
        self._hash = hashlib.sha256()
        self._value(dispatchers, frozenset())

    def digest(self, *more: object) -> str:
        return hashlib.sha256(repr((self._hash.digest(), more)).encode()).hexdigest()

    def _add(self, *parts: object) -> None:
        self._hash.update(repr(parts).encode())

    def _value(self, value: Any, attributes: frozenset[str]) -> None:
        if isinstance(value, _SIMPLE):
            self._add(type(value).__name__, value.tobytes() if isinstance(value, np.generic) else value)
        elif isinstance(value, np.ndarray):
            self._add(value.dtype, value.shape, value.strides, hashlib.sha256(value.tobytes()).digest())
        elif isinstance(value, tuple | frozenset):
            self._add(type(value).__name__, getattr(value, "_fields", len(value)))
            for member in value if isinstance(value, tuple) else sorted(value, key=repr):
                self._value(member, attributes)
        elif isinstance(value, Dispatcher):
            self._dispatcher(value)
            for name in sorted(attributes & attached_derivatives(value).keys()):
                self._add(name)
                self._dispatcher(getattr(value, name))
        elif isinstance(value, python_types.ModuleType):
            self._add(value.__name__)
            for name in () if _is_versioned(value.__name__) else sorted(attributes & vars(value).keys()):
                self._add(name)
                self._value(vars(value)[name], attributes - {name})
        elif isinstance(value, np.ufunc) or (hasattr(value, "__name__") and _is_versioned(_package_of(value))):
            self._add(_package_of(value), value.__name__)
        elif isinstance(value, python_types.FunctionType):
            self._function(value)
            if rule_of(own := getattr(getattr(value, "_irad_home", None), "dispatcher", None)):
                self._dispatcher(own)
        elif isinstance(value, type) and issubclass(value, BaseException | tuple):
            self._add(value.__module__, value.__qualname__, getattr(value, "_fields", ()))
            self._value(getattr(value.__new__, "__defaults__", None), attributes)
        elif isinstance(value, Lifted):
            self._add("lifted")
        else:
            raise Uncacheable(f"it uses a {type(value).__name__}")

    def _dispatcher(self, dispatcher: Any) -> None:
        if hasattr(dispatcher, "differentiated"):
            self.derivatives.append(dispatcher)
            self._add(dispatcher.cache_key)
            self._dispatcher(dispatcher.differentiated)
            return
        is_new = dispatcher not in self.dispatchers
        if is_new:
            self.dispatchers.append(dispatcher)
        options = {name: sorted(v) if isinstance(v, set) else v for name, v in dispatcher.targetoptions.items()}
        self._add(sorted(options.items()), dispatcher.locals, can_compile(dispatcher) or dispatcher.nopython_signatures)
        if own_name(dispatcher):
            self._add(own_name(dispatcher))
        else:
            self._function(dispatcher.py_func)
        if is_new and (rule := rule_of(dispatcher)):
            self._add(rule.settings)
            self._value(tuple(rule.parts), frozenset())

    def _function(self, function: Any) -> None:
        if function in self.functions:
            self._add(self.functions.index(function))
            return
        self.functions.append(function)
        codes = list(codes_in(function.__code__))
        for code in codes:
            self._add(code.co_code, code.co_exceptiontable, code.co_argcount, code.co_flags)
            self._add(code.co_names, code.co_varnames, code.co_filename, list(code.co_lines()))
            self._value(tuple(c for c in code.co_consts if not isinstance(c, python_types.CodeType)), frozenset())
        self._add([(variable.kind.name, *variable[1:], name) for variable, name in hidden_parameters(function).items()])
        attributes = frozenset(name for code in codes for name in code.co_names)
        self._value((function.__defaults__, *(function.__kwdefaults__ or {}).items()), attributes)
        for name in outside_names(function):
            self._value(current_value(function, name), attributes)


def own_name(dispatcher: Any) -> tuple[str, str] | None:
    """The module and the name of a function that stands at the top of one of irad's files."""
    module, name = dispatcher.py_func.__module__ or "", dispatcher.py_func.__qualname__
    is_own = module.startswith("irad.") and getattr(sys.modules.get(module), name, None) is dispatcher
    return (module, name) if is_own else None


def _package_of(value: Any) -> str:
    """Only of functions and classes: an instance may come from Numba and still hold the user's code."""
    is_definition = isinstance(value, type | python_types.FunctionType | python_types.BuiltinFunctionType)
    is_numpy = type(value).__module__.startswith("numpy")
    module = str(getattr(value, "__module__", "")) if is_definition or is_numpy else ""
    return "" if hasattr(value, "class_type") else module  # a jitclass is the user's, whatever module made it


def _is_versioned(module: str) -> bool:
    """Whether the versions in the cache's key cover it."""
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names or package == "__main__":
        return package in _VERSIONED
    file = getattr(sys.modules.get(package), "__file__", None) or ""  # a user's wave.py hides the standard one
    return not file.endswith(".py") or Path(file).is_relative_to(sysconfig.get_path("stdlib"))

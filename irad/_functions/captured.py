"""Closure variables and globals as inputs of a derivative.

Numba compiles them in as constants. Capture reads them instead from an environment, which the root fills.
"""

import dis
import types as python_types
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.experimental.jitclass.base import JitClassType
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc
from numba.stencils.stencil import StencilFunc

from .._compat.dispatchers import kernel_function
from .._emit import markers
from .._errors import IradError, definition_of, refusal
from ..passes.importer.protect import declare_pure
from .rule import codes_in, source_lines

_STABLE_PACKAGES = ("math", "cmath", "numpy", "numba", "scipy", "sys", "operator", "builtins", "irad")
"""Those whose variables never change, and whose functions read none of the user's."""
_ATTACHED = ("grad", "value_and_grad", "vjp", "jvp", "hvp", "jacobian", "hessian")


@dataclass(frozen=True, eq=False)
class Captured:
    name: str
    home: Any
    """The cell, or the dict of globals."""
    readers: tuple[Any, ...]
    """The Python functions that are known to read it."""
    value: Any
    """As it was when differentiation was asked for."""

    @property
    def type(self) -> Any:
        return cpu_target.typing_context.resolve_value_type(self.value)

    def is_same(self, other: "Captured") -> bool:
        return self.name == other.name and self.home is other.home

    def is_read_by(self, function: Any) -> bool:
        """At any depth."""
        return any(self.name in outside_names(each) and self.is_read_as(each, self.name) for each in readers(function))

    def is_read_as(self, function: Any, name: str) -> bool:
        return name == self.name and _home(function, name) is self.home

    def is_read_at(self, function: Any, name: str, location: Any) -> bool:
        """In code compiled from `function`, which may have taken the line from elsewhere, as a stencil does."""
        line = location.filename, location.line
        owners = [] if line in source_lines(function) else [each for each in self.readers if line in source_lines(each)]
        return any(self.is_read_as(owner, name) for owner in owners or [function])

    def require(self, value: Any) -> None:
        if not _same(self.value, value):
            raise self.changed()

    def require_unchanged(self) -> bool:
        self.require(_read(self.home, self.name))
        return True

    @property
    def arrays(self) -> list[Any]:
        """Those that the variable holds now."""
        return _arrays_in(_read(self.home, self.name))

    def changed(self) -> IradError:
        return refusal(
            f"`{self.name}` has changed since Numba froze it, so the derivative would be taken at its old value",
            f"Pass `{self.name}` as an argument.",
            definition_of(self.readers[0]),
        )


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, tuple):
        return isinstance(right, tuple) and len(left) == len(right) and all(map(_same, left, right))
    left, right = np.asarray(left), np.asarray(right)
    return (left.dtype, left.shape, left.tobytes()) == (right.dtype, right.shape, right.tobytes())


def _arrays_in(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [array for member in value for array in _arrays_in(member)]
    return [value] if isinstance(value, np.ndarray) else []


def _frozen_copy(value: Any) -> Any:
    if isinstance(value, tuple):
        members = map(_frozen_copy, value)
        return type(value)(*members) if hasattr(value, "_fields") else tuple(members)
    if isinstance(value, np.ndarray):
        value = value.copy(order="K")
        value.flags.writeable = False
    return value


def _home(function: Any, name: str) -> Any:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return cells.get(name, function.__globals__)


def _read(home: Any, name: str) -> Any:
    try:
        return home.get(name) if isinstance(home, dict) else home.cell_contents
    except ValueError:  # a cell that is still empty
        return None


def current_value(function: Any, name: str) -> Any:
    return _read(_home(function, name), name)


def outside_names(function: Any) -> list[str]:
    steps = (step for code in codes_in(function.__code__) for step in dis.get_instructions(code))
    global_names = (step.argval for step in steps if step.opname == "LOAD_GLOBAL")
    return list(dict.fromkeys([*function.__code__.co_freevars, *global_names]))


def is_stable(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _STABLE_PACKAGES


def readers(function: Any) -> list[Any]:
    """The function, and the Python functions behind all that it names, at any depth."""
    found = [function]
    for reader in found:
        values = [current_value(reader, name) for name in outside_names(reader)]
        for module in values:
            if isinstance(module, python_types.ModuleType) and not is_stable(module.__name__):
                members = (vars(module).get(name) for code in codes_in(reader.__code__) for name in code.co_names)
                values += [member for member in members if not any(member is value for value in values)]
        named = (each for value in values for each in _functions_behind(value) if not is_stable(each.__module__))
        found += [each for each in dict.fromkeys(named) if each not in found]
    return found


def _functions_behind(value: Any) -> list[Any]:
    if isinstance(value, JitClassType):
        accessors = [each for pair in value.class_type.jit_props.values() for each in pair.values()]
        return [method.py_func for method in (*value.class_type.jit_methods.values(), *accessors)]
    if isinstance(value, DUFunc | GUFunc):
        return [kernel_function(value)]
    if isinstance(value, StencilFunc):
        return [value.kernel_ir.func_id.func]
    function = source_of(value) if isinstance(value, Dispatcher) else value
    return [function] if isinstance(function, python_types.FunctionType) else []


def attached_derivatives(dispatcher: Any) -> dict[str, Any]:
    """The attributes, such as `.grad`, that `grad_jit` has given it and that compiled code can call."""
    return {name: value for name in _ATTACHED if isinstance(value := vars(dispatcher).get(name), Dispatcher)}


def original_of(dispatcher: Any) -> Any:
    """The dispatcher itself, or the one that it is a derivative of."""
    while hasattr(dispatcher, "differentiated"):
        dispatcher = dispatcher.differentiated
    return dispatcher


def source_of(dispatcher: Any) -> Any:
    return original_of(dispatcher).py_func


def find_captured(dispatcher: Any, name: str) -> Captured | None:
    known: dict[str, Captured] = dispatcher.__dict__.setdefault("_irad_captured", {})
    if name in known:
        return known[name]
    named = [each for each in readers(source_of(dispatcher)) if name in outside_names(each)]
    value = current_value(named[0], name) if named else None
    if not isinstance(value, int | float | complex | tuple | np.number | np.ndarray):
        return None
    home = _home(named[0], name)
    sharing = tuple(each for each in named if _home(each, name) is home)
    if named[0] is not source_of(dispatcher) and len(sharing) < len(named):
        problem = f"the functions that this one calls read several variables named `{name}`"
        raise refusal(problem, "Pass the one that you mean as an argument.", definition_of(dispatcher.py_func))
    return known.setdefault(name, Captured(name, home, sharing, _frozen_copy(value)))


def environment_slot(context: Any, builder: Any, variables: tuple[Captured, ...], variable: Captured) -> Any:
    layout = ir.LiteralStructType([context.get_value_type(each.type) for each in variables])
    size = [markers.I64(context.get_abi_sizeof(layout))]
    environment = builder.call(declare_pure(builder.module, "irad.environment", markers.POINTER, size), size)
    return markers.member(builder, builder.bitcast(environment, layout.as_pointer()), (variables.index(variable),))

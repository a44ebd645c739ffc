"""Closure variables and globals as inputs of a derivative.

Numba compiles them in as constants. Capture reads them instead from an environment, which the root fills.
"""

import dis
import types as python_types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target

from .._errors import IradError, definition_of, refusal
from ..passes.transform.protect import declare_pure
from . import markers


@dataclass(frozen=True, eq=False)
class Captured:
    name: str
    home: Any
    """The cell, or the dict of globals."""
    function: Any
    value: Any
    """As it was when differentiation was asked for."""

    @property
    def type(self) -> Any:
        return cpu_target.typing_context.resolve_value_type(self.value)

    def is_read_as(self, function: Any, name: str) -> bool:
        return name == self.name and _home(function, name) is self.home

    def require(self, value: Any) -> None:
        if not _same(self.value, value):
            raise self.changed()

    def require_unchanged(self) -> None:
        self.require(_read(self.home, self.name))

    def changed(self) -> IradError:
        return refusal(
            f"`{self.name}` has changed since Numba froze it, so the derivative would be taken at its old value",
            f"Pass `{self.name}` as an argument.",
            definition_of(self.function),
        )


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, tuple):
        return isinstance(right, tuple) and len(left) == len(right) and all(map(_same, left, right))
    left, right = np.asarray(left), np.asarray(right)
    return left.dtype == right.dtype and left.shape == right.shape and left.tobytes() == right.tobytes()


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
    return home.get(name) if isinstance(home, dict) else home.cell_contents


def current_value(function: Any, name: str) -> Any:
    return _read(_home(function, name), name)


def outside_names(function: Any) -> list[str]:
    def global_names(code: Any) -> Iterator[str]:
        yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
        for inner in code.co_consts:
            yield from global_names(inner) if isinstance(inner, python_types.CodeType) else ()

    return list(dict.fromkeys([*function.__code__.co_freevars, *global_names(function.__code__)]))


def readers(function: Any) -> list[Any]:
    """The function, and the jitted functions that it names, at any depth."""
    found = [function]
    for reader in found:
        values = (current_value(reader, name) for name in outside_names(reader))
        found += {value.py_func for value in values if isinstance(value, Dispatcher)}.difference(found)
    return found


def find_captured(dispatcher: Any, name: str) -> Captured | None:
    known: dict[str, Captured] = dispatcher.__dict__.setdefault("_irad_captured", {})
    if name not in known:
        reader = next((each for each in readers(dispatcher.py_func) if name in outside_names(each)), None)
        if reader is None or not isinstance(
            value := current_value(reader, name), int | float | complex | tuple | np.number | np.ndarray
        ):
            return None
        known[name] = Captured(name, _home(reader, name), reader, _frozen_copy(value))
    return known[name]


def environment_slot(context: Any, builder: Any, variables: tuple[Captured, ...], variable: Captured) -> Any:
    layout = ir.LiteralStructType([context.get_value_type(each.type) for each in variables])
    size = [markers.I64(context.get_abi_sizeof(layout))]
    environment = builder.call(declare_pure(builder.module, "irad.environment", markers.POINTER, size), size)
    return markers.member(builder, builder.bitcast(environment, layout.as_pointer()), (variables.index(variable),))

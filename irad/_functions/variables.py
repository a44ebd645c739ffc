"""What a plain Python function would read from outside if it ran now."""

import builtins
import dataclasses
import dis
import weakref
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target

from .._compat.compiled import BY_ADDRESS_ABOVE
from .._compat.functions import jit_options_of, overload_of, typed_globals
from .._tree.tree_type import NativeTree
from .captured import is_stable
from .rule import codes_in, rule_of
from .watch import Watch

UNDEFINED = object()
RECOMPILED: dict[str, int] = {"count": 0}
"""Counts the calls of `recompile` on the dispatchers that plain functions name."""
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


class Kind(Enum):
    GLOBAL = auto()
    CELL = auto()
    DEFAULT = auto()

    __hash__ = object.__hash__  # that of Enum is slow


class Variable(NamedTuple):
    kind: Kind
    name: str
    attributes: tuple[str, ...] = ()
    """If the name is that of a module."""


@dataclass(frozen=True)
class _Use:
    variable: Variable
    """With all the attributes that follow, whether of modules or not."""
    is_nested: bool
    """Within an inner function, which Numba may compile by itself."""
    is_fixed: bool
    """Where an argument could not stand in for it."""
    is_in_with: bool
    """If that is `objmode`, it looks the variable up by itself."""


_uses: weakref.WeakKeyDictionary[CodeType, list[_Use]] = weakref.WeakKeyDictionary()


def _uses_in(code: CodeType, cells: Collection[str], is_nested: bool = False) -> Iterator[_Use]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    has_with = any(step.opname in ("BEFORE_WITH", "LOAD_SPECIAL") for step in steps)
    blocks = dis.Bytecode(code).exception_entries if has_with else []  # type: ignore[attr-defined]
    for position, step in enumerate(steps):
        is_cell = step.opname in ("LOAD_DEREF", "STORE_DEREF") and step.argval in cells
        if not (is_cell or step.opname == "LOAD_GLOBAL"):
            continue
        end = position + 1
        while steps[end].opname in ("LOAD_ATTR", "LOAD_METHOD") and not steps[end].is_jump_target:
            end += 1
        attributes = tuple(each.argval for each in steps[position + 1 : end])
        variable = Variable(Kind.CELL if is_cell else Kind.GLOBAL, step.argval, attributes)
        is_in_with = any(block.start <= step.offset < block.end for block in blocks)
        yield _Use(variable, is_nested, step.opname == "STORE_DEREF", is_in_with)
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        shared = [name for name in inner.co_freevars if name in cells]
        for use in _uses_in(inner, shared, is_nested or inner.co_name not in _COMPREHENSIONS):
            yield dataclasses.replace(use, is_fixed=True) if has_with else use


def read_after_assignment(code: CodeType) -> tuple[str, int] | None:
    """A variable that the function declares nonlocal, assigns, and reads on another line; and the assignment's line."""
    steps = [step for step in dis.get_instructions(code) if step.argval in code.co_freevars]
    loads, stores = (
        [(step.argval, step.positions.lineno or 0) for step in steps if step.opname == name and step.positions]
        for name in ("LOAD_DEREF", "STORE_DEREF")
    )
    read = {name for name, line in loads if (name, line) not in stores}
    return next((store for store in stores if store[0] in read), None)


def is_users_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and not is_stable(value.__name__)


def is_users_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and not is_stable(value.__globals__.get("__name__"))


def jitable_options(value: Any) -> dict[str, Any] | None:
    """The options of `register_jitable`, if the user has put it on this function. Python runs such a one as it is.

    An undecorated function with a rule counts as one too.
    """
    if not is_users_function(value):
        return None
    known, key = typed_globals(), weakref.ref(value)
    if key not in known:
        with global_compiler_lock:
            cpu_target.typing_context.refresh()
    templates = list(getattr(known.get(key), "templates", ()))
    wrappers = [overload_of(template) for template in templates]
    is_jitable = wrappers and all(getattr(each, "__name__", "") == "ov_wrap" for each in wrappers)
    if is_jitable:
        return {"nopython": True, **jit_options_of(templates[0])}
    return {"nopython": True} if not templates and rule_of(value) else None


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNDEFINED


class Reading:
    """The values of a function's variables at one moment."""

    def __init__(self, function: Any) -> None:
        self.function, self.code, self._defaults = function, function.__code__, function.__defaults__
        self.values: dict[Variable, Any] = {}
        self.fixed: set[Variable] = set()
        """Those that have to be compiled in."""
        self.in_objmode: set[Variable] = set()
        self.homes: dict[Variable, Any] = {}
        self._places: list[tuple[Any, str, Any, Any]] = [(RECOMPILED, "count", RECOMPILED["count"], None)]
        """A dict and a key, or a cell and no key; then the value, and the variable."""
        if (uses := _uses.get(self.code)) is None:
            uses = _uses[self.code] = list(dict.fromkeys(_uses_in(self.code, self.code.co_freevars)))
        for use in uses:
            self._read(use)
        self._read_defaults()

    def rebound(self) -> dict[Any, Any] | None:
        """The variables that have other objects now, or None if more than that has changed. This runs at each call."""
        found = {}
        try:
            for home, key, old, variable in self._places:
                if (new := home.get(key, UNDEFINED) if key else home.cell_contents) is not old:
                    found[variable] = new
        except ValueError:  # an empty cell
            return None
        return found if self.function.__code__ is self.code and self.function.__defaults__ is self._defaults else None

    def _look_up(self, variable: Variable, namespace: dict[str, Any], name: str) -> Any:
        if variable not in self.values:
            self.values[variable], self.homes[variable] = namespace.get(name, UNDEFINED), namespace
            self._places.append((namespace, name, self.values[variable], variable))
        return self.values[variable]

    def _read(self, use: _Use) -> None:
        kind, name, attributes = use.variable
        variable = Variable(kind, name)
        if kind is Kind.GLOBAL:
            self._look_up(variable, self.function.__globals__, name)
        elif variable not in self.values:
            cell = self.function.__closure__[self.code.co_freevars.index(name)]
            self.values[variable], self.homes[variable] = _contents(cell), cell
            self._places.append((cell, "", self.values[variable], variable))
        value = self.values[variable]
        for attribute in attributes:
            if not is_users_module(value):
                break
            variable = Variable(kind, name, (*variable.attributes, attribute))
            value = self._look_up(variable, vars(value), attribute)
        if use.is_fixed or (use.is_nested and variable.attributes):
            self.fixed.add(variable)
        if use.is_in_with:  # an array's contents may change there, so the code around has to be given that array
            (self.in_objmode if isinstance(value, np.ndarray) else self.fixed).add(variable)
        if is_users_module(value):
            self._read_module(variable, value, {each for code in codes_in(self.code) for each in code.co_names})

    def _read_module(self, owner: Variable, module: ModuleType, names: set[str]) -> None:
        """The module is passed around, so any attribute that the code mentions may be one of its."""
        for name in sorted(names & vars(module).keys()):
            variable = owner._replace(attributes=(*owner.attributes, name))
            self.fixed.add(variable)
            if is_users_module(value := self._look_up(variable, vars(module), name)):
                self._read_module(variable, value, names - {name})

    def _read_defaults(self) -> None:
        positional = self.code.co_varnames[: self.code.co_argcount]
        for name, value in zip(reversed(positional), reversed(self._defaults or ()), strict=False):
            self.values[Variable(Kind.DEFAULT, name)] = value
        for name in self.function.__kwdefaults__ or ():
            self._look_up(Variable(Kind.DEFAULT, name), self.function.__kwdefaults__, name)

    def holders(self, ignored: Collection[Variable] = ()) -> list[Any]:
        """Where a change would show, apart from one of a name such as `np` or `range`."""
        found = [self.function]
        for variable, home in self.homes.items():
            value = self.values[variable]
            is_library = isinstance(value, ModuleType) and not is_users_module(value)
            if not (is_library or variable in ignored or (value is UNDEFINED and hasattr(builtins, variable.name))):
                found.append(home)
        return found


def reads_variables(function: Any) -> bool:
    return Reading(function).holders() != [function]


def is_tree(value: Any) -> bool:
    return isinstance(value, dict | list) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


class State:
    """Tells values apart as far as Numba does when it compiles them in. It keeps alive what it knows by `id`."""

    def __init__(self, contents_above: int = BY_ADDRESS_ABOVE) -> None:
        self._limit = contents_above
        self.objects: list[Any] = []
        self.arrays: list[Any] = []
        self.is_shallow = True
        """Whether the same objects always have the same state."""
        self._kept: list[Any] = []
        self._functions: list[Any] = []

    def of(self, value: Any) -> Any:
        if value is None or isinstance(value, int | str | bytes | np.dtype | types.Type):
            return type(value), value
        if isinstance(value, float | complex):
            return type(value), repr(value)
        if isinstance(value, np.generic):
            self.is_shallow &= not isinstance(value, np.void)
            return value.dtype, value.tobytes()
        if isinstance(value, tuple):
            return type(value), *map(self.of, value)
        if isinstance(value, NativeTree):
            return value.kind, value.fields, self.of(value.values)
        self._kept.append(value)
        if isinstance(value, np.ndarray):
            return id(value), value.dtype, value.shape, value.strides, self._contents(value)
        if isinstance(value, Dispatcher):
            self.objects.append(RECOMPILED)
            return id(value), vars(value).get("_irad_recompiled")
        if jitable_options(value) is not None:
            self.is_shallow = False
            return self.of_function(value)
        return id(value)

    def of_function(self, function: Any, ignored: Collection[Variable] = ()) -> Hashable:
        if function in self._functions:
            return id(function)
        self._functions.append(function)
        reading = Reading(function)
        self.objects += reading.holders(ignored)
        values = tuple(self.of(value) for variable, value in reading.values.items() if variable not in ignored)
        return id(function), reading.code, values

    def _contents(self, array: Any) -> bytes | None:
        self.objects.append(array)
        self.is_shallow = False
        if array.nbytes > self._limit or array.dtype.hasobject or not array.flags.forc:
            return None
        self.arrays.append(array)
        return bytes(array.tobytes("A"))


def watch_over(function: Any, ignored: Collection[Variable] = ()) -> Watch:
    """It holds while Numba would compile `function` as it would now."""
    state, reading = State(), Reading(function)
    key = state.of_function(function, ignored)

    def holds() -> bool:
        return (state.is_shallow and reading.rebound() == {}) or State().of_function(function, ignored) == key

    return Watch(holds, state.objects, state.arrays)

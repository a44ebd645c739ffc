"""Operators, subscripts, and tests of truth."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays.indexing import get_entries
from ..arrays.ufuncs import BINARY_OPERATORS, OTHER_OPERATORS, RULES, operate, operate_in_place
from ..calls import MISSING, call_special, lookup, written_in_python
from ..code.rewrite import HOOKS, hook
from ..opaque import call_opaquely
from ..registry import handles, handles_methods
from ..run import Run, this_thread
from ..tape.memory import FLOATS
from .iteration import CONTAINERS, holds_objects, iterable
from .text import formatted

_SYMBOLS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "truediv",
    "//": "floordiv",
    "%": "mod",
    "**": "pow",
    "@": "matmul",
}
_SYMBOLS |= {"&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift"}
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NUMBERS = frozenset({int, bool, float, complex, np.float64, np.float32, np.complex128, np.int64, np.int32, np.bool_})
_NUMERIC = (np.ndarray, np.generic, float, complex)
_SEQUENCES = frozenset({list, tuple, str, range, bytes})
_ARRAY_LIKE = ("__array__", "__array_ufunc__", "__array_interface__", "__len__")


class Operator:
    def __init__(self, name: str, is_in_place: bool = False) -> None:
        self.ufunc = BINARY_OPERATORS.get(name) or OTHER_OPERATORS[name]
        self.plain = divmod if name == "divmod" else getattr(operator, f"__{name}__")
        self.function = getattr(operator, f"__i{name}__") if is_in_place else self.plain
        self.method, self.reflected = f"__{name}__", f"__{_MIRRORED.get(name, 'r' + name)}__"
        self.in_place = f"__i{name}__" if is_in_place else None

    def as_hook(self) -> Callable[[Any, Any], Any]:
        function, ufunc, on_objects = self.function, self.ufunc, self.on_objects

        def apply(left: Any, right: Any) -> Any:
            if type(left) not in _NUMBERS or type(right) not in _NUMBERS:
                return on_objects(this_thread.run, left, right)
            run = this_thread.run
            if id(left) in run.cells or id(right) in run.cells:
                return run.quietly(RULES[ufunc], run, function(left, right), left, right)
            return function(left, right)

        def equate(left: Any, right: Any) -> Any:
            if (run := this_thread.run).decisions.signs:
                run.quietly(run.decisions.equality_of_sign, left, right)
            return apply(left, right)

        return equate if self.method in ("__eq__", "__ne__") else apply

    def on_objects(self, run: Run, left: Any, right: Any) -> Any:
        method = self.in_place and written_in_python(type(left), self.in_place)
        if method and (result := call_special(method, left, right)) is not NotImplemented:
            return result
        own, reflected = written_in_python(type(left), self.method), written_in_python(type(right), self.reflected)
        if not (own or reflected) or (self.in_place and isinstance(left, np.ndarray) and not _defers(left, right)):
            return self._in_c(run, left, right)
        attempts = [(own, left, right), (reflected, right, left)]
        if type(left) is type(right) and self.method[2:-2] not in _MIRRORED:
            attempts.pop()
        elif issubclass(type(right), type(left)) and type(left) is not type(right) and reflected not in (None, own):
            attempts.reverse()
        for method, first, second in attempts:
            if method:
                result = call_special(method, first, second)
            else:
                result = self._one_side_in_c(run, self.method if first is left else self.reflected, first, second)
            if result is not NotImplemented:
                return result
        if self.method in ("__eq__", "__ne__"):
            return self.plain(id(left), id(right))
        return call_opaquely(run, self.function, left, right)  # raises the interpreter's own error

    def _one_side_in_c(self, run: Run, name: str, own: Any, other: Any) -> Any:
        method = lookup(type(own), name)
        if method is MISSING or (isinstance(own, np.ndarray | np.generic) and _defers(own, other)):
            return NotImplemented
        if type(own) in (bool, int, float, complex) and not isinstance(other, int | float | complex):
            return NotImplemented
        if type(own) in _SEQUENCES and name in ("__add__", "__mul__", "__rmul__"):  # these raise, and come last
            return NotImplemented
        return call_special(method, own, other)

    def _in_c(self, run: Run, left: Any, right: Any) -> Any:
        if isinstance(left, str) and self.method == "__mod__":
            return formatted(run, self.function, left, right)
        if self.in_place and isinstance(left, np.ndarray):
            return operate_in_place(run, self.ufunc, self.plain, self.function, left, right)
        if isinstance(left, np.ndarray | np.generic) or isinstance(right, np.ndarray | np.generic):
            is_repetition = isinstance(left, np.integer) or isinstance(right, np.integer)
            if not (is_repetition and self.method == "__mul__" and _SEQUENCES & {type(left), type(right)}):
                return operate(run, self.ufunc, self.function, left, right)
        elif isinstance(left, int | float | complex) and isinstance(right, int | float | complex):
            return operate(run, self.ufunc, self.function, left, right)
        elif self.method in ("__eq__", "__ne__"):
            _note_equal_items(run, left, right)
        elif not (holds_objects(type(left)) and holds_objects(type(right))):
            return call_opaquely(run, self.function, left, right)
        return self.function(left, iterable(right) if self.in_place == "__iadd__" and type(left) is list else right)


def _defers(own: Any, other: Any) -> bool:
    """Whether NumPy leaves the operation to the other operand, at once or by way of an array of objects."""
    kind = type(other)
    if isinstance(other, _NUMERIC) and lookup(kind, "__array_ufunc__") is not None:
        return False
    if (override := lookup(kind, "__array_ufunc__")) is not MISSING:
        return override is None
    if getattr(other, "__array_priority__", -np.inf) > getattr(own, "__array_priority__", -1e6):
        return True
    return isinstance(own, np.generic) and all(lookup(kind, name) is MISSING for name in _ARRAY_LIKE)


def _note_equal_items(run: Run, left: Any, right: Any) -> None:
    """Two equal keys, as of a cache, can have different derivatives."""
    if left is right:
        return
    if isinstance(left, FLOATS) or isinstance(right, FLOATS):
        if isinstance(left, (*FLOATS, int)) and isinstance(right, (*FLOATS, int)):
            run.quietly(run.decisions.equality, left, right)
    elif type(left) is type(right) and isinstance(left, tuple | list) and _holds_tracked(run, (left, right)):
        if len(left) == len(right) and all(type(each) in _NUMBERS for each in (*left, *right)) and left != right:
            return
        for pair in zip(left, right, strict=False):
            _note_equal_items(run, *pair)


def _holds_tracked(run: Run, key: Any) -> bool:
    return any(_holds_tracked(run, item) for item in key) if isinstance(key, tuple | list) else id(key) in run.cells


def _as_handler(apply: Callable[..., Any]) -> Any:
    return lambda run, function, *operands: apply(*operands)


def _register(symbol: str, made: Operator) -> None:
    HOOKS[symbol] = made.as_hook()
    handles(made.function)(_as_handler(HOOKS[symbol]))


for _symbol, _name in (_SYMBOLS | _COMPARISONS | {"divmod": "divmod"}).items():
    _register(_symbol, Operator(_name))
for _symbol, _name in _SYMBOLS.items():
    _register(_symbol + "=", Operator(_name, is_in_place=True))


def _unary(function: Any, value: Any) -> Any:
    name = function.__name__
    if type(value) is int:
        return function(value)
    if method := written_in_python(type(value), f"__{name}__"):
        return call_special(method, value)
    if isinstance(value, _NUMERIC):
        return operate(this_thread.run, OTHER_OPERATORS[name], function, value)
    return call_opaquely(this_thread.run, function, value)


_UNARY = {"negative": operator.neg, "positive": operator.pos, "invert": operator.invert}
HOOKS.update({name: functools.partial(_unary, function) for name, function in _UNARY.items()})
handles(*_UNARY.values(), operator.abs, abs)(lambda run, function, value: _unary(function, value))


@hook("getitem")
def get_item(container: Any, key: Any) -> Any:
    kind = type(container)
    if kind in _SEQUENCES or (kind is dict and type(key) is str):
        return container[key]
    if kind is np.ndarray:
        return get_entries(this_thread.run, operator.getitem, container, key)
    method = lookup(kind, "__getitem__")
    return container[key] if method is MISSING else call_special(method, container, key)


@hook("store item")
def set_item(value: Any, container: Any, key: Any) -> None:
    kind = type(container)
    if kind is dict or (kind is list and type(key) is int) or (method := lookup(kind, "__setitem__")) is MISSING:
        container[key] = value
    else:
        call_special(method, container, key, value)


@handles_methods([list], "__setitem__")
def _set_slice(run: Run, function: Any, items: Any, key: Any, value: Any) -> None:
    function(items, key, iterable(value) if isinstance(key, slice) else value)


@hook("in")
def contains(item: Any, container: Any) -> bool:
    if method := written_in_python(type(container), "__contains__"):
        return bool(call_special(method, container, item))
    if type(item) is not str and isinstance(container, CONTAINERS):
        _note_hit(this_thread.run, container, item)
    return item in container


HOOKS["not in"] = lambda item, container: not contains(item, container)
handles(operator.getitem)(_as_handler(get_item))
handles(operator.setitem)(lambda run, function, container, key, value: set_item(value, container, key))
handles(operator.contains)(lambda run, function, container, item: contains(item, container))


@handles_methods([dict], "__getitem__ get setdefault pop __contains__")
def _looked_up(run: Run, function: Any, mapping: Any, key: Any, /, *default: Any) -> Any:
    _note_hit(run, mapping, key)
    if function.__name__ == "__getitem__" and (missing := written_in_python(type(mapping), "__missing__")):
        return function(mapping, key) if dict.__contains__(mapping, key) else call_special(missing, mapping, key)
    return function(mapping, key, *default)


class _Probe:
    """Finds the key of a container that equals another."""

    def __init__(self, key: Any) -> None:
        self._key, self.found = key, MISSING

    __array_ufunc__ = None

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, (*FLOATS, int, tuple)) and self._key == other:
            self.found = other
        return self.found is other


def _note_hit(run: Run, container: Any, key: Any) -> None:
    if _holds_tracked(run, key):
        probe = _Probe(key)
        if probe in (dict.keys(container) if isinstance(container, dict) else container):
            _note_equal_items(run, key, probe.found)


@hook("tested")
def _tested(value: Any) -> None:
    """The truth of a number is a comparison with zero."""
    if type(value) is not bool and id(value) in (run := this_thread.run).cells and not value:
        run.quietly(run.decisions.equality, value, 0)

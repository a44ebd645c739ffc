"""Iteration. C code would take new floats out of an array unseen, so it is given an iterator that is followed."""

import functools
import itertools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from types import GeneratorType
from typing import Any

import numpy as np

from ..arrays.indexing import get_entries
from ..calls import MISSING, call_special, follow, lookup, written_in_python
from ..code.rewrite import hook
from ..opaque import call_opaquely
from ..reach import reaches_tracked
from ..registry import handles, handles_methods
from ..run import Run, is_float, this_thread

CONTAINERS = (list, tuple, dict, set, frozenset, deque, OrderedDict, defaultdict)
_HOLD_OBJECTS = frozenset({*CONTAINERS, range, str, bytes, GeneratorType, zip, enumerate, map, filter, reversed})
_OBJECT_MODULES = ("builtins", "collections", "itertools", "_collections", "re", "_io")


@hook("iterable")
def iterable(value: Any) -> Any:
    """One that yields the same."""
    kind = type(value)
    if kind in _HOLD_OBJECTS:
        return value
    if id(value) in this_thread.run.strangers and not written_in_python(kind, "__iter__"):
        return _foreign_steps(value)
    if method := written_in_python(kind, "__iter__"):
        return _stepped(call_special(method, value))
    if isinstance(value, np.ndarray) and not written_in_python(kind, "__getitem__"):
        return _entries(value) if value.ndim == 1 and value.dtype.kind in "fc" else value
    if written_in_python(kind, "__getitem__") and (
        isinstance(value, np.ndarray) or lookup(kind, "__iter__") is MISSING
    ):
        return _items(value)
    if isinstance(value, np.void) and is_float(value):
        return _items(value)
    return _stepped(value) if lookup(kind, "__next__") is not MISSING else _foreign(value)


def holds_objects(kind: type) -> bool:
    """Whether the type is a container or an iterator of Python's own, which hands on references."""
    return kind is not memoryview and (issubclass(kind, CONTAINERS) or kind.__module__ in _OBJECT_MODULES)


def _foreign(value: Any) -> Any:
    run = this_thread.run
    if holds_objects(type(value)) or not run.quietly(reaches_tracked, run, value):
        return value
    return _foreign_steps(value)


def _foreign_steps(value: Any) -> Iterator[Any]:
    """Raises at once if the value is not iterable, since that is how code asks."""
    run = this_thread.run
    iterator = call_opaquely(run, iter, value)

    def steps() -> Iterator[Any]:
        while found := call_opaquely(run, lambda: list(itertools.islice(iterator, 1))):
            yield found[0]

    return steps()


def _stepped(iterator: Any) -> Any:
    if id(iterator) in this_thread.run.strangers and not written_in_python(type(iterator), "__next__"):
        return _foreign_steps(iterator)
    is_followed = written_in_python(type(iterator), "__next__") or not holds_objects(type(iterator))
    return _steps(iterator) if is_followed else iterator


def _steps(iterator: Any) -> Iterator[Any]:
    method = lookup(type(iterator), "__next__")
    while True:
        try:
            yield call_special(method, iterator)
        except StopIteration:
            return


def _entries(array: Any) -> Iterator[Any]:
    for index in range(len(array)):
        yield get_entries(this_thread.run, np.ndarray.__getitem__, array, index)


def _items(sequence: Any) -> Iterator[Any]:
    method = lookup(type(sequence), "__getitem__")
    for index in itertools.count():
        try:
            yield call_special(method, sequence, index)
        except IndexError:
            return


@handles(iter)
def _iter(run: Run, function: Any, value: Any, *sentinel: Any) -> Any:
    if sentinel:
        return iter(follow(value), *sentinel)
    if method := written_in_python(type(value), "__iter__"):
        return call_special(method, value)
    return value if isinstance(value, np.flatiter) else iter(iterable(value))


@handles_methods([np.ndarray], "__iter__")
def _iterate_array(run: Run, function: Any, array: Any) -> Any:
    return _entries(array) if array.ndim == 1 else function(array)


@handles(next)
def _next(run: Run, function: Any, iterator: Any, *default: Any) -> Any:
    return next(_stepped(iterator) if lookup(type(iterator), "__next__") is not MISSING else iterator, *default)


@handles(reversed)
def _reversed(run: Run, function: Any, value: Any) -> Any:
    if method := written_in_python(type(value), "__reversed__"):
        return call_special(method, value)
    if holds_objects(type(value)) and not written_in_python(type(value), "__getitem__"):
        return reversed(value)
    return map(functools.partial(call_special, lookup(type(value), "__getitem__"), value), reversed(range(len(value))))


def _is_true(value: Any) -> bool:
    return bool(value)


def _consumer(iterables: slice, functions: slice = slice(0)) -> Any:
    """The handler of a function with iterables and callbacks at these positions."""

    def consume(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
        given = list(args)
        given[iterables] = map(iterable, given[iterables])
        if function in (filter, itertools.filterfalse) and given[:1] == [None]:
            given[0] = _is_true
        given[functions] = (each if each is None else follow(each) for each in given[functions])
        for name in keywords.keys() & {"key", "func"}:
            keywords[name] = keywords[name] and follow(keywords[name])
        if "iterable" in keywords:
            keywords["iterable"] = iterable(keywords["iterable"])
        return function(*given, **keywords)

    return consume


_FIRST, _SECOND, _ALL, _REST = slice(0, 1), slice(1, 2), slice(None), slice(1, None)
handles(list, tuple, set, frozenset, deque, enumerate, sorted, any, all)(_consumer(_FIRST))
handles(zip, itertools.chain, itertools.product, itertools.zip_longest, itertools.compress)(_consumer(_ALL))
handles(itertools.islice, itertools.cycle, itertools.tee, itertools.pairwise, itertools.permutations)(_consumer(_FIRST))
handles(itertools.combinations, itertools.combinations_with_replacement, "itertools:batched")(_consumer(_FIRST))
handles(map, filter, itertools.filterfalse, itertools.takewhile, itertools.dropwhile)(_consumer(_REST, _FIRST))
handles(itertools.groupby)(_consumer(_FIRST, _SECOND))
handles(functools.reduce)(_consumer(_SECOND, _FIRST))
handles(defaultdict)(_consumer(slice(0), _FIRST))
handles_methods([list], "sort")(_consumer(slice(0)))
handles_methods([list, deque], "extend extendleft __iadd__ __init__")(_consumer(_SECOND))
handles_methods([tuple], "__new__")(_consumer(_SECOND))
handles_methods([dict, OrderedDict], "fromkeys")(_consumer(_FIRST))
handles_methods([set, frozenset], "update union intersection symmetric_difference __init__ __new__")(_consumer(_REST))


@handles(dict, OrderedDict)
def _mapping(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    return function(*map(_pairs, args), **keywords)


@handles_methods([dict], "update __init__")
def _update(run: Run, function: Any, mapping: Any, /, *args: Any, **keywords: Any) -> Any:
    return function(mapping, *map(_pairs, args), **keywords)


def _pairs(source: Any) -> Any:
    if isinstance(source, dict) or callable(source) or source is None:
        return source
    if hasattr(source, "keys"):
        return (
            (key, call_special(lookup(type(source), "__getitem__"), source, key))
            for key in iterable(follow(source.keys)())
        )
    return map(iterable, iterable(source))


@handles(itertools.starmap)
def _starmap(run: Run, function: Any, callback: Any, rows: Any) -> Any:
    return function(follow(callback), map(iterable, iterable(rows)))


@handles_methods([itertools.chain], "from_iterable")
def _flattened(run: Run, function: Any, rows: Any) -> Any:
    return function(map(iterable, iterable(rows)))

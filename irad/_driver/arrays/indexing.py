"""Reads and writes of entries. A view needs no step, since it lies in the same buffer."""

import operator
from typing import Any

import numpy as np

from ..calls import follow, is_plain
from ..opaque import call_opaquely
from ..registry import handles_methods
from ..run import Run, is_float
from ..tape.memory import FLOATS
from ..tape.places import Array, Entries, Place, Region
from ..tape.steps import Dependence, LinearStep, Step, same
from .screening import numeric, numeric_methods, screen

_BASIC = (int, slice, np.integer, str, type(None), type(...))


def as_operand(run: Run, value: Any) -> Any:
    """A sequence becomes an array."""
    if not isinstance(value, list | tuple | range):
        return value
    return np.array(value) if is_plain(run, [value]) else follow(np.array)(value)


def _kept_index(run: Run, index: Any) -> Any:
    if isinstance(index, tuple):
        return tuple(_kept_index(run, part) for part in index)
    if isinstance(index, list) and not (index and isinstance(index[0], str)):
        return np.array(index, None if index else int)
    return index if isinstance(index, (*_BASIC, list)) else run.tape.keep(np.asarray(index))


def _is_basic(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else [index]
    return all(isinstance(part, _BASIC) and not isinstance(part, bool) for part in parts)


@handles_methods([np.ndarray], "__getitem__")
def get_entries(run: Run, function: Any, array: Array, index: Any) -> Any:
    result = function(array, index)
    region = run.memory.place(array)
    if not isinstance(region, Region) or (not isinstance(result, FLOATS) and run.memory.place(result)):
        return result
    if not is_float(result):
        return result
    entries = Entries(region, index if type(index) is int else _kept_index(run, index), result.shape)
    run.tape.record(LinearStep(run.memory.track(result), [Dependence(entries, same, same)], "copy"))
    return result


@handles_methods([np.ndarray], "__setitem__")
def _set_item(run: Run, function: Any, array: Array, index: Any, value: Any) -> None:
    if array.dtype.kind != "O":
        screen(_set_entries, run, function, array, index, value)
        return
    if isinstance(value, np.ndarray) and not _is_one_entry(array, index):
        value = follow(np.ndarray.astype)(value, object)
    if isinstance(value, list | tuple) and _has_arrays(value) and not _is_one_entry(array, index):
        screen(_set_entries, run, function, array, index, value)
    else:
        function(array, index, value)  # it holds the objects themselves


def _is_one_entry(array: Array, index: Any) -> bool:
    parts = index if isinstance(index, tuple) else [index]
    return len(parts) == array.ndim and all(isinstance(part, int | np.integer) for part in parts)


def _has_arrays(values: list[Any] | tuple[Any, ...]) -> bool:
    return any(_has_arrays(each) if isinstance(each, list | tuple) else hasattr(each, "__len__") for each in values)


def _set_entries(run: Run, function: Any, array: Array, index: Any, value: Any) -> Any:
    if is_plain(run, [value]):
        return store(run, array, index, value)
    if array.dtype.kind in "OSUT":
        return NotImplemented
    if not array.dtype.names or isinstance(index, str) or getattr(value, "dtype", None) == array.dtype:
        return store(run, array, index, as_operand(run, value))
    if isinstance(index, list) and index and isinstance(index[0], str):
        array, index = array[index], ...
    records = np.array(np.asarray(array)[index])
    function(records, ..., value)  # for NumPy's own errors
    for position, name in enumerate(array.dtype.names or ()):
        _set_item(run, function, records[name], ..., _column(value, position, array.dtype[name].shape))
    return store(run, array, index, records)


def _column(rows: Any, position: int, shape: tuple[int, ...]) -> Any:
    """What one field is assigned. A tuple is a record, and a number goes to every field."""
    if isinstance(rows, list):
        return [_column(row, position, shape) for row in rows]
    if isinstance(rows, tuple):
        return follow(np.broadcast_to)(rows[position], shape) if shape else rows[position]
    if names := np.asarray(rows).dtype.names:
        return np.asarray(rows)[names[position]]
    return follow(np.reshape)(rows, np.shape(rows) + (1,) * len(shape))


def store(run: Run, array: Array, index: Any, value: Any) -> None:
    """`array[index] = value`."""
    memory, tape = run.memory, run.tape
    if _is_basic(index) and isinstance(view := np.ndarray.__getitem__(array, index), np.ndarray):
        array, index = view, ...
    source = memory.place(value) if is_float(array) else None
    if region := memory.guarded(array):
        index = _kept_index(run, index)
        tape.before_write(region, array, index)
    np.ndarray.__setitem__(array, index, value)
    if source is None and not (region and memory.place(array)):
        return
    target = memory.track(array)
    assert isinstance(target, Region)
    if index is ...:
        tape.record(LinearStep(target, [Dependence(source, same, same)] if source else [], "copy"))
        return
    entries = Entries(target, _kept_index(run, index), () if _is_basic(index) else np.asarray(array)[index].shape)
    survives = _last_writes(target, entries.index) if source and entries.shape else None
    pull = same if survives is None else lambda cotangent: np.where(survives, cotangent, 0)
    tape.record(LinearStep(entries, [Dependence(source, same, pull)] if source else [], "copy"))


def _last_writes(region: Region, index: Any) -> Array | None:
    """Of several writes to one entry, the last counts. None if there are no repeats."""
    if isinstance(index, np.ndarray) and index.dtype == bool:
        return None
    axes: Any = np.indices(region.shape, sparse=True)
    offsets = sum(
        np.broadcast_to(axis, region.shape)[index] * stride for axis, stride in zip(axes, region.strides, strict=True)
    )
    assert isinstance(offsets, np.ndarray)
    _, from_the_end = np.unique(offsets.ravel()[::-1], return_index=True)
    if from_the_end.size == offsets.size:
        return None
    survives = np.zeros(offsets.size, bool)
    survives[offsets.size - 1 - from_the_end] = True
    return survives.reshape(offsets.shape)


def deliver(run: Run, result: Any, out: Any, where: Any = True) -> Any:
    """Puts a result where an `out` argument wants it."""
    if isinstance(out, tuple) and len(out) == 1:
        out = out[0]
    if out is None or out is ...:
        return result if out is None else follow(np.asarray)(result)
    store(run, out, ..., result if where is True else follow(np.where)(where, result, out))
    return out


@numeric(np.copyto)
def _copy_to(run: Run, function: Any, dst: Array, src: Any, casting: Any = "same_kind", where: Any = True) -> Any:
    src = as_operand(run, src)
    if isinstance(src, np.ndarray) and not np.can_cast(src.dtype, dst.dtype, casting):
        return NotImplemented
    deliver(run, src, dst, where)
    return None


@numeric_methods("fill")
def _fill(run: Run, function: Any, array: Array, value: Any) -> None:
    store(run, array, ..., value)


class Scatter(Step):
    """`entries += source`, where an entry may occur several times."""

    def __init__(self, entries: Entries, source: Place) -> None:
        self._entries, self._source = entries, source

    def push(self) -> None:
        if (tangent := self._source.get()) is not None:
            self._entries.add(np.array(tangent))

    def pull(self) -> None:
        if (cotangent := self._entries.get()) is not None:
            self._source.add(np.array(cotangent))


def add_at(run: Run, ufunc: np.ufunc, array: Array, index: Any, value: Any) -> None:
    """`np.add.at` or `np.subtract.at`."""
    value, index = as_operand(run, value), _kept_index(run, index)
    source = run.memory.place(value if ufunc is np.add else follow(operator.neg)(value))
    if region := run.memory.guarded(array):
        run.tape.before_write(region, array, index)
    ufunc.at(array, index, value)
    if source and is_float(array):
        target = run.memory.track(array)
        assert isinstance(target, Region)
        run.tape.record(Scatter(Entries(target, index, np.shape(array[index])), source))


@handles_methods([np.flatiter], "__getitem__")
def _get_flat(run: Run, function: Any, flat: Any, index: Any) -> Any:
    if run.memory.place(flat.base) is None:
        return function(flat, index)
    return get_entries(run, np.ndarray.__getitem__, np.atleast_1d(flat.base), _unravelled(flat.base, index))


@handles_methods([np.flatiter], "__setitem__")
def _set_flat(run: Run, function: Any, flat: Any, index: Any, value: Any) -> None:
    if is_plain(run, [flat.base, value]):
        return function(flat, index, value)  # type: ignore[no-any-return]
    positions = _unravelled(flat.base, index)
    repeated = follow(np.resize)(value, np.shape(positions[0])) if np.ndim(value) else value
    return _set_item(run, np.ndarray.__setitem__, np.atleast_1d(flat.base), positions, repeated)


@handles_methods([np.flatiter], "__next__")
def _next_flat(run: Run, function: Any, flat: Any) -> Any:
    index, entry = flat.index, function(flat)
    return _get_flat(run, None, flat, index) if run.memory.place(flat.base) else entry


def _unravelled(array: Array, index: Any) -> tuple[Any, ...]:
    positions = range(array.size)[index] if isinstance(index, int) else np.arange(array.size)[index]
    return np.unravel_index(positions, array.shape or (1,))


@handles_methods([np.void], "__getitem__")
def _get_field(run: Run, function: Any, record: np.void, field: Any) -> Any:
    if run.memory.place(record) is None or not isinstance(field, str | int):
        return function(record, field)
    return get_entries(run, np.ndarray.__getitem__, _field_of(record, field), ())


@handles_methods([np.void], "__setitem__")
def _set_field(run: Run, function: Any, record: np.void, field: Any, value: Any) -> None:
    if isinstance(record.base, np.ndarray):
        run.memory.locate(record.base)  # or this one record would count as all the memory that there is
    _set_item(run, np.ndarray.__setitem__, _field_of(record, field), ..., value)


@handles_methods([np.void], "getfield")
def _get_field_at(run: Run, function: Any, record: np.void, dtype: Any, offset: int = 0) -> Any:
    """This is how an `np.record` reads its attributes."""
    name = _name_at(record, dtype, offset)
    return (
        _get_field(run, np.void.__getitem__, record, name)
        if name
        else call_opaquely(run, function, record, dtype, offset)
    )


@handles_methods([np.void], "setfield")
def _set_field_at(run: Run, function: Any, record: np.void, value: Any, dtype: Any, offset: int = 0) -> Any:
    name = _name_at(record, dtype, offset)
    return (
        _set_field(run, None, record, name, value)
        if name
        else call_opaquely(run, function, record, value, dtype, offset)
    )


def _name_at(record: np.void, dtype: Any, offset: int) -> str | None:
    return next((name for name, field in (record.dtype.fields or {}).items() if field[:2] == (dtype, offset)), None)


def _field_of(record: np.void, field: str | int) -> Array:
    return np.asarray(record)[(record.dtype.names or ())[field] if isinstance(field, int) else field]

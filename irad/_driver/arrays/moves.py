"""Operations that only move entries. Each is transposed by running it again on the numbers of its operands' entries."""

import copy
import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ..calls import call_special, follow, written_in_python
from ..frames import refused
from ..opaque import block_if_parsed
from ..reach import reaches_tracked
from ..registry import handles, handles_methods, harmless
from ..run import Run, is_float
from ..tape.places import Array, Place, float_fields, has_same_floats
from ..tape.steps import JointStep, same
from .indexing import as_operand, deliver, store
from .screening import NUMERIC_TYPES, is_object_array, numeric, numeric_methods, screen, screened

_CONVERSIONS = ("dtype", "casting", "copy", "subok", "like")
_TEXT = "SUT"


class Numbering:
    """Numbers the entries of differentiated operands from 1. Zero stands for a constant."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._places: list[Place] = []
        self._ends = [1]

    def of(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self.of, value))
        place = self._run.memory.place(value)
        if place is None:
            return np.zeros_like(value, np.intp, subok=False)
        numbers = np.empty_like(value, np.intp, subok=False)
        numbers[...] = np.arange(self._ends[-1], self._ends[-1] + numbers.size).reshape(numbers.shape)
        self._places.append(place)
        self._ends.append(self._ends[-1] + numbers.size)
        return numbers

    def link(self, result: Any, numbers: Any) -> Any:
        """Records that each entry of the result is the entry with that number."""
        if not self._places:
            return result
        result, target = self._run.new_place(result)
        places, ends, numbers = self._places, self._ends, np.asarray(numbers, np.intp).reshape(target.shape)
        dtype = complex if target.is_complex or any(place.is_complex for place in places) else float
        if np.asarray(result).dtype.names:
            dtype = result.dtype

        def push(tangents: list[Any]) -> list[Any]:
            flat = np.zeros(ends[-1], dtype)
            for tangent, start, end in zip(tangents, ends, ends[1:], strict=False):
                flat[start:end] = 0 if tangent is None else np.ravel(tangent)
            return [flat[numbers]]

        def pull(cotangents: list[Any]) -> list[Any]:
            flat = np.zeros(ends[-1], dtype)
            for total, part in zip(float_fields(flat), float_fields(np.ravel(cotangents[0])), strict=True):
                np.add.at(total, numbers.ravel(), part)
            return [
                flat[start:end].reshape(each.shape) for each, start, end in zip(places, ends, ends[1:], strict=False)
            ]

        self._run.tape.record(JointStep(places, [target], push, pull))
        return result


def _moved(data: Collection[int | str], run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """`data` has the positions and names of the parameters whose entries are moved."""
    out = keywords.pop("out", None)
    result = function(*args, **keywords)
    if _needs_step(run, function, result):
        numbering = Numbering(run)
        numbered = [numbering.of(arg) if position in data else arg for position, arg in enumerate(args)]
        options = {name: numbering.of(arg) if name in data else arg for name, arg in keywords.items()}
        mover = getattr(np.ndarray, function.__name__) if _is_method_of_number(function) else function
        numbers = mover(*numbered, **{name: arg for name, arg in options.items() if name not in _CONVERSIONS})
        result = numbering.link(result, numbers)
    return deliver(run, result, out)


def _is_method_of_number(function: Any) -> bool:
    return issubclass(getattr(function, "__objclass__", object), np.generic)


def _needs_step(run: Run, function: Any, result: Any) -> bool:
    if isinstance(result, np.ndarray | np.generic) and result.dtype.kind in _TEXT:
        run.printed.texts += map(str, np.ravel(result))
    elif isinstance(result, np.ndarray) and result.dtype.kind == "O":
        numbers = [each for each in result.flat if is_float(each) and run.memory.place(each) is None]
        problem = "irad cannot follow differentiated arrays into an array of objects"
        run.tape.block(list(map(run.memory.track, numbers)), refused(problem, "Use a list, or an array of floats."))
    return is_float(result) and run.memory.place(result) is None


def _mover(*data: int | str) -> Callable[..., Any]:
    return functools.partial(_moved, data)


numeric(np.concatenate)(_mover(0))
numeric_methods("reshape ravel flatten repeat take")(_mover(0))
numeric_methods("choose")(
    lambda run, function, index, choices, **options: _moved([1], run, function, index, choices, **options)
)


@handles_methods([np.generic], "__getitem__")
def _index_number(run: Run, function: Any, number: Any, index: Any) -> Any:
    return run.link(function(number, index), [(number, same, same)], "copy")


@numeric_methods("compress")
def _compress(run: Run, function: Any, array: Any, condition: Any, *args: Any, **keywords: Any) -> Any:
    run.decisions.equality(condition, 0)
    return _moved([0], run, function, array, condition, *args, **keywords)


@numeric(np.where)
def _where(run: Run, function: Any, condition: Any, *choices: Any) -> Any:
    run.decisions.equality(condition, 0)
    return _moved([1, 2], run, function, condition, *choices) if choices else function(condition)


@numeric(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.copy)
@numeric(np.float64, np.float32, np.float16, np.longdouble, np.complex128, np.complex64)
@numeric_methods("copy astype __copy__ __deepcopy__ __array__ __float__ __complex__ __pos__")
def converted(run: Run, function: Any, value: Any, *options: Any, **keywords: Any) -> Any:
    result = function(value, *options, **keywords)
    if isinstance(result, np.ndarray | np.generic) and result.dtype == bool:
        run.decisions.equality(value, 0)
    if is_object_array(result) and run.memory.place(value) and not np.asarray(value).dtype.names:
        _link_numbers(run, [each for each in result.flat if each is not value], value)
    if not _needs_step(run, function, result):
        return result
    if run.printed.texts and is_object_array(value):
        return block_if_parsed(run, function, [value], result)
    if isinstance(value, list | tuple):
        if getattr(result, "dtype", np.dtype(float)).names:
            follow(np.ndarray.__setitem__)(result, ..., value)
            return result
        numbering = Numbering(run)
        return numbering.link(result, np.array(numbering.of(value)))
    if getattr(result, "dtype", np.dtype(float)).names != getattr(value, "dtype", np.dtype(float)).names:
        return _blocked(run, result)
    return run.link(result, [(value, same, same)], "copy")


@handles(float)
def _as_float(run: Run, function: Any, *values: Any) -> Any:
    if method := values and written_in_python(type(values[0]), "__float__"):
        return call_special(method, *values)
    return screen(converted, run, function, *values)


def _blocked(run: Run, result: Any) -> Any:
    problem = "irad cannot follow differentiated data into these records"
    run.tape.block([run.memory.track(result)], refused(problem, "Assign one field at a time."))
    return result


@numeric(np.broadcast_to, np.lib.stride_tricks.as_strided, np.lib.stride_tricks.sliding_window_view)
@numeric_methods("transpose swapaxes squeeze diagonal __array_wrap__")
def _viewed(run: Run, function: Any, array: Any, *options: Any, **keywords: Any) -> Any:
    """The view is taken of an array, where the function would first make one."""
    if function.__name__ == "__array_wrap__":
        result = function(array, *options, **keywords)
        return run.link(result, [(options[0], same, same)]) if _needs_step(run, function, result) else result
    if not isinstance(array, np.ndarray):
        if _is_method_of_number(function):
            return _moved([0], run, function, array, *options)
        array = follow(np.array)(array)
    result = function(array, *options, **keywords)
    return _blocked(run, result) if run.memory.place(array) and _needs_step(run, function, result) else result


@numeric_methods("view")
def _reinterpreted(run: Run, function: Any, array: Any, *options: Any, **keywords: Any) -> Any:
    result = function(array, *options, **keywords)
    if run.memory.place(array) is None or (isinstance(array, np.ndarray) and has_same_floats(array, result)):
        return result
    if result.dtype != array.dtype:
        raise run.fail(refused("this takes the bits of differentiated floats for another type"))
    return run.link(result, [(array, same, same)], "copy")


@numeric_methods("sort partition")
def _sorted_in_place(run: Run, function: Any, array: Array, *options: Any, **keywords: Any) -> Any:
    """Both orders are matched by rank."""
    result = np.array(array)
    function(result, *options, **keywords)
    given = options[1:] if function.__name__ == "partition" else options
    axis = keywords.get("axis", given[0] if given else -1)
    numbering, numbers = Numbering(run), np.empty(array.shape, np.intp)
    before, after = (np.argsort(each, axis, kind="stable") for each in (array, result))
    np.put_along_axis(numbers, after, np.take_along_axis(numbering.of(array), before, axis), axis)
    return store(run, array, ..., numbering.link(result, numbers))


@numeric(np.putmask, np.place)
@numeric_methods("put")
def _put(run: Run, function: Any, array: Array, selection: Any, values: Any, *options: Any, **keywords: Any) -> None:
    result, numbering = np.array(array), Numbering(run)
    function(result, selection, values, *options, **keywords)
    numbers = numbering.of(array)
    function(numbers, selection, np.array(numbering.of(values)), *options, **keywords)
    store(run, array, ..., numbering.link(result, numbers) if is_float(result) else result)


@handles_methods([np.ndarray], "resize")
def _resized(run: Run, function: Any, array: Array, *shape: Any, **options: Any) -> None:
    """NumPy asks who else refers to the array, and irad does."""
    try:
        function(array, *shape, **options)
    except ValueError as error:
        problem = "irad cannot follow an array that changes its size in place"
        raise run.fail(refused(problem, "Use np.resize or np.pad, which make a new one.")) from error
    run.memory.forget_layout(array)


@numeric("numpy.random:Generator.permutation Generator.choice RandomState.permutation RandomState.choice")
def _drawn_from(run: Run, function: Any, generator: Any, values: Any, *options: Any, **keywords: Any) -> Any:
    """A copy of the generator draws the same positions."""
    if not reaches_tracked(run, values):
        return function(generator, values, *options, **keywords)
    replay, numbering = copy.deepcopy(generator), Numbering(run)
    result = function(generator, values, *options, **keywords)
    return numbering.link(result, function(replay, numbering.of(values), *options, **keywords))


@handles("numpy.random:Generator.shuffle RandomState.shuffle")
def _shuffled(run: Run, function: Any, generator: Any, values: Any, *options: Any, **keywords: Any) -> None:
    if not (isinstance(values, np.ndarray) and run.memory.guarded(values)):
        function(generator, values, *options, **keywords)
        return
    positions = np.arange(values.size).reshape(values.shape)
    function(generator, positions, *options, **keywords)
    follow(np.copyto)(values, follow(np.take)(values, positions))


def _as_python(run: Run, function: Any, array: Any, *position: Any) -> Any:
    result = function(array, *position)
    if run.memory.place(array) is None:
        return result
    if array.dtype.names:
        return NotImplemented
    if position:
        array = follow(follow(np.asarray)(array).flat.__getitem__)(_flat_position(array, position))
    if not isinstance(result, list):
        return run.link(result, [(array, same, same)], "copy")
    _link_numbers(run, list(np.array(result, object).flat), array)
    return result


def _link_numbers(run: Run, numbers: list[Any], array: Any) -> None:
    """They are new objects, one for each entry."""

    def pull(cotangents: list[Any]) -> list[Any]:
        return [np.reshape([0 if each is None else each for each in cotangents], shape)]

    def push(tangents: list[Any]) -> Any:
        return [None] * len(numbers) if tangents[0] is None else np.ravel(tangents[0])

    shape = np.shape(array)
    if numbers:
        run.tape.record(JointStep([run.memory.place(array)], list(map(run.memory.track, numbers)), push, pull))


def _flat_position(array: Array, position: tuple[Any, ...]) -> int:
    index = position[0] if len(position) == 1 else position
    return int(np.ravel_multi_index(index, array.shape, mode="wrap") if isinstance(index, tuple) else index)


handles_methods(NUMERIC_TYPES, "tolist item")(screened(_as_python))


_CONVERTER = "numpy._core._multiarray_umath:_array_converter"


@numeric(_CONVERTER)
def _make_converter(run: Run, function: Any, *values: Any) -> Any:
    """NumPy's own functions convert their arguments with this, which holds an array for each."""
    converter = function(*values)
    for array, value in zip(converter, values, strict=True):
        if not isinstance(value, np.ndarray) and is_float(array):
            run.link(array, [(as_operand(run, value), same, same)], "copy")
    return converter


@handles(f"{_CONVERTER}.wrap")
def _wrap(run: Run, function: Any, converter: Any, value: Any, **options: Any) -> Any:
    result = function(converter, value, **options)
    return run.link(result, [(value, same, same)], "copy") if _needs_step(run, function, result) else result


handles(f"{_CONVERTER}.as_arrays _array_converter.result_type _array_converter.__getitem__")(harmless)

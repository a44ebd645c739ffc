"""Runs code that irad cannot follow, so that no derivative is lost in it unnoticed.

This is the default for every call and operation. If the code has differentiated data within reach, all floats that it
makes or changes become a dead end, which is refused if the result turns out to depend on it. So a diagnostic does no
harm. Where the data may have gone somewhere that cannot be marked, such as bytes, a file or a thread, the refusal comes
at once.
"""

import io
import mmap
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from .._errors import IradError
from .._tree.values import is_float_leaf
from .addresses import is_foreign, takes_address
from .frames import name_of, refused
from .mappings import block_if_reopened
from .native_objects import NATIVE_OBJECTS, track_native_numbers
from .reach import ATOMS, CLOSED, COMPILED, Reach, is_cython_function
from .run import Run, is_float, numbers_in
from .tape.memory import FLOATS, is_device_array
from .tape.places import Array, float_fields, has_same_floats

OPEN_MODULES: set[str] = set()
"""Extension modules that hide nothing: all that their functions and classes hold, they hold as references."""

_RAW = (str, bytes, bytearray, memoryview, io.IOBase, mmap.mmap)
_READERS = ("loadtxt", "_load_from_filelike", "fromfile", "read", "read_low_memory")
_OPEN = (
    *FLOATS,
    tuple,
    list,
    dict,
    set,
    np.ndarray,
    np.generic,
    type,
    FunctionType,
    *NATIVE_OBJECTS,
    *COMPILED,
    *CLOSED,
)


class Exposure:
    """The state of all that some code can reach, from before it runs."""

    def __init__(self, run: Run, roots: Sequence[Any]) -> None:
        self._run, self._roots = run, roots
        self.before = Reach(run, roots)
        self.error: IradError | None = None
        """Afterwards, if the code has had differentiated data."""
        self._activity = run.exposures, run.tape.recorded
        if self.before.is_tracked:
            run.exposures += 1
        writable = (array for array in self.before.arrays if array.flags.writeable)
        self._copies = [(a, np.array(a)) for a in writable if self.before.is_tracked or run.memory.guarded(a)]
        self._device_changes: Callable[[], list[Any]] = list
        if self.before.device_arrays:
            self._device_changes = run.memory.on_device().watch(self.before.device_arrays, self.before.is_tracked)

    def finish(self, result: Any, explain: Callable[[], IradError], constants: Iterable[Any] = ()) -> int:
        """Tells the tape what has happened, and returns how many values have become a dead end."""
        run, memory = self._run, self._run.memory
        changed = [(array, copy) for array, copy in self._copies if not is_identical(array, copy)]
        for array, copy in changed:
            if region := memory.guarded(array):
                run.tape.before_write(region, array, earlier=copy)
        on_device = self._device_changes()
        if (run.exposures, run.tape.recorded) == self._activity:  # not even a callback has had differentiated data
            written = [*(array for array, _ in changed), *on_device]
            run.tape.overwrite([place for array in written if (place := memory.place(array))])
            return 0
        self.error = explain()
        after, old = Reach(run, [result, *self._roots]), self.before.seen.keys() | map(id, constants)
        if any(self._reinterprets(array) for array in after.arrays if id(array) not in old):
            run.fail(self.error)
        numbers = [number for number in after.numbers if id(number) not in old and id(number) not in memory.cells]
        arrays = [array for array in after.arrays if id(array) not in old and not self._is_old_memory(array)]
        arrays += [array for array, _ in changed]
        arrays += filter(self._is_output_argument, _parts_of(result))
        places = [memory.track(value) for value in (*numbers, *arrays) if is_float(value)]
        on_device += [array for array in after.device_arrays if self._is_device_output(array, result)]
        places += [memory.track(array) for array in on_device if is_float_leaf(array)]
        for container in after.native_objects:
            places += track_native_numbers(memory, container)
        run.tape.block(places, self.error)
        return len(places)

    def _is_old_memory(self, array: Array) -> bool:
        """A new view of an old array holds what that does, whether or not it has changed."""
        return array.base is not None and any(np.may_share_memory(array, old) for old in self.before.arrays)

    def _reinterprets(self, view: Array) -> bool:
        viewed = (old for old in self.before.arrays if view.base is not None and np.may_share_memory(view, old))
        return any(self._run.memory.place(old) and not has_same_floats(old, view) for old in viewed)

    def _is_device_output(self, array: Any, result: Any) -> bool:
        """An operation in place returns its array, whose numbers may be the same and have another derivative."""
        if id(array) in self.before.seen:
            return any(array is part for part in _parts_of(result))
        return not self._run.memory.on_device().is_view_of(array, self.before.device_arrays)

    def _is_output_argument(self, value: Any) -> bool:
        """It may have been overwritten with the numbers that it held."""
        return any(value is array for array, _ in self._copies) and self._run.memory.place(value) is None


def is_identical(array: Array, copy: Array) -> bool:
    if array.shape != copy.shape:
        return False
    bits = np.dtype(f"u{array.itemsize}") if array.itemsize in (2, 4, 8) else np.dtype((np.void, array.itemsize))
    return bool(np.array_equal(np.asarray(array).view(bits), copy.view(bits)))


def call_opaquely(run: Run, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    return call_unfollowed(run, function, args, keywords, is_open=run.quietly(_is_open, function))


def _is_open(function: Any) -> bool:
    if is_cython_function(function):  # its `__module__` may be the public one
        return function.__globals__.get("__name__") in OPEN_MODULES
    is_static = isinstance(getattr(function, "__self__", None), type)
    owner = function.__self__ if is_static else getattr(function, "__objclass__", function)
    definitions = owner.__mro__ if isinstance(owner, type) else [owner]
    return any(str(getattr(each, "__module__", None)) in OPEN_MODULES for each in definitions)


def call_unfollowed(
    run: Run,
    function: Any,
    args: Sequence[Any],
    keywords: dict[str, Any],
    reason: IradError | None = None,
    is_open: bool = False,
) -> Any:
    """With a `reason`, the code is known to hide data nowhere but in its outputs, and that is the refusal for those."""
    by_address = run.addressed if is_foreign(function) else ()
    if run.quietly(takes_address, run, function, args):
        raise run.fail(refused("this is given the address of differentiated data, where irad cannot follow it"))
    exposure = run.quietly(Exposure, run, [function, *args, *keywords.values(), *by_address])
    try:
        result = function(*args, **keywords)
    except BaseException as raised:
        run.quietly(exposure.finish, raised, lambda: reason or _error_for(run, exposure, function))
        raise
    count = run.quietly(exposure.finish, result, lambda: reason or _error_for(run, exposure, function))
    if run.memory.mapped:
        run.quietly(block_if_reopened, run, [*args, *keywords.values()], result)
    if exposure.error:
        run.printed.texts += _texts_in(result) if isinstance(result, np.ndarray) or is_open else []
    if exposure.error and not is_open:
        owner = getattr(function, "__self__", args[0] if args and hasattr(function, "__objclass__") else None)
        _mark_hiding_places(run, exposure.error, result, None if reason else owner)
        if not reason and _has_escaped(run, result, owner, count):
            raise run.fail(exposure.error)
        if id(owner) in run.strangers:  # it may print them, as a CSV writer does
            run.printed.texts += [str(number) for number in exposure.before.numbers if id(number) in run.cells]
    elif run.printed.texts:
        run.quietly(block_if_parsed, run, function, args, result)
    return result


def _parts_of(result: Any) -> Sequence[Any]:
    return result if type(result) in (tuple, list) else [result]


def _mark_hiding_places(run: Run, error: IradError, result: Any, owner: Any) -> None:
    run.strangers.update({id(each): (each, error) for each in (*_parts_of(result), owner) if may_hide_data(each)})


def _has_escaped(run: Run, result: Any, owner: Any, output_count: int) -> bool:
    """A call without outputs has been made for an effect, such as a write to a file or to a variable of C's."""
    if any(isinstance(part, _RAW) for part in (*_parts_of(result), owner)):
        return True
    is_silent = type(result) is not list and all(part is None or type(part) is int for part in _parts_of(result))
    return is_silent and not output_count and id(owner) not in run.strangers


def _error_for(run: Run, exposure: Exposure, function: Any) -> IradError:
    earlier = (run.strangers[key][1] for key in exposure.before.seen.keys() & run.strangers.keys())
    return next(earlier, None) or refused(f"differentiated data reaches {name_of(function)}, which irad cannot follow")


def may_hide_data(value: Any) -> bool:
    return not (type(value) in ATOMS or isinstance(value, _OPEN) or is_device_array(value))


def block_if_parsed(run: Run, function: Any, args: Sequence[Any], result: Any) -> Any:
    """Makes a dead end of floats that have been read from text in which differentiated data was printed."""
    printed = run.printed.numbers()
    reads_file = getattr(function, "__name__", "") in _READERS
    if not (reads_file or any(not printed.isdisjoint(numbers_in(text)) for text in _texts_in(args))):
        return result
    made = Reach(run, [result])
    constants = (value for value in (*made.numbers, *made.arrays) if run.memory.place(value) is None)
    places = [run.memory.track(value) for value in constants if _holds_any(value, printed)]
    if places:
        problem = "this reads back a number that was printed from differentiated data, and text has no derivative"
        run.tape.block(places, refused(problem, "Pass the number itself, or print irad.stop_gradient(value)."))
    return result


def _holds_any(value: Any, numbers: set[float]) -> bool:
    fields = float_fields(np.asarray(value))
    return any(np.isin(np.abs(field.real), np.array([*numbers], field.real.dtype)).any() for field in fields)


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, str | bytes):
        return [value if isinstance(value, str) else value.decode("latin-1")]
    if isinstance(value, np.ndarray) and value.dtype.kind in "SUTO":
        value = value.ravel().tolist()
    return [text for item in value for text in _texts_in(item)] if isinstance(value, list | tuple) else []

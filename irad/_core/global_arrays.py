"""Large and strided global arrays, which compiled code reads in place, as they were when a pullback was made.

The tape has what the function's own code read. But rules run with the pullback, and under a `tape_limit` all code
does. So a pullback keeps copies, and its derivative's code is pointed at them. The user's arrays are never written.
"""

import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._compat.compiled import Compiled, compiled_into, linked_into
from .._functions.named_arrays import arrays_read_by, distinct
from .._runtime.link import fixed_addresses, redirect
from .derivative import CompiledDerivative
from .problem import Problem

_ALIGNMENT = 64


def arrays_of_derivatives(functions: Iterable[Compiled]) -> list[Any]:
    """Those that irad's derivatives among these functions read. They call their code by its address."""
    arrays = []
    for compiled in functions:
        for derivative in getattr(compiled.dispatcher, "compiled_derivatives", ()):
            program, level = derivative.program, derivative.level
            callees = compiled_into([*program.real_functions.values(), *level.attachments])
            arrays += [*program.arrays_by_address, *arrays_read_by(callees), *arrays_of_derivatives(callees)]
    return distinct(arrays)


def as_words(array: Any) -> Any:
    """A view of its bits as unsigned integers, along one more axis."""
    width = next(width for width in (8, 4, 2, 1) if array.itemsize % width == 0)
    return np.asarray(array)[..., None].view(f"u{width}")


class Snapshot:
    """Copies of arrays that start at one address, laid out as they are."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.originals, self.source = list(map(as_words, arrays)), arrays[0].ctypes.data
        reaches = [np.multiply(words.strides, np.subtract(words.shape, 1)) for words in self.originals]
        before = max(-int(reach[reach < 0].sum()) for reach in reaches)
        after = max(int(reach[reach > 0].sum()) for reach in reaches) + max(array.itemsize for array in arrays)
        memory = np.empty(before + after + _ALIGNMENT, np.uint8)
        start = before + (self.source - memory.ctypes.data - before) % _ALIGNMENT
        self.address = memory.ctypes.data + start
        self.copies = [np.ndarray(each.shape, each.dtype, memory, start, each.strides) for each in self.originals]
        for copy, original in zip(self.copies, self.originals, strict=True):
            copy[...] = original

    def is_current(self) -> bool:
        return all(map(np.array_equal, self.copies, self.originals))


class GlobalArrays:
    """Those that the pullbacks of one derivative read. Compiled code calls `enter`, `leave` and `pin`."""

    def __init__(self, problem: Problem, derivative: CompiledDerivative) -> None:
        self.problem, self.owner, program = problem, derivative.name, derivative.program
        libraries = [*derivative.level.attachments, *(program.real_functions.values() if problem.is_replay else ())]
        callees = compiled_into(libraries)
        addresses = set().union(*map(fixed_addresses, linked_into(libraries)))
        arrays = [array for array in arrays_read_by(callees) if array.ctypes.data in addresses] if addresses else []
        out_of_reach = arrays_of_derivatives(callees)
        self._groups = defaultdict(list)
        for array in distinct([*arrays, *out_of_reach, *(program.arrays_by_address if problem.is_replay else ())]):
            self._groups[array.ctypes.data].append(array)
        self.fixed = {array.ctypes.data for array in out_of_reach}
        """The addresses that cannot be redirected."""
        self._latest: weakref.WeakValueDictionary[int, Snapshot] = weakref.WeakValueDictionary()
        lock = threading.RLock()  # for any call of the derivative, which may be pointed elsewhere in another thread
        self.enter, self.leave = lock.acquire, lock.release

    @classmethod
    def of(cls, problem: Problem, derivative: CompiledDerivative) -> "GlobalArrays | None":
        if derivative.name not in _by_derivative and (arrays := cls(problem, derivative))._groups:
            _by_derivative[derivative.name] = arrays
        return _by_derivative.get(derivative.name)

    def pin(self) -> "Pinned":
        """Pullbacks share their snapshots for as long as the arrays stay the same."""
        snapshots = []
        for address, arrays in self._groups.items():
            snapshot = self._latest.get(address)
            if snapshot is None or not snapshot.is_current():
                snapshot = self._latest[address] = Snapshot(arrays)
            snapshots.append(snapshot)
        return Pinned(self, snapshots)


_by_derivative: dict[str, GlobalArrays] = {}  # compiled code has their addresses, and is never unloaded


@dataclass(frozen=True)
class Pinned:
    """The arrays as one tape has to find them. Between `enter` and `leave`, the derivative's code does."""

    arrays: GlobalArrays
    snapshots: list[Snapshot]

    def enter(self) -> None:
        arrays = self.arrays
        if not all(snapshot.is_current() for snapshot in self.snapshots if snapshot.source in arrays.fixed):
            problem = "a global array has changed since this function ran, and a derivative inside a rule reads it"
            raise arrays.problem.refusal(problem, "Pass the array as an argument, or call the pullback first.")
        arrays.enter()
        for snapshot in self.snapshots:
            redirect(arrays.owner, snapshot.source, snapshot.address)

    def leave(self) -> None:
        for snapshot in self.snapshots:
            redirect(self.arrays.owner, snapshot.source, snapshot.source)
        self.arrays.leave()

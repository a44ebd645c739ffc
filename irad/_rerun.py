"""`vjp` under a `tape_limit`: a plain call now, and for each cotangent a checkpointed derivative on copies.

A replay overwrites the memory that it runs on, and once the call has returned that is the caller's.
"""

import copy
import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba import typeof

from ._numba.clone import deep_copy
from ._numba.externals import RANDOM_STATES
from ._numba.leaves import has_memory
from ._numba.sweep import Sweep
from ._numba.tree_dispatch import tuple_like
from ._numba.tree_type import Tree


class Rerun:
    """What a call started from. `pull` takes a stream of seeds, and gives the gradients."""

    def __init__(self, sweep: Sweep, values: Sequence[Any]) -> None:
        self._sweep, self._values = sweep, _copied(tuple(values), {})
        self._random_states = _random_states()

    def pull(self, seeds: Any) -> Any:
        written = self._sweep.written_arguments
        seen: dict[int, Any] = {}
        values = [
            value if isinstance(value, np.ndarray) and position not in written else _copied(value, seen)
            for position, value in enumerate(self._values)
        ]
        with _drawing_from(self._random_states):
            return self._sweep(seeds, None, *values)[0]


def _copied(value: Any, seen: dict[int, Any]) -> Any:
    if isinstance(value, tuple):
        return tuple_like(value, [_copied(member, seen) for member in value])
    if isinstance(value, Tree):
        return replace(value, values=_copied(value.values, seen))
    if isinstance(value, np.ndarray | np.void | list | set | np.random.Generator | np.random.BitGenerator):
        return copy.deepcopy(value, seen)
    return deep_copy(value) if value is not None and has_memory(typeof(value)) else value


def _state_addresses() -> Iterator[tuple[int, int]]:
    """Those of this thread."""
    for symbol, size in RANDOM_STATES:
        getter: Callable[[], int] = ctypes.CFUNCTYPE(ctypes.c_size_t)(llvm.address_of_symbol(symbol))
        yield getter(), size


def _random_states() -> list[bytes]:
    return [ctypes.string_at(*place) for place in _state_addresses()]


@contextmanager
def _drawing_from(states: list[bytes]) -> Iterator[None]:
    def install(contents: list[bytes]) -> None:
        for (address, size), state in zip(_state_addresses(), contents, strict=True):
            ctypes.memmove(address, state, size)

    current = _random_states()
    install(states)
    try:
        yield
    finally:
        install(current)

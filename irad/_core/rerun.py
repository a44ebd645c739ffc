"""`vjp` under a `tape_limit`: a plain call now, and for each cotangent a checkpointed derivative on copies.

A replay overwrites the memory that it runs on, and once the call has returned that is the caller's.
"""

import array
import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numba import typeof
from numba.core import types

from .._capture.rule_calls.memory import full_copy
from .._functions.tree_dispatch import tuple_like
from .._runtime.random_state import drawing_from, random_states
from .._tree.leaves import has_memory, holds
from .._tree.tree_type import Tree
from .global_arrays import global_arrays_of
from .sweep import Sweep


class Rerun:
    """What a call started from. `pull` takes a stream of seeds, and gives the gradients."""

    def __init__(self, sweep: Sweep, values: Sequence[Any]) -> None:
        if any(holds(type, types.DeferredType) for type in sweep.problem.argument_types):
            problem = "with a tape_limit a pullback keeps a copy of the arguments, and a recursive jitclass has none"
            raise sweep.problem.refusal(problem, "Use grad or value_and_grad, or leave out tape_limit.")
        self._sweep, self._values = sweep, _copied(tuple(values), {})
        self._random_states = random_states()
        self._globals = global_arrays_of(sweep)
        self._snapshots = self._globals.snapshots()

    def pull(self, seeds: Any) -> Any:
        written = self._sweep.written_arguments
        seen: dict[int, Any] = {}
        values = [
            value if isinstance(value, np.ndarray) and position not in written else _copied(value, seen)
            for position, value in enumerate(self._values)
        ]
        with drawing_from(self._random_states), self._globals.restored(self._snapshots):
            return self._sweep(seeds, None, *values)[0]


def _copied(value: Any, seen: dict[int, Any]) -> Any:
    if isinstance(value, tuple):
        return tuple_like(value, [_copied(member, seen) for member in value])
    if isinstance(value, Tree):
        return replace(value, values=_copied(value.values, seen))
    if isinstance(value, np.ndarray | np.void | list | set | np.random.Generator | np.random.BitGenerator):
        return copy.deepcopy(value, seen)
    if isinstance(value, bytearray | array.array):
        return copy.deepcopy(value, seen)
    if isinstance(value, memoryview):
        return np.array(value).data
    return full_copy(value) if value is not None and has_memory(typeof(value)) else value

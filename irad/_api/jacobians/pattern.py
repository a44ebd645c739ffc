"""Finds which inputs each output depends on, by a forward sweep that carries sets of inputs in place of tangents."""

import ctypes
import threading
from typing import Any

import numpy as np
from numba import njit

from ..._runtime.link import sets_address
from ...passes.interface import Structure
from .probes import Probes

_MOST_SETS = 2**31 - 1
_FEW = 16
_lock = threading.Lock()  # the runtime has one table of sets


def detect(probes: Probes) -> tuple[Any, Any]:
    """The row pointers and column indices of a CSR matrix."""
    own_sets = np.arange(1, probes.size + 1).reshape(-1, 1)
    needed = max(64 * probes.size, 2**22)  # pages that stay untouched cost nothing
    while True:
        pairs = np.empty((min(needed, _MOST_SETS - probes.size), 2), np.int32)
        with _lock:
            table = (ctypes.c_int64 * 4).from_address(sets_address())
            table[:] = [pairs.ctypes.data, 0, len(pairs), probes.size + 1]
            sets, needed = probes.push(own_sets, Structure.SETS).ravel(), table[1]
        if needed <= len(pairs):
            return _rows(sets, pairs[:needed], probes.size)  # type: ignore[no-any-return]
        if needed + probes.size > _MOST_SETS:
            problem = f"this call makes {needed:,} operations, too many to find its sparsity pattern"
            raise probes.problem.refusal(problem, "Take the Jacobian of one step, or use jvp or vjp.")


@njit
def _with_room(array: Any, size: int) -> Any:
    if size <= array.size:
        return array
    larger = np.empty(2 * size, array.dtype)
    larger[: array.size] = array
    return larger


@njit
def _small_sets(pairs: Any, inputs: int) -> tuple[Any, Any, Any]:
    """Lists the members of every small set, so that a long chain of unions of a few inputs is walked only once.

    Set `s` has `sizes[s]` members from `members[starts[s]]` on, or a size of -1 if it is large.
    """
    starts, sizes = np.arange(-1, inputs + len(pairs)), np.ones(inputs + 1 + len(pairs), np.int8)
    members, used = np.arange(2 * inputs + 2 * _FEW).astype(np.int32), inputs
    sizes[0] = 0
    for union in range(inputs + 1, sizes.size):
        left, right = pairs[union - inputs - 1, 0], pairs[union - inputs - 1, 1]
        sizes[union] = -1
        if sizes[left] < 0 or sizes[right] < 0:
            continue
        members, end = _with_room(members, used + 2 * _FEW), used
        i, j, i_end, j_end = starts[left], starts[right], starts[left] + sizes[left], starts[right] + sizes[right]
        while i < i_end or j < j_end:
            members[end] = min(members[i] if i < i_end else inputs, members[j] if j < j_end else inputs)
            i += i < i_end and members[i] == members[end]
            j += j < j_end and members[j] == members[end]
            end += 1
        if end - used == max(sizes[left], sizes[right]):
            starts[union], sizes[union] = starts[left if sizes[left] > sizes[right] else right], end - used
        elif end - used <= _FEW:
            starts[union], sizes[union], used = used, end - used, end
    return starts, sizes, members


@njit
def _rows(sets: Any, pairs: Any, inputs: int) -> tuple[Any, Any]:
    starts, sizes, members = _small_sets(pairs, inputs)
    pointers, indices = np.zeros(sets.size + 1, np.int64), np.empty(16, np.int32)
    set_seen, input_seen = np.full(sizes.size, -1, np.int32), np.full(inputs, -1, np.int32)
    pending, used = np.empty(16, np.int32), 0
    for row in range(sets.size):
        pending[0], waiting = sets[row], 1
        while waiting:
            waiting -= 1
            current = pending[waiting]
            if set_seen[current] == row:
                continue
            set_seen[current] = row
            if sizes[current] < 0:
                pending = _with_room(pending, waiting + 2)
                pending[waiting], pending[waiting + 1] = pairs[current - inputs - 1, 0], pairs[current - inputs - 1, 1]
                waiting += 2
            indices = _with_room(indices, used + _FEW)
            for place in range(starts[current], starts[current] + sizes[current]):
                if input_seen[members[place]] != row:
                    input_seen[members[place]], indices[used] = row, members[place]
                    used += 1
        pointers[row + 1] = used
    return pointers, indices[:used].copy()

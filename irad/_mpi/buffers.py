"""What transfers and collectives share: irad's own communicators, and views of compiled code's memory.

Sizes count real numbers, and `kind` is NumPy's character for their type. `mode` is the number of directions: positive
in forward mode, negative in reverse mode, and zero for integers. A shadow has that many numbers for each one, and the
address 0 if its memory is inactive on this rank, which must take part all the same.
"""

from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI


class Misuse(Exception):
    """The problem, and the advice."""


@cache
def communicators() -> tuple[Any, Any, Any]:
    """For values, cotangents and the tangents of collectives, so that none passes for another. At first, collective."""
    return MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()


def view(address: int, size: int, kind: int) -> Any:
    """Without an address, zeros that nobody else sees."""
    dtype = np.dtype(chr(kind))
    if not (address and size):
        return np.zeros(size, dtype)
    return np.frombuffer(MPI.buffer.fromaddress(address, size * dtype.itemsize), dtype)


def drain(shadow: int, size: int, kind: int) -> Any:
    """The cotangent of memory that was overwritten, whose shadow is thereby cleared."""
    numbers = view(shadow, size, kind)
    taken = numbers.copy()
    numbers.fill(0)
    return taken

"""Keeps long sums of float32 cotangents from losing digits, since a shadow has the precision of its array.

Within one operation they are made in float64. Over many, what has gathered in a shadow moves to a float64 array now and
then, and moves back before anything reads that shadow. This only reorders additions.
"""

import math
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
WIDER: dict[Any, Any] = {np.dtype(np.float32): np.float64, np.dtype(np.complex64): np.complex128}
SHORT = 256
"""The terms that may be summed in float32."""
_LONG = 4096  # so many are worth a search for the entries that repeat
_ENTRIES_PER_TERM = 16  # a pass over so many takes about as long as adding one term at an index
_ENTRIES_PER_STEP = 256  # and over so many, less than any step


class Account:
    """The float64 sums of one view of a shadow."""

    __slots__ = ("address", "credit", "dtype", "price", "shape", "strides", "total")

    def __init__(self, address: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> None:
        self.address, self.shape, self.strides, self.dtype = address, shape, strides, dtype
        self.price = max(SHORT, math.prod(shape) // _ENTRIES_PER_STEP)
        """The steps from one spill to the next."""
        self.credit = 0
        self.total: Array | None = None

    def spill(self, shadow: Array, start: int) -> None:
        """From the bytes of the whole shadow, whose memory begins at `start`."""
        view = self._view(shadow, start)
        if self.total is None:
            self.total = np.zeros(self.shape, WIDER[self.dtype])
        self.total += view
        view[...] = self.credit = 0

    def pay_out(self, shadow: Array, start: int) -> None:
        view = self._view(shadow, start)
        view[...], self.total = view + self.total, None

    def _view(self, shadow: Array, start: int) -> Array:
        return np.ndarray(self.shape, self.dtype, shadow, self.address - start, self.strides)


def steps_worth(terms: int) -> int:
    """What an operation on so many entries pays towards a spill."""
    return 1 + terms // (_ENTRIES_PER_STEP * SHORT)


def add_at(shadow: Array, index: Any, terms: Any, shape: tuple[int, ...]) -> None:
    """`np.add.at`, where the index selects entries of this shape."""
    count, wide = math.prod(shape), WIDER.get(shadow.dtype)
    is_dense = count * _ENTRIES_PER_TERM >= shadow.size
    if wide is None or count <= (SHORT if is_dense else _LONG):
        np.add.at(shadow, index, terms)
    elif is_dense:
        totals = np.zeros(shadow.shape, wide)
        np.add.at(totals, index, np.asarray(terms, wide))
        shadow += totals
    else:
        before, labels, totals = np.array(shadow[index]), shadow.real.view(np.uint32), np.zeros(count, wide)
        labels[index] = np.arange(count, dtype=np.uint32).reshape(shape)  # one label stays for each entry
        groups = np.array(labels[index])
        np.add.at(totals, groups, np.asarray(terms, wide))
        shadow[index] = before + totals[groups]

"""Refuses data in the other byte order.

Numba has no type for it. But it caches types by a fingerprint that leaves the byte order out, so once it has seen a
native array in some place, it takes a swapped one there for the same and reads nonsense.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from .._errors import IradError

_NUMBERS = frozenset({float, int, bool, np.float64})


class UnreadableData(IradError):
    """An argument's dtype is at fault, whatever the function does with it."""


@lru_cache(maxsize=256)
def _is_swapped(dtype: Any) -> bool:
    """`isnative` overlooks the fields that are arrays."""
    if dtype.names:
        return any(_is_swapped(dtype[name].base) for name in dtype.names)
    return not dtype.isnative


def require_native_order(values: Iterable[Any], what: str = "an argument") -> None:
    """Looks into tuples and lists too."""
    for value in values:
        if type(value) in _NUMBERS:
            continue
        if isinstance(value, (np.ndarray, np.void)):
            if value.dtype.isbuiltin != 1 and _is_swapped(value.dtype):
                raise UnreadableData(
                    f"{what} holds data of dtype {value.dtype}, whose byte order is not this machine's, and Numba "
                    'cannot read it. Convert it first: x = x.astype(x.dtype.newbyteorder("=")).'
                )
        elif isinstance(value, (tuple, list)):
            require_native_order(value, what)

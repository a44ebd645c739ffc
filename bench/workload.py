"""What a workload is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Sizes: TypeAlias = tuple[int, ...]
Arguments: TypeAlias = tuple[Any, ...]
Call: TypeAlias = Callable[[], Any]


@dataclass(frozen=True)
class Workload:
    """A scalar Numba function, differentiated in its first argument. It must leave its arguments unchanged.

    One that has peer versions takes (x, c, n): flat parameters, flat constant data, and sizes.
    """

    function: Callable[..., float]
    arguments: Callable[..., Arguments]
    """Takes a random generator."""

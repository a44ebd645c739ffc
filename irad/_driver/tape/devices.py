"""What a run asks of the memory on a GPU. `irad.cuda` supplies it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from .places import Place


class DeviceMemory(Protocol):
    """The derivatives in its places are device arrays, and they accept NumPy's too."""

    def place(self, array: Any) -> Place | None:
        """None if the array is constant."""

    def track(self, array: Any) -> Place: ...

    def admit(self, array: Any) -> Any:
        """The copy of an input that the driver gets."""

    def watch(self, arrays: Sequence[Any], is_exposed: bool) -> Callable[[], list[Any]]:
        """Ahead of code that is not followed. Afterwards the result gives those of the arrays that have changed."""

    def is_view_of(self, array: Any, others: Sequence[Any]) -> bool: ...

    def write_back(self) -> None:
        """Leaves the inputs as a plain call would."""

    def finish(self, is_kept: bool) -> None:
        """After the run. `is_kept` is for a reverse sweep that follows other code."""

    def clear(self) -> None:
        """Sets every derivative to zero."""


DEVICE_MEMORY: list[Callable[[Any], DeviceMemory]] = []
"""Holds its constructor, which takes a run, once numba-cuda is in use. Until then device arrays are not known."""

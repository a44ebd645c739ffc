"""The device memory that a tape knows. It goes by addresses, so it is the same whichever library's array names it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..._errors import IradError
from .._device import Device
from .._views import View

_ALIGNMENT = 16


class Reinterpreted(IradError):
    problem = "memory on the derivative's path is used with two dtypes"
    advice = "Convert it in a kernel."


@dataclass(eq=False)
class Stretch:
    """It keeps its memory alive, so that no other array takes its addresses."""

    span: View
    number_types: set[np.dtype[Any]] = field(default_factory=set)
    """Those of the differentiated data that has been put here."""
    is_pinned: bool = False
    """Whether a step may run again on it."""
    is_used: bool = False
    is_written: bool = False
    shadow: View | None = None
    """None stands for zeros."""

    @property
    def end(self) -> int:
        return self.span.address + self.span.size

    def new_twin(self, device: Device) -> View:
        """As many bytes, aligned alike."""
        lead = self.span.address % _ALIGNMENT
        memory = device.allocate(lead + self.span.size)
        return View.of_bytes(memory.address + lead, self.span.size, memory.owner)

    def within(self, twin: View, view: View) -> View:
        return replace(view, address=view.address - self.span.address + twin.address, owner=twin.owner)


class Stretches:
    """Those that come to overlap are merged. An empty array lies in none."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._stretches: list[Stretch] = []

    def __iter__(self) -> Iterator[Stretch]:
        return iter(self._stretches)

    def touching(self, view: View) -> list[Stretch]:
        return self._stretches[self._range_of(view)]

    def locate(self, device: Device, view: View) -> Stretch:
        span, found = view.span, self._range_of(view)
        parts = self._stretches[found]
        if parts and parts[0].span.address <= span.address and span.address + span.size <= parts[0].end:
            return parts[0]
        stretch = _merged(device, span, parts)
        if view.size:
            self._stretches[found], self._starts[found] = [stretch], [stretch.span.address]
        return stretch

    def is_tracked(self, view: View) -> bool:
        """Whether it may hold differentiated data."""
        number_types = {each for stretch in self.touching(view) for each in stretch.number_types}
        if number_types and not any(_are_compatible(each, _number_type(view.dtype)) for each in number_types):
            raise Reinterpreted(f"{Reinterpreted.problem}\n\n{Reinterpreted.advice}")
        return bool(number_types) and view.has_floats

    def track(self, device: Device, view: View) -> None:
        self.locate(device, view).number_types.add(_number_type(view.dtype))

    def forget_tracking(self) -> None:
        for stretch in self._stretches:
            stretch.number_types.clear()

    def has_shadow(self, view: View) -> bool:
        return any(stretch.shadow for stretch in self.touching(view))

    def shadow(self, device: Device, view: View) -> View:
        stretch = self.locate(device, view)
        return stretch.within(_shadow_of(device, stretch), view)

    def zero(self, device: Device, view: View) -> None:
        if not self.has_shadow(view):
            return
        stretch = self.locate(device, view)
        if view.is_dense and view.span.size == stretch.span.size:
            stretch.shadow = None
        else:
            device.fill(self.shadow(device, view), 0)

    def clear(self) -> None:
        for stretch in self._stretches:
            stretch.shadow = None

    def _range_of(self, view: View) -> slice:
        span = view.span
        if not span.size:
            return slice(0, 0)
        first = bisect_right(self._starts, span.address)
        if first and self._stretches[first - 1].end > span.address:
            first -= 1
        return slice(first, bisect_left(self._starts, span.address + span.size))


def _merged(device: Device, span: View, parts: list[Stretch]) -> Stretch:
    start = min([span.address, *(part.span.address for part in parts)])
    end = max([span.address + span.size, *(part.end for part in parts)])
    stretch = Stretch(
        View.of_bytes(start, end - start, (span.owner, *(part.span.owner for part in parts))),
        {each for part in parts for each in part.number_types},
        is_pinned=any(part.is_pinned for part in parts),
        is_used=any(part.is_used for part in parts),
        is_written=any(part.is_written for part in parts),
    )
    for part in parts:
        if part.shadow:
            device.copy(stretch.within(_shadow_of(device, stretch), part.span), part.shadow)
    return stretch


def _shadow_of(device: Device, stretch: Stretch) -> View:
    if stretch.shadow is None:
        stretch.shadow = stretch.new_twin(device)
        device.fill(stretch.shadow, 0)
    return stretch.shadow


def _number_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A complex array may be viewed as a real one, and its shadow with it."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def _are_compatible(first: np.dtype[Any], second: np.dtype[Any]) -> bool:
    """A record goes with its fields."""
    return first == second or any(
        _are_compatible(_number_type(record[name].base), other)
        for record, other in ((first, second), (second, first))
        for name in record.names or ()
    )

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
class Block:
    """A stretch of memory. It keeps that alive, so that no other array takes its addresses."""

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


class Blocks:
    """Those that come to overlap are merged. An empty array lies in none."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._blocks: list[Block] = []

    def __iter__(self) -> Iterator[Block]:
        return iter(self._blocks)

    def touching(self, view: View) -> list[Block]:
        return self._blocks[self._range_of(view)]

    def locate(self, device: Device, view: View) -> Block:
        span, found = view.span, self._range_of(view)
        parts = self._blocks[found]
        if parts and parts[0].span.address <= span.address and span.address + span.size <= parts[0].end:
            return parts[0]
        block = _merged(device, span, parts)
        if view.size:
            self._blocks[found], self._starts[found] = [block], [block.span.address]
        return block

    def is_tracked(self, view: View) -> bool:
        """Whether it may hold differentiated data."""
        number_types = {each for block in self.touching(view) for each in block.number_types}
        if number_types and not any(_are_compatible(each, _number_type(view.dtype)) for each in number_types):
            raise Reinterpreted(f"{Reinterpreted.problem}\n\n{Reinterpreted.advice}")
        return bool(number_types) and view.has_floats

    def track(self, device: Device, view: View) -> None:
        self.locate(device, view).number_types.add(_number_type(view.dtype))

    def forget_tracking(self) -> None:
        for block in self._blocks:
            block.number_types.clear()

    def has_shadow(self, view: View) -> bool:
        return any(block.shadow for block in self.touching(view))

    def shadow(self, device: Device, view: View) -> View:
        block = self.locate(device, view)
        return block.within(_shadow_of(device, block), view)

    def zero(self, device: Device, view: View) -> None:
        if not self.has_shadow(view):
            return
        block = self.locate(device, view)
        if view.is_dense and view.span.size == block.span.size:
            block.shadow = None
        else:
            device.fill(self.shadow(device, view), 0)

    def clear(self) -> None:
        for block in self._blocks:
            block.shadow = None

    def _range_of(self, view: View) -> slice:
        span = view.span
        if not span.size:
            return slice(0, 0)
        first = bisect_right(self._starts, span.address)
        if first and self._blocks[first - 1].end > span.address:
            first -= 1
        return slice(first, bisect_left(self._starts, span.address + span.size))


def _merged(device: Device, span: View, parts: list[Block]) -> Block:
    start = min([span.address, *(part.span.address for part in parts)])
    end = max([span.address + span.size, *(part.end for part in parts)])
    block = Block(
        View.of_bytes(start, end - start, (span.owner, *(part.span.owner for part in parts))),
        {each for part in parts for each in part.number_types},
        is_pinned=any(part.is_pinned for part in parts),
        is_used=any(part.is_used for part in parts),
        is_written=any(part.is_written for part in parts),
    )
    for part in parts:
        if part.shadow:
            device.copy(block.within(_shadow_of(device, block), part.span), part.shadow)
    return block


def _shadow_of(device: Device, block: Block) -> View:
    if block.shadow is None:
        block.shadow = block.new_twin(device)
        device.fill(block.shadow, 0)
    return block.shadow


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

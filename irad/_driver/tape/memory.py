"""Which values are differentiated. A number is known by its identity, and an array by its memory."""

import ctypes
import mmap
import weakref
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._errors import IradError
from ..._tree.device_arrays import is_on_device
from .devices import DEVICE_MEMORY, DeviceMemory
from .places import Array, Buffer, Cell, Place, Region, address_of, extent_of, holds_floats

FLOATS = (float, complex, np.inexact)


def is_device_array(value: Any) -> bool:
    return bool(DEVICE_MEMORY) and is_on_device(value)


class HostMemory:
    def __init__(self) -> None:
        self.cells: dict[int, Cell] = {}
        """By the id of the number."""
        self.regions: dict[int, Region] = {}
        """By the id of the array. An entry whose array has died is stale."""
        self.extras: dict[object, Any] = {}
        """For other kinds of memory, each under a key of its own. Their `clear` methods are called with this one's."""
        self.device: DeviceMemory | None = None
        """None until the run meets a device array."""
        self.open_device: Callable[[], DeviceMemory]
        self.mapped: dict[Buffer, str | None] = {}
        """Those that other processes may share, with the paths of their files, where those are known."""
        self._tracked: list[weakref.ref[Buffer]] = []
        self._starts: list[int] = []
        self._buffers: list[Buffer] = []
        self._lent: dict[Buffer, Array] = {}
        self._bound: list[Buffer] = []

    def place(self, value: Any) -> Place | None:
        """None if the value is constant."""
        if isinstance(value, np.ndarray):
            region = self.find(value)
            return region if region and region.buffer.is_tracked and holds_floats(region.dtype) else None
        if isinstance(value, np.void):
            return self.place(np.asarray(value))
        if cell := self.cells.get(id(value)):
            return cell
        return self.device.place(value) if self.device and is_on_device(value) else None

    def on_device(self) -> DeviceMemory:
        self.device = self.device or self.open_device()
        return self.device

    def track(self, value: Any) -> Place:
        """A number has to be a new object."""
        if not isinstance(value, np.ndarray | np.void):
            if not isinstance(value, FLOATS) and is_device_array(value):
                return self.on_device().track(value)
            cell = self.cells[id(value)] = Cell(value)
            return cell
        region = self.locate(value if isinstance(value, np.ndarray) else np.asarray(value))
        if not region.buffer.is_tracked:
            region.buffer.is_tracked = True
            self._tracked.append(weakref.ref(region.buffer))
        return region

    def adopt(self, array: Array, shadow_offset: int) -> Region | None:
        """Tracks new memory whose shadow a native tape owns. None if it is known already, as an argument's is."""
        address = address_of(array)
        whole, start, end = _memory_around(array, address)
        if not array.size or self._overlapping(start, end):
            return None
        buffer = self._new_buffer(whole, start, end)  # so that nothing here keeps the array itself alive
        buffer.shadow_offset, buffer.is_tracked = shadow_offset, True
        self._tracked.append(weakref.ref(buffer))
        region = self.regions[id(array)] = Region(array, buffer, address)
        return region

    def release(self, buffer: Buffer) -> None:
        """For adopted memory that the program no longer has."""
        del self._lent[buffer]

    def bind(self, region: Region) -> int:
        """The address of its shadow, for a native tape. That stays valid until the memory is closed."""
        buffer = region.buffer
        if not buffer.is_bound:
            buffer.is_bound = True
            buffer.shadow_offset = buffer.shadow_offset or address_of(buffer.whole_shadow()) - buffer.start
            self._bound.append(buffer)
        region.bound = region.address + buffer.shadow_offset
        return region.bound

    def guarded(self, array: Array) -> Region | None:
        region = self.find(array)
        return region if region and region.buffer.is_guarded else None

    def find(self, array: Array) -> Region | None:
        """None if the array lies in no known buffer."""
        region = self.regions.get(id(array))
        if region is not None and region.array() is array:
            return region
        owner = _owner_of(array)
        if owner.base is None and not self._lent:
            known = self.regions.get(id(owner))
            return self.locate(array) if known and known.array() is owner else None
        return self.locate(array) if self._overlapping(*extent_of(array, address_of(array))) else None

    def locate(self, array: Array) -> Region:
        region = self.regions.get(id(array))
        if region is not None and region.array() is array:
            return region
        owner, address = _owner_of(array), address_of(array)
        buffer = self._buffer_of(array, address) if owner is array else self.locate(owner).buffer
        region = self.regions[id(array)] = Region(array, buffer, address)
        return region

    def forget_layout(self, array: Array) -> None:
        """Call it when the array's shape or strides have been assigned."""
        if (region := self.regions.pop(id(array), None)) and region.array() is array:
            self.regions[id(array)] = Region(array, region.buffer, region.address)

    def clear(self) -> None:
        """Sets every derivative to zero."""
        for cell in self.cells.values():
            cell.derivative = None
        for reference in self._tracked:
            if buffer := reference():
                buffer.clear()
        for extra in self.extras.values():
            extra.clear()
        if self.device:
            self.device.clear()

    def close(self) -> None:
        for table in (self.cells, self.regions, self.extras, self._starts, self._buffers, self._lent, self._bound):
            table.clear()
        self.mapped.clear()
        self.device = None

    def _buffer_of(self, owner: Array, address: int) -> Buffer:
        _, start, end = _memory_around(owner, address)
        found = self._overlapping(start, end)
        if found and (start < found[0].start or end > found[0].end):
            _grow(found, start, end)
            self._starts[self._buffers.index(found[0])] = found[0].start
        return found[0] if found else self._new_buffer(owner, start, end)

    def _new_buffer(self, owner: Array, start: int, end: int) -> Buffer:
        buffer = Buffer(owner, start, end)
        if owner.base is not None:
            self._lent[buffer] = owner  # native code may hold the memory for longer than this array lives
            if _is_shared(owner.base):
                self.mapped[buffer] = getattr(owner, "filename", None)
        if end > start:
            position = bisect_left(self._starts, start)
            self._starts.insert(position, start)
            self._buffers.insert(position, buffer)
        return buffer

    def _overlapping(self, start: int, end: int) -> list[Buffer]:
        """Drops those that have died on the way."""
        found: list[Buffer] = []
        position = bisect_left(self._starts, end) - 1 if end > start else -1
        while position >= 0 and (buffer := self._buffers[position]).end > start:
            if buffer.owner() is None:
                del self._buffers[position], self._starts[position]
            else:
                found.insert(0, buffer)
            position -= 1
        return found


def _owner_of(array: Array) -> Array:
    while isinstance(base := array.base, np.ndarray):
        array = base
    return array


def _is_shared(holder: Any) -> bool:
    """Whether an array's base leads to a mapping that is not private. `multiprocessing` puts ctypes in between."""
    if isinstance(holder, mmap.mmap):
        return "ACCESS_COPY" not in repr(holder)
    if isinstance(holder, memoryview):
        return _is_shared(holder.obj)
    if isinstance(holder, ctypes.Array | ctypes.Structure):
        kept = holder._objects
        return any(map(_is_shared, [holder._b_base_, *(kept.values() if isinstance(kept, dict) else [kept])]))
    return isinstance(holder, np.ndarray) and _is_shared(holder.base)


def _memory_around(owner: Array, address: int) -> tuple[Array, int, int]:
    """An array on all of it, and its extent. Numba's allocations, like most, show that through the buffer protocol."""
    start, end = extent_of(owner, address)
    if owner.base is None:
        return owner, start, end
    try:
        whole = np.frombuffer(owner.base, np.uint8)
    except (TypeError, ValueError, BufferError):
        return owner, start, end
    low = address_of(whole)
    return (whole, low, low + whole.size) if low <= start and end <= low + whole.size else (owner, start, end)


def _grow(buffers: list[Buffer], start: int, end: int) -> None:
    """For memory that was first seen through a smaller view."""
    buffer = buffers[0]
    if len(buffers) > 1 or buffer.shadow_offset:
        raise IradError(
            "this array overlaps memory that irad knows only in parts, as compiled code has handed it out\n\n"
            "Use the whole array in the driver before any part of it, or pass a copy."
        )
    start, end = min(start, buffer.start), max(end, buffer.end)
    if buffer.shadow is not None:
        buffer.shadow = np.pad(buffer.shadow, (buffer.start - start, end - buffer.end))
        buffer.shadow_views.clear()
    buffer.start, buffer.end = start, end


def fresh(number: Any) -> Any:
    """An equal number that is another object."""
    if isinstance(number, np.generic):
        return np.array(number)[()]
    return complex(number.real, number.imag) if isinstance(number, complex) else float(np.float64(number))

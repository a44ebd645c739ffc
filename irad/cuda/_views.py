"""Arrays as plain addresses, whichever device they are on and whoever made them."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._core.shadows import overlaps_itself
from .._driver.tape.places import holds_floats
from .._once import once
from .._tree.float_arrays import real_parts


@dataclass(frozen=True)
class View:
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object = field(compare=False)
    """Keeps the memory alive."""

    @classmethod
    def of_host(cls, array: Any) -> "View":
        return cls(array.ctypes.data, array.shape, array.strides, array.dtype, array)

    @classmethod
    def of_bytes(cls, address: int, size: int, owner: object) -> "View":
        return cls(address, (size,), (1,), np.dtype(np.uint8), owner)

    @once
    def size(self) -> int:
        return math.prod(self.shape)

    @once
    def span(self) -> "View":
        """The bytes from its lowest entry to its highest."""
        reaches = [stride * (length - 1) for stride, length in zip(self.strides, self.shape, strict=True)]
        size = sum(map(abs, reaches)) + self.dtype.itemsize
        return View.of_bytes(self.address + sum(min(reach, 0) for reach in reaches), size * bool(self.size), self.owner)

    @property
    def is_dense(self) -> bool:
        return self.span.size == self.nbytes

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def has_floats(self) -> bool:
        return holds_floats(self.dtype)

    @once
    def overlaps_itself(self) -> bool:
        return overlaps_itself(self.as_numpy())

    @property
    def core(self) -> tuple[slice, ...]:
        """The index that leaves out what broadcasting repeats."""
        return tuple(slice(None if stride else 1) for stride in self.strides)

    def __getitem__(self, key: Any) -> "View":
        """By integers and slices, or by the name of a field. A single entry has no axes."""
        index = key if isinstance(key, str) else (*(key if isinstance(key, tuple) else [key]), ...)
        return self._of(self.as_numpy()[index])

    def broadcast_to(self, shape: tuple[int, ...]) -> "View":
        return self if shape == self.shape else self._of(np.broadcast_to(self.as_numpy(), shape))

    def with_shape(self, shape: tuple[int, ...]) -> "View":
        """It differs only in axes of length one."""
        strides = (stride for stride, length in zip(self.strides, self.shape, strict=True) if length != 1)
        filled = tuple(self.dtype.itemsize if length == 1 else next(strides) for length in shape)
        return self if shape == self.shape else replace(self, shape=shape, strides=filled)

    def real_parts(self) -> list["View"]:
        return list(map(self._of, real_parts(self.as_numpy())))

    def _of(self, part: Any) -> "View":
        return replace(View.of_host(part), owner=self.owner)

    def has_layout_of(self, other: "View") -> bool:
        return all(a == b or length < 2 for a, b, length in zip(self.strides, other.strides, self.shape, strict=True))

    def as_array(self, dtype: Any, shape: tuple[int, ...] | None = None) -> "View":
        """These bytes as a C-contiguous array, by default of one dimension."""
        dtype = np.dtype(dtype)
        shape = (self.size // dtype.itemsize,) if shape is None else shape
        strides = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return View(self.address, shape, strides, dtype, self.owner)

    def as_numpy(self) -> Any:
        """Only its addresses mean anything unless the memory is the host's."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        layout = {"shape": self.shape, "strides": self.strides, "typestr": f"V{self.dtype.itemsize}"}
        interface = {**layout, "data": (self.address, False), "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner)).view(self.dtype)

    def overlaps(self, other: "View") -> bool:
        mine, its = self.span, other.span
        if mine.address >= its.address + its.size or its.address >= mine.address + mine.size:
            return False
        return bool(np.shares_memory(self.as_numpy(), other.as_numpy()))


def merged_spans(views: Iterable[View]) -> list[View]:
    """The separate stretches of memory that the views cover, in order."""
    merged: list[View] = []
    for span in sorted((view.span for view in views if view.size), key=lambda span: span.address):
        if merged and span.address < (last := merged[-1]).address + last.size:
            size = max(last.size, span.address + span.size - last.address)
            merged[-1] = View.of_bytes(last.address, size, (last.owner, span.owner))
        else:
            merged.append(span)
    return merged


class Mirror:
    """A second place for some views, in which they keep their strides, alignment and overlap."""

    def __init__(self, views: Iterable[View], make: Callable[[View], View]) -> None:
        views = [view for view in views if view.size]
        self.spans = merged_spans(views)
        self._starts = [span.address for span in self.spans]
        for view in views:  # a narrow field of a record may come ahead of a wide one
            span = self.spans[number := self.span_number(view)]
            lead = (span.address - view.address) % view.dtype.alignment
            self.spans[number] = View.of_bytes(span.address - lead, span.size + lead, span.owner)
        self.twins = [make(span) for span in self.spans]

    def span_number(self, view: View) -> int:
        return bisect_right(self._starts, view.address) - 1 if view.size else -1

    def __getitem__(self, view: View) -> View:
        if (number := self.span_number(view)) < 0:
            return view
        twin = self.twins[number]
        return replace(view, address=view.address - self.spans[number].address + twin.address, owner=twin.owner)

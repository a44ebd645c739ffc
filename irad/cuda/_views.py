"""Arrays as plain addresses, whichever device they are on and whoever made them."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._once import once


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
        return self.span.size == self.size * self.dtype.itemsize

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

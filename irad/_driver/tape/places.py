"""Places hold derivatives: a `Cell` that of a number, a `Region` that of an array.

One place holds a tangent in forward mode and a cotangent in reverse mode. None stands for zeros.
"""

import copy
import ctypes
import math
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ..._tree.device_arrays import is_on_device
from ..._tree.foreign_arrays import on_host
from .wide_sums import SHORT, WIDER, Account, add_at, steps_worth

Array = np.ndarray[Any, Any]
_KINDS: dict[object, int] = {}
_word_at = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__  # in NumPy's ABI, an array's address follows the header of every object


class Place(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def is_complex(self) -> bool: ...

    def get(self) -> Any:
        """The derivative, which the caller must not change."""

    def take(self) -> Any:
        """The derivative, leaving zeros."""

    def add(self, derivative: Any) -> None:
        """Sums over the axes along which the place was broadcast."""

    def set(self, derivative: Any) -> None:
        """Broadcasts."""


class Cell:
    __slots__ = ("derivative", "is_complex", "number")
    shape: tuple[int, ...] = ()

    def __init__(self, number: Any) -> None:
        self.number = number  # held, so that no other object takes its id
        self.is_complex = isinstance(number, complex | np.complexfloating)
        self.derivative: Any = None

    def get(self) -> Any:
        return self.derivative

    def take(self) -> Any:
        derivative, self.derivative = self.derivative, None
        return derivative

    def add(self, derivative: Any) -> None:
        if isinstance(derivative, np.ndarray):
            derivative = derivative.sum()
        derivative = complex(derivative) if self.is_complex else float(derivative.real)
        self.derivative = derivative if self.derivative is None else self.derivative + derivative

    def set(self, derivative: Any) -> None:
        self.derivative = None
        if derivative is not None:
            self.add(derivative)


class Buffer:
    """A stretch of memory. Its shadow runs parallel to it byte for byte, so every view has a shadow like itself."""

    __slots__ = (
        "__weakref__",
        "accounts",
        "end",
        "is_bound",
        "is_copy",
        "is_fleeting",
        "is_tracked",
        "on_write",
        "owner",
        "pinned",
        "readers",
        "shadow",
        "shadow_offset",
        "shadow_views",
        "spilled",
        "start",
    )

    def __init__(self, owner: Array, start: int, end: int) -> None:
        self.owner = weakref.ref(owner)
        self.start, self.end = start, end
        self.is_tracked = False
        """Whether differentiated data has ever been put here."""
        self.is_bound = False
        """Whether a native tape has been given the shadow's address."""
        self.is_copy = False
        """Whether it stands for a strided array, and has other contents past the ends of its rows."""
        self.shadow_offset = 0
        """From an address to that of its shadow, once that has to stay where it is. A native tape may own it."""
        self.pinned: tuple[int, int] | None = None
        """The addresses between which a step will read these contents again."""
        self.readers = 0
        """The steps that have needed these contents since most of them were overwritten."""
        self.is_fleeting = False
        """Whether none has come yet, and just one is expected."""
        self.on_write: Callable[[Region], None] | None = None
        self.shadow: Array | None = None
        self.shadow_views: dict[object, Array] = {}
        self.accounts: dict[object, Account] = {}
        """Of its views in single precision, by their place and layout."""
        self.spilled: tuple[Account, ...] = ()

    @property
    def is_guarded(self) -> bool:
        """Whether the tape has to hear of a write."""
        return self.is_tracked or self.pinned is not None or self.on_write is not None

    @property
    def is_blank(self) -> bool:
        """Whether the shadow is known to be zero, as nothing has asked for it."""
        return self.shadow is None and not self.is_bound

    def contents(self) -> Array:
        """The caller sees to it that the owner is alive."""
        return _bytes_at(self.start, self.end - self.start)

    def whole_shadow(self) -> Array:
        if self.shadow is None:
            size, offset = self.end - self.start, self.shadow_offset
            self.shadow = _bytes_at(self.start + offset, size) if offset else np.zeros(size, np.uint8)
        return self.shadow

    def settle(self) -> None:
        """Moves the float64 sums back. The shadow is complete only after this."""
        for account in self.spilled:
            account.pay_out(self.whole_shadow(), self.start)
        self.spilled = ()

    def clear(self) -> None:
        if self.accounts:  # so that each sweep rounds alike
            self.settle()
            for account in self.accounts.values():
                account.credit = 0
        if not self.shadow_offset:
            self.shadow = None
            self.shadow_views.clear()
        elif not self.is_blank:
            self.whole_shadow().fill(0)


def _bytes_at(address: int, size: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


class Region:
    """The entries that one array has in a buffer."""

    __slots__ = (
        "account",
        "address",
        "array",
        "bound",
        "buffer",
        "dtype",
        "end",
        "extent",
        "is_dense",
        "key",
        "kind",
        "overlaps_itself",
        "shape",
        "start",
        "strides",
        "view",
    )

    def __init__(self, array: Array, buffer: Buffer, address: int) -> None:
        self.array, self.buffer, self.address = weakref.ref(array), buffer, address
        self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype
        flags = array.flags
        if flags.forc:
            self.extent = self.start, self.end = address, address + array.nbytes
            self.overlaps_itself, self.is_dense = False, True
        else:
            self.extent = self.start, self.end = extent_of(array, address)
            self.overlaps_itself = may_overlap_itself(array)
            self.is_dense = array.nbytes == self.end - self.start and not self.overlaps_itself
        kind = type(array), self.dtype, array.ndim, flags.num, self.overlaps_itself
        self.kind = _KINDS.setdefault(kind, len(_KINDS))
        """The same number for arrays of one type and layout."""
        self.account: Account | None = None
        self.bound = 0
        """The address of its shadow, once a native tape has been given that."""
        self.view: Array | None = None
        """For the undo log, which keeps the memory alive in any case."""
        self.key = object()  # the region itself would make a cycle, and keep a large shadow until the next collection

    @property
    def is_complex(self) -> bool:
        return bool(self.dtype.kind == "c")

    def shadow(self) -> Array:
        if self.buffer.spilled:
            self.buffer.settle()
        return self.partial_shadow()

    def tally(self, terms: int = 0) -> None:
        """Call it for each step that adds to the shadow, by default to every entry."""
        if account := self.account or (self.dtype.char in "fF" and self._open_account()):
            account.credit += steps_worth(terms) if terms else account.price // SHORT
            if account.credit >= account.price:
                buffer = self.buffer
                buffer.spilled += (account,) if account.total is None else ()
                account.spill(buffer.whole_shadow(), buffer.start)

    def _open_account(self) -> Account | None:
        """A broadcast array shares that of its distinct entries. Sliding windows have none."""
        shape = self.shape
        if self.overlaps_itself:
            distinct = self.partial_shadow()[tuple(slice(None if stride else 1) for stride in self.strides)]
            if may_overlap_itself(distinct):
                return None
            shape = distinct.shape
        if self.end > self.start:
            layout = self.address, shape, self.strides, self.dtype
            self.account = self.buffer.accounts.get(layout) or self.buffer.accounts.setdefault(layout, Account(*layout))
        return self.account

    def partial_shadow(self) -> Array:
        """Only to add to, since it lacks what has moved to the float64 sums."""
        buffer = self.buffer
        view = buffer.shadow_views.get(self.key)
        if view is None:
            offset = self.address - buffer.start if self.end > self.start else 0
            view = np.ndarray(self.shape, self.dtype, buffer.whole_shadow(), offset, self.strides)
            buffer.shadow_views[self.key] = view
        return view

    def get(self) -> Any:
        return None if self.buffer.is_blank else self.shadow()

    def take(self) -> Any:
        buffer = self.buffer
        if buffer.is_blank:
            return None
        shadow = self.shadow()
        if shadow.nbytes == buffer.end - buffer.start and not (buffer.shadow_offset or self.overlaps_itself):
            buffer.clear()
            return shadow
        derivative = shadow.copy()
        if self.overlaps_itself:  # the first of the entries at one address takes it all
            is_first = np.zeros(shadow.size, bool)
            is_first[np.unique(self._offsets(), return_index=True)[1]] = True
            derivative[~is_first.reshape(self.shape)] = 0
        shadow[...] = 0
        return derivative

    def add(self, derivative: Any) -> None:
        if self.dtype.names:
            for field, amount in zip(float_fields(self.shadow()), float_fields(derivative), strict=True):
                field += amount
            return
        derivative = summed_to(self.shape, derivative if self.is_complex else derivative.real)
        shadow = self.partial_shadow()
        if self.overlaps_itself:
            self._add_by_address(derivative)
        else:
            shadow += derivative
        self.tally()

    def _add_by_address(self, derivative: Any) -> None:
        assert self.buffer.shadow is not None
        count = self.end - self.start - self.dtype.itemsize + 1
        at_each_byte = np.ndarray(count, self.dtype, self.buffer.shadow, self.start - self.buffer.start, (1,))
        offsets, groups = np.unique(self._offsets(), return_inverse=True)
        totals = np.zeros(offsets.size, WIDER.get(self.dtype, self.dtype))
        np.add.at(totals, groups, np.broadcast_to(np.asarray(derivative, totals.dtype), self.shape).ravel())
        at_each_byte[offsets + self.address - self.start] += totals

    def set(self, derivative: Any) -> None:
        if derivative is not None:
            self.shadow()[...] = derivative if self.is_complex or self.dtype.names else derivative.real
        elif not self.buffer.is_blank:
            self.shadow()[...] = 0

    def _offsets(self) -> Array:
        return np.tensordot(self.strides, np.indices(self.shape), 1).ravel()


class Entries:
    """Those of a region that an index selects, perhaps several times each."""

    __slots__ = ("index", "region", "shape")

    def __init__(self, region: Region, index: Any, shape: tuple[int, ...]) -> None:
        self.region, self.index, self.shape = region, index, shape

    @property
    def is_complex(self) -> bool:
        return self.region.is_complex

    def get(self) -> Any:
        shadow = self.region.get()
        return None if shadow is None else shadow[self.index]

    def take(self) -> Any:
        derivative = copy.copy(self.get()) if self.region.dtype.names else self.get()  # a record is a view
        self.set(None)
        return derivative

    def add(self, derivative: Any) -> None:
        region = self.region
        derivative = derivative if region.dtype.kind != "f" else derivative.real
        if region.overlaps_itself or region.dtype.names:
            spread = np.zeros(region.shape, WIDER.get(region.dtype, region.dtype))
            for field, amount in zip(float_fields(spread), float_fields(derivative), strict=True):
                np.add.at(field, self.index, amount)
            region.add(spread)
        elif self.shape:
            add_at(region.partial_shadow(), self.index, summed_to(self.shape, derivative), self.shape)
            region.tally(math.prod(self.shape))
        else:
            region.partial_shadow()[self.index] += summed_to((), derivative)
            region.tally(1)

    def set(self, derivative: Any) -> None:
        if derivative is not None:
            self.region.shadow()[self.index] = derivative if self.region.dtype.kind != "f" else derivative.real
        elif not self.region.buffer.is_blank:
            self.region.shadow()[self.index] = 0


def derivative_or_zeros(place: Place | None, model: Any) -> Any:
    derivative = None if place is None else place.get()
    return np.zeros_like(model) if derivative is None else derivative


def summed_to(shape: tuple[int, ...], derivative: Any) -> Any:
    """The transpose of broadcasting."""
    if not isinstance(derivative, np.ndarray) or derivative.shape == shape:
        return derivative
    dtype = WIDER.get(derivative.dtype) if derivative.size > SHORT * math.prod(shape) else None
    if (extra := derivative.ndim - len(shape)) > 0:
        derivative = derivative.sum(tuple(range(extra)), dtype)
    axes = tuple(-n for n in range(1, np.ndim(derivative) + 1) if shape[-n] == 1 != derivative.shape[-n])
    return derivative.sum(axes, dtype, keepdims=True) if axes else derivative


def float_fields(array: Any) -> list[Any]:
    """Views, but of a device array copies on the host."""
    array = on_host(array) if is_on_device(array) else array
    names = getattr(getattr(array, "dtype", None), "names", None)
    if not names:
        return [array] if np.asarray(array).dtype.kind in "fc" else []
    return [field for name in names for field in float_fields(array[name])]


def has_same_floats(array: Array, view: Array) -> bool:
    before, after = ({field.real.dtype for field in float_fields(each)} for each in (array, view))
    return array.dtype == view.dtype or (before == after and len(before) == 1)


def holds_floats(dtype: np.dtype[Any]) -> bool:
    if dtype.names:
        return any(holds_floats(dtype[name].base) for name in dtype.names)
    return dtype.kind in "fc"


def address_of(array: Array) -> int:
    return _word_at(id(array) + _DATA_FIELD).value


def extent_of(array: Array, address: int) -> tuple[int, int]:
    if array.flags.forc:
        return address, address + array.nbytes
    reaches = [stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True)]
    below = sum(reach for reach in reaches if reach < 0)
    return address + below, address + sum(reaches) - below + array.itemsize


def may_overlap_itself(array: Array) -> bool:
    if array.flags.forc:
        return False
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += stride * (length - 1)
    return False

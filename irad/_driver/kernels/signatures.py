"""Describes a call's arguments by all that decides how a kernel is differentiated. This runs for every call."""

from collections.abc import Hashable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numba import typeof
from numba.core.errors import NumbaError

from ..reach import Reach
from ..run import Run
from ..tape.places import Buffer, Region

_ARRAY = np.ndarray  # an attribute of NumPy is slow to read
_WHOLE = frozenset({int, bool, str, type(None), np.int64, np.int32, np.bool_})
_NUMBERS = frozenset({float, complex, np.float64, np.float32, np.complex128, np.complex64})


class Concern(IntEnum):
    NONE = 0
    GUARDED = 1
    """The tape has to hear of a write."""
    TRACKED = 2


class Sharing(NamedTuple):
    twins: dict[int, int]
    """The arguments that are an earlier one over again, and that one."""
    is_tangled: bool
    """Whether arrays overlap in any other way."""


def describe(run: Run, args: Sequence[Any]) -> tuple[Hashable, list[Any]]:
    """A key, and for each argument its region if it is an array."""
    known = run.memory.regions
    key: list[object] = []
    regions: list[Region | None] = []
    buffers: list[Buffer] = []
    is_shared = False
    for value in args:
        region = None
        if isinstance(value, _ARRAY):
            region = known.get(id(value))
            if region is None or region.array() is not value:
                region = run.memory.locate(value)
            buffer = region.buffer
            key.append(region.kind if buffer.is_tracked else (region.kind, buffer.is_guarded))
            is_shared = is_shared or buffer in buffers
            buffers.append(buffer)
        elif (kind := type(value)) in _NUMBERS:
            key.append((kind, id(value) in run.cells))
        else:
            key.append(kind if kind in _WHOLE else (_type_of(value), concern_of(run, value)))
        regions.append(region)
    if is_shared:
        twins, is_tangled = sharing_of(regions)
        key.append((*twins.items(), is_tangled))
    if run.has_strided_copies:
        key.append(has_copied_rows(run, args))
    return tuple(key), regions


def has_copied_rows(run: Run, args: Sequence[Any]) -> bool:
    """Whether an index past a row of one of these could find other contents than in a plain call."""
    arrays = Reach(run, args).arrays if run.has_strided_copies else []
    regions = (run.memory.find(array) for array in arrays if array.ndim > 1 and not array.flags.forc)
    return any(region and region.buffer.is_copy for region in regions)


def is_described_fully(args: Sequence[Any]) -> bool:
    """Whether their key means the same in any run, and keeps nothing alive."""
    return all(type(value) is np.ndarray or type(value) in _NUMBERS or type(value) in _WHOLE for value in args)


def _type_of(value: Any) -> Hashable:
    try:
        return typeof(value)  # type: ignore[no-any-return]
    except (ValueError, TypeError, NumbaError):  # a parameter tree, or what the plain call will reject
        return object()


def concern_of(run: Run, value: Any) -> Concern:
    reach = Reach(run, [value])
    if reach.is_tracked:
        return Concern.TRACKED
    return Concern.GUARDED if any(map(run.memory.guarded, reach.arrays)) else Concern.NONE


def sharing_of(regions: Sequence[Region | None]) -> Sharing:
    twins: dict[int, int] = {}
    is_tangled = False
    for position, region in enumerate(regions):
        if region is None:
            continue
        is_tangled = is_tangled or region.overlaps_itself
        for earlier, other in enumerate(regions[:position]):
            if other is None or other.start >= region.end or region.start >= other.end:
                continue
            if all(getattr(region, name) == getattr(other, name) for name in ("address", "shape", "strides", "kind")):
                twins.setdefault(position, earlier)
            else:
                is_tangled = True
    return Sharing(twins, is_tangled)

"""The arguments of a batch: their common size, and those of one element."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from numba.core import cgutils, types

from ..._emit import markers
from ..._emit.ownership import EmittedFrame
from ..._tree.emitted.arrays import byte_count, contiguous_copy, copy_into, fields_of, shape_of
from ..._tree.emitted.mapping import INSTANCES, items_of, map_type, map_value, members_of
from ..._tree.leaves import CONTAINERS, Path, Typed, holds, is_group
from .axes import Axes, Batched, BatchedLeaf
from .errors import BatchError, fail_if
from .slices import as_number, slice_of, slice_type

_UNKNOWN = markers.I64(-1)


class BatchInputs:
    """`copies` makes strided slices contiguous, for a function that compiles for no others."""

    def __init__(self, names: Sequence[str], given: Sequence[Any], axes: Sequence[Axes], copies: bool = False) -> None:
        self._batched = Batched("in_axes")
        for position, argument in enumerate(zip(axes, given, names, strict=True)):
            self._batched.add(*argument, (position,))
        if not self._batched.leaves:
            raise BatchError("in_axes gives no array an axis, so the batch has no size. Map at least one argument.")
        self._axes = {path: _axis_of(leaf) for path, leaf in self._batched.leaves.items()}
        self._copied = {n for n, type in enumerate(given) if copies and not holds(type, CONTAINERS)}
        self.element_types = [map_type(type, self._element_type, (n,)) for n, type in enumerate(given)]

    def _element_type(self, type: Any, path: Path) -> Any:
        if path not in self._batched:
            return type
        if isinstance(type, INSTANCES):
            problem = f"in_axes gives an axis to the fields of a {type}, whose types are fixed"
            raise BatchError(f"{problem}. Give it None, and pass the batched arrays in a tuple, a dict or a dataclass.")
        if path not in self._axes:
            return None
        view = slice_type(type, self._axes[path])
        if view.ndim == 0:
            return view.dtype
        return view.copy(layout="C") if path[0] in self._copied else view

    def size(self, frame: EmittedFrame, arguments: Sequence[Typed]) -> Any:
        builder = frame.builder
        size = cgutils.alloca_once_value(builder, _UNKNOWN)
        first_name = next(iter(self._batched.leaves.values())).name.replace("%", "%%")
        for position, argument in enumerate(arguments):
            for path, array in self._arrays(frame, argument, (position,)):
                own, known = shape_of(frame.context, builder, array)[self._axes[path]], builder.load(size)
                common = builder.select(builder.icmp_signed("==", known, _UNKNOWN), own, known)
                name = self._batched.leaves[path].name.replace("%", "%%")
                message = (
                    f"the sizes of the batch differ: `{first_name}` has %d elements, and `{name}` has %d along axis "
                    f"{self._axes[path]}. Check in_axes, where None marks what all elements share."
                )
                fail_if(frame, builder.icmp_signed("!=", common, own), message, common, own)
                builder.store(common, size)
        is_unknown = builder.icmp_signed("==", builder.load(size), _UNKNOWN)
        fail_if(frame, is_unknown, "the mapped arguments hold no array, so the batch has no size")
        return builder.load(size)

    def _arrays(self, frame: EmittedFrame, tree: Typed, path: Path) -> Iterator[tuple[Path, Typed]]:
        if path in self._axes:
            yield path, tree
        elif path in self._batched and is_group(tree[0]):
            for step, member in enumerate(members_of(frame.context, frame.builder, tree)):
                yield from self._arrays(frame, member, (*path, step))
        elif path in self._batched:
            for _, item in items_of(frame.context, frame.builder, tree):
                yield from self._arrays(frame, item, (*path, 0))

    def element(self, frame: EmittedFrame, arguments: Sequence[Typed], index: Any) -> list[Typed]:
        """They last to the end of the frame's scope."""
        pairs = enumerate(zip(arguments, self.element_types, strict=True))
        return [self._element_of(frame, argument, type, (position,), index) for position, (argument, type) in pairs]

    def _element_of(self, frame: EmittedFrame, argument: Typed, element_type: Any, start: Path, index: Any) -> Typed:
        context, builder = frame.context, frame.builder
        # Only containers need references. Threads would compete for the counts of those that all elements share.
        is_owned = start in self._batched and holds(element_type, CONTAINERS)

        def sliced(part: Typed, type: Any, path: Path) -> Any:
            if path in self._axes:
                part = slice_of(context, builder, part, self._axes[path], index)
                if part[0].ndim == 0:
                    part = as_number(context, builder, part)
                elif part[0] != type:
                    part = _copied(frame, part, type)
            elif path in self._batched:
                return None
            return frame.retain(part) if is_owned else part[1]

        element = element_type, map_value(context, builder, argument, element_type, sliced, start)
        return frame.own(element) if is_owned else element


def _axis_of(leaf: BatchedLeaf) -> int:
    rank = leaf.type.ndim if isinstance(leaf.type, types.Array) else 0
    if -rank <= leaf.axis < rank:
        return leaf.axis % rank
    problem = f"in_axes maps axis {leaf.axis} of `{leaf.name}`, which is a {leaf.type}"
    raise BatchError(f"{problem}. Pass an array with that axis, or give None for what all elements share.")


def _copied(frame: EmittedFrame, view: Typed, type: Any) -> Typed:
    """What the function writes to the copy goes back to the batch."""
    context, builder = frame.context, frame.builder
    copy = frame.own(contiguous_copy(context, builder, view, type))
    if not type.mutable:
        return copy
    if frame.is_captured:  # an entry may keep its value and still get another derivative
        frame.defer(partial(copy_into, context, builder, view, copy))
        return copy
    before = frame.own(contiguous_copy(context, builder, copy))

    def copy_back_changes() -> None:
        starts = [markers.raw(builder, fields_of(context, builder, each).data) for each in (copy, before)]
        order = markers.call(builder, "memcmp", [*starts, byte_count(context, builder, copy)], markers.I32)
        with builder.if_then(cgutils.is_not_null(builder, order)):
            copy_into(context, builder, view, copy)

    frame.defer(copy_back_changes)
    return copy

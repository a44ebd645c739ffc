"""The result of a batch: that of one element, with an axis more in each leaf."""

from typing import Any

from numba.core import cgutils, types
from numba.core.typing import signature

from ..._compat.values import allocate_array, value_of
from ..._emit.ownership import EmittedFrame
from ..._tree.emitted.arrays import copy_into, element_pointers, fields_of, shape_of
from ..._tree.emitted.mapping import is_node, item_at, items_of, key_at, length_of, map_type, map_value, members_of
from ..._tree.leaves import Path, Typed, is_group, parts_of
from .axes import SINGLETONS, Axes, Batched, BatchedLeaf
from .errors import BatchError, fail_if
from .slices import slice_of, stacked_type

_OTHER_SHAPE = "element %d of the batch has a result of another shape than element 0, so they cannot be stacked"
_OTHER_VALUE = (
    "out_axes is None for a part of the result that differs between element 0 and element %d. Give it an axis."
)


class BatchOutputs:
    def __init__(self, element_type: Any, axes: Axes) -> None:
        self._element_type = element_type
        self._batched = Batched("out_axes")
        self._batched.add(axes, element_type, "result")
        self._axes = {path: _axis_of(leaf) for path, leaf in self._batched.leaves.items()}
        self.type = map_type(element_type, self._stacked_type)

    def _stacked_type(self, type: Any, path: Path) -> Any:
        if path in self._axes:
            return stacked_type(type)
        return None if path in self._batched else type

    @property
    def needs_an_element(self) -> bool:
        """Whether only a call shows the shapes, or a value that all elements share."""
        return self._depends_on_a_call(self._element_type, ())

    def _depends_on_a_call(self, type: Any, path: Path) -> bool:
        if is_group(type):
            return any(self._depends_on_a_call(part, (*path, step)) for step, part in enumerate(parts_of(type)))
        return isinstance(type, types.Array) if path in self._axes else type != types.none

    def allocate(self, frame: EmittedFrame, size: Any, first: Typed | None) -> Typed:
        """Owned by the frame. Its batched leaves are still to be filled."""
        context, builder = frame.context, frame.builder

        def allocated(part: Typed, type: Any, path: Path) -> Any:
            if path not in self._axes:
                return None if path in self._batched else frame.retain(part)
            shape = shape_of(context, builder, part) if isinstance(part[0], types.Array) else []
            shape.insert(self._axes[path], size)
            return value_of(allocate_array(context, builder, type, shape))

        model = first or (self._element_type, context.get_constant_null(self._element_type))
        return frame.own((self.type, map_value(context, builder, model, self.type, allocated)))

    def store(self, frame: EmittedFrame, stacked: Typed, element: Typed, index: Any, path: Path = ()) -> None:
        context, builder, type = frame.context, frame.builder, element[0]
        if path in self._axes:
            _store_leaf(frame, slice_of(context, builder, stacked, self._axes[path], index), element, index)
        elif isinstance(type, types.List | types.ListType | types.DictType):
            lengths = length_of(context, builder, stacked), length_of(context, builder, element)
            fail_if(frame, builder.icmp_signed("!=", *lengths), _OTHER_SHAPE, index)
            count = cgutils.alloca_once(builder, cgutils.intp_t)
            builder.store(cgutils.intp_t(0), count)
            for own_place, item in items_of(context, builder, element):
                place = builder.load(count)
                builder.store(cgutils.increment_index(builder, place), count)
                if isinstance(type, types.DictType):
                    keys = key_at(context, builder, stacked, place), key_at(context, builder, element, own_place)
                    fail_if(frame, _differ(frame, *keys), _OTHER_SHAPE, index)
                self.store(frame, item_at(context, builder, stacked, place), item, index, (*path, 0))
        elif is_node(type) and not isinstance(type, types.Optional):
            pairs = zip(members_of(context, builder, stacked), members_of(context, builder, element), strict=True)
            for step, pair in enumerate(pairs):
                self.store(frame, *pair, index, (*path, step))
        elif isinstance(type, types.Array):
            _require_shape(frame, stacked, element, index)
            for pointers in element_pointers(context, builder, stacked, element):
                entries = [(type.dtype, context.unpack_value(builder, type.dtype, each, 1)) for each in pointers]
                fail_if(frame, _differ(frame, *entries), _OTHER_VALUE, index)
        elif not isinstance(type, SINGLETONS):
            fail_if(frame, _differ(frame, stacked, element), _OTHER_VALUE, index)


def _axis_of(leaf: BatchedLeaf) -> int:
    stacked = stacked_type(leaf.type)
    if stacked is None:
        problem = f"`{leaf.name}` is a {leaf.type}, which cannot be stacked along an axis"
        raise BatchError(f"{problem}. Return numbers, arrays, and trees of them.")
    if not -stacked.ndim <= leaf.axis < stacked.ndim:
        problem = f"out_axes asks for axis {leaf.axis} of `{leaf.name}`"
        raise BatchError(f"{problem}, which has {stacked.ndim} with that of the batch. Give it one of those.")
    return int(leaf.axis % stacked.ndim)


def _store_leaf(frame: EmittedFrame, view: Typed, element: Typed, index: Any) -> None:
    context, builder = frame.context, frame.builder
    if isinstance(element[0], types.Array):
        _require_shape(frame, view, element, index)
        copy_into(context, builder, view, element)
    else:
        context.pack_value(builder, view[0].dtype, element[1], fields_of(context, builder, view).data)


def _require_shape(frame: EmittedFrame, first: Typed, other: Typed, index: Any) -> None:
    shapes = (shape_of(frame.context, frame.builder, each) for each in (first, other))
    for extents in zip(*shapes, strict=True):
        fail_if(frame, frame.builder.icmp_signed("!=", *extents), _OTHER_SHAPE, index)


def _differ(frame: EmittedFrame, first: Typed, other: Typed) -> Any:
    sig = signature(types.boolean, first[0], other[0])
    return frame.context.compile_internal(frame.builder, _are_different, sig, [first[1], other[1]])


def _are_different(first: Any, other: Any) -> Any:
    """Two NaNs count as equal."""
    return first != other and (first == first or other == other)

"""Gives a driver copies of its differentiated arguments, and afterwards leaves the originals as a plain call would.

Copies are needed since the same object may also be a constant of the driver's, as the start of a fit often is.
"""

import math
from collections.abc import MutableMapping, MutableSequence
from typing import Any

import numpy as np

from .._tree.nodes import children_of, make_node, set_child
from .._tree.values import float_leaves, is_float_leaf
from .frames import refused
from .leaves import Leaves
from .native_objects import NATIVE_OBJECTS, file_place, leaves_with_slots
from .run import Run
from .tape.memory import FLOATS, fresh, is_device_array
from .tape.places import Array, Buffer, Region, may_overlap_itself

_SHARED = "a differentiated argument shares its memory with another array, and one of them is written"
_PASS_A_COPY = "Pass a copy as that argument."


class Inputs:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.leaves = Leaves()
        self.values: list[Any] = []
        """The originals of the leaves."""
        self._copies: dict[int, tuple[Any, Any]] = {}
        """By the id of a copy: that, and its original."""
        self._children: dict[int, dict[Any, Any]] = {}
        self._written: list[tuple[Array, Array]] = []
        self._guarded: list[Buffer] = []

    def admit(self, tree: Any) -> Any:
        if isinstance(tree, NATIVE_OBJECTS):
            return self._admit_in_place(tree)
        children = children_of(tree)
        if children is None:
            return self._admit_leaf(tree) if is_float_leaf(tree) else tree
        if not float_leaves(tree):
            return tree
        copy = make_node(type(tree), tuple(children), list(map(self.admit, children.values())), tree)
        self._children[id(copy)] = children_of(copy) or {}
        self._copies[id(copy)] = copy, tree
        return copy

    def original_of(self, value: Any) -> Any:
        return self._copies.get(id(value), (None, value))[1]

    def write_back(self) -> None:
        while self._guarded:  # a guard closes a cycle, which would keep the copies until a collection
            self._guarded.pop().on_write = None
        if device := self._run.memory.device:
            device.write_back()
        for copy, original in self._written:
            original[...] = copy
        for key, before in self._children.items():
            copy, original = self._copies[key]
            after = children_of(copy) or {}
            if list(after) != list(before) or any(after[name] is not before[name] for name in after):
                _assign(original, {name: self.original_of(child) for name, child in after.items()})

    def _admit_in_place(self, container: Any) -> Any:
        for leaf, slot, holder in leaves_with_slots(container):
            if is_float_leaf(leaf):
                place = self._run.memory.track(leaf)
                self._add(np.array(leaf), place)
                if slot:
                    file_place(self._run.memory, slot, holder, place)
        return container

    def _admit_leaf(self, leaf: Any) -> Any:
        memory = self._run.memory
        if isinstance(leaf, FLOATS):
            copy = fresh(leaf)
            place = memory.track(copy)
        elif isinstance(leaf, np.ndarray):
            copy = _copy_with_strides(leaf)
            place = memory.track(copy)
            self._guard(copy, leaf)
            if not leaf.flags.forc:
                memory.locate(copy).buffer.is_copy = self._run.has_strided_copies = True
        elif is_device_array(leaf):
            copy = memory.on_device().admit(leaf)
            place = memory.track(copy)
        else:
            advice = "Pass a NumPy array. For tensors, make an operation with irad.to_torch or irad.to_jax."
            raise refused(f"a driver cannot be differentiated with respect to a {type(leaf).__name__}", advice)
        self._copies[id(copy)] = copy, leaf
        self._add(leaf, place)
        return copy

    def _add(self, value: Any, place: Any) -> None:
        self.leaves.append(value, place)
        self.values.append(value)

    def _guard(self, copy: Array, original: Array) -> None:
        """A plain call would see a write to either in both."""
        run = self._run
        own, other = run.memory.locate(copy), run.memory.locate(original)

        def on_write(region: Region) -> None:
            own.buffer.on_write = None
            self._written.append((copy, original))
            if sum(isinstance(each, np.ndarray) and np.shares_memory(each, original) for each in self.values) > 1:
                raise run.fail(refused(_SHARED, _PASS_A_COPY))
            run.tape.block([run.memory.track(original)], refused(_SHARED, _PASS_A_COPY))

        def on_write_to_original(region: Region) -> None:
            if (array := region.array()) is not None and np.shares_memory(array, original):
                raise run.fail(refused(_SHARED, _PASS_A_COPY))
            if earlier:
                earlier(region)

        earlier = other.buffer.on_write
        own.buffer.on_write, other.buffer.on_write = on_write, on_write_to_original
        self._guarded += own.buffer, other.buffer


def _copy_with_strides(array: Array) -> Array:
    """Code may branch on the layout, and the order of a sum follows it."""
    if array.flags.forc or isinstance(array, np.ma.MaskedArray):  # which no kernel takes
        copy = array.copy("K")
    else:
        strides = _strides_apart(array) if may_overlap_itself(array) else array.strides
        reaches = [stride * (length - 1) for stride, length in zip(strides, array.shape, strict=True)]
        memory = np.empty(sum(map(abs, reaches)) + array.itemsize, np.uint8)
        ahead = -sum(reach for reach in reaches if reach < 0)
        copy = np.ndarray.__new__(type(array), array.shape, array.dtype, memory, ahead, strides)
        copy.__array_finalize__(array)
        np.asarray(copy)[...] = array
    copy.flags.writeable = array.flags.writeable
    return copy


def _strides_apart(array: Array) -> tuple[int, ...]:
    """Under these no entries overlap, and a gap follows each axis along which the original is not contiguous."""
    strides, reach = list(array.strides), array.itemsize
    axes = sorted(range(array.ndim), key=lambda axis: (abs(strides[axis]) or math.inf, -axis))
    for axis in (axis for axis in axes if array.shape[axis] > 1):
        strides[axis] = reach if strides[axis] == reach else reach + array.itemsize
        reach = strides[axis] * array.shape[axis]
    return tuple(strides)


def _assign(node: Any, children: dict[Any, Any]) -> None:
    if isinstance(node, MutableSequence):
        node.clear()
        node.extend(children.values())
        return
    if isinstance(node, MutableMapping):
        node.clear()
    for key, child in children.items():
        set_child(node, key, child)

"""Emits the passage between a tree and the vector of its floats.

A vector is a float64 array. Where the tree is one real number, it is a float64, so that nothing is allocated.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from .._compat.values import allocate_array, value_of
from .._emit import markers
from .._tree.emitted.arrays import allocate_like, element_pointers, fields_of
from .._tree.emitted.walk import FlatCursor, Walk
from .._tree.leaves import Path, Typed, has_floats

ARRAY = types.Array(types.float64, 1, "C")


def count_floats(context: Any, builder: Any, parts: Sequence[Typed]) -> Any:
    cursor = FlatCursor(context, builder)
    for part in parts:
        cursor.visit(*part)
    return cursor.position


def empty_vector(context: Any, builder: Any, size: Any) -> Typed:
    return ARRAY, value_of(allocate_array(context, builder, ARRAY, [size]))


def to_vector(context: Any, builder: Any, parts: Sequence[Typed], type: Any) -> Typed:
    """A new reference."""
    if type != ARRAY:
        cell = cgutils.alloca_once(builder, ir.DoubleType())
        gather(context, builder, parts, cell)
        return type, builder.load(cell)
    vector = empty_vector(context, builder, count_floats(context, builder, parts))
    gather(context, builder, parts, data_of(context, builder, vector))
    return vector


def data_of(context: Any, builder: Any, vector: Typed) -> Any:
    if vector[0] == ARRAY:
        return fields_of(context, builder, vector).data
    return cgutils.alloca_once_value(builder, vector[1])


def subtract_from(context: Any, builder: Any, vector: Typed, other: Typed) -> Typed:
    """In place, if it is an array."""
    if vector[0] != ARRAY:
        return vector[0], builder.fsub(vector[1], other[1])
    for target, source in element_pointers(context, builder, vector, other):
        builder.store(builder.fsub(builder.load(target), builder.load(source)), target)
    return vector


def gather(context: Any, builder: Any, parts: Sequence[Typed], data: Any) -> None:
    cursor = _Gather(context, builder, data)
    for part in parts:
        cursor.visit(*part)


class _Gather(FlatCursor):
    def scalar(self, value: Any) -> Any:
        self.builder.store(markers.resize(self.builder, value, ir.DoubleType()), self.advance())
        return value


def largest_magnitude(context: Any, builder: Any, vector: Typed) -> Any:
    """It passes over NaNs."""
    search = _Largest(context, builder)
    search.visit(*vector)
    return builder.load(search.found)


class _Largest(Walk):
    def __init__(self, context: Any, builder: Any) -> None:
        super().__init__(context, builder)
        self.found = cgutils.alloca_once_value(builder, ir.DoubleType()(0))

    def scalar(self, value: Any) -> Any:
        builder = self.builder
        for signed in (value, builder.fneg(value)):
            found = builder.load(self.found)
            builder.store(builder.select(builder.fcmp_ordered(">", signed, found), signed, found), self.found)
        return value


class _StoringWalk(Walk):
    def write(self, value: Any, address: Any) -> None:
        self.builder.store(value, address, align=1)


class _Copier(_StoringWalk):
    """Writes to new arrays, and so makes a new reference of a tree whose floats are in numbers and arrays."""

    def enter(self, type: Any, value: Any, path: Path) -> Any:
        return allocate_like(self.context, self.builder, (type, value))[1] if has_floats(type) else value


class Overwrite(FlatCursor, _StoringWalk):
    """Replaces the floats of a tree by those of a vector."""

    def scalar(self, value: Any) -> Any:
        return markers.resize(self.builder, self.builder.load(self.advance()), value.type)


class Refill(Overwrite, _Copier):
    """A new tree of the same shape, with the floats of a vector."""


class StopInPlace(_StoringWalk):
    def scalar(self, value: Any) -> Any:
        return markers.math(self.builder, "stop", value)


class StoppedCopy(StopInPlace, _Copier):
    """Unlike a copy that is stopped afterwards, its memory never holds a differentiated value, and needs no shadow."""

"""The shadow of a number or an array that a rule reads or writes, one lane at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numba.core import cgutils

from ..._compat.values import value_of
from ..._emit import markers
from ..._tree.emitted.arrays import allocate_like, element_pointers, fields_of
from ..._tree.leaves import Leaf, Typed, extract, insert


@dataclass(frozen=True)
class ShadowTarget(Leaf):
    position: int | None
    """The argument that the leaf is part of, or None for the result."""

    @property
    def dtype(self) -> Any:
        return self.type.dtype if self.is_array else self.type


class RuleShadow:
    def __init__(
        self,
        context: Any,
        builder: Any,
        target: ShadowTarget,
        primal: Typed,
        address: Any,
        strides: list[Any],
        lanes: int,
    ) -> None:
        """Without an address, the shadow is zero."""
        self.context, self.builder, self.target, self.primal, self.lanes = context, builder, target, primal, lanes
        self.address = address
        self.element = context.get_value_type(target.dtype)
        if target.is_array and address:
            array = fields_of(context, builder, primal)
            array.data = builder.bitcast(address, array.data.type)
            array.strides = cgutils.pack_array(builder, [builder.mul(s, s.type(lanes)) for s in strides], markers.I64)
            self.view = target.type if lanes == 1 else target.type.copy(layout="A"), value_of(array)

    def _elements(self, *arrays: Typed) -> Iterator[list[Any]]:
        if self.target.is_array:
            yield from element_pointers(self.context, self.builder, self.view, *arrays)
        else:
            yield [self.address]

    def _scalars(self, element: Any, lane: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
        builder = self.builder
        for index, (path, type) in enumerate(markers.scalars(self.element)):
            place = builder.add(lane, lane.type(index * self.lanes))
            yield path, builder.gep(builder.bitcast(element, type.as_pointer()), [place])

    def each_scalar(self, lane: Any) -> Iterator[Any]:
        for (element,) in self._elements() if self.address else ():
            yield from (address for _, address in self._scalars(element, lane))

    def read(self, lane: Any) -> Any:
        """A copy, as a new reference."""
        context, builder = self.context, self.builder
        if not self.target.is_array:
            return self._load(self.address, lane) if self.address else self.element(None)
        copy = allocate_like(context, builder, self.primal)
        for *source, to in self._elements(copy) if self.address else element_pointers(context, builder, copy):
            builder.store(self._load(source[0], lane) if source else self.element(None), to, align=1)
        return copy[1]

    def _load(self, element: Any, lane: Any) -> Any:
        value = self.element(None)
        for path, address in self._scalars(element, lane):
            part = self.builder.load(address, align=1)
            value = insert(self.builder, value, part, path)
        return value

    def clear(self, lane: Any) -> None:
        for address in self.each_scalar(lane):
            self.builder.store(address.type.pointee(0), address, align=1)

    def add(self, lane: Any, givens: list[Typed], merge: Callable[..., Any]) -> None:
        """Each amount is what `merge` makes of the floats that the givens have in that place."""
        context, builder, is_array = self.context, self.builder, self.target.is_array
        for element, *sources in self._elements(*givens):
            entries = givens
            if is_array:
                pairs = zip(givens, sources, strict=True)
                entries = [(type.dtype, context.unpack_value(builder, type.dtype, at)) for (type, _), at in pairs]
            values = [context.cast(builder, value, type, self.target.dtype) for type, value in entries]
            for path, address in self._scalars(element, lane):
                amount = merge(*(extract(builder, value, path) for value in values))
                builder.store(builder.fadd(builder.load(address, align=1), amount), address, align=1)

"""Emits a call of a forward-mode derivative: hands it the tangents of the inputs, and collects those of the outputs."""

from collections.abc import Sequence
from typing import Any

from numba.core import cgutils, types
from numba.np.arrayobj import populate_array

from ..._compat.values import value_of
from ..._emit import markers
from ..._errors import IradError
from ..._tree.emitted.arrays import allocate_like, clear_array, contiguous_type, element_pointers, fields_of, shape_of
from ..._tree.emitted.clone import clone
from ..._tree.leaves import Leaf, Typed, extract, gradient_type, is_group, member_of, pack, skeleton
from ..selection import members
from .call_emitter import CallEmitter
from .flat_values import FromFlat, Misfit, ToFlat, converts, matching_part, new_buffer


class TangentEmitter(CallEmitter):
    def push(self, inputs: Typed, tangents: Typed) -> list[Typed]:
        """The result and the flat buffer of the outputs' tangents, as new references. `tangents` mirrors the inputs."""
        self.given = tangents
        admitted = self.admit(inputs, tangents)
        results = self.run(admitted, self._provide_buffer(admitted.inputs))
        self.finish()
        return members(self.builder, results)

    def unpack(self, buffer: Typed, models: Sequence[Typed]) -> list[Typed]:
        """A tangent like each model, as new references."""
        reader = FromFlat(self.context, self.builder, fields_of(self.context, self.builder, buffer).data)
        return [self._unpack(buffer, reader, model) for model in models]

    def _unpack(self, buffer: Typed, reader: FromFlat, model: Typed) -> Typed:
        context, builder, type = self.context, self.builder, gradient_type(model[0])
        if type == types.none:
            return type, context.get_dummy_value()
        if is_group(type):
            members = [member_of(builder, model, (n,)) for n in range(len(type.types))]
            return pack(context, builder, [self._unpack(buffer, reader, member) for member in members], type)
        if not (isinstance(type, types.Array) and type.dtype == types.float64 and type.layout == "C"):
            return type, reader.visit(type, clone(context, builder, model))
        view, shape = context.make_array(type)(context, builder), shape_of(context, builder, model)
        strides: list[Any] = []
        step = markers.I64(8)
        for length in reversed(shape):
            strides, step = [step, *strides], builder.mul(step, length)
        owner, start = (
            fields_of(context, builder, buffer).meminfo,
            reader.advance(fields_of(context, builder, model).nitems),
        )
        populate_array(view, data=start, shape=shape, strides=strides, itemsize=8, meminfo=owner)
        context.nrt.incref(builder, *buffer)
        return type, value_of(view)

    def _tangent(self, leaf: Leaf) -> Typed | None:
        """None stands for zero."""
        position, *path = leaf.path
        if position >= len(self.given[0]):
            return None
        whole, model = member_of(self.builder, self.given, (position,)), self.problem.inputs_type[position]
        try:
            tangent = matching_part(self.builder, whole, model, path)
        except Misfit as misfit:
            tangent = misfit.part
            if tangent[0] != types.none:
                raise self._mismatch(leaf, tangent[0]) from None
        return None if tangent[0] == types.none else tangent

    def _mismatch(self, leaf: Leaf, type: Any = None) -> IradError:
        found = "has another shape, or other keys" if type is None else f"has type {type}, which does not fit"
        return self.problem.refusal(f"the tangent of `{leaf.name}` {found}", f"Make it like `{leaf.name}`.")

    def _require(self, leaf: Leaf, left: Any, right: Any) -> None:
        self._refuse_if(self.builder.icmp_signed("!=", left, right), self._mismatch(leaf))

    def _number_shadow(self, leaf: Leaf, value: Any) -> Any:
        tangent = self._tangent(leaf)
        if tangent and not converts(tangent[0], leaf.type):
            raise self._mismatch(leaf, tangent[0])
        start = self.context.cast(self.builder, tangent[1], tangent[0], leaf.type) if tangent else value.type(None)
        return cgutils.alloca_once_value(self.builder, start)

    def _input_shadow(self, leaf: Leaf, value: Any) -> Any:
        context, builder, type = self.context, self.builder, contiguous_type(leaf.type)
        if (tangent := self._tangent(leaf)) is None:
            return self._zero_shadow(leaf, value)
        given = tangent[0]
        if not (isinstance(given, types.Array) and given.ndim == type.ndim and converts(given.dtype, type.dtype)):
            raise self._mismatch(leaf, given)
        for pair in zip(shape_of(context, builder, tangent), shape_of(context, builder, (type, value)), strict=True):
            self._require(leaf, *pair)
        has_gaps = self.copies.keeps_strides(leaf)
        if has_gaps or self.derivative.written or (given.dtype, given.layout) != (type.dtype, type.layout):
            if has_gaps:
                copy = self._strided_shadow(leaf, value)
            else:
                copy = self.own(allocate_like(context, builder, tangent, type))
            for to, source in element_pointers(context, builder, copy, tangent):
                entry = context.cast(
                    builder, context.unpack_value(builder, given.dtype, source), given.dtype, type.dtype
                )
                context.pack_value(builder, type.dtype, entry, to)
            tangent = copy
        return fields_of(context, builder, tangent).data

    def _provide_buffer(self, inputs: Any) -> Any:
        context, builder = self.context, self.builder
        if not self.problem.buffered_leaves:
            return markers.POINTER(None)
        sizes = []
        for leaf in self.problem.buffered_leaves:
            count, tangent = ToFlat(context, builder), self._tangent(leaf)
            count.visit(leaf.type, extract(builder, inputs, leaf.path))
            sizes.append(count.position)
            if tangent and skeleton(tangent[0]) != skeleton(leaf.type):
                raise self._mismatch(leaf, tangent[0])
            if tangent:
                (other := ToFlat(context, builder)).visit(*tangent)
                self._require(leaf, count.position, other.position)
                self._require(leaf, count.digest, other.digest)
        total = sizes[0]
        for size in sizes[1:]:
            total = builder.add(total, size)
        buffer = self.own(new_buffer(context, builder, total))
        writer = ToFlat(context, builder, data := fields_of(context, builder, buffer).data)
        clear_array(context, builder, buffer)
        for leaf, size in zip(self.problem.buffered_leaves, sizes, strict=True):
            if tangent := self._tangent(leaf):
                writer.visit(*tangent)
            else:
                writer.advance(size)
        return data

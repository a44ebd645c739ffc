"""Emits a call of a forward-mode derivative: hands it the tangents of the inputs, and collects those of the outputs."""

from collections.abc import Sequence
from typing import Any

from numba.core import cgutils, types
from numba.np.arrayobj import _empty_nd_impl, populate_array

from .._emit import markers
from .._errors import IradError
from .._tree.arrays import allocate_like, clear_array, contiguous_type, element_pointers, fields_of, shape_of
from .._tree.clone import clone
from .._tree.leaves import Leaf, Typed, extract, gradient_type, has_floats, is_group, member_of, pack, parts_of
from .._tree.walk import Stream
from .call_emitter import CallEmitter, Fill
from .root import STREAM


class _Drain(Stream):
    """Copies the floats of a value to a stream, or only counts them, and hashes the extents of what holds them."""

    def __init__(self, context: Any, builder: Any, data: Any = None) -> None:
        super().__init__(context, builder, data)
        self.extents = cgutils.alloca_once_value(builder, markers.I64(0))

    def scalar(self, value: Any) -> Any:
        if address := self.advance():
            self.builder.store(markers.resize(self.builder, value, address.type.pointee), address)
        return value

    def length(self, value: Any) -> None:
        builder = self.builder
        builder.store(
            builder.add(builder.mul(builder.load(self.extents), markers.I64(2**40 + 435)), value), self.extents
        )

    def key(self, type: Any, address: Any) -> None:
        key = self.context.unpack_value(self.builder, type, address)
        self.length(self.context.compile_internal(self.builder, _hash, types.int64(type), [key]))


def _hash(key: Any) -> int:
    return hash(key)


def _skeleton(type: Any) -> object:
    """What two types have in common if their floats lie in the same order."""
    if isinstance(type, types.Number):
        return isinstance(type, types.Complex)
    parts = [_skeleton(part) for part in parts_of(type) if has_floats(part)]
    return getattr(type, "ndim", None), isinstance(type, types.DictType), parts


class TangentEmitter(CallEmitter):
    def push(self, received: Typed, tangents: Typed) -> tuple[Typed, Typed]:
        """The result and the stream of the outputs' tangents, as new references. `tangents` mirrors the inputs."""
        builder, self.given = self.builder, tangents
        self.originals = self.problem.inputs_type, self._convert(*received)
        inputs, addresses = self._admit(self.originals[1], tangents)
        results = self._run(self._arguments(inputs, addresses, self._provide_stream(inputs)))
        self._finish()
        return (self.problem.returned_type, builder.extract_value(results, 0)), (
            STREAM,
            builder.extract_value(results, 1),
        )

    def unpack(self, stream: Typed, models: Sequence[Typed]) -> list[Typed]:
        """A tangent like each model, as new references."""
        fill = Fill(self.context, self.builder, fields_of(self.context, self.builder, stream).data)
        return [self._unpack(stream, fill, model) for model in models]

    def _unpack(self, stream: Typed, fill: Fill, model: Typed) -> Typed:
        context, builder, type = self.context, self.builder, gradient_type(model[0])
        if type == types.none:
            return type, context.get_dummy_value()
        if is_group(type):
            members = [member_of(builder, model, (n,)) for n in range(len(type.types))]
            return pack(context, builder, [self._unpack(stream, fill, member) for member in members], type)
        if not (isinstance(type, types.Array) and type.dtype == types.float64 and type.layout == "C"):
            return type, fill.visit(type, clone(context, builder, model))
        view, shape = context.make_array(type)(context, builder), shape_of(context, builder, model)
        strides: list[Any] = []
        step = markers.I64(8)
        for length in reversed(shape):
            strides, step = [step, *strides], builder.mul(step, length)
        owner, start = (
            fields_of(context, builder, stream).meminfo,
            fill.advance(fields_of(context, builder, model).nitems),
        )
        populate_array(view, data=start, shape=shape, strides=strides, itemsize=8, meminfo=owner)
        context.nrt.incref(builder, *stream)
        return type, view._getvalue()

    def _tangent(self, leaf: Leaf) -> Typed | None:
        """None stands for zero."""
        tangent, model = self.given, self.problem.inputs_type
        for depth, index in enumerate(leaf.path):
            type, names = tangent[0], getattr(model, "fields", ())
            if type == types.none or (depth == 0 and index >= len(type)):
                return None
            own = getattr(type, "fields", ()) or names
            if not is_group(type) or (depth and len(type.types) != len(model.types)) or set(own) != set(names or own):
                raise self._mismatch(leaf, type)
            tangent, model = (
                member_of(self.builder, tangent, (own.index(names[index]) if names else index,)),
                model[index],
            )
        return None if tangent[0] == types.none else tangent

    def _mismatch(self, leaf: Leaf, type: Any = None) -> IradError:
        found = "has another shape, or other keys" if type is None else f"has type {type}, which does not fit"
        return self.problem.refusal(f"the tangent of `{leaf.name}` {found}", f"Make it like `{leaf.name}`.")

    def _require(self, leaf: Leaf, left: Any, right: Any) -> None:
        self._refuse_if(self.builder.icmp_signed("!=", left, right), self._mismatch(leaf))

    def _number_shadow(self, leaf: Leaf, value: Any) -> Any:
        tangent = self._tangent(leaf)
        if tangent and not _converts(tangent[0], leaf.type):
            raise self._mismatch(leaf, tangent[0])
        start = self.context.cast(self.builder, tangent[1], tangent[0], leaf.type) if tangent else value.type(None)
        return cgutils.alloca_once_value(self.builder, start)

    def _input_shadow(self, leaf: Leaf, value: Any) -> Any:
        context, builder, type = self.context, self.builder, contiguous_type(leaf.type)
        if (tangent := self._tangent(leaf)) is None:
            return self._zero_shadow(leaf, value)
        given = tangent[0]
        if not (isinstance(given, types.Array) and given.ndim == type.ndim and _converts(given.dtype, type.dtype)):
            raise self._mismatch(leaf, given)
        for pair in zip(shape_of(context, builder, tangent), shape_of(context, builder, (type, value)), strict=True):
            self._require(leaf, *pair)
        has_gaps = self.copies.keeps_strides(leaf)
        if has_gaps or self.adjoint.written or (given.dtype, given.layout) != (type.dtype, type.layout):
            if has_gaps:
                copy = self._strided_shadow(leaf, value)
            else:
                copy = self._own(allocate_like(context, builder, tangent, type))
            for to, source in element_pointers(context, builder, copy, tangent):
                entry = context.cast(
                    builder, context.unpack_value(builder, given.dtype, source), given.dtype, type.dtype
                )
                context.pack_value(builder, type.dtype, entry, to)
            tangent = copy
        return fields_of(context, builder, tangent).data

    def _provide_stream(self, inputs: Any) -> Any:
        context, builder = self.context, self.builder
        if not self.streamed:
            return markers.POINTER(None)
        sizes = []
        for leaf in self.streamed:
            count, tangent = _Drain(context, builder), self._tangent(leaf)
            count.visit(leaf.type, extract(builder, inputs, leaf.path))
            sizes.append(count.position)
            if tangent and _skeleton(tangent[0]) != _skeleton(leaf.type):
                raise self._mismatch(leaf, tangent[0])
            if tangent:
                (other := _Drain(context, builder)).visit(*tangent)
                self._require(leaf, count.position, other.position)
                self._require(leaf, builder.load(count.extents), builder.load(other.extents))
        total = sizes[0]
        for size in sizes[1:]:
            total = builder.add(total, size)
        stream = self._own((STREAM, _empty_nd_impl(context, builder, STREAM, [total])._getvalue()))
        drain = _Drain(context, builder, data := fields_of(context, builder, stream).data)
        clear_array(context, builder, stream)
        for leaf, size in zip(self.streamed, sizes, strict=True):
            if tangent := self._tangent(leaf):
                drain.visit(*tangent)
            else:
                drain.advance(size)
        return data


def _converts(given: Any, wanted: Any) -> bool:
    is_number = isinstance(given, types.Number | types.Boolean) and isinstance(wanted, types.Number)
    return given == wanted or (is_number and isinstance(given, types.Complex) <= isinstance(wanted, types.Complex))

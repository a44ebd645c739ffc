"""Emits code that visits every float inside a value, through groups, containers and arrays, in tree order."""

from collections.abc import Iterator, Sequence
from typing import Any

from numba.core import cgutils, types
from numba.cpython.listobj import ListInstance

from ..._compat.values import StructRefs, item_address, value_of
from ..._emit import markers
from ..leaves import CONTAINERS, Path, extract, has_floats, has_memory, insert, is_group, parts_of
from ..pooled.type import PooledType
from .arrays import element_pointers, shape_of
from .containers import DictEntries, ListItems
from .records import float_fields

_Item = tuple[int, Any, list[Any]]
"""A step of the path, a type, and its address in the container that is read and in that which is written."""

KEY_BITS = 2**32 - 1
"""A flat buffer holds this much of each key's hash, like a length, so that no cotangent goes to another key."""


class Walk:
    """Subclasses fill in the hooks. `visit` returns the value as they changed it."""

    visits_elements = True

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def scalar(self, value: Any) -> Any:
        return value

    def length(self, value: Any) -> None:
        """Called ahead of the contents with each extent of what holds floats."""

    def key(self, type: Any, address: Any) -> None:
        """Called ahead of each value of a dict that holds floats."""

    def enter(self, type: Any, value: Any, path: Path) -> Any:
        """Called with each array, record and container. What it returns is written to, in place of the original."""
        return value

    def write(self, value: Any, address: Any) -> None:
        """Called with what a visit made of the contents of memory."""

    def visit(self, type: Any, value: Any, path: Path = ()) -> Any:
        context, builder = self.context, self.builder
        if is_group(type):
            for index, member in enumerate(type.types):
                part = self.visit(member, builder.extract_value(value, index), (*path, index))
                value = builder.insert_value(value, part, index)
        elif isinstance(type, PooledType):
            self._length(type, markers.I64(type.fingerprint))  # as with the keys of a typed dict
            value = self.visit(type.as_tuple, value, path)
        elif isinstance(type, types.Float | types.Complex):
            for place, _ in markers.scalars(value.type):
                part = self.scalar(extract(builder, value, place))
                value = insert(builder, value, part, place)
        elif isinstance(type, types.Optional):
            optional = context.make_helper(builder, type, value)
            self._length(type, builder.zext(cgutils.as_bool_bit(builder, optional.valid), markers.I64))
            with builder.if_then(cgutils.as_bool_bit(builder, optional.valid)):
                optional.data = self.visit(type.type, optional.data, path)
            value = value_of(optional)
        elif isinstance(type, (types.Array, types.Record, *CONTAINERS)):
            entered = self.enter(type, value, path)
            self._contents(type, value, entered, path)
            value = entered
        return value

    def _length(self, type: Any, value: Any) -> None:
        if has_floats(type):
            self.length(value)

    def _contents(self, type: Any, source: Any, target: Any, path: Path) -> None:
        context, builder = self.context, self.builder
        if isinstance(type, types.Record):
            self._slot(type, source, target, path)
        elif isinstance(type, types.Array):
            for extent in shape_of(context, builder, (type, source)):
                self._length(type, extent)
            if self.visits_elements and has_floats(type):
                for start, to in element_pointers(context, builder, (type, source), (type, target), order="C"):
                    self._slot(type.dtype, start, to, path)
        elif has_floats(type) or any(map(has_memory, parts_of(type))):
            for step, member, (start, to) in self._slots(type, source, target):
                self._slot(member, start, to, (*path, step))

    def _slot(self, type: Any, source: Any, target: Any, path: Path) -> None:
        context, builder = self.context, self.builder
        if isinstance(type, types.Float | types.Complex | types.Record):
            for offset, scalar in float_fields(context, type) if self.visits_elements else ():
                start, to = (cgutils.pointer_add(builder, p, offset, scalar.as_pointer()) for p in (source, target))
                self.write(self.scalar(builder.load(start, align=1)), to)
        elif is_group(type):
            for index, member in enumerate(type.types):
                start, to = (markers.member(builder, p, (index,)) for p in (source, target))
                self._slot(member, start, to, (*path, index))
        elif isinstance(type, types.Optional):  # an absent value must not be written back, as it may hold anything
            optional = context.data_model_manager[type]
            flag, data = ((optional.get_field_position(name),) for name in ("valid", "data"))
            is_valid = cgutils.as_bool_bit(builder, builder.load(markers.member(builder, source, flag)))
            self._length(type, builder.zext(is_valid, markers.I64))
            with builder.if_then(is_valid):
                start, to = (markers.member(builder, p, data) for p in (source, target))
                self._slot(type.type, start, to, path)
        elif has_floats(type) or has_memory(type):
            model = context.data_model_manager[type]
            value = self.visit(type, model.load_from_data_pointer(builder, source), path)
            self.write(model.as_data(builder, value), target)

    def _slots(self, type: Any, *both: Any) -> Iterator[_Item]:
        context, builder, container = self.context, self.builder, both[0]
        if isinstance(type, types.DictType):
            entries = DictEntries(context, builder, type, container)
            self._length(type, entries.length)
            for index in entries.each_live():
                if has_floats(type):
                    self.key(type.key_type, entries.key(index, traced=False))
                yield 0, type.value_type, [DictEntries(context, builder, type, each).value(index) for each in both]
        elif isinstance(type, types.List | types.ListType):
            view = ListInstance if isinstance(type, types.List) else ListItems
            self._length(type, size := view(context, builder, type, container).size)
            with cgutils.for_range(builder, size) as loop:
                yield 0, type.dtype, [item_address(view(context, builder, type, each), loop.index) for each in both]
        else:
            for index, member in enumerate(parts_of(type)):
                fields = (fields_address(context, builder, type, each) for each in both)
                yield index, member, [markers.member(builder, each, (index,)) for each in fields]


def fields_address(context: Any, builder: Any, type: Any, instance: Any) -> Any:
    if isinstance(type, types.StructRef):
        return StructRefs(context, builder, type).get_data_pointer(instance)
    return context.make_helper(builder, type, instance).data


class FlatCursor(Walk):
    """Steps through a flat buffer, whose entries are `lanes` float64s: one per float, and per length if asked."""

    def __init__(
        self, context: Any, builder: Any, data: Any = None, with_lengths: bool = False, lanes: int = 1
    ) -> None:
        super().__init__(context, builder)
        self.data, self.with_lengths, self.lanes = data, with_lengths, markers.I64(lanes)
        self._position = cgutils.alloca_once_value(builder, markers.I64(0))

    @property
    def position(self) -> Any:
        return self.builder.load(self._position)

    def advance(self, entries: Any = None) -> Any:
        """The address of the next entry. Without data, the cursor only counts."""
        position = self.position
        step = self.builder.mul(entries, self.lanes) if entries else self.lanes
        self.builder.store(self.builder.add(position, step), self._position)
        return self.data and self.builder.gep(self.data, [position])

    def scalar(self, value: Any) -> Any:
        self.advance()
        return value

    def length(self, value: Any) -> None:
        if self.with_lengths:
            self.advance()

    def key(self, type: Any, address: Any) -> None:
        context = self.context

        def emit(builder: Any, args: Sequence[Any]) -> Any:
            key = context.unpack_value(builder, type, args[0])
            return context.compile_internal(builder, _fingerprint, types.int64(type), [key])

        if self.with_lengths:
            self.length(context.outline(self.builder, types.int64, [address], emit, writes=[]))


def _fingerprint(key: Any) -> int:
    return hash(key) & KEY_BITS

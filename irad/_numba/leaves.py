"""Arguments and results as trees, whose leaves are numbers and arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numba.core import cgutils, types

Path = tuple[int, ...]
Typed = tuple[Any, Any]
"""A Numba type, and an LLVM value of it."""


@dataclass(frozen=True)
class Leaf:
    path: Path
    type: Any
    name: str

    @property
    def is_array(self) -> bool:
        return isinstance(self.type, types.Array)


def has_floats(type: Any) -> bool:
    if isinstance(type, types.BaseTuple):
        return any(map(has_floats, type))
    if isinstance(type, types.Record):
        return any(has_floats(field.type) for field in type.fields.values())
    if isinstance(type, types.Array):
        return has_floats(type.dtype)
    if isinstance(type, types.Optional):
        return has_floats(type.type)
    return isinstance(type, types.Float | types.Complex)


def leaves_of(type: Any, name: str, path: Path = ()) -> Iterator[Leaf]:
    if isinstance(type, types.BaseTuple):
        for index, member in enumerate(type):
            suffix = f".{type.fields[index]}" if isinstance(type, types.BaseNamedTuple) else f"[{index}]"
            yield from leaves_of(member, name + suffix, (*path, index))
    else:
        yield Leaf(path, type, name)


def tuple_like(model: Any, members: list[Any]) -> Any:
    if isinstance(model, types.BaseNamedTuple):
        return types.BaseTuple.from_types(members, model.instance_class)
    return types.BaseTuple.from_types(members)


def gradient_type(type: Any) -> Any:
    """The same structure, shape and dtype, with None for the parts that hold no floats."""
    if not has_floats(type):
        return types.none
    if isinstance(type, types.BaseTuple):
        return tuple_like(type, [gradient_type(member) for member in type])
    if isinstance(type, types.Array):
        return types.Array(type.dtype, type.ndim, "F" if type.layout == "F" else "C")
    return type


def extract(builder: Any, value: Any, path: Path) -> Any:
    return builder.extract_value(value, list(path)) if path else value


def assemble(context: Any, builder: Any, type: Any, leaf: Callable[[Path], Any], path: Path = ()) -> Any:
    """A value of `type`, from its leaves."""
    if isinstance(type, types.BaseTuple):
        members = [assemble(context, builder, member, leaf, (*path, index)) for index, member in enumerate(type)]
        return context.make_tuple(builder, type, members)
    return context.get_dummy_value() if type == types.none else leaf(path)


def element_pointers(context: Any, builder: Any, *arrays: Typed) -> Iterator[list[Any]]:
    """Emits a loop nest over arrays of one shape. The caller's loop body runs once."""
    views = [context.make_array(type)(context, builder, value) for type, value in arrays]
    shape = cgutils.unpack_tuple(builder, views[0].shape, arrays[0][0].ndim)
    with cgutils.loop_nest(builder, shape, cgutils.intp_t, order="F" if arrays[0][0].layout == "F" else "C") as index:
        pairs = zip(arrays, views, strict=True)
        yield [cgutils.get_item_pointer(context, builder, type, view, index) for (type, _), view in pairs]

"""Emits code that moves the floats of a value to and from a flat buffer."""

from collections.abc import Iterable
from typing import Any

from numba.core import cgutils, types

from ..._compat.values import allocate_array, value_of
from ..._emit import markers
from ..._tree.emitted.arrays import clear_array
from ..._tree.emitted.walk import KEY_BITS, FlatCursor
from ..._tree.leaves import Path, Typed, has_floats, is_group, member_of

FLAT_BUFFER = types.Array(types.float64, 1, "C")
_MULTIPLIER = 2**40 + 435  # the 64-bit prime of the FNV hash


def new_buffer(context: Any, builder: Any, size: Any) -> Typed:
    return FLAT_BUFFER, value_of(allocate_array(context, builder, FLAT_BUFFER, [size]))


class FromFlat(FlatCursor):
    """Overwrites the floats of a value with those of a buffer."""

    def scalar(self, value: Any) -> Any:
        return markers.resize(self.builder, self.builder.load(self.advance()), value.type)

    def write(self, value: Any, address: Any) -> None:
        self.builder.store(value, address, align=1)

    def enter(self, type: Any, value: Any, path: Path) -> Any:
        """The integer fields of structured arrays are zero in a derivative."""
        if isinstance(type, types.Array) and isinstance(type.dtype, types.Record) and has_floats(type):
            clear_array(self.context, self.builder, (type, value))
        return value


class ToFlat(FlatCursor):
    """Copies the floats of a value to a buffer, or only counts them, and digests the extents of what holds them."""

    def __init__(self, context: Any, builder: Any, data: Any = None, lanes: int = 1) -> None:
        super().__init__(context, builder, data, lanes=lanes)
        self._digest = cgutils.alloca_once_value(builder, markers.I64(0))

    @property
    def digest(self) -> Any:
        return self.builder.load(self._digest)

    def skip_to(self, position: Any, digest: Any) -> None:
        self.advance(self.builder.sub(position, self.position))
        self.builder.store(digest, self._digest)

    def scalar(self, value: Any) -> Any:
        if address := self.advance():
            self.builder.store(markers.resize(self.builder, value, address.type.pointee), address)
        return value

    def length(self, value: Any) -> None:
        builder = self.builder
        builder.store(builder.add(builder.mul(self.digest, markers.I64(_MULTIPLIER)), value), self._digest)

    def key(self, type: Any, address: Any) -> None:
        key = self.context.unpack_value(self.builder, type, address)
        self.length(self.context.compile_internal(self.builder, _key_bits, types.int64(type), [key]))


def digest_of(extents: Iterable[int]) -> int:
    """As `ToFlat` computes it."""
    digest = 0
    for extent in extents:
        digest = (digest * _MULTIPLIER + extent) % 2**64
    return digest


def _key_bits(key: Any) -> int:
    return hash(key) & KEY_BITS


def converts(given: Any, wanted: Any) -> bool:
    """Whether one type of number can stand for another in a tangent or a cotangent."""
    is_number = isinstance(given, types.Number | types.Boolean) and isinstance(wanted, types.Number)
    return given == wanted or (is_number and isinstance(given, types.Complex) <= isinstance(wanted, types.Complex))


def matching_part(builder: Any, given: Typed, model: Any, path: Iterable[int]) -> Typed:
    """The part of `given` at a path into `model`, by name where both have names. May raise `Misfit`."""
    for index in path:
        type, names = given[0], getattr(model, "fields", ())
        own = getattr(type, "fields", ()) or names
        if not is_group(type) or len(type.types) != len(model.types) or set(own) != set(names or own):
            raise Misfit(given)
        given = member_of(builder, given, (own.index(names[index]) if names else index,))
        model = model[index]
    return given


class Misfit(Exception):
    """A tangent or a cotangent has a leaf, or another group, in the place of a group."""

    def __init__(self, part: Typed) -> None:
        self.part = part

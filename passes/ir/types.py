"""LLVM's first-class types, interned so that `is` compares them, with their 64-bit layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    text: str
    kind: str  # void, int, float, ptr, struct, array or vector
    bits: int = 0
    fields: tuple["Type", ...] = ()  # an array or a vector lists its element once
    count: int = 0
    packed: bool = False

    def __repr__(self) -> str:
        return self.text

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_int(self) -> bool:
        return self.kind == "int"

    @property
    def is_pointer(self) -> bool:
        return self.kind == "ptr"

    @property
    def is_aggregate(self) -> bool:
        return self.kind in ("struct", "array")

    @cached_property
    def holds_floats(self) -> bool:
        return self.is_float or any(field.holds_floats for field in self.fields)

    @cached_property
    def alignment(self) -> int:
        if self.is_aggregate:
            return 1 if self.packed else max((field.alignment for field in self.fields), default=1)
        return self.size

    @cached_property
    def size(self) -> int:
        if self.kind == "struct":
            end = self._offsets[-1] + self.fields[-1].size if self.fields else 0
            return round_up(end, self.alignment)
        if self.kind == "array":
            return self.count * self.fields[0].size
        used = self.count * self.fields[0].size if self.kind == "vector" else (self.bits + 7) // 8
        return 1 << max(used - 1, 0).bit_length()

    @cached_property
    def _offsets(self) -> tuple[int, ...]:
        offsets = []
        end = 0
        for field in self.fields:
            offsets.append(end if self.packed else round_up(end, field.alignment))
            end = offsets[-1] + field.size
        return tuple(offsets)

    def member(self, index: int) -> "Type":
        return self.fields[index if self.kind == "struct" else 0]

    def offset_of(self, index: int) -> int:
        return self._offsets[index] if self.kind == "struct" else index * self.fields[0].size

    def leaves(self) -> Iterator[tuple[tuple[int, ...], int, "Type"]]:
        """The index path, byte offset and type of every scalar inside."""
        if not self.is_aggregate:
            yield (), 0, self
            return
        for index in range(self.count):
            for path, offset, leaf in self.member(index).leaves():
                yield (index, *path), self.offset_of(index) + offset, leaf


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@cache
def integer(bits: int) -> Type:
    return Type(f"i{bits}", "int", bits)


@cache
def pointer(address_space: int) -> Type:
    return Type(f"ptr addrspace({address_space})" if address_space else "ptr", "ptr", 64)


@cache
def struct(fields: tuple[Type, ...], packed: bool) -> Type:
    text = "{ " + ", ".join(field.text for field in fields) + " }" if fields else "{}"
    return Type(f"<{text}>" if packed else text, "struct", fields=fields, count=len(fields), packed=packed)


@cache
def array(element: Type, count: int) -> Type:
    return Type(f"[{count} x {element}]", "array", fields=(element,), count=count)


@cache
def vector(element: Type, count: int) -> Type:
    return Type(f"<{count} x {element}>", "vector", fields=(element,), count=count)


VOID = Type("void", "void")
BOOL, I8, I32, I64 = integer(1), integer(8), integer(32), integer(64)
F16, F32, F64 = Type("half", "float", 16), Type("float", "float", 32), Type("double", "float", 64)
PTR = pointer(0)

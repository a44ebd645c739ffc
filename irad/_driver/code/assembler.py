"""Takes a code object apart into instructions, and makes a new one from longer sequences in their places."""

import dis
import opcode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from types import CodeType
from typing import Any

_JUMPS = frozenset(dis.hasjrel)
_LONG_LOCATION, _NO_LOCATION = 14, 15


@dataclass(frozen=True)
class Handler:
    """An entry of the exception table."""

    target: int
    depth: int
    pushes_offset: bool


@dataclass(frozen=True)
class Instruction:
    name: str
    arg: int = 0
    target: int | None = None
    """Of a jump: the index of an original instruction."""


@dataclass(frozen=True)
class Original(Instruction):
    value: Any = None
    text: str = ""
    position: dis.Positions | None = None
    handler: Handler | None = None


def disassemble(code: CodeType) -> list[Original]:
    bytecode = dis.Bytecode(code)
    indices: dict[int, int] = {}
    found: list[dis.Instruction] = []
    for each in bytecode:
        indices[each.offset] = len(found)
        if each.opname != "EXTENDED_ARG":
            found.append(each)
    handlers = {
        offset: Handler(indices[entry.target], entry.depth, entry.lasti)
        for entry in bytecode.exception_entries  # type: ignore[attr-defined]
        for offset in range(entry.start, entry.end, 2)
    }
    return [
        Original(
            each.opname,
            each.arg or 0,
            indices[each.argval] if each.opcode in _JUMPS else None,
            each.argval,
            each.argrepr,
            each.positions,
            handlers.get(each.offset),
        )
        for each in found
    ]


class Assembly:
    """The code in which `groups[n]` stands for `originals[n]`, with its source position and its handler."""

    def __init__(self, originals: Sequence[Original], groups: Sequence[Sequence[Instruction]]) -> None:
        self._originals = originals
        self._encoded = [b"".join(_encode(each.name, each.arg) for each in group) for group in groups]
        jumps = [index for index, group in enumerate(groups) if group[-1].target is not None]
        self.starts: list[int] = []
        """The offset of each group in bytes, and then that of the end."""
        # A longer jump may need a prefix, which makes others longer.
        while self.starts != (starts := [0, *accumulate(map(len, self._encoded))]):
            self.starts = starts
            for index in jumps:
                *before, jump = groups[index]
                assert jump.target is not None
                distance = abs(starts[jump.target] - starts[index + 1]) // 2
                prefix = b"".join(_encode(each.name, each.arg) for each in before)
                self._encoded[index] = prefix + _encode(jump.name, distance)

    def replace(self, code: CodeType, constants: Sequence[object], more_stack: int) -> CodeType:
        return code.replace(
            co_code=b"".join(self._encoded),
            co_consts=tuple(constants),
            co_stacksize=code.co_stacksize + more_stack,
            co_linetable=bytes(self._line_table(code.co_firstlineno)),
            co_exceptiontable=bytes(self._exception_table()),
        )

    def _line_table(self, line: int) -> Iterator[int]:
        """In the format of CPython's InternalDocs/code_objects.md. An entry covers at most eight code units."""
        for original, encoded in zip(self._originals, self._encoded, strict=True):
            first, last, column, end_column = original.position or (None,) * 4
            for remaining in range(len(encoded) // 2, 0, -8):
                yield 128 | (_NO_LOCATION if first is None else _LONG_LOCATION) << 3 | min(remaining, 8) - 1
                if first is None:
                    continue
                step, line = first - line, first
                yield from _little_varint(-2 * step + 1 if step < 0 else 2 * step)
                yield from _little_varint((last or first) - first)
                for each in (column, end_column):
                    yield from _little_varint(0 if each is None else each + 1)

    def _exception_table(self) -> Iterator[int]:
        for handler, members in groupby(range(len(self._originals)), lambda index: self._originals[index].handler):
            if handler is None:
                continue
            covered = list(members)
            start, end = self.starts[covered[0]], self.starts[covered[-1] + 1]
            first, *rest = _big_varint(start // 2)
            yield from (128 | first, *rest)
            yield from _big_varint((end - start) // 2)
            yield from _big_varint(self.starts[handler.target] // 2)
            yield from _big_varint(handler.depth << 1 | int(handler.pushes_offset))


def _encode(name: str, arg: int) -> bytes:
    number, caches = dis.opmap[name], opcode._inline_cache_entries  # type: ignore[attr-defined]
    prefixes = [bytes([dis.EXTENDED_ARG, arg >> shift & 255]) for shift in (24, 16, 8) if arg >> shift]
    cache_size = caches.get(name, 0) if isinstance(caches, dict) else caches[number]
    return b"".join(prefixes) + bytes([number, arg & 255]) + bytes(2 * cache_size)


def _little_varint(number: int) -> Iterator[int]:
    while number >= 64:
        yield 64 | number & 63
        number >>= 6
    yield number


def _big_varint(number: int) -> list[int]:
    digits = [digit & 63 for digit in _little_varint(number)]
    return [*(64 | digit for digit in reversed(digits[1:])), digits[0]]

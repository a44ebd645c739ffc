"""The runtime's records and the C functions that it calls. An address is an integer here, and null is zero."""

import mmap
import sys
from enum import IntEnum
from typing import Any

import numpy as np
from numba import from_dtype
from numba.core import types
from numba.core.extending import intrinsic
from numba.core.registry import CPUDispatcher

from ...passes.checkpoint.protocol import WORD, Word
from ...passes.runtime import layout

OPTIONS = {"_nrt": False, "error_model": "numpy", "fastmath": False}


def words_of(function: Any) -> tuple[Any, ...]:
    return (types.int64,) * int(function.__code__.co_argcount)


class _OnWords(CPUDispatcher):
    """Numba would compile a function again for each constant argument."""

    def get_call_template(self, args: Any, keywords: Any) -> Any:
        return super().get_call_template(words_of(self.py_func), keywords)


def native(function: Any) -> Any:
    return _OnWords(
        function, targetoptions={"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **OPTIONS}
    )


def _record(fields: type[IntEnum] | str) -> tuple[Any, int]:
    """A function that views an address as a record of words, and its size.."""
    if isinstance(fields, str):
        numbers = {name: number for number, name in enumerate(fields.split())}
    else:
        numbers = {field.name.lower(): int(field) for field in fields}
    dtype = {"names": [*numbers], "formats": ["i8"] * len(numbers), "offsets": [WORD * n for n in numbers.values()]}
    type = from_dtype(np.dtype(dtype, align=True))  # type: ignore[call-overload]

    @intrinsic
    def view(typing_context: Any, address: Any) -> Any:
        return type(types.int64), lambda context, builder, _, args: builder.inttoptr(
            *args, context.get_value_type(type)
        )

    return view, type.size


def _function(symbol: str, arguments: int) -> Any:
    return types.ExternalFunction(symbol, types.int64(*[types.int64] * arguments))


calloc, free = _function("calloc", 2), _function("free", 1)
memcpy, memset = _function("memmove", 3), _function("memset", 3)
new_handle, release_handle = _function("NRT_MemInfo_alloc_aligned", 2), _function("NRT_MemInfo_release", 1)
tape_size, tape_release = _function("irad_tape_size", 1), _function("irad_tape_release", 2)
tape_budget, tape_malloc = _function("irad_tape_budget", 2), _function("irad_tape_malloc", 2)
tape_scratch = _function("irad_shadow_scratch", 2)

PAGE = mmap.PAGESIZE
if sys.platform == "linux":
    _advise, _UNNEEDED = _function("madvise", 3), mmap.MADV_DONTNEED

    @native
    def discard_pages(address: int, size: int) -> None:
        """They come back zeroed."""
        start, stop = (address + PAGE - 1) & -PAGE, (address + size) & -PAGE
        if start < stop:
            _advise(start, stop - start, _UNNEEDED)
else:

    @native
    def discard_pages(address: int, size: int) -> None:
        pass


Handle, _ = _record(layout.Handle)
Block, BLOCK = _record(layout.Block)
Chunk, CHUNK = _record(layout.Chunk)
Tape, _ = _record(layout.Tape)
SHADOW_LIST = int(layout.Tape.LIVE_BLOCKS)
KEEP_LIST = int(layout.Tape.KEPT_BLOCKS)
TAPE_POSITION = int(layout.Tape.RELEASE)  # a position is the words ahead of that one

Run, RUN = _record(
    "tape limit segment_bytes patience "
    "scope "  # the innermost open one
    "loops spans cells "  # lists, newest first
    "slots buckets "
    "replayed "  # the tag of the innermost loop that is being replayed
    "charged "  # for first snapshots and for what the pool keeps
    "peak "  # the most that had to be stored at once
    "optional spares "  # the bytes of all other snapshots, and those whose memory waits for reuse
    "least comfortable "  # the optional bytes without which recomputing takes too long, and with which it is quick
    "is_reversing"
)
"""One call of a derivative."""

Loop, _LOOP = _record(
    # As a scope: the segment that is running. The call itself is the outermost scope.
    "parent depth "
    "allowance "  # the bytes at which to end a segment
    "outer "  # what the scopes around it store
    "inner blamed "  # the most that replaying one of its loops will add, and that loop's site
    "discards "  # whether it will never be reversed
    "base last largest "  # bytes: at its start, since then, and of its largest iteration
    "own_loops own_spans own_charged own_held own_tape_charged "  # what to put back at its end
    # As one run of a loop.
    "older tag site variable_bytes iterations first_index spans "
    "segments need shares "
    "snapshots optional snapshot_bytes final "
    "at target action start start_checksum is_checked expected outer_replayed"
)
POSITION = _LOOP
LOOP = _LOOP + WORD * TAPE_POSITION
"""A loop's record, then the tape's position, lie ahead of the words that generated code sees."""
Words, _ = _record(Word)

Bucket, BUCKET = _record("next capacity traits first last cursor is_in_use has_data has_shadows")
Slot, SLOT = _record("pin tags traits size handle shadow next older")
SLOT_STATE = 4 * WORD
Span, SPAN = _record("next address size tags")
Snapshot, SNAPSHOT = _record("below capacity segment level")
Piece, PIECE = _record("address size")

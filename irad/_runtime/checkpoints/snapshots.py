"""Snapshots: pieces of memory with their addresses, and the room that they may take.

A loop's snapshots are a stack. Only its first is needed; the others save time, and give way to whatever needs room.
"""

from ...passes.checkpoint.protocol import WORD, Word
from .records import (
    CHUNK,
    LOOP,
    PIECE,
    SLOT_STATE,
    SNAPSHOT,
    Chunk,
    Handle,
    Loop,
    Piece,
    Run,
    Slot,
    Snapshot,
    Span,
    Tape,
    free,
    memcpy,
    native,
    tape_malloc,
)

_WORTH_KEEPING = 1 << 16
_FIRST_VARIABLE = LOOP + WORD * int(Word.INDEX)


@native
def _put(snapshot: int, end: int, address: int, size: int) -> int:
    if snapshot:
        Piece(snapshot + end).address, Piece(snapshot + end).size = address, size
        memcpy(snapshot + end + PIECE, address, size)
    return end + PIECE + (size + WORD - 1 & -WORD)


@native
def gather(run: int, span: int, tag: int, snapshot: int) -> int:
    """The bytes that the memory with that tag takes up. It goes to `snapshot`, unless that is null."""
    end, slot = SNAPSHOT, Run(run).slots
    while slot:
        handle = Slot(slot).handle
        is_used = Handle(handle).references > 1
        if is_used or Slot(slot).pin:
            end = _put(snapshot, _put(snapshot, end, slot, SLOT_STATE), handle, WORD)
        if is_used and Slot(slot).tags & tag:
            end = _put(snapshot, end, Handle(handle).data, Slot(slot).size)
        slot = Slot(slot).older
    while span:
        if Span(span).tags & tag:
            end = _put(snapshot, end, Span(span).address, Span(span).size)
        span = Span(span).next
    return end


@native
def _fresh(tape: int, size: int) -> int:
    """If possible, what an earlier call has left among the tape's unused chunks."""
    before = Tape(tape).chunk
    while before and Chunk(before).next:
        chunk = Chunk(before).next
        if CHUNK + Chunk(chunk).size == size:
            Chunk(before).next = Chunk(chunk).next
            Tape(tape).capacity -= Chunk(chunk).size
            return int(chunk)
        before = chunk
    return int(tape_malloc(tape, size))


@native
def leave_spares(run: int) -> None:
    """Large ones become the tape's last chunks, so that they wait for the next call, and go when the tape does."""
    tape = Tape(Run(run).tape)
    last = tape.first_chunk
    while last and Chunk(last).next:
        last = Chunk(last).next
    while last and Run(run).spares and Snapshot(Run(run).spares).capacity >= _WORTH_KEEPING:
        chunk, Run(run).spares = Run(run).spares, Snapshot(Run(run).spares).below
        Chunk(chunk).next, Chunk(chunk).size = 0, Snapshot(chunk).capacity - CHUNK
        Chunk(last).next, last = chunk, chunk
        tape.capacity += Chunk(chunk).size
    while Run(run).spares:
        _free_spare(run)


@native
def take(run: int, loop: int, tag: int, size: int) -> int:
    """`size` is what `gather` says. Cells are not part of that, as a replay knows more of them than the first pass."""
    capacity, cell = size + PIECE + Loop(loop).variable_bytes, Run(run).cells
    while cell:
        capacity, cell = capacity + PIECE + WORD, Span(cell).next
    while Run(run).spares and Snapshot(Run(run).spares).capacity != capacity:
        _free_spare(run)
    snapshot = Run(run).spares
    if snapshot:
        Run(run).spares = Snapshot(snapshot).below
        Run(run).optional -= capacity
    else:
        snapshot = _fresh(Run(run).tape, capacity)
    if not snapshot:
        return 0
    end, cell = gather(run, Loop(loop).spans, tag, snapshot), Run(run).cells
    while cell:
        end, cell = _put(snapshot, end, Span(cell).address, WORD), Span(cell).next
    _put(snapshot, end, loop + _FIRST_VARIABLE, Loop(loop).variable_bytes)
    Snapshot(snapshot).capacity, Snapshot(snapshot).below = capacity, 0
    Snapshot(snapshot).segment = Snapshot(snapshot).level = 0
    return int(snapshot)


@native
def restore(run: int, snapshot: int) -> None:
    slot, piece = Run(run).slots, snapshot + SNAPSHOT
    while slot:
        Slot(slot).pin, Handle(Slot(slot).handle).references = 0, 1
        slot = Slot(slot).older
    while piece < snapshot + Snapshot(snapshot).capacity:
        memcpy(Piece(piece).address, piece + PIECE, Piece(piece).size)
        piece += PIECE + (Piece(piece).size + WORD - 1 & -WORD)


@native
def _free_spare(run: int) -> None:
    spare = Run(run).spares
    Run(run).spares = Snapshot(spare).below
    Run(run).optional -= Snapshot(spare).capacity
    free(spare)


@native
def drop(run: int, loop: int, above: int) -> None:
    """Drops the snapshot below `above`, or the top one. Its memory waits for reuse, as fresh pages are slow."""
    snapshot = Snapshot(above).below if above else Loop(loop).snapshots
    if above:
        Snapshot(above).below = Snapshot(snapshot).below
    else:
        Loop(loop).snapshots = Snapshot(snapshot).below
    if Snapshot(snapshot).segment:
        Loop(loop).optional -= Snapshot(snapshot).capacity
        Snapshot(snapshot).below, Run(run).spares = Run(run).spares, snapshot
    else:
        free(snapshot)


@native
def thin(run: int, loop: int) -> int:
    """Drops the snapshot that is least missed, and gives the level of one that would take its place.

    This is the online rule of Wang, Moin and Iaccarino (2009): the latest that a later one outranks, else the top one.
    """
    above, highest = Loop(loop).snapshots, 0
    while Snapshot(Snapshot(above).below).segment:
        snapshot, highest = Snapshot(above).below, max(highest, Snapshot(above).level)
        if Snapshot(snapshot).level < highest:
            drop(run, loop, above)
            return 0
        above = snapshot
    level = Snapshot(Loop(loop).snapshots).level
    drop(run, loop, 0)
    return int(level + 1)


@native
def make_room(run: int, room: int, spared: int) -> None:
    """Brings the optional bytes down to `room`, at the cost of the loops that have the most, other than `spared`."""
    while Run(run).optional > max(room, 0):
        if Run(run).spares:
            _free_spare(run)
            continue
        loop, richest, most = Run(run).loops, 0, 0
        while loop:
            if loop != spared and Loop(loop).optional > most:
                richest, most = loop, Loop(loop).optional
            loop = Loop(loop).older
        if not richest:
            return
        thin(run, richest)


@native
def vacancies(run: int, loop: int) -> int:
    """How many more snapshots it may take. It has a claim to half the room, and leaves half to the loops inside it."""
    room, others, other = Run(run).limit - Run(run).peak, 0, Run(run).loops
    while other:
        others, other = others + Loop(other).optional * (other != loop), Loop(other).older
    share = room // 2 if Loop(loop).shares else max(room // 2, room - others)
    return int(max(share - Loop(loop).optional, 0) // Loop(loop).snapshot_bytes)


@native
def push(run: int, loop: int, segment: int, level: int) -> None:
    """Takes an optional snapshot, if there is room."""
    tag = Loop(loop).tag << 1
    size = gather(run, Loop(loop).spans, tag, 0)
    Loop(loop).snapshot_bytes = size + PIECE + Loop(loop).variable_bytes
    snapshot = take(run, loop, tag, size) if vacancies(run, loop) else 0
    if snapshot:
        Snapshot(snapshot).segment, Snapshot(snapshot).level = segment, level
        Snapshot(snapshot).below, Loop(loop).snapshots = Loop(loop).snapshots, snapshot
        Loop(loop).optional += Snapshot(snapshot).capacity
        Run(run).optional += Snapshot(snapshot).capacity
        make_room(run, Run(run).limit - Run(run).peak, loop)

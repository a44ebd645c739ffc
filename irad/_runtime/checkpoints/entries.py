"""The functions that `passes.checkpoints.protocol` lists. They are given a loop as the address of its words."""

from ...passes.checkpoint.protocol import AT_ONCE, FINAL, WORD, Action, Word
from ...passes.codegen.shortage import DIVERGED
from ..schedule import advance, repetitions, snapshots_for
from .pool import bucket_for, close_pool, free_slot, new_slot, pin, repin, shadow_of
from .records import (
    LOOP,
    PIECE,
    RUN,
    SPAN,
    Handle,
    Loop,
    Run,
    Slot,
    Snapshot,
    Span,
    Tape,
    Words,
    calloc,
    free,
    native,
    tape_scratch,
)
from .scopes import account, close_scope, end_loop, open_scope, stored
from .snapshots import drop, gather, leave_spares, make_room, push, restore, take, thin, vacancies

_NONE, _ADVANCE, _RECORD = map(int, (Action.NONE, Action.ADVANCE, Action.RECORD))
_HEADER = WORD * int(Word.VARIABLES - Word.INDEX)

# Beyond this many snapshots' worth of tape, longer segments would save little copying and leave the caches.
_SEGMENT_SNAPSHOTS, _SHORT_SEGMENT = 16, 1 << 20
_MOST_REPETITIONS, _FEW_REPETITIONS = 200, 6
_GRACE = 256 << 20  # how far a sweep that has failed its limit goes on, to find the limit that would do
_SMALLEST_CHUNK, _LARGEST_CHUNK = 1 << 16, 1 << 25
_WORTH_BEGINNING = 1024


@native
def _is_within_grace(run: int, more: int) -> bool:
    state, tape, scope = Run(run), Tape(Run(run).tape), Loop(Run(run).scope)
    if state.is_reversing:
        return True
    total = scope.outer + stored(run) + more
    make_room(run, state.limit - total, 0)
    if scope.discards or total <= state.limit + _GRACE:
        return True
    tape.limit, tape.enough, tape.culprit = state.limit, -total, scope.site
    return False


def govern(run: int, size: int) -> int:
    """The tape calls this before it grows, and at its end."""
    if size >= 0:
        chunk = min(max(Run(run).limit // 16, _SMALLEST_CHUNK), _LARGEST_CHUNK)
        return int(chunk * _is_within_grace(run, size))
    while Run(run).scope:
        close_scope(run)
    leave_spares(run)
    close_pool(run)
    while Run(run).cells:
        cell, Run(run).cells = Run(run).cells, Span(Run(run).cells).next
        free(cell)
    Tape(Run(run).tape).peak = max(Run(run).peak, Tape(Run(run).tape).peak)
    free(run)
    return 0


def open(tape: int, limit: int, segment_bytes: int, patience: int, site: int, governor: int) -> int:
    run = calloc(1, RUN + LOOP)
    if run:
        state, scope = Run(run), Loop(run + RUN)
        state.tape, state.limit, state.patience, state.scope = tape, limit, patience, run + RUN
        state.segment_bytes, scope.allowance, scope.site = segment_bytes, segment_bytes // 2, site
        Tape(tape).governor, Tape(tape).run = governor, run
    return int(run)


def turn(tape: int) -> int:
    run = Tape(tape).run
    state, scope = Run(run), Loop(Run(run).scope)
    account(run)
    state.is_reversing = True
    if state.peak + state.least <= state.limit:
        return 1
    # Under a larger limit the segments grow too, but all together they take less than half of it.
    Tape(tape).limit, Tape(tape).enough = state.limit, 2 * (state.peak + state.comfortable)
    in_loops, loop = scope.inner, state.loops
    while loop:
        in_loops, loop = in_loops + Loop(loop).snapshot_bytes, Loop(loop).older
    is_elsewhere = scope.site and 2 * in_loops < state.peak
    Tape(tape).culprit = scope.site if is_elsewhere or not scope.blamed else scope.blamed
    return 0


def allocate(tape: int, size: int, tags: int, traits: int) -> int:
    run = Tape(tape).run
    bucket = bucket_for(run, size, traits)
    slot = free_slot(bucket) if bucket else 0
    if bucket and not slot and _is_within_grace(run, 0):
        slot = new_slot(run, bucket)
    if not slot:
        return 0
    Slot(slot).size, Slot(slot).tags, Slot(slot).traits = size, tags, traits
    Handle(Slot(slot).handle).references = 2
    pin(run, slot)
    return int(Slot(slot).handle)


def shadow(tape: int, handle: int) -> int:
    return int(shadow_of(Tape(tape).run, handle))


def watch(tape: int, address: int, size: int, tags: int) -> int:
    span = tape_scratch(tape, SPAN)
    if span:
        state = Run(Tape(tape).run)
        Span(span).address, Span(span).size, Span(span).tags = address, size, tags
        Span(span).next, state.spans = state.spans, span
    return int(span)


def watch_cell(tape: int, address: int) -> int:
    state = Run(Tape(tape).run)
    cell = state.cells
    while cell and Span(cell).address != address:
        cell = Span(cell).next
    if cell:
        return int(cell)
    cell = calloc(1, SPAN)
    if cell:
        Span(cell).address, Span(cell).next, state.cells = address, state.cells, cell
    return int(cell)


def may_act(tape: int, loops: int, handle: int) -> int:
    run = Tape(tape).run
    return not Run(run).replayed & loops or (handle != 0 and Handle(handle).owner == run)


def stored_bytes(tape: int) -> int:
    return int(stored(Tape(tape).run))


def is_due(tape: int, words: int, on_entry: int, tag: int, index: int, iterations: int) -> int:
    run = Tape(tape).run
    state, scope, size = Run(run), Loop(Run(run).scope), stored(run)
    if words:
        scope.largest, scope.last = max(scope.largest, size - scope.last), size
        return bool(size + scope.largest > scope.allowance)
    if on_entry == AT_ONCE:
        return True
    if size <= scope.allowance or not index:
        return False
    # It begins if the rest of its tape looks larger than a snapshot. A loop of unknown length counts as half done.
    rest = (size - on_entry) * ((iterations - index) / index if iterations else 1.0) - state.patience * _WORTH_BEGINNING
    return rest > 0 and bool(rest > state.patience * gather(run, state.spans, tag, 0))


def begin(tape: int, variable_bytes: int, all_bytes: int, tag: int, iterations: int, site: int) -> int:
    address = tape_scratch(tape, LOOP + all_bytes)
    if not address:
        return 0
    state, loop = Run(Tape(tape).run), Loop(address)
    loop.variable_bytes, loop.tag, loop.iterations, loop.site = _HEADER + variable_bytes, tag, iterations, site
    loop.depth, loop.spans = Loop(state.scope).depth + 1, state.spans
    loop.older, state.loops = state.loops, address
    state.charged += LOOP + all_bytes
    return int(address + LOOP)


@native
def _is_for_real(run: int) -> bool:
    return not Loop(Run(run).scope).discards and Run(run).peak <= Run(run).limit


@native
def _end_segment(run: int, address: int) -> None:
    loop = Loop(address)
    loop.need = max(loop.need, account(run))
    loop.segments += 1
    close_scope(run)


def cut(tape: int, words: int) -> int:
    run, address, index = Tape(tape).run, words - LOOP, Words(words).index
    state, loop = Run(run), Loop(address)
    if state.scope != address:
        size = gather(run, loop.spans, loop.tag, 0)
        loop.first_index, loop.snapshot_bytes = index, size + PIECE + loop.variable_bytes
        longest = max(_SEGMENT_SNAPSHOTS * size, _SHORT_SEGMENT)
        loop.allowance = min(state.segment_bytes >> min(2 * (loop.depth - 1), 62), longest)
        state.charged += loop.snapshot_bytes
        account(run)
        if _is_for_real(run):
            loop.snapshots = take(run, address, loop.tag, size)
            if not loop.snapshots:
                return 0
    else:
        _end_segment(run, address)
        if _is_for_real(run) and loop.iterations:
            ahead = -((index - loop.iterations) * loop.segments // (index - loop.first_index))
            behind = loop.segments - Snapshot(loop.snapshots).segment
            if behind >= advance(behind + ahead, 1 + vacancies(run, address)):
                push(run, address, loop.segments, 0)
        elif _is_for_real(run):
            level = thin(run, address) if loop.optional and not vacancies(run, address) else 0
            push(run, address, loop.segments, level)
    open_scope(run, address, True)
    return 1


def finish(tape: int, words: int, iterations: int) -> int:
    run, address = Tape(tape).run, words - LOOP
    state, loop = Run(run), Loop(address)
    _end_segment(run, address)
    parent, Words(words).stop = Loop(state.scope), iterations
    need = loop.need + gather(run, loop.spans, FINAL, 0)
    if need > parent.inner:
        parent.inner, parent.blamed = need, loop.site
    parent.shares |= loop.segments > 2
    sharers = 2 if loop.shares else 1
    state.least = max(
        state.least, sharers * loop.snapshot_bytes * (snapshots_for(loop.segments, _MOST_REPETITIONS) - 1)
    )
    state.comfortable = max(state.comfortable, loop.snapshot_bytes * snapshots_for(loop.segments, _FEW_REPETITIONS))
    repin(run, parent.depth)
    account(run)
    return 1


@native
def _begin_replays(run: int, address: int) -> bool:
    state, loop = Run(run), Loop(address)
    loop.final = take(run, address, FINAL, gather(run, loop.spans, FINAL, 0))
    if not loop.final:
        return False
    loop.outer_replayed, state.replayed = state.replayed, loop.tag
    first, count = loop.snapshots, 1 + vacancies(run, address)
    while Snapshot(first).below:
        first, count = Snapshot(first).below, count + 1
    # The first pass may have misjudged the length, and left too little room for the last stretch.
    fair = repetitions(loop.segments, count) + 1
    while loop.optional:
        if repetitions(loop.segments - Snapshot(loop.snapshots).segment, 1 + vacancies(run, address)) <= fair:
            break
        drop(run, address, 0)
    if first != loop.snapshots:
        restore(run, first)  # it alone has the memory that the loop only reads, and later code overwrote
    return True


def next(tape: int, words: int) -> int:
    run, address, seen = Tape(tape).run, words - LOOP, Words(words)
    state, loop = Run(run), Loop(address)
    if loop.action:
        close_scope(run)
    elif not _begin_replays(run, address):
        return 0
    if loop.action == _RECORD:
        if seen.index != seen.stop or (loop.is_checked and seen.checksum != loop.expected):
            Tape(tape).limit, Tape(tape).culprit = DIVERGED, loop.site
            return 0
        loop.segments, seen.stop = loop.segments - 1, loop.start
        loop.is_checked, loop.expected = True, loop.start_checksum
        while loop.snapshots and Snapshot(loop.snapshots).segment >= loop.segments:
            drop(run, address, 0)
    if not loop.segments:
        end_loop(run, address)
        return _NONE
    if loop.action == _ADVANCE:
        loop.at += 1
        if loop.at == loop.target < loop.segments - 1:
            push(run, address, loop.at, 0)
    else:
        restore(run, loop.snapshots)
        loop.at = loop.target = Snapshot(loop.snapshots).segment
    if loop.at == loop.target < loop.segments - 1:
        loop.target += advance(loop.segments - loop.at, 1 + vacancies(run, address))
    loop.action = _RECORD if loop.at == loop.segments - 1 else _ADVANCE
    loop.start, loop.start_checksum = seen.index, seen.checksum
    open_scope(run, address, loop.action == _ADVANCE)
    state.spans = loop.spans
    return int(loop.action)


ENTRIES = (
    govern,
    open,
    turn,
    allocate,
    shadow,
    watch,
    watch_cell,
    may_act,
    stored_bytes,
    is_due,
    begin,
    cut,
    finish,
    next,
)

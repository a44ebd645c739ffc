"""Scopes: what a segment stores is counted apart, and given up at its end.

Where a segment ends depends only on these counts, which are the same whether or not it is taped. So every replay cuts
the segments of the first pass again, and nothing has to remember them.
"""

from ...passes.checkpoint.protocol import WORD
from .pool import note_use, repin, trim
from .records import (
    KEEP_LIST,
    POSITION,
    SHADOW_LIST,
    TAPE_POSITION,
    Loop,
    Run,
    Tape,
    free,
    memcpy,
    memset,
    native,
    tape_release,
    tape_size,
)
from .snapshots import drop, make_room, restore


@native
def stored(run: int) -> int:
    """Outside all segments the tape's own shadows are left out, being those of the arguments."""
    tape, scope = Run(run).tape, Loop(Run(run).scope)
    return int(tape_size(tape) + Run(run).charged + Tape(tape).charged * (scope.depth > 0) - scope.base)


@native
def account(run: int) -> int:
    """Notes what the current scope needs, has optional snapshots give way to it, and returns it."""
    scope = Loop(Run(run).scope)
    need = stored(run) + scope.inner
    if not Run(run).is_reversing and scope.outer + need > Run(run).peak:
        Run(run).peak = scope.outer + need
        make_room(run, Run(run).limit - Run(run).peak, 0)
    return int(need)


@native
def open_scope(run: int, loop: int, discards: bool) -> None:
    state, scope, tape = Run(run), Loop(loop), Run(run).tape
    parent = Loop(state.scope)
    scope.parent, scope.outer = state.scope, parent.outer + stored(run)
    scope.discards = discards or parent.discards != 0
    scope.own_loops, scope.own_spans, scope.own_charged = state.loops, state.spans, state.charged
    scope.own_held, scope.own_tape_charged = Tape(tape).held, Tape(tape).charged
    memcpy(loop + POSITION, tape, WORD * TAPE_POSITION)
    memset(tape + WORD * SHADOW_LIST, 0, WORD * (TAPE_POSITION - SHADOW_LIST))
    state.scope, scope.base, scope.inner, scope.largest = loop, 0, 0, 0
    scope.base = stored(run)
    repin(run, scope.depth)
    scope.last = stored(run)
    if scope.depth == 1:
        note_use(run)


@native
def close_scope(run: int) -> None:
    """Also ends the loops that began in it."""
    state, scope, tape = Run(run), Loop(Run(run).scope), Run(run).tape
    while state.loops != scope.own_loops:
        end_loop(run, state.loops)
        state.loops = Loop(state.loops).older
    if scope.depth:
        tape_release(tape, SHADOW_LIST)
        tape_release(tape, KEEP_LIST)
        chunks = Tape(tape).first_chunk, Tape(tape).capacity
        memcpy(tape, state.scope + POSITION, WORD * TAPE_POSITION)
        Tape(tape).first_chunk, Tape(tape).capacity = chunks
        Tape(tape).held, Tape(tape).charged = scope.own_held, scope.own_tape_charged
        state.spans, state.charged = scope.own_spans, scope.own_charged
        repin(run, scope.depth - 1)
    if scope.depth == 1:
        trim(run, not scope.discards)
    state.scope = scope.parent


@native
def end_loop(run: int, loop: int) -> None:
    """Frees its snapshots. If it was being replayed, memory is put back as the replays found it."""
    while Loop(loop).snapshots:
        drop(run, loop, 0)
    final = Loop(loop).final
    if final:
        restore(run, final)
        free(final)
        Loop(loop).final, Run(run).replayed = 0, Loop(loop).outer_replayed

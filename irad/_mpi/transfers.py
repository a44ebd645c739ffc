"""Messages from one rank to another, as compiled code calls for them.

A message carries its tangents, and the sender's ticket, under which its cotangent returns. The reverse sweep is the
mirror image of the forward one, with the start and the end of each transfer exchanged, so it adds no deadlock.

Many programs count on MPI to buffer their short messages, which derivatives would make too long for that. So irad
buffers those itself in the forward sweep, and returns each direction's cotangent as a message of the original length.
"""

import itertools
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI

from .buffers import Misuse, communicators, drain, view

SLOTS = 1024
"""The most receives that may be pending at once."""
TICKETS = 1 << 24
NO_TICKET = 0
"""For a transfer that MPI has rejected, or that is with `PROC_NULL`."""

_HEADER = 4 * 8  # the ticket, the size, the kind and the mode
_MOST_TICKETS = min(TICKETS - 1, MPI.COMM_WORLD.Get_attr(MPI.TAG_UB))  # each serves as a request and as a tag
_MOST_BUFFERED = 256 * 1024  # bytes of values
_USERS_ERRORS = (MPI.ERR_RANK, MPI.ERR_TAG)  # a plain call has these too
_INT64 = ord(np.dtype(np.int64).char)


@dataclass
class _Transfer:
    request: Any
    wire: Any
    kind: int
    mode: int
    peer: int
    slot: int = -1
    """For a receive, the place of its buffer in compiled code's table."""
    is_buffered: bool = False
    """Whether it is a send that counts as complete from its start."""


_counter = itertools.count()
_pending: dict[int, _Transfer] = {}
_abandoned: list[_Transfer] = []  # MPI may still use their memory
_leaving: deque[_Transfer] = deque()  # buffered sends that the program is done with, though MPI may not be
_mirrored: dict[int, tuple[list[Any], Any]] = {}


def _wire(size: int, kind: int, mode: int) -> Any:
    return np.empty(_HEADER + size * (1 + max(mode, 0)) * np.dtype(chr(kind)).itemsize, np.uint8)


def _parts(wire: Any, size: int, kind: int, mode: int) -> tuple[Any, Any]:
    numbers = wire[_HEADER:].view(chr(kind))
    return numbers[:size], numbers[size : size * (1 + max(mode, 0))]


def _new_ticket() -> int:
    return next(ticket for count in _counter if (ticket := 1 + count % _MOST_TICKETS) not in _pending)


def _start(post: Any, ticket: int, transfer: _Transfer, tag: int) -> int:
    """The ticket, and above it the slot of a receive. Without a ticket, the status: that of a plain call."""
    if transfer.peer == MPI.PROC_NULL:
        return NO_TICKET
    try:
        transfer.request = post(transfer.wire, transfer.peer, tag)
    except MPI.Exception as error:
        if error.Get_error_class() not in _USERS_ERRORS:
            raise
        return NO_TICKET + TICKETS * int(error.Get_error_code())
    _pending[ticket] = transfer
    return ticket + TICKETS * max(transfer.slot, 0)


def start_send(data: int, size: int, kind: int, peer: int, tag: int, shadow: int, mode: int) -> int:
    ticket, wire = _new_ticket(), _wire(size, kind, mode)
    wire[:_HEADER].view(np.int64)[:] = ticket, size, kind, mode
    values, tangents = _parts(wire, size, kind, mode)
    values[:], tangents[:] = view(data, size, kind), view(shadow, tangents.size, kind)
    transfer = _Transfer(None, wire, kind, mode, peer, is_buffered=values.nbytes <= _MOST_BUFFERED)
    return _start(communicators()[0].Isend, ticket, transfer, tag)


def start_receive(data: int, size: int, kind: int, peer: int, tag: int, shadow: int, mode: int) -> int:
    used = {transfer.slot for transfer in _pending.values()}
    if (slot := next((slot for slot in range(SLOTS) if slot not in used), None)) is None:
        raise Misuse(f"more than {SLOTS} receives are pending", "Wait for some before starting more.")
    transfer = _Transfer(None, _wire(size, kind, mode), kind, mode, peer, slot)
    return _start(communicators()[0].Irecv, _new_ticket(), transfer, tag)


def _known(ticket: int) -> _Transfer:
    if ticket not in _pending:
        problem = "this request was not started in this call of the derivative, or has been waited for already"
        raise Misuse(problem, "Start each transfer and wait for it once, both inside the differentiated function.")
    return _pending[ticket]


def is_complete(ticket: int) -> int:
    transfer = _known(ticket)
    return int(transfer.request.Get_status() or transfer.is_buffered)


def complete(ticket: int, report: int) -> int:
    """Waits. Reports the slot, the peer, the sender's ticket, the size, the kind and the mode."""
    transfer, status = _known(ticket), MPI.Status()
    mismatch = Misuse(
        "the message that arrives here does not fit the buffer, or comes from a derivative in another mode",
        "Give the buffer the sender's dtype and enough room, and use the same mode and directions on every rank.",
    )
    try:
        if not transfer.is_buffered:
            transfer.request.Wait(status)
    except MPI.Exception as error:
        raise mismatch if error.Get_error_class() == MPI.ERR_TRUNCATE else error from None
    original, size, kind, mode = transfer.wire[:_HEADER].view(np.int64).tolist()
    if (np.dtype(chr(kind)), mode) != (np.dtype(chr(transfer.kind)), transfer.mode):
        raise mismatch
    peer = transfer.peer if transfer.slot < 0 else status.source
    view(report, 6, _INT64)[:] = transfer.slot, peer, original, size, kind, mode
    return 0


def sent(ticket: int, peer: int, size: int, kind: int) -> int:
    _leaving.append(_pending.pop(ticket))
    if len(_leaving) > SLOTS:
        _leaving[0].request.Wait()
    while _leaving and _leaving[0].request.Test():
        _leaving.popleft()
    return 0


def deliver(data: int, ticket: int, peer: int, original: int, size: int, kind: int, shadow: int, mode: int) -> int:
    values, tangents = _parts(_pending.pop(ticket).wire, size, kind, mode)
    view(data, size, kind)[:], view(shadow, tangents.size, kind)[:] = values, tangents
    return 0


def end_forward_sweep() -> int:
    """Counts the transfers that the program has not waited for, and gives them up."""
    if count := len(_pending):
        abandon_pending()
    while _leaving:  # MPI need not move them while this rank computes
        _leaving[0].request.Wait()
        _leaving.popleft()
    return count


def abandon_pending() -> None:
    for transfer in _pending.values():
        if transfer.slot >= 0 and transfer.request:
            transfer.request.Cancel()
    _abandoned.extend([*_pending.values(), *_leaving])
    _pending.clear()
    _leaving.clear()


def _start_mirrored(post: Any, ticket: int, cotangent: Any, lanes: int, peer: int, tag: int) -> int:
    """Messages under one tag keep their order."""
    _mirrored[ticket] = [post(part, peer, tag) for part in cotangent.reshape(lanes, -1)], cotangent
    return 0


def expect_cotangent(ticket: int, peer: int, size: int, kind: int, lanes: int) -> int:
    """The mirror image of `sent`."""
    return _start_mirrored(communicators()[1].Irecv, ticket, view(0, size * lanes, kind), lanes, peer, ticket)


def return_cotangent(shadow: int, ticket: int, peer: int, original: int, size: int, kind: int, lanes: int) -> int:
    """The mirror image of `deliver`."""
    return _start_mirrored(communicators()[1].Isend, ticket, drain(shadow, size * lanes, kind), lanes, peer, original)


def finish_cotangent(shadow: int, started: int) -> int:
    """The mirror image of both starts. Only a send has a shadow to add to."""
    if (ticket := started % TICKETS) != NO_TICKET:
        requests, cotangent = _mirrored.pop(ticket)
        MPI.Request.Waitall(requests)
        if shadow:
            total = view(shadow, cotangent.size, ord(cotangent.dtype.char))
            total += cotangent
    return 0

"""numba-mpi's functions as a derivative runs them, in terms of `primitives`."""

from typing import Any

import numba_mpi
import numpy as np
from mpi4py import MPI
from numba.core import types
from numba.core.extending import is_jitted, overload
from numba_mpi import Operator, RequestType

from .._emit.overrides import overrides
from .._rules.library.routes import NoDerivativeError, jit, proxy, replaces, untraced
from .._tree.leaves import has_floats
from . import primitives
from .collectives import Pattern
from .primitives import FAILED, describe, note_buffer, noted_buffer
from .transfers import NO_TICKET, TICKETS

_NULL_REQUEST = np.array(MPI.REQUEST_NULL.handle).astype(RequestType)[()]
_ANY_SOURCE, _ANY_TAG, _UNDEFINED = MPI.ANY_SOURCE, MPI.ANY_TAG, MPI.UNDEFINED
_SUM = Operator.SUM
_NOT_CONTIGUOUS = "MPI writes to this buffer, or reads it, as if it were contiguous"
_COPY_IT = "Communicate a contiguous copy."


def _key(function: Any) -> Any:
    return types.Dispatcher(function) if is_jitted(function) else function


def _stands_for(function: Any) -> Any:
    return replaces(_key(function))


overrides(*map(_key, (numba_mpi.rank, numba_mpi.size)))(untraced)


class CommunicationError(NoDerivativeError):
    def __init__(self, site: int) -> None:
        super().__init__(primitives.failure[0], primitives.failure[1], site)

    def __reduce__(self) -> tuple[Any, ...]:
        return NoDerivativeError, self.args


@jit
def _checked(site: int, outcome: int) -> int:
    if outcome == FAILED:
        raise CommunicationError(site)
    return outcome


def _dense(data: Any) -> Any:
    raise NotImplementedError("for compiled code")


@overload(_dense, strict=False)
def _compiled_dense(data: Any) -> Any:
    """A flat array of a number, an array, or a tuple of requests."""
    if isinstance(data, types.Number):
        return lambda data: np.full(1, data)
    if isinstance(data, types.BaseTuple):
        return lambda data: np.hstack(data)
    return lambda data: np.ascontiguousarray(data).reshape(-1)


@jit
def _status_and_request(started: int) -> tuple[int, Any]:
    detail, ticket = divmod(started, TICKETS)
    if ticket == NO_TICKET:
        return detail, np.full(1, _NULL_REQUEST, RequestType)
    return 0, np.full(1, ticket, RequestType)


@_stands_for(numba_mpi.isend)
def isend(site: int, data: Any, dest: int, tag: int = 0) -> Any:
    dense = np.ascontiguousarray(data)
    width, kind = describe(dense)
    started = primitives.start_send(dense, (dense, width * dense.size, kind, dest, tag, None, 0))
    return _status_and_request(_checked(site, started))


@_stands_for(numba_mpi.irecv)
def irecv(site: int, data: Any, source: int = _ANY_SOURCE, tag: int = _ANY_TAG) -> Any:
    if not data.flags.c_contiguous:
        raise NoDerivativeError(_NOT_CONTIGUOUS, _COPY_IT, site)
    width, kind = describe(data)
    started = _checked(site, primitives.start_receive(data, (None, width * data.size, kind, source, tag, None, 0)))
    if started % TICKETS != NO_TICKET:
        note_buffer(data, started // TICKETS)
    return _status_and_request(started)


@jit
def _finish(site: int, requests: Any, index: int) -> None:
    """Which buffer a request belongs to, and what that holds, is only known as the program runs."""
    ticket, report = requests[index], np.empty(6, np.int64)
    if ticket == _NULL_REQUEST:
        return
    _checked(site, primitives.complete(0, (ticket, report)))
    slot, peer, original, size, kind, mode = report
    requests[index] = _NULL_REQUEST
    if slot < 0 and mode:
        primitives.sent(0.0, (ticket, peer, size, kind))
    elif slot < 0:
        primitives.sent(0, (ticket, peer, size, kind))
    elif mode:
        primitives.deliver(0.0, (noted_buffer(0.0, slot), ticket, peer, original, size, kind, None, mode))
    else:
        primitives.deliver(0, (noted_buffer(0, slot), ticket, peer, original, size, kind, None, mode))


@jit
def _is_ready(site: int, ticket: int) -> bool:
    return ticket == _NULL_REQUEST or _checked(site, primitives.is_complete(0, (ticket,))) == 1


@_stands_for(numba_mpi.waitall)
def waitall(site: int, requests: Any) -> int:
    tickets = _dense(requests)
    for index in range(tickets.size):
        _finish(site, tickets, index)
    return 0


@_stands_for(numba_mpi.wait)
def wait(site: int, request: Any) -> int:
    _finish(site, _dense(request), 0)
    return 0


@_stands_for(numba_mpi.testall)
def testall(site: int, requests: Any) -> tuple[int, bool]:
    for ticket in _dense(requests):
        if not _is_ready(site, ticket):
            return 0, False
    return waitall(site, requests), True


@_stands_for(numba_mpi.test)
def test(site: int, request: Any) -> Any:
    return testall(site, _dense(request)[:1])


@_stands_for(numba_mpi.testany)
def testany(site: int, requests: Any) -> tuple[int, bool, int]:
    tickets, are_all_null = _dense(requests), True
    for index in range(tickets.size):
        if tickets[index] != _NULL_REQUEST:
            are_all_null = False
            if _is_ready(site, tickets[index]):
                _finish(site, tickets, index)
                return 0, True, index
    return 0, are_all_null, _UNDEFINED


@_stands_for(numba_mpi.waitany)
def waitany(site: int, requests: Any) -> tuple[int, int]:
    while True:
        status, is_done, index = testany(site, requests)
        if is_done:
            return status, index


@_stands_for(numba_mpi.send)
def send(site: int, data: Any, dest: int, tag: int = 0) -> Any:
    status, request = isend(site, data, dest, tag)
    _finish(site, request, 0)
    return status


@_stands_for(numba_mpi.recv)
def recv(site: int, data: Any, source: int = _ANY_SOURCE, tag: int = _ANY_TAG) -> Any:
    buffer = data.copy()  # a shorter message leaves the rest as it was
    status, request = irecv(site, buffer, source, tag)
    _finish(site, request, 0)
    _assign(data, buffer.reshape(-1))
    return status


@jit
def _assign(target: Any, values: Any) -> None:
    for number, index in enumerate(np.ndindex(target.shape)):
        target[index] = values[number]


@_stands_for(numba_mpi.sendrecv)
def sendrecv(
    site: int,
    senddata: Any,
    dest: int,
    recvdata: Any,
    source: int = _ANY_SOURCE,
    sendtag: int = 0,
    recvtag: int = _ANY_TAG,
) -> Any:
    status, request = isend(site, senddata, dest, sendtag)
    status = status or recv(site, recvdata, source, recvtag)
    _finish(site, request, 0)
    return status


@jit
def _collective(site: int, pattern: int, source: Any, target: Any, sizes: Any, root: int, operator: Any = _SUM) -> Any:
    """`sizes` are the entries of each buffer that this rank uses."""
    width, kind = describe(target)
    if (sizes[0] and not source.flags.c_contiguous) or (sizes[1] and not target.flags.c_contiguous):
        raise NoDerivativeError(_NOT_CONTIGUOUS, _COPY_IT, site)
    if source.size < sizes[0] or target.size < sizes[1] or (min(sizes) and describe(source) != describe(target)):
        advice = "Give both the same dtype, and room for what all ranks send."
        raise NoDerivativeError("the buffers of this collective operation do not fit each other", advice, site)
    if not sizes[1]:
        width, kind = describe(source)
    arguments = (source, target, width * sizes[0], width * sizes[1], kind, pattern, root, operator.value)
    return _checked(site, primitives.communicate((source, target), arguments))


@jit
def _at_root(root: int, size: int) -> int:
    return size if numba_mpi.rank() == root else 0


@jit
def _require_count(site: int, is_used: bool, count: int, size: int) -> None:
    if is_used and count != size:
        raise NoDerivativeError("`count` is not the size of one rank's part", "Pass that size.", site)


@_stands_for(numba_mpi.barrier)
def barrier(site: int) -> Any:
    return _checked(site, primitives.barrier(0, ()))


@_stands_for(numba_mpi.bcast)
def bcast(site: int, data: Any, root: int) -> Any:
    return _collective(site, Pattern.BROADCAST.value, data, data, (_at_root(root, data.size), data.size), root)


@_stands_for(numba_mpi.scatter)
def scatter(site: int, send_data: Any, recv_data: Any, count: int, root: int) -> Any:
    _require_count(site, numba_mpi.rank() == root, count, recv_data.size)
    sizes = _at_root(root, count * numba_mpi.size()), recv_data.size
    return _collective(site, Pattern.SCATTER.value, send_data, recv_data, sizes, root)


@_stands_for(numba_mpi.gather)
def gather(site: int, send_data: Any, recv_data: Any, count: int, root: int) -> Any:
    _require_count(site, numba_mpi.rank() == root, count, send_data.size)
    sizes = send_data.size, _at_root(root, count * numba_mpi.size())
    return _collective(site, Pattern.GATHER.value, send_data, recv_data, sizes, root)


@_stands_for(numba_mpi.allgather)
def allgather(site: int, send_data: Any, recv_data: Any, count: int) -> Any:
    _require_count(site, True, count, send_data.size)
    return _collective(site, Pattern.ALLGATHER.value, send_data, recv_data, (count, count * numba_mpi.size()), 0)


def _reduce(site: int, pattern: int, source: Any, target: Any, size: int, root: int, operator: Any) -> Any:
    raise NotImplementedError("for compiled code")


@overload(_reduce)
def _compiled_reduce(site: Any, pattern: Any, source: Any, target: Any, size: Any, root: Any, operator: Any) -> Any:
    def linear(site: Any, pattern: Any, source: Any, target: Any, size: Any, root: Any, operator: Any) -> Any:
        return _collective(site, pattern, source, target, (source.size, size), root, operator)

    def any_operator(site: Any, pattern: Any, source: Any, target: Any, size: Any, root: Any, operator: Any) -> Any:
        """An extreme has the derivative of a sum, to which only the ranks that attain it add."""
        extremes, shares, is_sum = np.empty_like(source), np.empty_like(source), operator == _SUM
        terms = source.copy()
        if not is_sum:
            width, kind = describe(source)
            arguments = (source, extremes, shares, width * source.size, kind, operator.value)
            _checked(site, primitives.share_extremes(0, arguments))
            for n in range(source.size):
                terms[n] = shares[n] * source[n] if shares[n] else 0
        _collective(site, pattern, terms, target, (source.size, size), root)
        for n in range(0 if is_sum else size):
            target.flat[n] = proxy(extremes[n], target.flat[n])
        return 0

    return any_operator if has_floats(source) and has_floats(target) else linear


@_stands_for(numba_mpi.allreduce)
def allreduce(site: int, sendobj: Any, recvobj: Any, operator: Any = _SUM) -> Any:
    source = _dense(sendobj)
    return _reduce(site, Pattern.ALLREDUCE.value, source, recvobj, source.size, 0, operator)


@_stands_for(numba_mpi.reduce)
def reduce(site: int, sendobj: Any, recvobj: Any, operator: Any, root: int) -> Any:
    source = _dense(sendobj)
    return _reduce(site, Pattern.REDUCE.value, source, recvobj, _at_root(root, source.size), root, operator)

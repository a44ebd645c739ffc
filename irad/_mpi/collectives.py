"""Collective operations, as compiled code calls for them. Each is linear, and its transpose is another one."""

from enum import IntEnum
from typing import Any

import numpy as np
from mpi4py import MPI
from numba_mpi import Operator

from .buffers import communicators, drain, view

_BYTE = ord(np.dtype(np.uint8).char)
_OPERATORS = {Operator.SUM.value: MPI.SUM, Operator.MAX.value: MPI.MAX, Operator.MIN.value: MPI.MIN}


class Pattern(IntEnum):
    """Each one's transpose is its negative."""

    ALLREDUCE = 0
    BROADCAST, REDUCE = 1, -1
    SCATTER, GATHER = 2, -2
    ALLGATHER, REDUCE_SCATTER = 3, -3


def _apply(world: Any, pattern: int, source: Any, target: Any, root: int, operator: Any = MPI.SUM) -> None:
    """A buffer that only the root uses is empty on the other ranks."""
    match pattern:
        case Pattern.ALLREDUCE:
            world.Allreduce(source, target, operator)
        case Pattern.BROADCAST:
            if world.rank == root:
                target[:] = source
            world.Bcast(target, root)
        case Pattern.REDUCE:
            world.Reduce(source, target if world.rank == root else None, operator, root)
        case Pattern.SCATTER:
            world.Scatter(source if world.rank == root else None, target, root)
        case Pattern.GATHER:
            world.Gather(source, target if world.rank == root else None, root)
        case Pattern.ALLGATHER:
            world.Allgather(source, target)
        case Pattern.REDUCE_SCATTER:
            world.Reduce_scatter_block(source, target)


def _buffers(source: int, target: int, source_size: int, target_size: int, kind: int) -> tuple[Any, Any]:
    return view(source, source_size, kind).copy(), view(target, target_size, kind)  # MPI takes no overlap


def communicate(
    source: int, target: int, source_size: int, target_size: int, kind: int, pattern: int, root: int, operator: int
) -> int:
    buffers = _buffers(source, target, source_size, target_size, kind)
    # numba-mpi reduces bytes as characters, which may be signed.
    if kind == _BYTE and pattern in (Pattern.ALLREDUCE, Pattern.REDUCE):
        buffers = (buffers[0], MPI.CHAR), (buffers[1], MPI.CHAR)
    _apply(communicators()[0], pattern, *buffers, root, _OPERATORS[operator])
    return 0


def push_tangents(
    source: int, target: int, source_size: int, target_size: int, kind: int, pattern: int, root: int, lanes: int
) -> int:
    _apply(communicators()[2], pattern, *_buffers(source, target, source_size * lanes, target_size * lanes, kind), root)
    return 0


def pull_cotangents(
    source: int, target: int, source_size: int, target_size: int, kind: int, pattern: int, root: int, lanes: int
) -> int:
    arriving, total = view(0, source_size * lanes, kind), view(source, source_size * lanes, kind)
    _apply(communicators()[1], -pattern, drain(target, target_size * lanes, kind), arriving, root)
    total += arriving
    return 0


def barrier() -> int:
    MPI.COMM_WORLD.Barrier()
    return 0


def share_extremes(source: int, extremes: int, shares: int, size: int, kind: int, operator: int) -> int:
    """The largest or smallest of all ranks' numbers, and this rank's share in each. Ties split equally."""
    world, own, best = communicators()[0], view(source, size, kind), view(extremes, size, kind)
    world.Allreduce(own, best, _OPERATORS[operator])
    wins = (own == best).astype(own.dtype)
    world.Allreduce(wins, winners := np.empty_like(wins))
    view(shares, size, kind)[:] = wins / np.maximum(winners, 1)
    return 0

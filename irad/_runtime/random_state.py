"""This thread's states of the random generators that compiled code uses."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import llvmlite.binding as llvm

from .._emit.externals import RANDOM_STATES


def random_states() -> list[bytes]:
    return [ctypes.string_at(_getter(symbol)(), size) for symbol, size in RANDOM_STATES]


@contextmanager
def drawing_from(states: list[bytes]) -> Iterator[None]:
    """Afterwards the generators are as they were before."""
    current = random_states()
    _install(states)
    try:
        yield
    finally:
        _install(current)


def _install(states: list[bytes]) -> None:
    for (symbol, size), state in zip(RANDOM_STATES, states, strict=True):
        ctypes.memmove(_getter(symbol)(), state, size)


@cache
def _getter(symbol: str) -> Callable[[], int]:
    return ctypes.CFUNCTYPE(ctypes.c_size_t)(llvm.address_of_symbol(symbol))

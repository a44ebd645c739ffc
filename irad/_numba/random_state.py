"""This thread's states of the random generators that compiled code uses."""

import ctypes

from numba import _helperlib
from numba.core.registry import cpu_target
from numba.cpython.randomimpl import rnd_state_t


def _addresses() -> tuple[int, int]:
    return _helperlib.rnd_get_np_state_ptr(), _helperlib.rnd_get_py_state_ptr()


def random_states() -> list[bytes]:
    size = cpu_target.target_context.get_abi_sizeof(rnd_state_t)
    return [ctypes.string_at(address, size) for address in _addresses()]


def set_random_states(states: list[bytes]) -> None:
    for address, state in zip(_addresses(), states, strict=True):
        ctypes.memmove(address, state, len(state))

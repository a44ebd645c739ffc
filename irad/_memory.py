"""The memory that derivatives keep between calls."""

import ctypes

from ._numba.link import runtime_address, runtime_counter


def last_tape_bytes() -> int:
    """The most that the latest call since this was last asked had on its tape, shadows aside. Zero if it had none."""
    counter = runtime_counter("irad_last_tape_bytes")
    taped, counter.value = counter.value, 0
    return taped


def close_tape(tape: int) -> None:
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(runtime_address("irad_tape_close"))(tape)


def release_tapes() -> None:
    """Give back the memory of the tapes that no call is using."""
    ctypes.CFUNCTYPE(None)(runtime_address("irad_release_idle_tapes"))()

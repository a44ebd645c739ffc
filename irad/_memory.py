"""The memory that derivatives keep between calls."""

import ctypes

from ._numba.link import runtime_address, runtime_counter


def last_tape_bytes() -> int:
    """What the latest call to need a tape or a shadow saved for its reverse sweep, shadows aside."""
    return runtime_counter("irad_last_tape_bytes").value


def close_tape(tape: int) -> None:
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(runtime_address("irad_tape_close"))(tape)


def release_tapes() -> None:
    """Give back the memory of the tapes that no call is using."""
    ctypes.CFUNCTYPE(None)(runtime_address("irad_release_idle_tapes"))()

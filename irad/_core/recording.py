"""A forward sweep that has run, and whose reverse sweep can follow any number of times."""

import sys
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from .._runtime.memory import close_tape
from .global_arrays import global_arrays_of
from .sweep import Sweep


class Recording:
    """Holds its tape for as long as it lives. `seeds` is the stream of cotangents and extents."""

    _tape = 0
    _failure: BaseException | None = None

    def __init__(self, sweep: Sweep, values: Sequence[Any]) -> None:
        self._reverse, self._lock = sweep.reverse, threading.Lock()
        self._globals = global_arrays_of(sweep)
        with self._globals.lock:
            self._models, self.returned, self.seeds, self._tape, self._derivatives = sweep(None, None, *values)
        self._snapshots = self._globals.snapshots()

    def __del__(self) -> None:
        if self._tape and not sys.is_finalizing():
            close_tape(self._tape)

    def __reduce__(self) -> Any:
        raise TypeError("a pullback owns its tape, so it can be neither copied nor pickled")

    def pull(self, pieces: Iterable[tuple[int, Any]]) -> Any:
        """One gradient per input, for seeds that are given as flat pieces of the stream, each with its start."""
        with self._lock, self._globals.restored(self._snapshots):
            if self._failure:  # the sweep stopped halfway, and left its shadows as they were then
                raise self._failure
            for start, piece in pieces:
                self.seeds[start : start + piece.size] = piece
            self._derivatives.fill(0)
            try:
                return self._reverse(self._tape, self._derivatives, self._models)
            except Exception as error:
                self._failure = error
                raise

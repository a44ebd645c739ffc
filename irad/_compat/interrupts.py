"""Keeps Ctrl-C out of llvmlite.

llvmlite notes that LLVM has taken over an object only after the call has returned, which is just where Python runs a
signal's handler. An exception there has the object freed twice. In a callback or a destructor it would be lost instead.
"""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)]
_FRAGILE = ("llvmlite.binding", "numba.core.codegen")  # the second would leave half a library in the JIT engine


@contextmanager
def safe_interrupts() -> Iterator[None]:
    """A signal that arrives within a call of llvmlite is handled as that call returns, and any other at once.

    So it suits a whole compilation. It can be nested, and `@safe_interrupts()` decorates a function.
    """
    is_main = threading.current_thread() is threading.main_thread()  # no other thread runs handlers
    with ExitStack() as afterwards:
        for number in _SIGNALS if is_main else ():
            handler = signal.getsignal(number)
            if callable(handler) and not isinstance(handler, _Patient):
                patient = _Patient(number, handler)
                afterwards.callback(patient.leave)
                signal.signal(number, patient)
        yield


class _Patient:
    """Stands in for a signal's handler."""

    def __init__(self, number: int, handler: Callable[[int, FrameType | None], Any]) -> None:
        self.number, self.handler = number, handler
        self.is_waiting = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not _is_fragile(frame):
            self._deliver(frame)
            return
        self.is_waiting = True
        if sys.getprofile() is None:  # under a profiler, the signal waits for `leave`
            sys.setprofile(self._watch)

    def leave(self) -> None:
        installed: object = signal.getsignal(self.number)
        if installed == self:
            signal.signal(self.number, self.handler)
        if self.is_waiting:
            self._deliver(sys._getframe())

    def _watch(self, frame: FrameType, event: str, _: object) -> None:
        is_leaving = event == "return" and _is_fragile(frame) and not _is_fragile(frame.f_back)
        if is_leaving and frame.f_code.co_name != "__del__":
            self._deliver(frame)

    def _deliver(self, frame: FrameType | None) -> None:
        self.is_waiting = False
        if sys.getprofile() == self._watch:
            sys.setprofile(None)
        self.handler(self.number, frame)


def _is_fragile(frame: FrameType | None) -> bool:
    while frame and not str(frame.f_globals.get("__name__")).startswith(_FRAGILE):
        frame = frame.f_back
    return frame is not None

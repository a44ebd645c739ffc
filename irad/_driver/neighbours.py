"""The other threads that run beside a driver, and the variables through which they could take its data."""

import sys
import threading
import weakref
from collections.abc import Collection
from types import FrameType
from typing import Any

from .._capture.references import package_of
from .run import Run

_drivers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
"""The threads that have run a driver. Like the main thread, they ask for work and do not poll for it."""


class Neighbours:
    """A thread may have ended by the time that it is asked about, so its frames are held from the start."""

    def __init__(self) -> None:
        self._frames: list[FrameType] = []
        self._started: list[tuple[str, Any]] = []
        self.turns: dict[object, int] = {}
        """For each loop that may be spinning, how many steps had been recorded at its latest turn."""

    def __bool__(self) -> bool:
        return bool(self._started)

    def look_around(self) -> None:
        _drivers.add(threading.current_thread())
        others = [
            each for each in threading.enumerate() if each not in _drivers and each is not threading.main_thread()
        ]
        innermost = sys._current_frames() if others else {}
        innermost.pop(threading.get_ident(), None)  # this frame would hold itself, and through its callers the tape
        for thread in others:
            self.add(thread)
            frame = innermost.get(thread.ident or 0)
            while frame is not None:
                self._frames.append(frame)
                frame = frame.f_back

    def add(self, thread: threading.Thread) -> None:
        """It may not have reached its own code yet."""
        target = getattr(thread, "_target", None) or thread.run
        self._started.append((package_of(getattr(target, "__globals__", {})), [target, *vars(thread).values()]))

    def started(self, packages: Collection[str]) -> list[Any]:
        return [variables for package, variables in self._started if package in packages]

    def frames(self, packages: Collection[str]) -> list[FrameType]:
        return [frame for frame in self._frames if package_of(frame.f_globals) in packages]

    def clear(self) -> None:
        """It holds no derivatives."""


def neighbours_of(run: Run) -> Neighbours:
    return run.memory.extras.setdefault(Neighbours, Neighbours())  # type: ignore[no-any-return]

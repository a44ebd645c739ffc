"""Checks that work on different streams is ordered wherever it meets in memory, with a vector clock for each stream.

The emulator runs everything at once, so a missing wait changes no value here. On a GPU it is a race.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

from .._views import View
from .errors import RaceError

DEFAULT = 0
_LEGACY, _PER_THREAD = 1, 2  # CUDA's other handles for default streams
Clock = Counter[int]
"""For each stream, how many of its operations are known to be done."""


@dataclass(frozen=True)
class _Access:
    view: View
    is_write: bool
    stream: int


class Streams:
    """A blocking stream, which is what numba-cuda creates, takes turns with the default one. Others do not."""

    def __init__(self, check_races: bool) -> None:
        self._check_races = check_races
        self._clocks: dict[int, Clock] = defaultdict(Counter)
        self._host: Clock = Counter()
        self._pending: dict[_Access, tuple[int, str]] = {}  # each with its time and a description

    def run(self, stream: int, work: str, read: Iterable[View], written: Iterable[View]) -> None:
        stream = _canonical(stream)
        clock = self._advance(stream)
        accesses = [_Access(view, False, stream) for view in read] + [_Access(view, True, stream) for view in written]
        if not self._check_races:
            return
        for earlier, (time, its_work) in self._pending.items():
            if time > clock[earlier.stream] and any(_conflict(earlier, access) for access in accesses):
                raise RaceError(
                    f"{work} uses memory that {its_work} on another stream may still be using, and one of them writes"
                    "\n\nPut both on one stream, or wait for the first with an event or with stream.synchronize()."
                )
        if stream != DEFAULT or not all(map(is_blocking, self._clocks)):
            self._pending |= dict.fromkeys(accesses, (clock[stream], work))

    def _advance(self, stream: int) -> Clock:
        clock = self._clocks[stream]
        clock |= self._host
        if stream == DEFAULT:
            for other in filter(is_blocking, list(self._clocks)):
                clock |= self._clocks[other]
        elif is_blocking(stream):
            clock |= self._clocks[DEFAULT]
        clock[stream] += 1
        return clock

    def open(self, stream: int) -> None:
        self._clocks.setdefault(_canonical(stream), Counter())

    def record(self, stream: int) -> Clock:
        """An event."""
        return self._advance(_canonical(stream)).copy()

    def wait(self, stream: int, event: Clock) -> None:
        self._clocks[_canonical(stream)] |= event

    def wait_on_host(self, event: Clock) -> None:
        self._host |= event
        self._pending = {each: when for each, when in self._pending.items() if when[0] > self._host[each.stream]}

    def synchronize(self, stream: int) -> None:
        self.wait_on_host(self.record(stream))

    def synchronize_all(self) -> None:
        for stream in list(self._clocks):
            self.synchronize(stream)


_BLOCKING = range(1 << 20, 1 << 30)
new_blocking_handle = count(_BLOCKING.start).__next__


def is_blocking(stream: int) -> bool:
    """Any other handle is that of an external stream, such as PyTorch's."""
    return stream in (DEFAULT, _PER_THREAD) or stream in _BLOCKING


def _canonical(stream: int) -> int:
    return DEFAULT if stream == _LEGACY else stream


def _conflict(first: _Access, second: _Access) -> bool:
    return (first.is_write or second.is_write) and first.view.overlaps(second.view)

"""The earlier contents of a tape's arrays: what is saved while it records, and how the rest is computed again.

Within its limit a tape saves what each step overwrites. Past it, the tape keeps only each array's first contents. The
way back then runs steps again from checkpoints, which it places by Griewank's binomial rule.
"""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from ..._driver.tape.checkpoints import FEW_RUNS, warn_if_slow
from ..._errors import IradError
from ..._runtime.schedule import advance, snapshots_for
from .._device import snapshot
from .._views import View
from .replay import Replay
from .steps import DeviceStep

Saved = dict[View, View]
"""Copies of arrays, oldest first. Where arrays overlap, the oldest copy counts."""
Wanted = Callable[[DeviceStep], bool]


class History:
    def __init__(self, limit: float) -> None:
        self.steps: list[DeviceStep] = []
        self._limit = limit
        self.is_limited = limit < math.inf
        self._log: list[Saved] | None = []  # one entry for each step
        self._first: Saved | None = {}  # None once even this is over the limit
        self._logged_bytes = self._first_bytes = 0

    def save(self, step: DeviceStep, copy: Callable[[View], View]) -> Saved:
        """Call it before the step runs, and `add` if it has run."""
        if self._logged_bytes + _bytes(step.written) > self._limit:
            self._log = None
        first = self._first
        if first is None or self._first_bytes + _bytes(v for v in step.written if v not in first) > self._limit:
            self._first = None
            return {}
        needed = [view for view in step.written if self._log is not None or view not in first]
        return {view: copy(view) for view in dict.fromkeys(needed)}

    def add(self, step: DeviceStep, saved: Saved) -> None:
        self.steps.append(step)
        if self._log is not None:
            self._log.append(saved)
            self._logged_bytes += _bytes(saved)
        if self._first is not None:
            fresh = {view: copy for view, copy in saved.items() if view not in self._first}
            self._first |= fresh
            self._first_bytes += _bytes(fresh)

    def _require_room(self) -> None:
        if self._first is None:
            least = _Writes(self.steps).distinct(0, len(self.steps))
            enough = least * snapshots_for(len(self.steps), FEW_RUNS)
            raise IradError(
                f"tape_limit is {self._limit:,} bytes, but one copy of the arrays that the steps write takes {least:,}"
                f"\n\nRecord again with tape_limit={least} or more. "
                f"With {enough}, no step would run again more than {FEW_RUNS} times."
            )

    def cursor(self, replay: Replay) -> "HistoryCursor":
        self._require_room()
        if self._log is not None:
            return HistoryCursor(replay, partial(_undo, replay, self.steps, self._log))
        assert self._first is not None
        writes, room, count = _Writes(self.steps), int(self._limit) - self._first_bytes, len(self.steps)
        warn_if_slow(count, self._first_bytes, writes.distinct(count // 2, count), room, stacklevel=7)
        return HistoryCursor(replay, partial(_recompute, replay, self.steps, writes, self._first, room))


class HistoryCursor:
    """Goes back only as far as it is asked to, and computes nothing for the steps that it passes over."""

    def __init__(self, replay: Replay, go_back: Callable[[Wanted], Generator[None, None, None]]) -> None:
        self.replay = replay
        self._target: DeviceStep | None = None
        self._stops = go_back(lambda step: step is self._target)

    def seek(self, step: DeviceStep) -> None:
        """Makes the replay's arrays as they were before this step, which comes before the last one sought."""
        self._target = step
        next(self._stops)

    def close(self) -> None:
        self._stops.close()


def _undo(
    replay: Replay, steps: Sequence[DeviceStep], log: Sequence[Saved], wanted: Wanted
) -> Generator[None, None, None]:
    for step, saved in reversed(list(zip(steps, log, strict=True))):
        _restore(replay, saved)
        if wanted(step):
            yield
            _restore(replay, saved)


def _recompute(
    replay: Replay, steps: Sequence[DeviceStep], writes: "_Writes", first: Saved, room: int, wanted: Wanted
) -> Generator[None, None, None]:
    """A checkpoint holds all that is written from there to `end`, so it can be restored from anywhere in between."""
    end = len(steps)
    checkpoints = [(0, first, room)]  # each with the bytes that are left for later ones
    while checkpoints:
        start, saved, room = checkpoints[-1]
        while end > start and not wanted(steps[end - 1]):
            end -= 1
        if end <= start:
            del checkpoints[-1], saved
            continue
        _restore(replay, saved)
        if writes.total(start + 1, end) <= room:
            yield from _run_with_log(replay, steps[start:end], saved, wanted)
            end = start
            continue
        stop = start + advance(end - start, 1 + room // writes.distinct(start + 1, end))
        for step in steps[start:stop]:
            step.repeat(replay)
        if stop == end - 1:
            yield
            end = stop
        else:
            checkpoints.append((stop, _save(replay, steps[stop:end]), room - writes.distinct(stop, end)))


def _run_with_log(replay: Replay, steps: Sequence[DeviceStep], first: Saved, wanted: Wanted) -> Iterator[None]:
    log = [first]
    for step, following in pairwise(steps):
        step.repeat(replay)
        log.append(_save(replay, [following]))
    return _undo(replay, steps, log, wanted)


def _save(replay: Replay, steps: Iterable[DeviceStep]) -> Saved:
    views = dict.fromkeys(view for step in steps for view in step.written)
    return {view: snapshot(replay.device, replay.work(view)) for view in views}


def _restore(replay: Replay, saved: Saved) -> None:
    for view, copy in reversed(saved.items()):
        replay.device.copy(replay.work(view), copy)


def _bytes(views: Iterable[View]) -> int:
    return sum(view.nbytes for view in set(views))


class _Writes:
    """The bytes that the steps from `start` up to `end` write."""

    def __init__(self, steps: Sequence[DeviceStep]) -> None:
        latest: dict[View, int] = {}
        events, self.starts = [], [0]
        for number, step in enumerate(steps):
            events += [(_bytes([view]), latest.get(view, -1)) for view in set(step.written)]
            latest |= dict.fromkeys(step.written, number)
            self.starts.append(len(events))
        self.sizes, self.last_written = np.array(events, np.int64).reshape(-1, 2).T

    def total(self, start: int, end: int) -> int:
        return int(self.sizes[self.starts[start] : self.starts[end]].sum())

    def distinct(self, start: int, end: int) -> int:
        """Each array counts once."""
        events = slice(self.starts[start], self.starts[end])
        return int(self.sizes[events][self.last_written[events] < start].sum())

"""The tape of one run of a driver."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np

from ..._errors import IradError
from .history import SMALL, UndoLog
from .memory import HostMemory
from .places import Array, Place, Region, float_fields
from .steps import LinearStep, Step

RECENT = 16
"""How many steps forward mode remembers."""


class HostTape:
    """In forward mode a step runs as soon as it is recorded, and nothing is kept."""

    def __init__(self, is_forward: bool) -> None:
        self.is_forward = is_forward
        self.memory, self.undo_log = HostMemory(), UndoLog()
        self.steps: deque[Step] = deque(maxlen=RECENT if is_forward else None)
        self.is_probing = False
        """Whether the sweep only asks how a decision depends on the inputs."""
        self.dead_ends: list[DeadEnd] = []
        self.observer: Callable[[int, str], None] | None = None
        """Hears of each step, and of the bytes that are kept and why."""
        self.recorded = 0
        self.held_bytes = 0
        self.sweeps: list[Callable[[], AbstractContextManager[object]]] = [self.undo_log.rewinding]
        """Each is entered around a reverse sweep, to put memory as the last step left it and to restore it after."""
        self._has_pulled = False

    def record(self, step: Step) -> None:
        self.steps.append(step)
        self.recorded += 1
        if self.is_forward:
            with np.errstate(all="ignore"):
                step.push()
        if self.observer:
            self.observer(0, "")

    def keep(self, value: Any) -> Any:
        """The value, as it will still be when the step that is recorded next needs it."""
        if not isinstance(value, np.ndarray):
            return np.array(value) if isinstance(value, list | tuple) else value
        array = np.ndarray.view(value, np.ndarray)  # of its own, since a shape can be assigned
        if self.is_forward:
            return array
        if array.nbytes <= SMALL:
            self.count(array.nbytes, "values that a slope needs")
            return array.copy()
        self.pin(self.memory.locate(value))
        return array

    def pin(self, region: Region) -> None:
        if count := self.undo_log.pin(region):
            self.count(count, "arrays that are held, not copied")

    def before_write(self, region: Region, array: Array, index: Any = ..., earlier: Array | None = None) -> None:
        """Or after it, given a copy of the `earlier` contents of the whole array."""
        if region.buffer.on_write:
            region.buffer.on_write(region)
        if restore := self.undo_log.entry(region, array, index, earlier):
            self.steps.append(restore)
            self.count(restore.contents.nbytes, "contents that are overwritten")

    def overwrite(self, places: Sequence[Place]) -> None:
        """With constants."""
        for place in places:
            self.record(LinearStep(place, ()))

    def block(self, places: Sequence[Place], error: IradError) -> None:
        """Has the derivative refused if it passes through these places, as they are now."""
        if places:
            self.record(DeadEnd(self, places, error))

    def pull(self, seeds: Sequence[tuple[Place, Any]], inputs: Sequence[Place]) -> list[Any]:
        """One reverse sweep, of any number."""
        if self._has_pulled:
            self.memory.clear()
        self._has_pulled = True
        with np.errstate(all="ignore"), ExitStack() as stack:
            for sweep in self.sweeps:
                stack.enter_context(sweep())
            for place, seed in seeds:
                place.add(seed)
            for step in reversed(self.steps):
                step.pull()
            return [place.take() for place in inputs]

    def close(self) -> None:
        """Lets go of all that it holds."""
        self.steps.clear()
        self.sweeps.clear()
        self.memory.close()
        self.undo_log = UndoLog()

    def require_open_path(self, tangents: Sequence[Any]) -> None:
        """Forward mode marks what comes from a dead end by NaN, which only a zero slope stops."""
        if self.dead_ends and any(np.isnan(part).any() for tangent in tangents for part in float_fields(tangent)):
            raise self.dead_ends[-1].error

    def count(self, count: int, reason: str) -> None:
        self.held_bytes += count
        if self.observer:
            self.observer(count, reason)


class DeadEnd(Step):
    """Values that depend on the inputs in a way that irad does not know. They do no harm unless they are used."""

    def __init__(self, tape: HostTape, places: Sequence[Place], error: IradError) -> None:
        self._tape, self._places, self.error = tape, places, error

    def push(self) -> None:
        self._tape.dead_ends.append(self)
        for place in self._places:
            if isinstance(place, Region):
                for field in float_fields(place.shadow()):
                    field[...] = np.nan
            else:
                place.set(np.nan)

    def pull(self) -> None:
        cotangents = [place.take() for place in self._places]
        is_used = any(np.any(part) for cotangent in cotangents for part in float_fields(cotangent))
        if is_used and not self._tape.is_probing:
            raise self.error

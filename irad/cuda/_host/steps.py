"""What happens on the device. Each step can run again on a replay's copies, and moves derivatives between shadows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._device import Device, add_floats, assign, snapshot, uploaded
from .._views import View
from .replay import Replay
from .stretches import Stretches


@dataclass(eq=False)
class DeviceStep:
    arrays: list[View]
    written: list[View]
    is_active: bool = field(default=False, init=False)
    """Whether it has met differentiated data."""

    def spread(self, device: Device, stretches: Stretches) -> None:
        """Finds whether it is active, and tracks what it gives a derivative."""
        self.is_active = any(stretch.number_types for view in self.written for stretch in stretches.touching(view))

    def repeat(self, replay: Replay) -> None:
        raise NotImplementedError

    def push(self, device: Device, stretches: Stretches) -> None:
        """Sets the tangents of what it has written. Unless it is replaced, that is a constant."""
        for view in self.written:
            stretches.zero(device, view)

    def pull(self, replay: Replay, rewind: Callable[[], None]) -> None:
        """`rewind` makes the replay's arrays as they were before this step. It may leave them as they were after."""
        for view in self.written:
            replay.stretches.zero(replay.device, view)


@dataclass(eq=False)
class Fill(DeviceStep):
    value: Any

    def repeat(self, replay: Replay) -> None:
        replay.device.fill(replay.work(self.written[0]), self.value)


@dataclass(eq=False)
class ForeignWrite(DeviceStep):
    """By the host, or by code that is not followed."""

    contents: Any = None
    """A NumPy array. Only a tape with a limit needs it."""

    def repeat(self, replay: Replay) -> None:
        replay.device.copy(replay.work(self.written[0]), uploaded(replay.device, self.contents))


class Copy(DeviceStep):
    def __init__(self, target: View, source: View) -> None:
        super().__init__([target, source], [target])
        self._target, self._source = target, source
        self._carries = False

    def spread(self, device: Device, stretches: Stretches) -> None:
        self._carries = stretches.is_tracked(self._source) and self._target.has_floats
        if self._carries:
            stretches.locate(device, self._source)
            stretches.track(device, self._target)
        super().spread(device, stretches)

    def repeat(self, replay: Replay) -> None:
        assign(replay.device, replay.work(self._target), replay.work(self._source))

    def push(self, device: Device, stretches: Stretches) -> None:
        if self._carries and stretches.has_shadow(self._source):
            source = stretches.shadow(device, self._source)
            assign(device, stretches.shadow(device, self._target), source)
        else:
            stretches.zero(device, self._target)

    def pull(self, replay: Replay, rewind: Callable[[], None]) -> None:
        device, stretches = replay.device, replay.stretches
        if not (self._carries and stretches.has_shadow(self._target)):
            stretches.zero(device, self._target)
            return
        cotangent = snapshot(device, stretches.shadow(device, self._target))
        stretches.zero(device, self._target)
        add_floats(device, stretches.shadow(device, self._source), cotangent)

"""One way back through a tape's steps. It works on copies, so that no array of the user's changes."""

from collections.abc import Mapping

from .._checks import Checks
from .._device import Device
from .._views import View
from .stretches import Stretch, Stretches


class Replay:
    def __init__(self, device: Device, stretches: Stretches, sealed: Mapping[Stretch, View]) -> None:
        """`sealed` has the final contents of the stretches that may have changed since."""
        self.device, self.stretches, self.checks = device, stretches, Checks()
        self._sealed = sealed
        self._twins: dict[Stretch, View] = {}

    def work(self, view: View) -> View:
        """Where the array's contents are, as far back as the replay has come."""
        stretch = self.stretches.locate(self.device, view)
        final = self._sealed.get(stretch, stretch.span)
        if stretch.is_written and stretch not in self._twins:
            self._twins[stretch] = stretch.new_twin(self.device)
            self.device.copy(self._twins[stretch], final)
        return stretch.within(self._twins.get(stretch, final), view)

"""One way back through a tape's steps. It works on copies, so that no array of the user's changes."""

from collections.abc import Mapping

from .._checks import Checks
from .._device import Device
from .._views import View
from .blocks import Block, Blocks


class Replay:
    def __init__(self, device: Device, blocks: Blocks, sealed: Mapping[Block, View]) -> None:
        """`sealed` has the final contents of the blocks that may have changed since."""
        self.device, self.blocks, self.checks = device, blocks, Checks()
        self._sealed = sealed
        self._twins: dict[Block, View] = {}

    def work(self, view: View) -> View:
        """Where the array's contents are, as far back as the replay has come."""
        block = self.blocks.locate(self.device, view)
        final = self._sealed.get(block, block.span)
        if block.is_written and block not in self._twins:
            self._twins[block] = block.new_twin(self.device)
            self.device.copy(self._twins[block], final)
        return block.within(self._twins.get(block, final), view)

"""A launch as the user wrote it, and what irad knows of its effects."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import IradError
from .._functions.rule import rule_of
from ..passes.gpu.interface import Controls, LaunchOptions
from ._call import KernelCall, problem_of
from ._device import Device, zeros
from ._numba.configuration import Configuration
from ._parameters import map_leaves
from ._views import View


class PlainLaunch:
    """`arrays` go by the number of their leaf, and take the place of those in `models`, the user's own arguments."""

    def __init__(self, configuration: Configuration, models: Sequence[Any], arrays: Mapping[int, View]) -> None:
        self.configuration, self.models, self.arrays = configuration, models, arrays
        self.problem = problem_of(configuration, models)
        rule, leaves = rule_of(configuration.kernel), self.problem.leaves
        named = [number for number in arrays if rule and leaves[number].path[0] in rule.outputs]
        self._call: KernelCall | None = None
        try:
            self._call = KernelCall(self.problem, models, arrays, {})
        except IradError:
            if not rule:
                raise
        written = self._call.written if self._call else [n for n in arrays if not arrays[n].has_floats]
        self.written = sorted({*written, *named})
        floats = [number for number in self.written if arrays[number].has_floats]
        self.uncovered = [number for number in floats if rule and number not in named]
        """The float arrays that it writes and its rule does not name."""
        self.outputs = [number for number in floats if number not in self.uncovered]

    @property
    def depends_on_order(self) -> bool:
        return bool(self._call and self._call.compiled.code.depends_on_order)

    def global_arrays(self, device: Device) -> list[View]:
        referenced = self._call.compiled.capture.library.referenced_objects.values() if self._call else ()
        return [view for view in map(device.view, referenced) if view]

    def args_with(self, device: Device, arrays: Mapping[int, View]) -> tuple[Any, ...]:
        return map_leaves(lambda n, value: device.as_array(arrays[n]) if n in arrays else value, self.models)

    def run(self, device: Device) -> None:
        device.launch(self.configuration, self.args_with(device, self.arrays))

    def repeat(self, device: Device, arrays: Mapping[int, View]) -> None:
        """On other arrays, on the device's stream, and without printing."""
        configuration, call = self.configuration, self._call
        configuration = configuration if device.handle else configuration.on_default_stream
        if not (call and call.compiled.code.prints):
            device.launch(configuration, self.args_with(device, arrays))
            return
        # Only irad's own build of the kernel can keep quiet.
        report = zeros(device, KernelCall.REPORT)
        controls = Controls(configuration.shared_bytes, 0, 0, report.address, int(LaunchOptions.QUIET), 0)
        slots = KernelCall(call.problem, call.args, arrays, {}).slots({}, controls)
        written = [*(arrays[number] for number in self.written), report]
        device.run(call.compiled, configuration, slots, list(arrays.values()), written)

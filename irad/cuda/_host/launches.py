"""The launch of a kernel as a step."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._annotations import Active, Duplicated
from ..._driver.tape.places import Place, float_fields
from ..._errors import IradError, refusal
from ...passes.gpu.interface import LaunchOptions
from ...passes.ir.ops import Location
from .._checks import Checks
from .._device import Device, add_floats, downloaded, snapshot, zeros_like
from .._operands import Operands
from .._parameters import map_leaves
from .._plain import PlainLaunch
from .._rules import sweep_of
from .._views import View
from .replay import Replay
from .steps import DeviceStep
from .stretches import Stretches

_OTHER_OUTCOME = "this kernel uses the results of atomics, and did something else when it ran again for a derivative"


class Launch(DeviceStep):
    def __init__(self, plain: PlainLaunch, numbers: Mapping[int, Place], location: Location | None = None) -> None:
        """`numbers` has the places of the scalar arguments that are differentiated, by the number of their leaf."""
        super().__init__(list(plain.arrays.values()), [plain.arrays[number] for number in plain.written])
        self.plain, self.numbers, self._location = plain, numbers, location
        self.sums: dict[int, View] = {}
        """Where the next `pull` is to put the derivatives of `numbers`."""
        self._varied: set[int] = set()
        self._outcome: list[View] = []
        self._globals: list[View] = []

    def spread(self, device: Device, stretches: Stretches) -> None:
        arrays = self.plain.arrays
        self._varied = {number for number, view in arrays.items() if stretches.is_tracked(view)}
        self.is_active = bool(self._varied or self.numbers)
        if self.is_active:
            for view in self.arrays:
                stretches.locate(device, view)
            for number in self.plain.outputs + self.plain.uncovered:
                stretches.track(device, arrays[number])

    def witness(self, device: Device) -> None:
        """After the launch, notes what a second run has to match."""
        self._outcome = [device.checksum(view) for view in self.written if self.plain.depends_on_order]
        self._globals = list(map(device.checksum, self.plain.global_arrays(device)))

    def repeat(self, replay: Replay) -> None:
        arrays = {number: replay.work(view) for number, view in self.plain.arrays.items()}
        self.plain.repeat(replay.device, arrays)
        self._require_same_run(replay, "Record it on a tape that has no tape_limit, or a large enough one.")

    def tangent_sweep(self, device: Device, stretches: Stretches, checks: Checks) -> Operands:
        """It takes the place of the plain launch."""
        tangents = {number: place.get() or 0.0 for number, place in self.numbers.items()}
        annotated = _Annotated(self, device, stretches, lambda view: view, self.plain.outputs, tangents)
        return sweep_of(self.plain.configuration, annotated.args, True, checks=checks, models=self.plain.models)

    def pull(self, replay: Replay, rewind: Callable[[], None]) -> None:
        device, stretches, plain = replay.device, replay.stretches, self.plain
        seeded = [number for number in plain.outputs if stretches.has_shadow(plain.arrays[number])]
        if not seeded:
            return
        rewind()
        annotated = _Annotated(self, device, stretches, replay.work, seeded, None)
        configuration = plain.configuration.on_default_stream
        try:
            sweep = sweep_of(configuration, annotated.args, sums=self.sums, checks=replay.checks, models=plain.models)
        except IradError as error:
            cotangents = (downloaded(device, stretches.shadow(device, plain.arrays[number])) for number in seeded)
            if any(np.any(part) for cotangent in cotangents for part in float_fields(cotangent)):
                raise self.located(error) from None
            return
        sweep.launch(LaunchOptions.QUIET)
        for shadow, dense in annotated.broadcast:
            add_floats(device, shadow, dense)
        self._require_same_run(replay, "Compute the indices in a kernel of their own, which touches no floats.")

    def located(self, error: IradError) -> IradError:
        if self._location is None:
            return error
        name = self.plain.problem.function.__name__
        return refusal(f"{error}\n\nThe driver launches {name} here:", "", self._location, type(error))

    def varies(self, number: int) -> bool:
        return number in self._varied or number in self.numbers

    def _require_same_run(self, replay: Replay, advice: str) -> None:
        device, problem = replay.device, self.plain.problem
        for earlier, view in zip(self._outcome, self.written, strict=False):
            error = self.located(problem.refusal(_OTHER_OUTCOME, advice))
            replay.checks.require_equal(earlier, device.checksum(replay.work(view)), error)
        for earlier, view in zip(self._globals, self.plain.global_arrays(device), strict=True):
            changed = "this kernel reads a device array as a global, which has changed since the launch"
            error = self.located(problem.refusal(changed, "Pass the array as an argument."))
            replay.checks.require_equal(earlier, device.checksum(view), error)


class _Annotated:
    """The arguments of a launch's derivative. Forward mode has `tangents`, for the numbers."""

    def __init__(
        self,
        step: Launch,
        device: Device,
        stretches: Stretches,
        work: Callable[[View], View],
        outputs: list[int],
        tangents: Mapping[int, Any] | None,
    ) -> None:
        plain, leaves = step.plain, step.plain.problem.leaves
        reached = {stretch for number in outputs for stretch in stretches.touching(plain.arrays[number])}
        shared = {n for n, view in plain.arrays.items() if not reached.isdisjoint(stretches.touching(view))}
        numbers = [n for n in range(len(leaves)) if (step.varies(n) or n in shared) and n not in plain.uncovered]
        positions = {leaves[number].path[0] for number in numbers}
        values = {number: work(view) for number, view in plain.arrays.items()}
        shadows = {
            n: stretches.shadow(device, view) for n, view in plain.arrays.items() if leaves[n].path[0] in positions
        }
        self.broadcast: list[tuple[View, View]] = []
        """Shadows whose entries share memory, each with the dense one that the kernel gets."""
        for number, shadow in shadows.items():
            if shadow.overlaps_itself and number not in plain.written:
                values[number] = snapshot(device, values[number])
                shadows[number] = zeros_like(device, values[number]) if tangents is None else snapshot(device, shadow)
                self.broadcast.append((shadow, shadows[number]))

        def shadow_of(number: int, _: Any) -> Any:
            return device.as_array(shadows[number]) if number in shadows else (tangents or {}).get(number, 0.0)

        self.args = list(plain.args_with(device, values))
        for position, shadow in enumerate(map_leaves(shadow_of, plain.models)):
            if position in positions:
                value = self.args[position]
                is_active = tangents is None and np.isscalar(value)
                self.args[position] = Active(value) if is_active else Duplicated(value, shadow)

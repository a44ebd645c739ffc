"""What a tape records. Each step can run again, and run its adjoint, on copies of its arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._annotations import Duplicated
from ..passes.gpu.interface import Controls, LaunchOptions
from ._call import KernelCall
from ._device import Device, snapshot, zeros
from ._numba.configuration import Configuration
from ._parameters import map_leaves
from ._sweep import KernelSweep
from ._views import Mirror, View


@dataclass(frozen=True)
class ArrayCopies:
    device: Device
    work: Mirror
    shadows: Mirror
    is_varied: Callable[[Sequence[View]], bool]
    """Whether any of these arrays may depend on an input."""


@dataclass
class Step:
    arrays: list[View]
    written: list[View]

    def repeat(self, copies: ArrayCopies) -> None:
        raise NotImplementedError

    def reverse(self, copies: ArrayCopies) -> None:
        """Finds the arrays as they were before the step, and may leave them as they were after it."""
        raise NotImplementedError


@dataclass
class Fill(Step):
    value: Any

    def repeat(self, copies: ArrayCopies) -> None:
        copies.device.fill(copies.work[self.written[0]], self.value)

    def reverse(self, copies: ArrayCopies) -> None:
        copies.device.fill(copies.shadows[self.written[0]], 0)


class Copy(Step):
    """Its arrays are the target and the source."""

    def repeat(self, copies: ArrayCopies) -> None:
        assign(copies.device, *(copies.work[view] for view in self.arrays))

    def reverse(self, copies: ArrayCopies) -> None:
        device, (target, source) = copies.device, (copies.shadows[view] for view in self.arrays)
        cotangent = snapshot(device, target)
        device.fill(target, 0)
        device.add(source, cotangent)


def assign(device: Device, target: View, source: View) -> None:
    device.copy(target, snapshot(device, source) if target.overlaps(source) else source)


@dataclass
class Launch(Step):
    call: KernelCall
    configuration: Configuration
    outcome: list[int] = field(default_factory=list)
    """Fingerprints of what it wrote, if that depends on the order of threads."""

    def run(self, device: Device) -> None:
        device.launch(self.configuration, self.call.args)
        self.outcome = self._outcome(device, self.written)

    def repeat(self, copies: ArrayCopies) -> None:
        device, call, configuration = copies.device, self.call, self.configuration.on_default_stream
        if call.compiled.code.prints:  # only irad's own build of the kernel can keep quiet
            arrays = {number: copies.work[view] for number, view in call.arrays.items()}
            report = zeros(device, KernelCall.REPORT)
            controls = Controls(configuration.shared_bytes, 0, 0, report.address, int(LaunchOptions.QUIET))
            slots = KernelCall(call.problem, call.args, arrays, {}).slots({}, controls)
            device.run(
                call.compiled, configuration, slots, list(arrays.values()), [*(arrays[n] for n in call.written), report]
            )
        else:
            device.launch(configuration, self._arguments(device, copies.work))
        self._require_same_outcome(copies, "Record it on a tape that has no tape_limit, or a large enough one.")

    def reverse(self, copies: ArrayCopies) -> None:
        annotated = list(self._arguments(copies.device, copies.work))
        for position, shadow in enumerate(self._arguments(copies.device, copies.shadows)):
            leaves = self.call.problem.leaves
            if copies.is_varied([view for n, view in self.call.arrays.items() if leaves[n].path[0] == position]):
                annotated[position] = Duplicated(annotated[position], shadow)
        KernelSweep(self.configuration.on_default_stream, annotated).run(LaunchOptions.QUIET)
        self._require_same_outcome(copies, "Compute the indices in a kernel of their own, which touches no floats.")

    def _arguments(self, device: Device, mirror: Mirror) -> tuple[Any, ...]:
        arrays = self.call.arrays
        return map_leaves(lambda n, value: device.as_array(mirror[arrays[n]]) if n in arrays else value, self.call.args)

    def _outcome(self, device: Device, written: Sequence[View]) -> list[int]:
        return [device.fingerprint(view) for view in written if self.call.compiled.code.depends_on_order]

    def _require_same_outcome(self, copies: ArrayCopies, advice: str) -> None:
        if self._outcome(copies.device, [copies.work[view] for view in self.written]) != self.outcome:
            raise self.call.problem.refusal(
                "this kernel uses the results of atomics, and did something else when it ran again for a derivative",
                advice,
            )

"""What many launches have to report, kept on the device so that the host waits only once."""

import numpy as np

from .._errors import IradError
from ..passes.gpu.interface import DeviceReport
from ._call import KernelCall
from ._compile import CompiledKernel
from ._device import Device, downloaded, zeros
from ._views import View


class Checks:
    def __init__(self) -> None:
        self._reports: dict[CompiledKernel, tuple[KernelCall, View]] = {}
        self._checksums: list[tuple[View, View, IradError]] = []

    def report_of(self, device: Device, call: KernelCall) -> View:
        """All launches of the same code share one."""
        if call.compiled not in self._reports:
            self._reports[call.compiled] = call, zeros(device, KernelCall.REPORT)
        return self._reports[call.compiled][1]

    def require_equal(self, first: View, second: View, error: IradError) -> None:
        self._checksums.append((first, second, error))

    def finish(self, device: Device) -> None:
        for call, report in self._reports.values():
            call.raise_reported(read_report(device, report))
        for first, second, error in self._checksums:
            if downloaded(device, first) != downloaded(device, second):
                raise error


def read_report(device: Device, report: View) -> DeviceReport:
    return DeviceReport(*downloaded(device, report.as_array(np.int64)).tolist())

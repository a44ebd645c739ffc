"""Runs a kernel with its compiled derivative, and finds room for the tape."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from ..passes.gpu.interface import TAPE_WORD, Controls, LaunchOptions, TapeKind
from ._call import KernelCall
from ._checks import read_report
from ._device import widened, zeros
from ._operands import Operands
from ._views import Mirror, View

_REMEMBERED_LAUNCHES = 64


class KernelSweep(Operands):
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.tape_bytes = 0
        self._check_overlaps()
        self._add_hidden_shadows()
        self._check_shared_memory()

    def _prepare(self) -> None:
        self.call = KernelCall(self.problem, self.values, self.arrays, self.shadows)
        while fallback := self.call.fallback(self.configuration):
            self.call = KernelCall(fallback, self.values, self.arrays, self.shadows)
        self.code = self.call.compiled.code
        self.written, self.depends_on_order = self.call.written, self.code.depends_on_order

    def _run(self, options: LaunchOptions) -> None:
        halves = {number: self.shadows[number] for number in self.call.among(self.code.widened)}
        singles = widened(self.device, halves)
        self.shadows |= singles
        try:
            self._launch_all(options)
        finally:
            self.shadows |= halves
        for number, single in singles.items():
            if number in self.updated or number not in self.given:
                self.device.copy(halves[number], single)

    def _launch_all(self, options: LaunchOptions) -> None:
        for number in range(len(self.code.gathers)):
            self._launch(0, LaunchOptions.NONE, wants_report=False, gather=number + 1)
        if self.code.settled:
            self._settle_extrema(options)
        self._launch_until_the_tape_fits(LaunchOptions.QUIET if self.code.settled else options)

    def _add_hidden_shadows(self) -> None:
        """For constant arrays that derivatives pass through."""
        shadowed, memory = self.call.among(self.code.shadowed), self.call.problem.memory
        for number in shadowed:
            if self.arrays[number].overlaps_itself:
                problem = f"a derivative passes through `{self.leaves[number].name}`, whose entries share memory"
                raise self.problem.refusal(problem, "Pass a copy of it.")
        hidden = [number for number in shadowed if number not in self.shadows]
        for group in {memory(number) for number in hidden}:
            members = {number: self.arrays[number] for number in hidden if memory(number) == group}
            mirror = Mirror(members.values(), partial(zeros, self.device))
            self.shadows |= {number: mirror[view] for number, view in members.items()}

    def _check_overlaps(self) -> None:
        memory, written = self.call.problem.memory, self.call.written
        for first, second in combinations(self.arrays, 2):
            names = f"`{self.leaves[first].name}` and `{self.leaves[second].name}`"
            is_one, clash = memory(first) == memory(second), first in written or second in written
            if not is_one and clash and self.arrays[first].overlaps(self.arrays[second]):
                advice = "Pass a copy, or make both Duplicated with shadows that overlap in the same way."
                raise self.problem.refusal(f"{names} share memory, and one of them is written", advice)
            may_clash = {first, second} <= self.given.keys() and (first in self.updated or second in self.updated)
            if not is_one and may_clash and self.given[first].overlaps(self.given[second]):
                raise self.problem.refusal(f"the shadows of {names} overlap", "Give each a shadow of its own.")
        for captured in self.call.compiled.capture.library.referenced_objects.values():
            view = self.device.view(captured)
            if view and any(view.overlaps(self.arrays[n]) for n in self.arrays if n in written or n in self.shadows):
                problem = "this kernel reads one of its arguments as a global device array too"
                raise self.problem.refusal(problem, "Reach the array through the argument alone.")

    def _check_shared_memory(self) -> None:
        layout, requested = self.code.shared, self.configuration.shared_bytes
        needed = layout.static_bytes + layout.dynamic_bytes(requested)
        if needed > self.device.shared_limit():
            raise self.problem.refusal(
                f"this kernel uses {layout.static_bytes + requested:,} bytes of shared memory and its derivative "
                f"{needed:,}, but a block can have only {self.device.shared_limit():,}",
                "Use smaller tiles or blocks.",
            )

    def _settle_extrema(self, options: LaunchOptions) -> None:
        """A first run leaves the final maxima and minima in place, where a second one does not change them."""
        settled = self.call.among(self.code.settled)
        backup = self._back_up([self.arrays[number] for number in self.call.written if number not in settled])
        self._launch(1, options | LaunchOptions.FORWARD_ONLY, wants_report=False)
        self._restore(backup)

    def _launch_until_the_tape_fits(self, options: LaunchOptions) -> None:
        """Waits for the kernel's report, unless an earlier launch has shown what that would be."""
        has_tape = self.code.tape is not TapeKind.NONE
        may_report = bool(self.code.checked or self.code.refusals)
        if not has_tape and (self.checks or not may_report):
            self._launch(0, options, wants_report=may_report, may_defer=True)
            return
        enough: dict[object, int] = self.call.compiled.loaded.setdefault("tape rows", {})
        key = None if self.code.tape is TapeKind.DATA_DEPENDENT else tuple(self._sizes())
        if key is not None and key in enough:
            self._launch(enough[key], options, wants_report=self.code.indexes_by_data, may_defer=True)
            return
        changed = [*(self.arrays[number] for number in self.call.written), *self.shadows.values()]
        backup = self._back_up(changed if has_tape else [])
        rows = enough.get(key, 1 if has_tape else 0)
        try:
            while needed := self._launch(rows, options, wants_report=True):
                self._restore(backup)
                rows, options = needed, options | LaunchOptions.QUIET
        except MemoryError:
            raise self.problem.refusal(
                f"the tape needs {rows * TAPE_WORD:,} bytes for each of {self.configuration.threads:,} threads, "
                "which is more than the device has free",
                "Launch fewer threads at a time, or spread the loop over several launches under irad.driver.",
            ) from None
        if len(enough) >= _REMEMBERED_LAUNCHES:
            enough.clear()
        enough[key] = rows

    def _sizes(self) -> Iterator[object]:
        """All that a predictable tape, or an index that comes from no data, can depend on."""
        yield from (self.configuration.grid, self.configuration.shared_bytes)
        for number, leaf in enumerate(self.leaves):
            view = self.arrays.get(number)
            yield (view.shape, view.strides) if view else repr(leaf.of(self.values))

    def _launch(
        self, rows: int, options: LaunchOptions, wants_report: bool, may_defer: bool = False, gather: int = 0
    ) -> int:
        """Returns the rows of tape that it lacked, if asked. That waits for the kernel, unless `checks` asks later."""
        device, configuration = self.device, self.configuration
        may_raise = bool(configuration.kernel.targetoptions.get("debug"))
        checks = self.checks if wants_report and may_defer and not may_raise else None
        wants_report = may_raise or (wants_report and not checks)
        nothing = View.of_bytes(0, 0, None)
        self.tape_bytes = rows * TAPE_WORD * configuration.threads
        tape = device.allocate(self.tape_bytes) if rows else nothing
        if checks:
            report = checks.report_of(device, self.call)
        else:
            report = zeros(device, KernelCall.REPORT) if rows or wants_report else nothing
        controls = Controls(configuration.shared_bytes, tape.address, rows, report.address, int(options), gather)
        read = [*self.arrays.values(), *self.shadows.values()]
        written = [*(self.arrays[number] for number in self.call.written), tape.as_array(np.uint64), report]
        only_read = self.given.keys() - self.updated
        written += [shadow for number, shadow in self.shadows.items() if number not in only_read]
        if gather:
            grids = self.code.gather_grids(configuration.grid, configuration.block)
            configuration = replace(configuration, grid=grids[gather - 1])
        slots = self.call.slots(self.shadows | self.tangents, controls)
        device.run(self.call.compiled, configuration, slots, read, written)
        if not wants_report:
            return 0
        reported = read_report(device, report)
        self.call.raise_reported(reported)
        return reported.rows

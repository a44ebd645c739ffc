"""Runs steps on the device and records them, as part of a host tape.

Steps that follow one another with no array passing to or from the host go on that tape as one. So their reverse sweep
is queued in one go, and the derivatives of all their scalar arguments come back in one copy.
"""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from ..._driver.tape.places import float_fields, summed_to
from ..._driver.tape.steps import Step
from ..._driver.tape.tape import HostTape
from ..._errors import IradError
from .._checks import Checks
from .._device import Device, add_floats, assign, current_device, downloaded, snapshot, uploaded, zeros
from .._numba.arrays import lies_on_device
from .._numba.streams import StreamOrder, borrowed, follow, lead
from .._rules import uncovered_error
from .._views import View
from .history import History, HistoryCursor
from .launches import Launch
from .replay import Replay
from .steps import DeviceStep, ForeignWrite
from .stretches import Stretch, Stretches

_WIDEST_NUMBER = 16


class DeviceTape:
    def __init__(self, host: HostTape, limit: float | None, keeps_all: bool = False) -> None:
        """`keeps_all` is for a tape that learns only later what is differentiated."""
        self._host = weakref.proxy(host)  # a cycle would hold device memory until the next collection
        self._keeps_all = keeps_all
        self.stretches, self.history = Stretches(), History(math.inf if limit is None else limit)
        self._order, self._checks = StreamOrder(), Checks()
        self._pending: list[DeviceStep] = []
        self._sealed: dict[Stretch, View] = {}
        self._cursor: HistoryCursor | None = None
        host.sweeps.append(self._sweeping)

    @contextmanager
    def on(self, stream: int = 0) -> Iterator[Device]:
        """All that the tape does keeps its order, whichever streams it is on."""
        device = current_device(borrowed(stream))
        with self._order.turn(stream):
            yield device

    def run(self, step: DeviceStep, stream: int, perform: Callable[[], object]) -> None:
        """`perform` does what the step stands for, on that stream."""
        owners = [view.owner for view in step.arrays]
        with self.on(stream) as device:
            follow(stream, owners)
            step.spread(device, self.stretches)
            if self._host.is_forward:
                self._push(device, step, perform)
            elif self._is_needed(step):
                self._keep(device, step, perform)
            else:
                perform()
            self._mark(step)
            lead(stream, owners)
        if (step.is_active or self._keeps_all) and not self._host.is_forward:
            self._pending.append(step)
        if step.is_active:
            self._host.count(0, "")

    def launch(self, step: Launch) -> None:
        plain = step.plain
        device = current_device(plain.configuration.stream)
        self.run(step, device.handle, partial(plain.run, device))
        for number in plain.uncovered if step.is_active or self._keeps_all else ():
            self.block([plain.arrays[number]], step.located(uncovered_error(plain, number)))

    def overwritten(self, view: View, earlier: View) -> None:
        """By code that has already run. `earlier` is a copy of what the array held."""
        step = ForeignWrite([view], [view])
        with self.on() as device:
            if not self._host.is_forward and self._is_needed(step):
                self._add(device, step, self.history.save(step, lambda _: earlier))
            self._mark(step)

    def place(self, view: View, is_for_host: bool = False) -> "DevicePlace":
        """For a step of the host tape, which comes after all that the device has done so far."""
        if self._pending:
            self._host.record(_Batch(self, self._pending))
            self._pending = []
        return DevicePlace(self, view, is_for_host)

    def track(self, view: View, is_for_host: bool = False) -> "DevicePlace":
        with self.on() as device:
            self.stretches.track(device, view)
        return self.place(view, is_for_host)

    def block(self, views: Sequence[View], error: IradError) -> None:
        self._host.block(list(map(self.track, views)), error)

    def finish(self, is_kept: bool) -> None:
        self._join_streams()
        with self.on() as device:
            self._checks.finish(device)
            for stretch in self.stretches if is_kept else ():
                if stretch.is_pinned:
                    self._sealed[stretch] = stretch.new_twin(device)
                    device.copy(self._sealed[stretch], stretch.span)
            if is_kept:  # the user's next writes may be on any stream
                device.synchronize()

    def pull(self, steps: Sequence[DeviceStep]) -> None:
        assert self._cursor is not None
        replay = self._cursor.replay
        launches = [step for step in steps if isinstance(step, Launch) and step.numbers]
        uses = [(launch, number) for launch in launches for number in launch.numbers]
        sums = zeros(replay.device, View.of_bytes(0, _WIDEST_NUMBER * len(uses), None)) if uses else None
        for slot, (launch, number) in enumerate(uses):
            launch.sums[number] = _slot_in(sums, slot, launch, number)
        for step in reversed(steps):
            try:
                if step.is_active:
                    step.pull(replay, partial(self._cursor.seek, step))
            except IradError:
                if not self._host.is_probing:
                    raise
        on_host = sums and replay.device.download(sums)
        for slot, (launch, number) in enumerate(uses):
            if derivative := _slot_in(on_host, slot, launch, number).as_numpy()[()]:
                launch.numbers[number].add(derivative)

    def _is_needed(self, step: DeviceStep) -> bool:
        """Whether it runs again for a derivative, or changes what another such step has seen."""
        is_adjoint = step.is_active and isinstance(step, Launch)
        stretches = (stretch for view in step.written for stretch in self.stretches.touching(view))
        return self._keeps_all or is_adjoint or any(stretch.is_pinned for stretch in stretches)

    def _keep(self, device: Device, step: DeviceStep, perform: Callable[[], object]) -> None:
        saved = self.history.save(step, partial(snapshot, device))
        try:
            perform()
        except Exception as error:
            if isinstance(step, Launch) and step.plain.configuration.kernel.targetoptions.get("debug"):
                self._add(device, step, saved)
                self._mark(step)
                self._abandon(step, error)
            raise
        self._add(device, step, saved)

    def _add(self, device: Device, step: DeviceStep, saved: dict[View, View]) -> None:
        if isinstance(step, Launch):
            step.witness(device)
        if isinstance(step, ForeignWrite) and self.history.is_limited:
            step.contents = downloaded(device, step.written[0])
            self._host.count(step.contents.nbytes, "contents that the device may need again")
        for view in step.arrays:
            self.stretches.locate(device, view).is_pinned = True
        self.history.add(step, saved)
        if not self.history.is_limited:
            self._host.count(sum(view.nbytes for view in saved), "device arrays that are overwritten")

    def _push(self, device: Device, step: DeviceStep, perform: Callable[[], object]) -> None:
        if not (step.is_active and isinstance(step, Launch) and step.plain.outputs):
            perform()
            if step.is_active:
                step.push(device, self.stretches)
            return
        try:
            sweep = step.tangent_sweep(device, self.stretches, self._checks)
        except IradError as error:
            perform()
            self._block_outputs(step, error)
            return
        try:
            sweep.launch()
        except Exception as error:
            self._abandon(step, error)
            raise

    def _abandon(self, step: Launch, error: Exception) -> None:
        problem = "this kernel has raised an exception, and the result depends on what it had written by then"
        raised = step.plain.problem.refusal(problem, "Have it write a status instead.")
        self._block_outputs(step, error if isinstance(error, IradError) else raised)

    def _block_outputs(self, step: Launch, error: IradError) -> None:
        self.block([step.plain.arrays[number] for number in step.plain.outputs], step.located(error))

    def _mark(self, step: DeviceStep) -> None:
        for view in step.arrays:
            for stretch in self.stretches.touching(view):
                stretch.is_used = True
                stretch.is_written |= view in step.written

    def _join_streams(self) -> None:
        """Memory goes back to the pool of the stream that took it, and by then no other may be using it."""
        if self._order.has_left_default:
            current_device().synchronize()

    @contextmanager
    def _sweeping(self) -> Iterator[None]:
        self._join_streams()
        with self.on() as device:
            self._cursor = self.history.cursor(replay := Replay(device, self.stretches, self._sealed))
            try:
                yield
                replay.checks.finish(device)
            finally:
                self._cursor.close()
                self._cursor = None
                self._join_streams()


def _slot_in(memory: Any, slot: int, step: Launch, number: int) -> View:
    dtype = step.plain.problem.leaves[number].scalar_dtype
    return View(memory.address + slot * _WIDEST_NUMBER, (), (), dtype, memory.owner)


class _Batch(Step):
    def __init__(self, tape: DeviceTape, steps: Sequence[DeviceStep]) -> None:
        self._tape, self._steps = tape, steps

    def pull(self) -> None:
        self._tape.pull(self._steps)


class DevicePlace:
    """It takes derivatives from either side, and gives them as device arrays unless it `is_for_host`."""

    def __init__(self, tape: DeviceTape, view: View, is_for_host: bool) -> None:
        self._tape, self._view, self._is_for_host = tape, view, is_for_host
        self.shape, self.is_complex = view.shape, view.dtype.kind == "c"

    def get(self) -> Any:
        stretches = self._tape.stretches
        if not stretches.has_shadow(self._view):
            return None
        with self._tape.on() as device:
            shadow = stretches.shadow(device, self._view)
            if self._is_for_host:
                return downloaded(device, shadow)
            return device.export(snapshot(device, shadow), like=self._view.owner)

    def take(self) -> Any:
        derivative = self.get()
        self.set(None)
        return derivative

    def add(self, derivative: Any) -> None:
        with self._tape.on() as device:
            amount = self._on_device(device, summed_to(self.shape, derivative))
            add_floats(device, self._tape.stretches.shadow(device, self._view), amount)

    def set(self, derivative: Any) -> None:
        with self._tape.on() as device:
            if derivative is None:
                self._tape.stretches.zero(device, self._view)
            else:
                assign(device, self._tape.stretches.shadow(device, self._view), self._on_device(device, derivative))

    def _on_device(self, device: Device, derivative: Any) -> View:
        if lies_on_device(derivative) and (view := device.view(derivative)):
            follow(device.handle, [derivative])
            return view.broadcast_to(self.shape)
        numbers = np.zeros(np.shape(derivative), self._view.dtype)
        amounts = float_fields(derivative) if np.asarray(derivative).dtype.names else repeat(derivative)
        for field, amount in zip(float_fields(numbers), amounts, strict=False):
            field[...] = amount if field.dtype.kind == "c" else np.real(amount)
        return uploaded(device, numbers).broadcast_to(self.shape)

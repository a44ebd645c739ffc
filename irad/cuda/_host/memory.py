"""What a driver's run knows of device memory."""

from collections.abc import Callable, Sequence
from typing import Any

from ..._driver.frames import refused
from ..._driver.run import Run
from ..._driver.tape.places import Place
from ..._tree.foreign_arrays import detached
from .._device import assign, current_device, downloaded, snapshot
from .._numba.streams import follow, lead
from .._views import View
from .stretches import Stretch
from .tape import DeviceTape

_SHARED = "a differentiated device array shares its memory with another, and one of them is written"


class RunMemory:
    """The driver's `DeviceMemory`."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.tape = DeviceTape(run.tape, run.options.tape_limit)
        self.frozen: dict[Any, list[Any]] = {}
        """For each kernel, the numbers and arrays that it reads as variables."""
        self._inputs: list[tuple[View, View]] = []
        """The copy that the driver has, and the original."""

    def view(self, array: Any) -> View | None:
        """None for an object that is not yet, or not at present, on the device."""
        try:
            return self._run.quietly(lambda: current_device().view(array))  # type: ignore[no-any-return]
        except (AttributeError, TypeError):
            return None

    def known(self, view: View | None) -> list[Stretch]:
        return self.tape.stretches.touching(view) if view else []

    def use(self, view: View) -> None:
        for stretch in self.known(view):
            stretch.is_used = True

    def place(self, array: Any) -> Place | None:
        view = self.view(array)
        return self.tape.place(view) if view and any(stretch.number_types for stretch in self.known(view)) else None

    def track(self, array: Any) -> Place:
        if (view := self.view(array)) is None:
            problem = f"irad cannot tell where the memory of this {type(array).__name__} is"
            raise self._run.fail(refused(problem, "Give it a __cuda_array_interface__, or pass a numba-cuda array."))
        return self._run.quietly(self.tape.track, view)  # type: ignore[no-any-return]

    def admit(self, array: Any) -> Any:
        copy = detached(array)
        own, original = self.view(copy), self.view(array)
        assert own and original
        with self.tape.on() as device:
            follow(device.handle, [copy])
            self.tape.stretches.locate(device, original)
        self._inputs.append((own, original))
        return copy

    def watch(self, arrays: Sequence[Any], is_exposed: bool) -> Callable[[], list[Any]]:
        """The code may work on any stream, so this waits for all, before and after."""
        views = [(array, view) for array in arrays if (view := self.view(array)) and view.size]
        watched = [(array, view) for array, view in views if is_exposed or self.known(view)]
        if not watched:
            return list
        device = current_device()
        device.synchronize()
        earlier = [snapshot(device, view) for _, view in watched]
        checksums = [device.checksum(view) for _, view in watched]
        device.synchronize()

        def changes() -> list[Any]:
            device.synchronize()
            changed = []
            for (array, view), copy, checksum in zip(watched, earlier, checksums, strict=True):
                self.use(view)
                if downloaded(device, checksum) != downloaded(device, device.checksum(view)):
                    self.tape.overwritten(view, copy)
                    changed.append(array)
            return changed

        return changes

    def is_view_of(self, array: Any, others: Sequence[Any]) -> bool:
        view = self.view(array)
        return view is not None and any(other and view.span.overlaps(other.span) for other in map(self.view, others))

    def write_back(self) -> None:
        for own, original in self._inputs:
            is_written = any(stretch.is_written for stretch in self.known(own))
            shared = self.known(original)
            is_alone = not any(stretch.is_used for stretch in shared)
            if is_written and is_alone:
                is_alone = sum(original.overlaps(other) for _, other in self._inputs) == 1
            if any(stretch.is_written for stretch in shared) or (is_written and not is_alone):
                self._run.fail(refused(_SHARED, "Pass a copy as that argument."))
            elif is_written:
                with self.tape.on() as device:
                    assign(device, original, own)
                    lead(device.handle, [original.owner])

    def finish(self, is_kept: bool) -> None:
        self.tape.finish(is_kept)

    def clear(self) -> None:
        self.tape.stretches.clear()


def memory_of(run: Run) -> RunMemory:
    memory = run.memory.on_device()
    assert isinstance(memory, RunMemory)
    return memory

"""The emulator as a device. NumPy's arrays serve as device arrays there, beside numba-cuda's."""

import copy
import hashlib
import math
import random
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._errors import IradError
from ...passes.gpu.interface import Controls, DeviceReport
from .._call import KernelCall, problem_of
from .._compile import CompiledKernel
from .._numba.arrays import device_array, view_of
from .._numba.configuration import Configuration
from .._numba.streams import handle_of
from .._views import Mirror, View
from . import allocations
from .driver import EmulatedDriver
from .errors import EmulationError
from .fibers import Fibers
from .memory import MOST_THREADS, MemoryChecker, checker
from .program import SHARED_LIMIT, HostProgram, words_of
from .scheduler import Scheduler
from .streams import DEFAULT, Streams, new_blocking_handle

_MOST_IN_BLOCK = 1024
_one_at_a_time = threading.Lock()  # a program keeps its shared memory in globals


class Emulator:
    handle = DEFAULT

    def __init__(self, check_races: bool, seed: int) -> None:
        self.check_races = check_races
        self.order = random.Random(seed)
        self.streams = Streams(check_races)
        self.driver = EmulatedDriver(self.streams)

    def on(self, stream: Any) -> "Emulator":
        twin = copy.copy(self)
        twin.handle = handle_of(stream)
        return twin

    def open_stream(self, handle: int | None) -> int:
        handle = new_blocking_handle() if handle is None else handle
        self.streams.open(handle)
        return handle

    def unsupported(self, name: str) -> Exception:
        return IradError(f"the emulator has no stand-in for numba-cuda's {name}\n\nRun this part on a GPU.")

    def adopt(self, array: Any) -> None:
        allocations.adopt(array)

    def view(self, array: Any) -> View:
        if (view := view_of(array)) is not None:
            allocations.require_reachable(view.span)
            return view
        if not isinstance(array, np.ndarray):
            raise TypeError(f"the emulator works on numba-cuda's arrays and NumPy's, not on a {type(array).__name__}")
        return View.of_host(array)

    def as_array(self, view: View) -> Any:
        return view.as_numpy()

    def export(self, view: View, like: Any = None) -> Any:
        if like is None or isinstance(like, np.ndarray):
            return view.as_numpy()
        return device_array(Mirror([view], self.upload)[view], 0)

    def allocate(self, size: int) -> View:
        return allocations.allocate(size)

    def upload(self, span: View) -> View:
        self.copy(fresh := self.allocate(span.size), span)
        return fresh

    def download(self, span: View) -> View:
        self._note("a copy to the host", [span], [])
        self.streams.synchronize(self.handle)
        return View.of_host(span.as_numpy().copy())

    def copy(self, target: View, source: View) -> None:
        self._note("a copy", [source], [target])
        target.as_numpy()[...] = source.as_numpy()

    def add(self, target: View, source: View) -> None:
        self._note("a sum", [source], [target])
        if not target.overlaps_itself:
            target.as_numpy()[...] += source.as_numpy()
            return
        memory = target.span.as_array(target.dtype)
        offsets = target.address - memory.address + np.tensordot(target.strides, np.indices(target.shape), 1)
        np.add.at(memory.as_numpy(), offsets // target.dtype.itemsize, source.as_numpy())

    def fill(self, target: View, value: Any) -> None:
        self._note("a fill", [], [target])
        target.as_numpy()[...] = value

    def checksum(self, view: View) -> View:
        self._note("a checksum", [view], [])
        digest = hashlib.blake2b(view.as_numpy().tobytes(), digest_size=8).digest()
        return View.of_host(np.frombuffer(digest, np.uint64))

    def synchronize(self) -> None:
        self.streams.synchronize_all()

    def _note(self, work: str, read: Sequence[View], written: Sequence[View]) -> None:
        """NumPy's arrays belong to no stream."""
        tracked = ([view for view in views if not isinstance(view.owner, np.ndarray)] for views in (read, written))
        self.streams.run(self.handle, work, *tracked)

    def shared_limit(self) -> int:
        return SHARED_LIMIT

    def launch(self, configuration: Configuration, args: Sequence[Any]) -> None:
        problem = problem_of(configuration, args)
        arrays = {number: self.view(leaf.of(args)) for number, leaf in enumerate(problem.leaves) if leaf.is_array}
        call, report = KernelCall(problem, args, arrays, {}), np.zeros(len(DeviceReport._fields), np.int64)
        slots = call.slots({}, Controls(configuration.shared_bytes, 0, 0, report.ctypes.data, 0, 0))
        written = [*(arrays[number] for number in call.written), View.of_host(report)]
        self.on(configuration.stream).run(call.compiled, configuration, slots, list(arrays.values()), written)
        call.raise_reported(DeviceReport(*report.tolist()))

    def run(
        self,
        code: CompiledKernel,
        shape: Configuration,
        slots: Sequence[np.generic],
        read: Sequence[View],
        written: Sequence[View],
    ) -> None:
        threads, layout = math.prod(shape.block), code.code.shared
        dynamic = layout.dynamic_bytes(shape.shared_bytes)
        if not 0 < threads <= _MOST_IN_BLOCK or not 0 < shape.threads <= MOST_THREADS:
            raise EmulationError(f"cannot launch a grid of {shape.grid} blocks of {shape.block} threads")
        if layout.static_bytes + dynamic > SHARED_LIMIT:
            raise EmulationError(f"a block cannot have {layout.static_bytes + dynamic:,} bytes of shared memory")
        read = [*read, *map(self.view, code.capture.library.referenced_objects.values())]
        self._note(f"the kernel {code.problem.function.__name__}", read, written)
        if "emulator" not in code.loaded:
            code.loaded["emulator"] = HostProgram(code.code, [callee.code for callee in code.callees])
        program: HostProgram = code.loaded["emulator"]
        shared, constants = program.memory(dynamic)
        # The check knows nothing of the order that fences and flags establish.
        check_races = self.check_races and not any(each.code.has_fences for each in (code, *code.callees))
        memory, words = MemoryChecker([*read, *written, *constants], shared, threads, check_races), words_of(slots)
        with _one_at_a_time:
            program.set("checker", checker().address)
            program.set("memory", memory.state.ctypes.data)
            program.set("slots", words.ctypes.data)
            Scheduler(Fibers(program, shape.grid, shape.block), memory, shape.block, self.order).run()

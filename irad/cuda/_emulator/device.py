"""The emulator as a device, whose arrays are NumPy's."""

import hashlib
import math
import random
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...passes.gpu.interface import Controls, Report
from .._call import KernelCall, problem_of
from .._compile import CompiledKernel
from .._numba.configuration import Configuration
from .._views import View
from .errors import EmulationError
from .fibers import Fibers
from .memory import MOST_THREADS, MemoryChecker, checker
from .program import SHARED_LIMIT, HostProgram, words_of
from .scheduler import Scheduler

_MOST_IN_BLOCK = 1024
_one_at_a_time = threading.Lock()  # a program keeps its shared memory in globals


class Emulator:
    def __init__(self, check_races: bool, seed: int) -> None:
        self.check_races, self.order = check_races, random.Random(seed)

    def view(self, array: Any) -> View:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"the emulator works on NumPy arrays, not on a {type(array).__name__}")
        return View.of_host(array)

    def export(self, view: View) -> Any:
        return view.as_numpy()

    def allocate(self, size: int) -> View:
        return View.of_host(np.full(size, 0xFF, np.uint8))

    def upload(self, span: View) -> View:
        return View.of_host(span.as_numpy().copy())

    download = upload

    def copy(self, target: View, source: View) -> None:
        target.as_numpy()[...] = source.as_numpy()

    def add(self, target: View, source: View) -> None:
        target.as_numpy()[...] += source.as_numpy()

    def fill(self, target: View, value: Any) -> None:
        target.as_numpy()[...] = value

    def fingerprint(self, view: View) -> int:
        return int.from_bytes(hashlib.blake2b(view.as_numpy().tobytes(), digest_size=8).digest())

    def synchronize(self) -> None:
        """Everything has happened by the time that its call returns."""

    def shared_limit(self) -> int:
        return SHARED_LIMIT

    def launch(self, configuration: Configuration, args: Sequence[Any]) -> None:
        problem = problem_of(configuration, args)
        arrays = {number: self.view(leaf.of(args)) for number, leaf in enumerate(problem.leaves) if leaf.is_array}
        call, report = KernelCall(problem, args, arrays, {}), np.zeros(len(Report._fields), np.int64)
        slots = call.slots({}, Controls(configuration.shared_bytes, 0, 0, report.ctypes.data, 0))
        self.run(call.compiled, configuration, slots, [*arrays.values(), View.of_host(report)])
        call.raise_reported(Report(*report.tolist()))

    def run(
        self, code: CompiledKernel, shape: Configuration, slots: Sequence[np.generic], views: Sequence[View]
    ) -> None:
        threads, layout = math.prod(shape.block), code.code.shared
        dynamic = layout.dynamic_bytes(shape.shared_bytes)
        if not 0 < threads <= _MOST_IN_BLOCK or not 0 < shape.threads <= MOST_THREADS:
            raise EmulationError(f"cannot launch a grid of {shape.grid} blocks of {shape.block} threads")
        if layout.static_bytes + dynamic > SHARED_LIMIT:
            raise EmulationError(f"a block cannot have {layout.static_bytes + dynamic:,} bytes of shared memory")
        if "emulator" not in code.loaded:
            code.loaded["emulator"] = HostProgram(code.code, [callee.code for callee in code.callees])
        program: HostProgram = code.loaded["emulator"]
        shared, constants = program.memory(dynamic)
        # The check knows nothing of the order that fences and flags establish.
        check_races = self.check_races and not any(each.code.has_fences for each in (code, *code.callees))
        memory, words = MemoryChecker([*views, *constants], shared, threads, check_races), words_of(slots)
        with _one_at_a_time:
            program.set("checker", checker().address)
            program.set("memory", memory.state.ctypes.data)
            program.set("slots", words.ctypes.data)
            Scheduler(Fibers(program, shape.grid, shape.block), memory, shape.block, self.order).run()

"""The state of one run of a driver. Each thread has its own, so nothing that others can see is changed."""

import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from .._core.options import DEFAULTS, Options
from .._errors import IradError
from .decisions import Decisions
from .frames import refused
from .native_objects import file_place, leaves_with_slots
from .tape.devices import DEVICE_MEMORY, DeviceMemory
from .tape.memory import FLOATS, fresh
from .tape.places import Place, holds_floats
from .tape.steps import Dependence, LinearMap, LinearStep
from .tape.tape import HostTape

Tracer = Callable[[FrameType, str, Any], Any]
_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
# Python 3.11 is slow while a tracer is set and quick to switch it. Later versions are the other way round.
_SWITCHES_TRACER = sys.version_info < (3, 12)


class Printed:
    """The numbers in text that was made from differentiated data. Reading them back would lose the derivative."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._numbers: set[float] = set()
        self._read = 0

    def numbers(self) -> set[float]:
        """Without their signs."""
        self._numbers.update(*map(numbers_in, self.texts[self._read :]))
        self._read = len(self.texts)
        return self._numbers


def numbers_in(text: str) -> set[float]:
    return set(map(float, _NUMBER.findall(text)))


class Run:
    def __init__(self, is_forward: bool = False, options: Options = DEFAULTS) -> None:
        self.options = options
        self.tape = HostTape(is_forward, None if is_forward else options.tape_limit)
        self.memory = self.tape.memory
        self.memory.open_device = partial(_open_device, weakref.proxy(self))  # a cycle would hold on to its memory
        self.cells = self.memory.cells
        self.decisions = Decisions(self.tape, is_watching=not options.follow_path)
        self.printed = Printed()
        self.strangers: dict[int, tuple[object, IradError]] = {}
        """Objects of foreign code that may hold differentiated data, by id. What comes out of them is a dead end."""
        self.followers: dict[int, tuple[object, Any]] = {}
        """For a callable, by id, what is called in its place."""
        self.kernels: dict[int, Any] = {}
        """What is known of each compiled function, by id."""
        self.plain_attributes: set[tuple[type, str]] = set()
        self.addressed: list[Any] = []
        """The arrays whose address has been taken, which any foreign function may use."""
        self.has_strided_copies = False
        self.exposures = 0
        """How often code that is not followed has had differentiated data within reach."""
        self.failure: IradError | None = None
        """A refusal, which stands even if the driver catches it."""
        self.tracer: Tracer | None = None
        self.pauses = 1

    def pause(self) -> None:
        """Stops watching for code that is not followed, ahead of a call whose effects are known."""
        self.pauses += 1
        if _SWITCHES_TRACER and self.pauses == 1:
            sys.settrace(None)

    def resume(self) -> None:
        self.pauses -= 1
        if _SWITCHES_TRACER and not self.pauses:
            sys.settrace(self.tracer)

    def quietly(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        self.pause()
        try:
            return function(*args, **keywords)
        finally:
            self.resume()

    def watching(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        """Ends all pauses for one call of the user's code."""
        if self.tracer is None or not self.pauses:
            return function(*args, **keywords)
        pauses, self.pauses = self.pauses, 1
        self.resume()
        try:
            return function(*args, **keywords)
        finally:
            self.pause()
            self.pauses = pauses

    def fail(self, error: IradError) -> IradError:
        self.failure = self.failure or error
        return error

    def abandon(self, written: Any) -> None:
        """Call it while an exception leaves a kernel, which has no tape for what it has written so far."""
        if isinstance(error := sys.exception(), IradError):
            self.fail(error)
        places: list[Place] = []
        for leaf, slot, holder in leaves_with_slots(written):
            if slot or (isinstance(leaf, np.ndarray) and is_float(leaf)):
                places.append(self.memory.track(leaf))
            if slot:
                file_place(self.memory, slot, holder, places[-1])
        problem = "this kernel has raised an exception, and the result depends on what it had written by then"
        self.tape.block(places, refused(problem, "Have it return a status instead."))

    def link(self, result: Any, maps: Iterable[tuple[Any, LinearMap, LinearMap]], name: str = "") -> Any:
        """Records how a new value depends on each operand: by a map of tangents, and by its transpose."""
        place = self.memory.place
        dependences = [Dependence(found, push, pull) for operand, push, pull in maps if (found := place(operand))]
        return self.derive(result, dependences, name) if dependences else result

    def derive(self, result: Any, dependences: list[Dependence], name: str = "") -> Any:
        if not is_float(result):
            return result
        result, place = self.new_place(result)
        self.tape.record(LinearStep(place, dependences, name))
        return result

    def new_place(self, value: Any) -> tuple[Any, Place]:
        """A number may be an operand or a shared constant, so another object takes its role."""
        if type(value) is float:
            value = value * 1.0
        elif isinstance(value, FLOATS):
            value = fresh(value)
        return value, self.memory.track(value)


def _open_device(run: Run) -> DeviceMemory:
    return DEVICE_MEMORY[0](run)


def is_float(value: Any) -> bool:
    return holds_floats(value.dtype) if isinstance(value, np.ndarray | np.void) else isinstance(value, FLOATS)


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.run = Run()  # idle, for a generator that outlives its driver


this_thread = _ThisThread()


def call_untraced(handler: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """The handler still has to count its pause. This does no more, since all that the tracer hears of is slow."""
    if not _SWITCHES_TRACER:
        return handler(args, keywords)
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        return handler(args, keywords)
    finally:
        sys.settrace(tracer)


def call_in(run: Run, tracer: Tracer, call: Callable[[], Any]) -> Any:
    """Makes the run this thread's for one call."""
    outer_run, outer_tracer = this_thread.run, sys.gettrace()
    this_thread.run = run
    run.tracer, run.pauses = tracer, 0
    sys.settrace(tracer)
    try:
        return call()
    finally:
        sys.settrace(outer_tracer)
        run.tracer, run.pauses = None, 1
        this_thread.run = outer_run

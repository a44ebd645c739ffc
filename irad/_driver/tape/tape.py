"""The tape of one run of a driver.

Strong zeros cost a kernel more than its products do, and without them a derivative is either the same or not finite.
So the reverse sweep first hopes to do without, and runs again if it meets a NaN or an infinity.
"""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any

import numpy as np

from ..._errors import IradError
from .checkpoints import Checkpoints
from .history import SMALL, UndoLog
from .ledger import Ledger
from .memory import HostMemory
from .places import Place, Region, float_fields
from .spares import SpareShadows
from .steps import LinearStep, Step

RECENT = 16
"""How many steps forward mode remembers."""


class Hope:
    """That a kernel does not need its strong zeros. Once it has been dashed, later runs do not try."""

    def __init__(self, holds: bool) -> None:
        self.holds = holds


class HostTape:
    """In forward mode a step runs as soon as it is recorded, and nothing is kept."""

    def __init__(self, is_forward: bool, limit: int | None = None) -> None:
        self.is_forward = is_forward
        self.memory, self.ledger = HostMemory(), Ledger(limit)
        self.steps: deque[Step] = deque(maxlen=RECENT if is_forward else None)
        self.undo_log = UndoLog(self.steps, self.ledger)
        self.checkpoints = Checkpoints(self.undo_log, self.ledger)
        self.spares = SpareShadows(self.memory)
        self.pin, self.before_write, self.count = self.undo_log.pin, self.undo_log.before_write, self.ledger.count
        self.is_probing = False
        """Whether the sweep only asks how a decision depends on the inputs."""
        self.hopes: list[Hope] = []
        self.is_hopeful = False
        """Whether the sweep goes without strong zeros."""
        self.dead_ends: list[DeadEnd] = []
        self.recorded = 0
        self.sweeps: list[Callable[[], AbstractContextManager[object]]] = [
            self.undo_log.rewinding,
            self.checkpoints.sweeping,
        ]
        """Each is entered around a reverse sweep, to put memory as the last step left it and to restore it after."""
        self._has_pulled = False

    def record(self, step: Step) -> None:
        self.steps.append(step)
        self.recorded += 1
        if self.is_forward:
            with np.errstate(all="ignore"):
                step.push()
        if self.ledger.is_open:
            self.count(0, "")

    def keep(self, value: Any) -> Any:
        """The value, as it will still be when the step that is recorded next needs it."""
        if not isinstance(value, np.ndarray):
            return np.array(value) if isinstance(value, list | tuple) else value
        array = np.ndarray.view(value, np.ndarray)  # of its own, since a shape can be assigned
        if self.is_forward:
            return array
        if array.nbytes <= SMALL:
            self.count(array.nbytes, "values that a slope needs")
            return array.copy()
        self.pin(self.memory.locate(value))
        return array

    def overwrite(self, places: Sequence[Place]) -> None:
        """With constants."""
        for place in places:
            self.record(LinearStep(place, ()))

    def block(self, places: Sequence[Place], error: IradError) -> None:
        """Has the derivative refused if it passes through these places, as they are now."""
        if places:
            self.record(DeadEnd(self, places, error))

    def pull(self, seeds: Sequence[tuple[Place, Any]], inputs: Sequence[Place]) -> list[Any]:
        """One reverse sweep, of any number."""
        if not (self.hopes and all(hope.holds for hope in self.hopes)):
            return self._sweep(seeds, inputs, is_hopeful=False)
        with suppress(_NotFinite):
            return self._sweep(seeds, inputs, is_hopeful=True)
        derivatives = self._sweep(seeds, inputs, is_hopeful=False)
        if all(map(_is_finite, derivatives)):
            for hope in self.hopes:
                hope.holds = False
        return derivatives

    def _sweep(self, seeds: Sequence[tuple[Place, Any]], inputs: Sequence[Place], is_hopeful: bool) -> list[Any]:
        if self._has_pulled:
            self.memory.clear()
        self._has_pulled, self.is_hopeful = True, is_hopeful
        with np.errstate(all="ignore"), ExitStack() as stack:
            for sweep in self.sweeps:
                stack.enter_context(sweep())
            for place, seed in seeds:
                place.add(seed)
            if is_hopeful:
                self._pull_hopefully()
                _require_finite(inputs)
            else:
                for step in reversed(self.steps):
                    step.pull()
            return [place.take() for place in inputs]

    def _pull_hopefully(self) -> None:
        for step in reversed(self.steps):
            if step.exposed:
                _require_finite(step.exposed)
            try:
                step.pull()
            except Exception as error:  # a library may raise on a NaN
                if step.exposed or isinstance(error, MemoryError):
                    raise
                raise _NotFinite from None

    def close(self) -> None:
        """Lets go of all that it holds."""
        while self.steps:  # from the last, so that in the next run each kernel call finds its own tape in the pool
            self.steps.pop()
        self.sweeps.clear()
        self.spares.results.clear()
        self.memory.close()
        self.undo_log.close()
        self.checkpoints.close()

    def require_open_path(self, tangents: Sequence[Any]) -> None:
        """Forward mode marks what comes from a dead end by NaN, which only a zero slope stops."""
        if self.dead_ends and any(np.isnan(part).any() for tangent in tangents for part in float_fields(tangent)):
            raise self.dead_ends[-1].error


class _NotFinite(Exception):
    """Ends a hopeful sweep."""


def _is_finite(derivative: Any) -> bool:
    return derivative is None or all(np.isfinite(field).all() for field in float_fields(derivative))


def _require_finite(places: Sequence[Place]) -> None:
    if not all(_is_finite(place.get()) for place in places):
        raise _NotFinite


class DeadEnd(Step):
    """Values that depend on the inputs in a way that irad does not know. They do no harm unless they are used."""

    def __init__(self, tape: HostTape, places: Sequence[Place], error: IradError) -> None:
        self._tape, self._places, self.error = tape, places, error
        self.exposed = places

    def push(self) -> None:
        self._tape.dead_ends.append(self)
        for place in self._places:
            if isinstance(place, Region):
                for field in float_fields(place.shadow()):
                    field[...] = np.nan
            else:
                place.set(np.nan)

    def pull(self) -> None:
        cotangents = [place.take() for place in self._places]
        is_used = any(np.any(part) for cotangent in cotangents for part in float_fields(cotangent))
        if is_used and not self._tape.is_probing:
            raise self.error

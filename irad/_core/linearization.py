"""A function's linear map at a point, for given argument types. Every transform is a thin layer over its entries.

    entry            operands                        result
    fused            seeds, shadows, arguments       (a gradient or None per input, result)
    tangent          tangents, arguments             ((tangent of the result, *of the outputs), result)
    forward          arguments                       (result, tape)
    reverse          tape, cotangents                a gradient or None per input

`flat(lanes)` has the same four, for several directions at once, on flat buffers with `lanes` numbers per float:

    fused            seeds, derivatives, arguments   result, having added to `derivatives`
    tangent          tangents, arguments             (result, tangents of the outputs)
    forward          arguments                       (result, tape)
    reverse          tape, seeds                     derivatives

Only the seeds of `fused` have extents among them. Each entry compiles when first needed, or comes from the disk cache.
`in_place.py` has those for a driver.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar, cast

from .._capture.level import Level
from .._tree.leaves import Typed
from ..passes.interface import Structure
from .calls.call_emitter import count_buffered, inputs_of_call
from .entries import Entry, FlatFusedEntry, FlatTangentEntry, ForwardEntry, FusedEntry, ReverseEntry, TangentEntry
from .in_place import InPlaceEntry, ReplayEntry
from .modes import GivenSeeds, InPlaceMode, ReplayMode, SplitMode, SweepMode, TangentMode, UnitSeed
from .problem import Probe, Problem
from .selection import Selection

Kind = TypeVar("Kind", bound=Entry)


def linearization_of(problem: Problem, outer: Level | None = None) -> "Linearization":
    """With `outer`, it is written as text for that derivative. If not, it stays on the function, and goes with it."""
    if outer:  # an inner tape is the outer derivative's data, and counts against that one's limit
        problem = replace(problem, options=replace(problem.options, tape_limit=None))
    known = outer.inner if outer else vars(problem.dispatcher).setdefault("_irad_gradients", {})
    key = problem.overload.library, problem
    linearization: Linearization | None = known.get(key)
    if linearization is None or not linearization.is_current():
        linearization = known[key] = Linearization(problem, outer)
    return linearization


class Linearization:
    def __init__(self, problem: Problem, outer: Level | None) -> None:
        self.problem, self.outer = problem, outer
        self._entries: dict[Hashable, Entry] = {}
        self._is_forgotten = False

    def is_current(self) -> bool:
        return not self._is_forgotten and all(entry.is_current() for entry in list(self._entries.values()))

    def _forget(self) -> None:
        """The function has been recompiled."""
        self._is_forgotten = True

    def fused(self, seeded: bool = False, keeps_result: bool = True) -> FusedEntry:
        """Unless `seeded`, each output's cotangent is 1. Unless it `keeps_result`, the result's floats mean nothing."""
        return self._entry(FusedEntry, GivenSeeds() if seeded else UnitSeed(keeps_result))

    def counted(self) -> FusedEntry:
        """A new fused entry, which reports what it tapes."""
        return FusedEntry(replace(self.problem, probe=Probe.TAPE_COUNTS), self.outer)

    def tangent(self, result_like: Selection | None = None) -> TangentEntry:
        """If the result has the shapes of some inputs, as a gradient does, only its tangent is computed."""
        return self._entry(TangentEntry, TangentMode(drops_result=result_like is not None), result_like)

    def forward(self) -> ForwardEntry:
        return self._forward(None)

    def in_place(self) -> InPlaceEntry:
        return self._entry(InPlaceEntry, InPlaceMode())

    def replay(self) -> ReplayEntry:
        return self._entry(ReplayEntry, ReplayMode())

    def reverse(self) -> ReverseEntry:
        return self._reverse(self.forward())

    def flat(self, lanes: int) -> "FlatLinearization":
        return FlatLinearization(self, lanes)

    def inputs(self, context: Any, builder: Any, arguments: Typed) -> Typed:
        """The arguments as an entry converts them, and the captured variables. It borrows them."""
        return inputs_of_call(self.problem, self.outer, context, builder, arguments)

    def input_count(self, context: Any, builder: Any, arguments: Typed) -> Any:
        """The number of floats that a flat buffer has lanes for."""
        flat = replace(self.problem, mode=TangentMode(lanes=1))
        return count_buffered(flat, context, builder, self.inputs(context, builder, arguments))

    def _forward(self, lanes: int | None) -> ForwardEntry:
        runs_again = self.outer is not None or self.problem.options.tape_limit is not None
        return self._entry(ForwardEntry, ReplayMode(lanes) if runs_again else SplitMode(lanes))

    def _reverse(self, forward: ForwardEntry) -> ReverseEntry:
        if (key := (ReverseEntry, forward)) not in self._entries:
            self._entries.setdefault(key, ReverseEntry(forward))
        return cast(ReverseEntry, self._entries[key])

    def _entry(self, kind: Callable[..., Kind], mode: SweepMode, *details: Hashable) -> Kind:
        if (key := (kind, mode, *details)) not in self._entries:
            self._entries.setdefault(key, kind(replace(self.problem, mode=mode), self.outer, *details))
        return cast(Kind, self._entries[key])


class FlatLinearization:
    def __init__(self, whole: Linearization, lanes: int) -> None:
        self._whole, self.lanes = whole, lanes

    def fused(self) -> FlatFusedEntry:
        return self._whole._entry(FlatFusedEntry, GivenSeeds(self.lanes))

    def tangent(self, drops_result: bool = False, structure: Structure | None = None) -> FlatTangentEntry:
        """It may overwrite the tangents if the function writes an argument."""
        return self._whole._entry(FlatTangentEntry, TangentMode(self.lanes, drops_result, structure))

    def forward(self) -> ForwardEntry:
        return self._whole._forward(self.lanes)

    def reverse(self) -> ReverseEntry:
        return self._whole._reverse(self.forward())

"""The usual call of a kernel under a `tape_limit`: a plain call, and in the reverse sweep both sweeps at once.

It keeps no native tape. Its own loops are checkpointed within the limit, and so are the calls that write.
"""

from collections.abc import Sequence
from typing import Any

from numba.core import types

from ..._capture.rule_calls.state import GENERATORS
from ..._core.entries import Entry
from ..._core.global_arrays import GlobalArrays
from ..._core.in_place import ReplayEntry
from ..._tree.leaves import holds
from ..._tree.values import float_leaves
from ...passes.interface import Role
from ..leaves import Leaves
from ..run import Run
from ..tape.checkpoints import Checkpoints, copies_of
from ..tape.history import own_view
from ..tape.places import Place, Region
from ..tape.steps import Step
from ..tape.tape import Hope


def can_repeat(entry: Entry) -> bool:
    """Whether a plain call depends on its arguments alone, and does nothing but write them."""
    return can_repeat_muted(entry) and not entry.derivative.program.prints


def can_repeat_muted(entry: Entry) -> bool:
    problem, derivative = entry.problem, entry.derivative
    draws = derivative.draws or holds(problem.inputs_type, GENERATORS)
    return not (draws or GlobalArrays.of(problem, derivative))


class ReplayedCall:
    def __init__(self, run: Run, entry: ReplayEntry, omitted: int) -> None:
        problem = entry.problem
        self.entry, self.padding = entry, (None,) * omitted
        self.inputs = [n for n, role in enumerate(problem.roles) if role is Role.INPUT]
        self._arrays = [n for n, type in enumerate(problem.argument_types) if isinstance(type, types.Array)]
        self.written = [n for n in self._arrays if n in entry.derivative.written_arguments]
        run.tape.hopes.append(Hope(False))  # a second sweep would cost all the repetitions again

    def call(self, run: Run, args: Sequence[Any], regions: Sequence[Any]) -> Any:
        tape, problem, kept = run.tape, self.entry.problem, [*args]
        for position in self._arrays:
            kept[position] = own_view(regions[position], args[position])
            tape.pin(regions[position])
        step = _ReplayStep(self, kept, regions, [run.cells[id(args[position])] for position in self.inputs])
        written = [(regions[position], kept[position]) for position in self.written]
        rewinds = [_Rewind(tape.checkpoints, tape.checkpoints.add(step.repeat, written))] if written else []
        try:
            result = problem.dispatcher(*args)
        except BaseException:
            step.has_raised = True
            tape.steps.extend(rewinds)
            run.abandon([args[position] for position in self.written])
            raise
        for position in self.written:
            if problem.roles[position] is Role.DUPLICATED:
                run.memory.track(args[position])
        for leaf in float_leaves(result):
            step.results.append(leaf, place := run.memory.track(leaf))
            if isinstance(place, Region):
                tape.undo_log.hold(place.buffer)
        tape.record(step)
        tape.steps.extend(rewinds)
        return result


class _Rewind(Step):
    def __init__(self, checkpoints: Checkpoints, number: int) -> None:
        self._checkpoints, self._number = checkpoints, number

    def pull(self) -> None:
        self._checkpoints.rewind(self._number)


class _ReplayStep(Step):
    def __init__(self, call: ReplayedCall, args: list[Any], regions: Sequence[Any], inputs: Sequence[Place]) -> None:
        self._call, self._args, self._regions, self._inputs = call, args, regions, inputs
        self.results = Leaves()
        self.has_raised = False

    def repeat(self) -> None:
        try:
            self._call.entry.problem.dispatcher(*self._args)
        except Exception:
            if not self.has_raised:
                raise

    def pull(self) -> None:
        call, args = self._call, self._args
        cotangents = [place and place.take() for place in self.results.places]
        if not call.written and all(cotangent is None for cotangent in cotangents):
            return
        roles = enumerate(call.entry.problem.roles)
        shadows = tuple(self._regions[n].partial_shadow() if role is Role.DUPLICATED else None for n, role in roles)
        for position in call.written:
            self._regions[position].buffer.settle()
        before = copies_of(args[position] for position in call.written)
        derivatives = call.entry(self.results.flattened(cotangents), shadows, *args, *call.padding)
        for region, shadow in zip(self._regions, shadows, strict=False):
            if shadow is not None:
                region.tally()
        for restore in before:
            restore.pull()
        for position, cell in zip(call.inputs, self._inputs, strict=True):
            cell.add(derivatives[position])

"""Poses the problem for one call of a kernel: which arguments are inputs, which outputs, and which entries serve."""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from typing import Any, cast

import numpy as np
from numba.core import types

from ..._core.call import Call
from ..._core.dispatch import as_dispatcher
from ..._core.entries import Entry, ForwardEntry
from ..._core.linearization import Linearization, linearization_of
from ..._core.options import Options
from ..._core.problem import Problem
from ..._errors import IradError, refusal
from ..._functions.captured import find_captured
from ..._tree.leaves import has_floats, has_memory
from ...passes.interface import Role
from ..reach import reaches_tracked
from ..run import Run
from .buffered import BufferedCall, first_sweep
from .in_place import InPlaceCall, is_simple
from .replayed import ReplayedCall, can_repeat
from .signatures import Sharing, has_copied_rows
from .stopping import Caller, watched


class _Way(Enum):
    IN_PLACE = auto()
    REPLAYED = auto()
    BUFFERED = auto()


class KernelPlan:
    """`names` are those of the differentiated variables that the kernel reads. It keeps nothing of the run."""

    def __init__(self, run: Run, dispatcher: Any, args: Sequence[Any], sharing: Sharing, names: Sequence[str]) -> None:
        function = as_dispatcher(dispatcher)
        if unnamed := [name for name in names if find_captured(function, name) is None]:
            problem = f"a function that this kernel is given or uses has frozen `{unnamed[0]}`, which is differentiated"
            raise refusal(problem, "Pass it as an argument.", None)
        captured = tuple(dict.fromkeys(variable for name in names if (variable := find_captured(function, name))))
        if len(captured) < len(names):
            raise refusal(
                "this kernel reads several differentiated variables of one name", "Pass them as arguments.", None
            )
        for variable in captured:
            variable.require_unchanged()
        call = Call(function, args, {})
        self._omitted, self._is_forward = len(call.types) - len(args), run.tape.is_forward
        options = _unlimited(run.options) if self._is_forward else run.options
        base = Problem(function, tuple(call.types), call.roles(()), captured=captured, options=options)
        base = replace(base, is_given_copies=has_copied_rows(run, args))
        self._tracked = {n for n, value in enumerate(call.originals) if _is_tracked(run, value)}
        base.require_reachable("the result", base.result_type)
        for position in self._tracked:
            base.require_reachable(f"`{base.input_names[position]}`", call.types[position])
        is_flat = all(self._is_lendable(kind, n in self._tracked) for n, kind in enumerate(call.types))
        is_general = self._is_forward or captured or sharing.is_tangled
        is_flat = is_flat and is_simple(base.result_type) and not is_general
        self._twins = sharing.twins if is_flat else {}
        self._settle(base, is_flat)

    @staticmethod
    def _is_lendable(kind: Any, is_tracked: bool) -> bool:
        """Only arrays that are arguments by themselves are pinned."""
        if isinstance(kind, types.Array | types.Number):
            return True
        return not (is_tracked or has_memory(kind) or isinstance(kind, types.StarArgTuple))

    def caller(self, run: Run) -> Caller:
        return watched(run, self._entry(), self._plain_caller(run))

    def _plain_caller(self, run: Run) -> Caller:
        if self._way is _Way.IN_PLACE:
            return InPlaceCall(run, self.linearization.in_place(), self._tracked, self._omitted).call
        if self._way is _Way.REPLAYED:
            return ReplayedCall(run, self.linearization.replay(), self._omitted).call
        return BufferedCall(run, self.linearization).call

    def _settle(self, base: Problem, is_flat: bool) -> None:
        """Under a limit, a kernel that cannot run again keeps its whole tape, which then counts against the limit."""
        if base.options.tape_limit is not None:
            with suppress(IradError):
                if is_flat and can_repeat(self._take(_Way.REPLAYED, base)):
                    return
            with suppress(IradError):
                cast(ForwardEntry, self._take(_Way.BUFFERED, base)).recorder()
                return
        self._take(_Way.IN_PLACE if is_flat else _Way.BUFFERED, replace(base, options=_unlimited(base.options)))

    def _take(self, way: _Way, base: Problem) -> Entry:
        """An argument that is written is an output too, which only a first derivative can tell."""
        self._way = way
        known = vars(base.dispatcher).setdefault("_irad_written", {})
        key = base.overload.library, tuple(self._twins.items())
        while True:
            assumed = known.get(key, set())
            self.linearization = self._posed(base, assumed)
            entry = self._entry()
            if entry.derivative.written_arguments <= assumed:
                return entry
            known[key] = entry.derivative.written_arguments | assumed

    def _entry(self) -> Entry:
        if self._way is _Way.BUFFERED:
            return first_sweep(self.linearization, self._is_forward)
        return self.linearization.in_place() if self._way is _Way.IN_PLACE else self.linearization.replay()

    def _posed(self, base: Problem, written: Set[int]) -> Linearization:
        kinds = base.argument_types
        outputs = [n for n in sorted(written) if has_floats(kinds[n]) and has_memory(kinds[n])]
        active = {n for n in (*self._tracked, *outputs) if has_floats(kinds[n])}
        if self._way is _Way.BUFFERED:
            roles = tuple(Role.INPUT if n in active else Role.CONSTANT for n in range(len(kinds)))
            return linearization_of(replace(base, roles=roles, outputs=tuple(outputs)))
        active |= {position for pair in self._twins.items() if active & set(pair) for position in pair}
        roles = tuple(
            Role.CONSTANT if n not in active else Role.DUPLICATED if isinstance(kind, types.Array) else Role.INPUT
            for n, kind in enumerate(kinds)
        )
        twins = tuple(((later,), (first,)) for later, first in self._twins.items())
        return linearization_of(replace(base, roles=roles, twins=twins))


def _is_tracked(run: Run, value: Any) -> bool:
    """Compiled code does not see the attributes of an array."""
    return run.memory.place(value) is not None if isinstance(value, np.ndarray) else reaches_tracked(run, value)


def _unlimited(options: Options) -> Options:
    return replace(options, tape_limit=None)

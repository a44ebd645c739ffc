"""Poses the problem for one call of a kernel: which arguments are inputs, which outputs, and which entries serve."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from typing import Any

from numba.core import types

from ..._core.call import Call
from ..._core.dispatch import as_dispatcher
from ..._core.linearization import Linearization, linearization_of
from ..._core.problem import Problem
from ..._errors import refusal
from ..._functions.captured import find_captured
from ..._tree.leaves import has_floats, has_memory
from ...passes.interface import Role
from ..reach import reaches_tracked
from ..run import Run
from .buffered import BufferedCall, first_sweep
from .in_place import InPlaceCall, is_simple
from .signatures import Sharing

Caller = Callable[[Run, Sequence[Any], Sequence[Any]], Any]
"""Takes the run, the arguments and their regions."""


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
        options = replace(run.options, tape_limit=None)
        base = Problem(function, tuple(call.types), call.roles(()), captured=captured, options=options)
        self._tracked = {n for n, value in enumerate(call.originals) if reaches_tracked(run, value)}
        base.require_reachable("the result", base.result_type)
        for position in self._tracked:
            base.require_reachable(f"`{base.input_names[position]}`", call.types[position])
        is_flat = all(self._is_lendable(kind, n in self._tracked) for n, kind in enumerate(call.types))
        is_general = self._is_forward or captured or sharing.is_tangled
        self._is_in_place = is_flat and is_simple(base.result_type) and not is_general
        self._twins = sharing.twins if self._is_in_place else {}
        self.linearization = self._settled(base)

    @staticmethod
    def _is_lendable(kind: Any, is_tracked: bool) -> bool:
        """Only arrays that are arguments by themselves are pinned."""
        if isinstance(kind, types.Array | types.Number):
            return True
        return not (is_tracked or has_memory(kind) or isinstance(kind, types.StarArgTuple))

    def caller(self, run: Run) -> Caller:
        if self._is_in_place:
            return InPlaceCall(run, self.linearization.in_place(), self._tracked, self._omitted).call
        return BufferedCall(run, self.linearization).call

    def _settled(self, base: Problem) -> Linearization:
        """An argument that is written is an output too, which only a first derivative can tell."""
        known = vars(base.dispatcher).setdefault("_irad_written", {})
        key = base.overload.library, tuple(self._twins.items())
        linearization = self._posed(base, known.get(key, set()))
        if not (written := self._written(linearization)) <= known.get(key, set()):
            known[key] = written | known.get(key, set())
            linearization = self._posed(base, known[key])
        return linearization

    def _written(self, linearization: Linearization) -> frozenset[int]:
        entry = linearization.in_place() if self._is_in_place else first_sweep(linearization, self._is_forward)
        return entry.derivative.written_arguments

    def _posed(self, base: Problem, written: Set[int]) -> Linearization:
        kinds = base.argument_types
        outputs = [n for n in sorted(written) if has_floats(kinds[n]) and has_memory(kinds[n])]
        active = {n for n in (*self._tracked, *outputs) if has_floats(kinds[n])}
        if not self._is_in_place:
            roles = tuple(Role.INPUT if n in active else Role.CONSTANT for n in range(len(kinds)))
            return linearization_of(replace(base, roles=roles, outputs=tuple(outputs)))
        active |= {position for pair in self._twins.items() if active & set(pair) for position in pair}
        roles = tuple(
            Role.CONSTANT if n not in active else Role.DUPLICATED if isinstance(kind, types.Array) else Role.INPUT
            for n, kind in enumerate(kinds)
        )
        twins = tuple(((later,), (first,)) for later, first in self._twins.items())
        return linearization_of(replace(base, roles=roles, twins=twins))

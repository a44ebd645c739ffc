"""A function at one point, for sweeps in many directions that together have the effects of one call."""

import array
import io
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core import types

from ..._core.call import Call
from ..._core.entries import Entry
from ..._core.extensions import refuse_local_sweeps
from ..._core.linearization import linearization_of
from ..._core.modes import TangentMode
from ..._core.options import Options
from ..._core.problem import Problem, require_floats, require_outputs, require_plain_inputs
from ..._functions.captured import Captured
from ..._functions.tree_dispatch import from_native, to_native
from ..._runtime.random_state import drawing_from, random_states
from ..._tree.flat import count_floats
from ..._tree.leaves import holds
from ..._tree.values import branches, copy_tree, tree_map
from ...passes.interface import Structure
from .reruns import floats_of, require_same_outcome


class Point(ExitStack):
    """The first sweep runs on the arguments. Later ones run silently, on copies, with the same random numbers."""

    result: Any
    """As `vjp` arranges it. Known after the first sweep."""

    def __init__(
        self,
        function: Any,
        call: Call,
        wrt: Sequence[int],
        captured: tuple[Captured, ...],
        outputs: tuple[int, ...],
        outputs_as_tuple: bool,
        options: Options,
    ) -> None:
        super().__init__()
        self.call, self.outputs_as_tuple = call, outputs_as_tuple
        roles = call.roles(wrt)
        self.problem = Problem(
            function, tuple(call.types), roles, outputs=outputs, captured=captured, mode=TangentMode(1), options=options
        )
        require_floats(self.problem)
        require_outputs(self.problem)
        require_plain_inputs(self.problem)
        everything = [*call.originals, *(variable.value for variable in captured)]
        self.inputs = {position: tree_map(lambda leaf: leaf, everything[position]) for position in sorted(set(wrt))}
        self.size = count_floats(self.inputs)
        self.values = list(call.values)
        self.used: list[Entry] = []
        self._originals: dict[int, Any] = {}
        self._buffers: list[tuple[Any, Any]] = []
        self._states: list[bytes] = []
        self._outcome: list[Any] | None = None

    def is_a_gradient(self, model: Any) -> None:
        """The result is like `model`, and need not be computed."""
        self.problem, self.result = replace(self.problem, mode=TangentMode(1, drops_result=True)), model

    def forward(self, lanes: int, structure: Structure | None = None) -> Entry:
        return linearization_of(self.problem).flat(lanes).tangent(self.problem.drops_result, structure)

    def reverse(self, lanes: int) -> Entry:
        return linearization_of(self.problem).flat(lanes).forward()

    def push(self, tangents: Any, structure: Structure | None = None) -> Any:
        """From a row of lanes for each input float to one for each output float."""
        sweep = self.forward(tangents.shape[1], structure)
        is_only_sweep = structure is None and tangents.shape[1] >= self.size
        if self.problem.drops_result and sweep.derivative.calls_foreign_code and not is_only_sweep:
            self.problem = replace(self.problem, mode=TangentMode(1))  # it shows whether all sweeps agree
            sweep = self.forward(tangents.shape[1], structure)
        stream = tangents.copy() if sweep.derivative.written else tangents
        return self._run(sweep, stream.view(float).ravel())[0].view(tangents.dtype).reshape(-1, tangents.shape[1])

    def pullback(self, lanes: int) -> Callable[[Any], Any]:
        """Runs the forward sweep, and returns the reverse of `push`, whose every result overwrites the last."""
        (tape,) = self._run(self.reverse(lanes))
        reverse = linearization_of(self.problem).flat(lanes).reverse()
        return lambda cotangents: reverse(tape, np.ascontiguousarray(cotangents, float).ravel()).reshape(-1, lanes)

    def _is_bare(self, parts: list[Any]) -> bool:
        return len(parts) == 1 and not self.outputs_as_tuple

    def _run(self, sweep: Entry, *buffers: Any) -> list[Any]:
        is_first, self.used = not self.used, [*self.used, sweep]
        if not is_first:
            return self._run_again(sweep, *buffers)
        if not sweep.derivative.is_repeatable:
            is_number = isinstance(self.problem.result_type, types.Float) and not self.problem.outputs
            if sweep.derivative.level.forward or not is_number:  # all but a gradient
                refuse_local_sweeps(self.problem.dispatcher, "jacobian")
            changing = sweep.derivative.written_arguments | {
                n for n, t in enumerate(self.call.types) if _may_hold_state(t)
            }
            self._originals = copy_tree({position: self.call.originals[position] for position in changing}, {})
            holders = [value for value, t in zip(self.call.originals, self.call.types, strict=True) if _has_buffer(t)]
            self._buffers = [(view, view.copy()) for view in _writable_buffers(holders)]
            self._states = random_states()
        returned, *rest = sweep(*buffers, *self.values)
        if not self.problem.drops_result:
            parts = [from_native(returned)] * (self.problem.result_type != types.none)
            parts += [self.call.originals[position] for position in self.problem.outputs]
            self.result = parts[0] if self._is_bare(parts) else tuple(parts)
            self._outcome = floats_of(parts) if sweep.derivative.calls_foreign_code else None
        return list(rest)

    def _run_again(self, sweep: Entry, *buffers: Any) -> list[Any]:
        copies = {position: to_native(value) for position, value in copy_tree(self._originals, {}).items()}
        for view, initial in self._buffers:  # not all can be copied; the sweep leaves them as the first one did
            view[...] = initial
        with ExitStack() as afterwards:
            if self._states:
                afterwards.enter_context(drawing_from(self._states))
            if sweep.derivative.program.prints:
                afterwards.enter_context(redirect_stdout(io.StringIO()))
            values = [copies.get(n, value) for n, value in enumerate(self.values)]
            returned, *rest = sweep(*buffers, *values)
        if self._outcome is not None:
            parts = [from_native(each) for each in (returned, *(values[n] for n in self.problem.outputs))]
            require_same_outcome(self.problem, self._outcome, floats_of(parts))
        return list(rest)


def _may_hold_state(type: Any) -> bool:
    return holds(type, (types.NumPyRandomGeneratorType, types.Set, types.SetType))


def _has_buffer(type: Any) -> bool:
    return holds(type, (types.ByteArray, types.PyArray, types.MemoryView))


def _writable_buffers(tree: Any) -> list[Any]:
    if isinstance(tree, bytearray | array.array | memoryview):
        return [] if memoryview(tree).readonly else [np.asarray(memoryview(tree))]
    children = node[0].values() if (node := branches(tree)) else ()
    return [view for child in children for view in _writable_buffers(child)]

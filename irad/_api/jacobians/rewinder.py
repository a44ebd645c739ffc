"""Lets a function run several times with the effects of one call.

Between the runs, what it has written is put back, and so are the random generators. All runs but the first are silent.
Foreign code cannot be taken back, so the runs are compared instead.
"""

import io
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba import njit
from numba.core import types
from numba.cpython.randomimpl import get_state_ptr
from numba.np.numpy_support import as_dtype

from ..._core.extensions import refuse_local_sweeps
from ..._core.problem import Problem
from ..._emit import markers
from ..._emit.externals import RANDOM_STATES
from ..._emit.ownership import EmittedFrame
from ..._errors import IradError
from ..._tree.emitted.mapping import members_of
from ..._tree.flat_leaves import float_dtypes
from ..._tree.leaves import Typed, holds, member_of, pack
from .snapshots import BYTES, GENERATORS, SETS, copy_of_bytes, restore, restore_bytes, snapshot_type, take_snapshot

# No derivative passes through these, so the compiler does not say whether they are written.
_UNWATCHED = GENERATORS | SETS | types.ByteArray | types.PyArray | types.MemoryView
_RANDOM_STATES = [(symbol.split("_")[2], size) for symbol, size in RANDOM_STATES]


class Rewinder:
    def __init__(self, problem: Problem, derivative: Any) -> None:
        self._positions: list[int] = []
        self._random_states = _RANDOM_STATES if derivative.draws else []
        self.prints = bool(derivative.program.prints)
        if not derivative.is_repeatable:
            refuse_local_sweeps(problem.dispatcher, "jacobian")
            unwatched = {n for n, type in enumerate(problem.inputs_type) if holds(type, _UNWATCHED)}
            self._positions = sorted(derivative.written_arguments | unwatched)
        changing = [problem.inputs_type[position] for position in self._positions]
        if any(holds(type, types.DeferredType) for type in changing):
            problem_text = "a Jacobian in forward mode runs this function several times, and it writes a recursive type"
            raise problem.refusal(problem_text, "Use mode='reverse', which runs it once.")
        parts = [*map(snapshot_type, changing), *[BYTES] * len(self._random_states)]
        self.saved_type = types.BaseTuple.from_types(parts)

    @property
    def has_state(self) -> bool:
        return bool(self._positions or self._random_states)

    def save(self, frame: EmittedFrame, inputs: Typed) -> Typed:
        """A new reference."""
        context, builder = frame.context, frame.builder
        parts = [take_snapshot(frame, member_of(builder, inputs, (position,))) for position in self._positions]
        for name, size in self._random_states:
            parts.append(copy_of_bytes(frame, get_state_ptr(context, builder, name), markers.I64(size)))
        return pack(context, builder, parts)

    def rewind(self, frame: EmittedFrame, inputs: Typed, saved: Typed) -> None:
        context, builder = frame.context, frame.builder
        parts = iter(members_of(context, builder, saved))
        for position in self._positions:
            restore(frame, member_of(builder, inputs, (position,)), next(parts))
        for name, _ in self._random_states:
            restore_bytes(frame, get_state_ptr(context, builder, name), next(parts))

    def silence_if(self, frame: EmittedFrame, condition: Any) -> None:
        """To the end of the frame's scope."""

        def switch(function: Any) -> None:
            with frame.builder.if_then(condition):
                frame.call_untraced(types.none, [], lambda builder, _: _call_python(frame.context, builder, function))

        if self.prints:
            switch(_mute)
            frame.defer(lambda: switch(_unmute))


def _call_python(context: Any, builder: Any, function: Any) -> None:
    python = context.get_python_api(builder)
    lock = python.gil_ensure()
    with python.err_push():  # an exception may be on its way out
        callee = python.unserialize(python.serialize_object(function))
        python.decref(python.call_function_objargs(callee, []))
        python.decref(callee)
    python.gil_release(lock)


_muting = threading.Lock()
_streams: list[Any] = []


def _mute() -> None:
    with _muting:
        _streams.append(sys.stdout)
        sys.stdout = io.StringIO()


def _unmute() -> None:
    with _muting:
        sys.stdout = _streams.pop()


@contextmanager
def silence() -> Iterator[None]:
    _mute()
    try:
        yield
    finally:
        _unmute()


def disagreement(problem: Problem) -> IradError:
    return problem.refusal(
        "this function calls foreign code, and gave another result when the Jacobian ran it for more columns",
        'Fetch those values outside and pass them in. Or use mode="reverse" without sparse=True, which runs once.',
    )


def rounding_of(outputs_type: Any) -> float:
    return max(float(np.finfo(as_dtype(dtype)).eps) for dtype in float_dtypes(outputs_type))


@njit
def disagree(first: Any, later: Any, epsilon: float) -> bool:
    """Compares the floats of two runs. Each kind of sweep may round in its own way."""
    if first.size != later.size:
        return True
    largest = 0.0
    for value in first:
        if np.isfinite(value):
            largest = max(largest, abs(value))
    for n in range(first.size):
        is_same = first[n] == later[n] or (np.isnan(first[n]) and np.isnan(later[n]))
        tolerance = np.sqrt(epsilon) * abs(first[n]) + 64 * epsilon * largest
        if not (is_same or (np.isfinite(first[n]) and abs(later[n] - first[n]) <= tolerance)):
            return True
    return False

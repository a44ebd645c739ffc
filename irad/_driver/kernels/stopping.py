"""Kernels that end a loop in Python: by a verdict, or by a norm, which has no slope where it is zero.

Such a kernel runs once more, on copies of what it writes, and gives the derivative of its residual: its gauge.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numba import njit
from numba.core import types
from numba.core.extending import intrinsic

from ..._api.jacobians.rewinder import silence
from ..._core.entries import Entry
from ..._emit import markers
from ..calls import follow
from ..code.sites import CodeSite
from ..decisions import use_of_verdict
from ..run import Run, this_thread
from .replayed import can_repeat_muted

Caller = Callable[[Run, Sequence[Any], Sequence[Any]], Any]
"""Takes the run, the arguments and their regions."""


def watched(run: Run, entry: Entry, caller: Caller) -> Caller:
    result = entry.problem.result_type
    parts = dict(enumerate(result)) if isinstance(result, types.BaseTuple) else {None: result}
    verdicts = [index for index, kind in parts.items() if isinstance(kind, types.Boolean)]
    numbers = [index for index, kind in parts.items() if isinstance(kind, types.Float)]
    is_own = "_irad_is_gauge" in vars(entry.problem.dispatcher)
    if is_own or not (run.decisions.is_watching and (verdicts or numbers)):
        return caller
    return _Watcher(entry, caller, verdicts, numbers).call


class _Watcher:
    """`verdicts` and `numbers` are indices into the result, or None for the whole."""

    def __init__(self, entry: Entry, caller: Caller, verdicts: list[int | None], numbers: list[int | None]) -> None:
        self._entry, self._caller, self._verdicts, self._numbers = entry, caller, verdicts, numbers
        self._unmet: set[tuple[int | None, bool]] = set()
        """The verdicts that have turned out not to mean that a tolerance is met."""
        self._has_room = True
        """Each gauge keeps a tape, so under a `tape_limit` only the first met tolerance gets one."""

    def call(self, run: Run, args: Sequence[Any], regions: Sequence[Any]) -> Any:
        result = self._caller(run, args, regions)
        for index in self._numbers:
            if not (number := result if index is None else result[index]):
                run.decisions.zero_from_kernel(number, partial(self._gauge, index, args))
        if self._verdicts and (use := use_of_verdict()):
            for index in self._verdicts:
                self._judge(run, use, args, index, result if index is None else result[index])
        return result

    def _judge(self, run: Run, use: CodeSite, args: Sequence[Any], index: int | None, verdict: bool) -> None:
        run.decisions.verdict_of_kernel(use, args, index, verdict)
        if use.may_end_loop and (index, verdict) not in self._unmet:
            if tolerance := self._gauge(index, args):
                run.decisions.met(tolerance, tolerance**0.5)
            else:
                self._unmet.add((index, verdict))

    def _gauge(self, index: int | None, args: Sequence[Any]) -> float:
        run = this_thread.run  # as an argument, it would be in a cycle with its decisions
        written, gauge = self._entry.derivative.written_arguments, 0.0
        is_repeatable = can_repeat_muted(self._entry) and not self._entry.derivative.has_foreign_effects
        if self._has_room and is_repeatable and all(type(args[position]) is np.ndarray for position in written):
            muted = silence() if self._entry.derivative.program.prints else nullcontext()
            with _outside_the_limit(run), muted, suppress(Exception):  # the program itself does not make this call
                given = [follow(np.copy)(value) if n in written else value for n, value in enumerate(args)]
                gauge = follow(_gauge_of(self._entry.problem.dispatcher, index))(*given)
            self._has_room = not gauge or run.options.tape_limit is None
        return gauge


@contextmanager
def _outside_the_limit(run: Run) -> Iterator[None]:
    """Under a `tape_limit` the first sweep is a plain call, in which a gauge has no value."""
    options, total = run.options, run.tape.ledger.total
    run.options = replace(options, tape_limit=None)
    try:
        yield
    finally:
        run.options, run.tape.ledger.total = options, total


def _gauge_of(kernel: Any, index: int | None) -> Any:
    known = vars(kernel).setdefault("_irad_gauges", {})
    if index not in known:
        whole, part = (lambda *args: _gauge(kernel(*args))), (lambda *args: _gauge(kernel(*args)[index]))
        known[index] = njit(whole if index is None else part)
        known[index]._irad_is_gauge = True
    return known[index]


@intrinsic
def _gauge(typing_context: Any, result: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        if not getattr(context, "is_capturing", False):
            return context.get_constant(types.float64, 0.0)
        return markers.math(builder, "gauge", context.cast(builder, args[0], result, types.float64))

    return types.float64(result), emit

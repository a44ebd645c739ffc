"""The loop over a batch, for one set of argument types."""

import warnings
from collections.abc import Sequence
from typing import Any

from numba.core import cgutils, errors, types

from ..._emit import markers
from ..._emit.ownership import EmittedFrame
from ..._functions.overloads import resolve_overload
from ..._tree.emitted.mapping import members_of
from ..._tree.leaves import Typed, pack
from .axes import Axes
from .errors import fail_if
from .inputs import BatchInputs
from .outputs import BatchOutputs
from .threads import ParallelLoop, may_nest

_EMPTY = "the batch is empty, and only a call on one element would show the shapes of the result. Test for that first."


class BatchLoop:
    """`given` has a type for each parameter, which may be `Omitted`, and `in_axes` an entry."""

    def __init__(
        self,
        function: Any,
        names: Sequence[str],
        given: Sequence[Any],
        in_axes: Sequence[Axes],
        out_axes: Axes,
        parallel: bool,
    ) -> None:
        self._function = function
        self._given = tuple(given)
        self._inputs = BatchInputs(names, given, in_axes)
        try:
            self._callee = _overload_for(function, self._inputs)
        except (errors.TypingError, TypeError):  # such as `reshape`, or an explicit signature, on a strided slice
            with_copies = BatchInputs(names, given, in_axes, copies=True)
            if with_copies.element_types == self._inputs.element_types:
                raise
            self._inputs = with_copies
            self._callee = _overload_for(function, with_copies)
        self._outputs = BatchOutputs(self._callee.signature.return_type, out_axes)
        self.result_type = self._outputs.type
        self._threads = None
        if parallel and may_nest(self._callee):
            passed = [types.none if isinstance(type, types.Omitted) else type for type in given]
            self._threads = ParallelLoop(types.BaseTuple.from_types([self.result_type, *passed]), self._step)

    def is_current(self) -> bool:
        """A derivative compiles again after a new rule."""
        return _overload_for(self._function, self._inputs) is self._callee

    def emit(self, context: Any, builder: Any, received: Typed) -> Any:
        frame = EmittedFrame(context, builder)
        arguments = [
            (types.none, context.get_dummy_value())
            if isinstance(wanted, types.Omitted)
            else (wanted, context.cast(builder, value, type, wanted))
            for (type, value), wanted in zip(members_of(context, builder, received), self._given, strict=True)
        ]
        size = self._inputs.size(frame, arguments)
        with frame.scope():
            stacked, start = self._begin(frame, arguments, size)
            shared = pack(context, builder, [stacked, *arguments])
            if self._threads:
                self._threads.emit(frame, shared, start, size)
            else:
                with cgutils.for_range(builder, size, start=start) as loop:
                    self._step(frame, shared, loop.index)
            return frame.retain(stacked)

    def _begin(self, frame: EmittedFrame, arguments: list[Typed], size: Any) -> tuple[Typed, Any]:
        """The result, and the first index that it still lacks."""
        zero = markers.I64(0)
        if not self._outputs.needs_an_element:
            return self._outputs.allocate(frame, size, None), zero
        fail_if(frame, cgutils.is_null(frame.builder, size), _EMPTY)
        with frame.scope():
            first = frame.call(self._callee, self._inputs.element(frame, arguments, zero))
            frame.retain(first)
        stacked = self._outputs.allocate(frame, size, frame.own(first))
        self._outputs.store(frame, stacked, first, zero)
        return stacked, markers.I64(1)

    def _step(self, frame: EmittedFrame, shared: Typed, index: Any) -> None:
        stacked, *arguments = members_of(frame.context, frame.builder, shared)
        with frame.scope():
            result = frame.call(self._callee, self._inputs.element(frame, arguments, index))
            self._outputs.store(frame, stacked, result, index)


def _overload_for(function: Any, inputs: BatchInputs) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", errors.NumbaPerformanceWarning)  # of slices that the user has not written
        return resolve_overload(function, tuple(inputs.element_types))

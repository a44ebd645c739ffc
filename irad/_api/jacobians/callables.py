"""What `jacobian` and `hessian` return: they choose the sweeps for each call."""

import functools
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numba.core import types

from ..._core.call import Call
from ..._core.entries import Entry
from ..._core.options import Options
from ..._errors import MissingRuleError
from ..._functions.arguments import Selector, inputs_of, positions_of
from ..._functions.tree_dispatch import to_native
from ..._functions.watch import mark_harmless
from ..._tree.flat import count_floats, unflatten
from ..._tree.leaves import keeps_its_shape
from .dense import MOST_LANES, arranged, by_columns, by_rows, column_ranges, lanes_covering, prefers_rows
from .point import Point
from .sparse import SparseJacobian, csr_array

JacobianMode = Literal["auto", "forward", "reverse"]


class Jacobian:
    def __init__(
        self, function: Any, wrt: Selector, out: Selector | None, mode: JacobianMode, sparse: bool, options: Options
    ) -> None:
        self._options = options
        functools.update_wrapper(self, function.py_func, updated=())
        self._function, self._wrt, self._out, self._mode, self._sparse = function, wrt, out, mode, sparse
        self._inputs, self._captured = inputs_of(function, wrt)
        self._outputs = () if out is None else tuple(positions_of(function, out, "out"))
        self._rows: dict[object, int] = {}
        self._patterns: dict[object, SparseJacobian] = {}
        self._sweeps: dict[tuple[Any, ...], Entry] = {}

    def __repr__(self) -> str:
        return f"irad.{type(self).__name__.lower()}({self._function.__name__}, wrt={self._wrt!r})"

    @property
    def signatures(self) -> list[Any]:
        return list(self._sweeps)

    def inspect_llvm(self, signature: Any = None) -> Any:
        """The optimised LLVM IR of the sweep that ran last for one signature, or a dict of them all."""
        return self._inspect(signature, lambda library: library.get_llvm_str())

    def inspect_asm(self, signature: Any = None) -> Any:
        """Likewise, its assembly."""
        return self._inspect(signature, lambda library: library.get_asm_str())

    def _inspect(self, signature: Any, show: Callable[[Any], str]) -> Any:
        if signature is None:
            return {each: self._inspect(each, show) for each in self._sweeps}
        return show(self._sweeps[tuple(signature)].derivative.library)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        for variable in self._captured:
            variable.require_unchanged()
        return self._at(Call(self._function, args, keywords, (*self._inputs, *self._outputs)))

    def _point(self, call: Call) -> Point:
        return Point(
            self._function,
            call,
            self._inputs,
            self._captured,
            self._outputs,
            isinstance(self._out, tuple | list),
            self._options,
        )

    def _at(self, call: Call) -> Any:
        with self._point(call) as point:
            try:
                matrix = self._by_pattern(point) if self._sparse else self._dense(point)
            except Exception as error:
                if point.used:
                    mark_harmless(error, False)
                raise
            self._sweeps[tuple(call.types)] = point.used[-1]
        return self._arrange(point, matrix)

    def _arrange(self, point: Point, matrix: Any) -> Any:
        as_tuple = isinstance(self._wrt, tuple | list)
        if not self._sparse:
            return arranged(point, matrix, self._inputs, as_tuple)
        ranges = column_ranges(point)
        return tuple(matrix[:, ranges[position]] for position in self._inputs) if as_tuple else matrix

    def _has(self, mode: JacobianMode, sweep: Callable[[], Entry]) -> bool:
        """Whether the mode may be used, and has all the rules that it needs."""
        if self._mode != "auto":
            return self._mode == mode
        try:
            return sweep().derivative is not None
        except MissingRuleError:
            return False

    def _dense(self, point: Point) -> Any:
        key = point.problem.argument_types, point.size
        is_number = isinstance(point.problem.result_type, types.Float) and not self._outputs
        rows = 1 if is_number else self._rows.get(key)
        lanes = 1 if is_number else MOST_LANES

        def has_reverse() -> bool:
            return self._has("reverse", lambda: point.reverse(lanes))

        wants_rows = is_number or (rows is not None and prefers_rows(rows, point.size))
        if (wants_rows and has_reverse()) or not self._has(
            "forward", lambda: point.forward(lanes_covering(point.size))
        ):
            return by_rows(point, lanes)
        is_first_look = rows is None and self._mode == "auto"
        if (
            is_first_look
            and point.size > MOST_LANES
            and point.forward(MOST_LANES).derivative.has_foreign_effects
            and has_reverse()
        ):
            return by_rows(point, lanes)  # which runs that code once
        matrix = by_columns(point, gives_way=is_first_look)
        if is_first_look:
            self._rows[key] = count_floats(point.result)
        if matrix is None:
            return by_rows(point, lanes) if has_reverse() else by_columns(point)
        return matrix

    def _by_pattern(self, point: Point) -> Any:
        key = point.problem.argument_types, point.size
        if key not in self._patterns:
            self._patterns = {key: SparseJacobian(point.size, self._mode != "reverse", self._mode != "forward")}
        try:
            return self._patterns[key](point)
        except MissingRuleError:
            if self._mode != "auto":
                raise
        forward = self._has("forward", lambda: point.forward(MOST_LANES))
        self._patterns = {key: SparseJacobian(point.size, forward, not forward)}
        return self._patterns[key](point)


class Hessian(Jacobian):
    """Forward over reverse, or reverse over reverse or forward over forward where rules are missing."""

    def __init__(self, gradient: Any, directional: Any, wrt: Selector, sparse: bool, options: Options) -> None:
        super().__init__(gradient.differentiated, wrt, None, "auto", sparse, options)
        self._gradient, self._directional = gradient, directional

    def _point(self, call: Call) -> Point:
        point = Point(self._gradient, call, self._inputs, self._captured, (), False, self._options)
        if all(keeps_its_shape(point.problem.inputs_type[position]) for position in self._inputs):
            gradients = tuple(point.inputs[position] for position in self._inputs)
            point.is_a_gradient(gradients if isinstance(self._wrt, tuple | list) else gradients[0])
        return point

    def _at(self, call: Call) -> Any:
        try:
            self._point(call)
        except MissingRuleError:
            return self._forward_twice(call)
        return super()._at(call)

    def _arrange(self, point: Point, matrix: Any) -> Any:
        if not (self._sparse and isinstance(self._wrt, tuple | list)):
            return super()._arrange(point, matrix)
        ends = np.cumsum([0, *(count_floats(point.inputs[position]) for position in self._inputs)])
        return tuple(super(Hessian, self)._arrange(point, matrix[start:stop]) for start, stop in pairwise(ends))

    def _forward_twice(self, call: Call) -> Any:
        """Each row is the gradient of one directional derivative."""
        directional = self._directional
        place, as_tuple = directional.tangent_position, isinstance(self._wrt, tuple | list)
        everything = [*call.originals, *(variable.value for variable in self._captured)]
        model = tuple(everything[position] for position in self._inputs)
        model, size = model if as_tuple else model[0], count_floats(model)
        inputs = [position + (position >= place) for position in self._inputs]
        with Point(
            directional,
            call.with_argument(place, unflatten(model, np.zeros(size))),
            inputs,
            self._captured,
            (),
            False,
            self._options,
        ) as point:
            matrix = np.empty((size, point.size))
            for row, unit in enumerate(np.eye(size)):
                point.values[place] = to_native(unflatten(model, unit))
                matrix[row] = by_columns(point)[1]
        point.result, point.inputs = model, dict(zip(sorted(set(self._inputs)), point.inputs.values(), strict=True))
        return self._arrange(point, csr_array(matrix) if self._sparse else matrix)

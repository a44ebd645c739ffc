"""The `CallPlan` of a function that runs as Python. Nothing shows its result in advance but `result_shapes`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import from_dtype
from numba.np.numpy_support import as_dtype

from .._functions.arguments import parameters_of
from .arguments import NUMBERS, split
from .call_plan import CallKind, CallPlan, shapes_in
from .flat import Flat, Positions, array_type
from .host_call import HostCall, HostFunction
from .repeats import RepeatHazards


class HostPlan(CallPlan):
    """Takes the function to return real arrays of the `given` shapes, or else one number, or nothing beside `out`."""

    def __init__(self, function: HostFunction, kind: CallKind, given: Any) -> None:
        super().__init__(function.py_func, [parameter.name for parameter in parameters_of(function)], kind)
        shapes = shapes_in(given) or ([] if kind.outputs else [()])
        precision = np.result_type(np.float32, *(as_dtype(type.dtype).type(0).real for type in kind.inputs))
        dtype = from_dtype(kind.result_dtype(precision))
        outputs = [*(array_type(dtype, len(shape)) for shape in shapes), *(kind.inputs[n] for n in self._buffers)]
        arguments = kind.skeleton.unflatten([0.0] * len(kind.inputs))
        returned = [0.0 if len(shapes) == 1 else (0.0,) * len(shapes)] if shapes else []
        parts = [*returned, *(arguments[position] for position in kind.outputs)]
        self.result, _ = split((self._arranged(parts, tuple),), NUMBERS)
        self.flat = _HostFlat(lambda arrays: HostCall(function, kind, arrays), kind.inputs, outputs, function.py_func)


class _HostFlat(Flat):
    is_compiled = False

    def __init__(
        self, start: Callable[[Sequence[Any]], HostCall], inputs: Sequence[Any], outputs: Sequence[Any], origin: Any
    ) -> None:
        self._start = start
        hazards = RepeatHazards(has_effects=True, is_reordered=True)
        super().__init__(lambda: lambda *arrays: self._declared(start(arrays).run()), inputs, outputs, origin, hazards)

    def _derived_kind(self) -> type[Flat]:
        return _HostDerivative

    def _pullback(self, wrt: Positions, seeded: Positions) -> Any:
        def pull_back(*arrays: Any) -> tuple[Any, ...]:
            inputs, witnesses, seeds = self._apart(arrays)
            results, pull = self._start(inputs).record(wrt)
            self._check_run(results, witnesses)
            by_output = dict(zip(seeded, seeds, strict=True))
            gradients = pull([by_output.get(n) for n in range(len(results))])
            return tuple(gradients[n] for n in wrt)

        return pull_back

    def _pushforward(self, wrt: Positions) -> Any:
        def push_forward(*arrays: Any) -> tuple[Any, ...]:
            inputs, witnesses, tangents = self._apart(arrays)
            results, found = self._start(inputs).push(wrt, tangents)
            self._check_run(results, witnesses)
            floats = iter(found)
            slopes = [next(floats) if result.dtype.kind in "fc" else np.zeros_like(result) for result in results]
            return tuple(slopes[n].astype(self.dtypes[n]) for n in self.float_outputs)

        return push_forward

    def _apart(self, arrays: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        middle, end = len(self.inputs), len(self.inputs) + len(self.witnesses)
        return arrays[:middle], arrays[middle:end], arrays[end:]

    def _declared(self, results: list[Any]) -> tuple[Any, ...]:
        found = [(result.ndim, result.dtype.kind == "c") for result in results]
        if found != [(type.ndim, dtype.kind == "c") for type, dtype in zip(self.outputs, self.dtypes, strict=True)]:
            raise self.refusal(
                f"{self.name} runs as Python, so it has to return the real arrays that result_shapes describes, or one "
                f"number. It has returned {[f'{result.dtype}{list(result.shape)}' for result in results]}",
                "Give result_shapes=, a function of the same arguments: `lambda x, k: (x.shape, ())` for two results.",
            )
        return tuple(result.astype(dtype, copy=False) for result, dtype in zip(results, self.dtypes, strict=True))

    def _check_run(self, results: list[Any], witnesses: Sequence[Any]) -> None:
        for number, (result, witness) in enumerate(zip(self._declared(results), witnesses, strict=True)):
            if not self.hazards.comparison(self.outputs[number], [*self.inputs, *self.outputs])(result, witness):
                raise self.other_run(number)


class _HostDerivative(Flat):
    is_compiled = False

    def _pullback(self, wrt: Positions, seeded: Positions) -> Any:
        return self._pushforward(wrt)

    def _pushforward(self, wrt: Positions) -> Any:
        problem = f"{self.origin.__name__} runs as Python, and has first derivatives only"
        raise self.refusal(problem, "For higher ones, compile it with Numba.")

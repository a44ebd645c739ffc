"""Pure functions from arrays to arrays, which is all that a framework sees. So are their derivatives."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numba import njit
from numba.core import types
from numba.np.numpy_support import as_dtype

from .._api.transforms import grad, jvp
from .._core.linearization import Linearization, linearization_of
from .._core.problem import Problem
from .._errors import IradError, definition_of, refusal
from .._once import once
from .._tree.leaves import has_floats
from ..passes.interface import Role
from .repeats import CHECKSUM, CHECKSUM_SHAPE, OTHER_GLOBALS, OTHER_RESULTS, Hazards
from .source import jitted, listed, numbered

Positions = tuple[int, ...]
Shape = tuple[int, ...]


class Flat:
    """`function` takes C-contiguous arrays of the types `inputs`, leaves them alone, and returns a tuple of such.

    It is made on first use, since JAX asks for a `tangent` that it may only transpose.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        origin: Any,
        hazards: Hazards | None = None,
        has_checksum: bool = False,
    ) -> None:
        self._make, self.inputs, self.outputs = make, tuple(inputs), tuple(outputs)
        self.origin, self.hazards, self.has_checksum = origin, hazards or Hazards(), has_checksum
        self.name: str = origin.__name__
        self.float_outputs = tuple(n for n, type in enumerate(outputs) if has_floats(type))
        self.linearizes: tuple[Flat, Positions] | None = None
        """What it is the `tangent` of."""
        self._derived: dict[object, Any] = {}

    def __repr__(self) -> str:
        return self.name

    @once
    def function(self) -> Any:
        return self._make()

    @once
    def dtypes(self) -> list[Any]:
        return [as_dtype(type.dtype) for type in self.outputs]

    @once
    def witnessed(self) -> "Flat":
        """What to run in its place if a derivative may follow. It may have one more output."""
        if self.has_checksum or not self.hazards.arrays:
            return self

        def make() -> Any:
            return self.hazards.with_checksum(self.function, numbered("x", len(self.inputs)))

        return Flat(make, self.inputs, [*self.outputs, CHECKSUM], self.origin, self.hazards, has_checksum=True)

    def witnessed_shapes(self, shapes: Sequence[Shape] | None) -> tuple[Shape, ...] | None:
        if shapes is None:
            return None
        return tuple(shapes) if self.witnessed is self else (*shapes, CHECKSUM_SHAPE)

    @once
    def witnesses(self) -> Positions:
        """The outputs that a derivative takes after the inputs, to compare them with those of its own run."""
        positions = tuple(range(len(self.outputs)))
        if self.hazards.has_effects:
            return positions
        return positions[-1:] if self.has_checksum else ()

    def refusal(self, problem: str, advice: str) -> IradError:
        return refusal(problem, advice, definition_of(self.origin))

    def unknown_shapes(self) -> IradError:
        return self.refusal(
            f"tracing needs the shapes of the arrays that {self.origin.__name__} returns, and only a run shows them",
            "Give them as result_shapes=, a function of the same arguments: `lambda x, k: x.shape` for one array, "
            "and `lambda x, k: (x.shape, (3,))` for two.",
        )

    def wrong_shape(self) -> IradError:
        problem = f"{self.origin.__name__} has returned an array of another shape than result_shapes gives"
        return self.refusal(problem, "Correct result_shapes.")

    def run(self, arrays: Sequence[Any], shapes: Sequence[Shape] | None) -> Any:
        results = self.function(*arrays)
        if shapes is not None and [result.shape for result in results] != list(shapes):
            raise self.wrong_shape()
        return results

    def recorder(self, wrt: Positions) -> Linearization:
        """For a tape, whose derivatives need no second run."""
        if wrt not in self._derived or not self._derived[wrt].is_current():
            roles = tuple(Role.INPUT if n in wrt else Role.CONSTANT for n in range(len(self.inputs)))
            self._derived[wrt] = linearization_of(Problem(self.function, self.inputs, roles))
        return cast(Linearization, self._derived[wrt])

    def cotangent(self, wrt: Positions, seeded: Positions) -> "Flat":
        """From the inputs, the witnesses and the cotangents of the outputs `seeded`, to those of the inputs `wrt`."""

        def make() -> Any:
            inputs, seeds = self._parameters(), numbered("seed", len(seeded))
            terms = (f"inner(y[{n}], {seed})" for n, seed in zip(seeded, seeds, strict=True))
            body = [f"y = function{listed(inputs)}", f"return {' + '.join(terms)}"]
            return grad(jitted(self.name, [*inputs, *seeds], body, function=self._checked, inner=_inner), wrt)

        more, outputs = [self.outputs[n] for n in seeded], [self.inputs[n] for n in wrt]
        return self._derivative(("vjp", wrt, seeded), make, more, outputs)

    def tangent(self, wrt: Positions) -> "Flat":
        """From the inputs, the witnesses and the tangents of the inputs `wrt`, to the tangents of `float_outputs`."""

        def make() -> Any:
            inputs, tangents, after = self._parameters(), numbered("dx", len(wrt)), wrt[-1] + 1
            call = listed([*inputs[:after], listed(tangents), *inputs[after:]])
            body = [f"dy = jvp{call}[1]", f"return {listed(f'dy[{n}]' for n in self.float_outputs)}"]
            return jitted(self.name, [*inputs, *tangents], body, jvp=jvp(self._checked, wrt))

        more, outputs = [self.inputs[n] for n in wrt], [self.outputs[n] for n in self.float_outputs]
        flat = self._derivative(("jvp", wrt), make, more, outputs)
        flat.linearizes = self, wrt
        return flat

    def _derivative(self, key: tuple[Any, ...], make: Callable[[], Any], more: list[Any], outputs: list[Any]) -> "Flat":
        """It has no hazards of its own, since it makes the same check when it runs again."""
        if key not in self._derived:
            inputs = [*self.inputs, *(self.outputs[n] for n in self.witnesses), *more]
            self._derived[key] = Flat(make, inputs, outputs, self.origin)
            self._derived[key].name = f"{self.name}_{key[0]}"
        return cast(Flat, self._derived[key])

    def _parameters(self) -> list[str]:
        return [*numbered("x", len(self.inputs)), *(f"witness{n}" for n in self.witnesses)]

    @once
    def _checked(self) -> Any:
        """`function`, taking the witnesses too."""
        if not self.witnesses:
            return self.function
        body = [f"y = function{listed(numbered('x', len(self.inputs)))}"]
        names = {"function": self.function, "IradError": IradError}
        for n in reversed(self.witnesses):  # the checksum is last, and tells more
            is_checksum = self.has_checksum and n == self.witnesses[-1]
            problem, advice = OTHER_GLOBALS if is_checksum else OTHER_RESULTS
            names[f"message{n}"] = str(self.refusal(f"{self.origin.__name__} {problem}", advice))
            names[f"agree{n}"] = self.hazards.comparison(self.outputs[n], [*self.inputs, *self.outputs])
            body.append(f"if not agree{n}(y[{n}], witness{n}): raise IradError(message{n})")
        return jitted(self.name, self._parameters(), [*body, "return y"], **names)


def array_type(dtype: Any, rank: int) -> Any:
    return types.Array(dtype, rank, "C")


@njit
def _inner(values: Any, seeds: Any) -> Any:
    """Its gradient with respect to `values` is `seeds`, complex ones too."""
    total, left, right = np.float64(0), values.reshape(values.size), seeds.reshape(seeds.size)
    for n in range(left.size):
        total += (left[n] * right[n].conjugate()).real
    return total

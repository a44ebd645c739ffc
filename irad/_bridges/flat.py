"""Pure functions from arrays to arrays, which is all that a framework sees. So are their derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

from numba.core import types
from numba.np.numpy_support import as_dtype

from .._errors import IradError, definition_of, refusal
from .._once import once
from .._tree.leaves import has_floats
from .repeats import CHECKSUM_SHAPE, OTHER_GLOBALS, OTHER_RESULTS, RepeatHazards

Positions = tuple[int, ...]
Shape = tuple[int, ...]
Pull = Callable[[Sequence[Any]], Sequence[Any]]
"""From a cotangent for each output, or None if it has no floats, to one for each input or None."""


def array_type(dtype: Any, rank: int) -> Any:
    return types.Array(dtype, rank, "C")


class Flat:
    """`function` takes C-contiguous arrays of the types `inputs`, leaves them alone, and returns a tuple of such.

    It is made on first use, since JAX asks for a `tangent` that it may only transpose.
    """

    is_compiled = True
    has_checksum = False

    def __init__(
        self,
        make: Callable[[], Any],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        origin: Any,
        hazards: RepeatHazards | None = None,
    ) -> None:
        self._make = make
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.origin = origin
        """The user's function."""
        self.hazards = hazards or RepeatHazards()
        self.name: str = origin.__name__
        self.float_outputs = tuple(n for n, type in enumerate(outputs) if has_floats(type))
        self.linearizes: tuple[Flat, Positions] | None = None
        """What it is the `tangent` of."""
        self._derived: dict[object, Flat] = {}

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
        return self._with_checksum() if self.hazards.arrays and not self.has_checksum else self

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

    def other_run(self, witness: int) -> IradError:
        is_checksum = self.has_checksum and witness == self.witnesses[-1]
        problem, advice = OTHER_GLOBALS if is_checksum else OTHER_RESULTS
        return self.refusal(f"{self.origin.__name__} {problem}", advice)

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

    def record(self, wrt: Positions, arrays: Sequence[Any]) -> tuple[Sequence[Any], Pull]:
        """The results, and a way to their derivatives that needs no second run."""
        raise NotImplementedError

    def cotangent(self, wrt: Positions, seeded: Positions) -> "Flat":
        """From the inputs, the witnesses and the cotangents of the outputs `seeded`, to those of the inputs `wrt`."""
        seeds, outputs = [self.outputs[n] for n in seeded], [self.inputs[n] for n in wrt]
        return self._derivative(("vjp", wrt, seeded), lambda: self._pullback(wrt, seeded), seeds, outputs)

    def tangent(self, wrt: Positions) -> "Flat":
        """From the inputs, the witnesses and the tangents of the inputs `wrt`, to the tangents of `float_outputs`."""
        tangents, outputs = [self.inputs[n] for n in wrt], [self.outputs[n] for n in self.float_outputs]
        flat = self._derivative(("jvp", wrt), lambda: self._pushforward(wrt), tangents, outputs)
        flat.linearizes = self, wrt
        return flat

    def _derivative(self, key: tuple[Any, ...], make: Callable[[], Any], more: list[Any], outputs: list[Any]) -> "Flat":
        """It has no hazards of its own, since it makes the same check when it runs again."""
        if key not in self._derived:
            inputs = [*self.inputs, *(self.outputs[n] for n in self.witnesses), *more]
            self._derived[key] = self._derived_kind()(make, inputs, outputs, self.origin)
            self._derived[key].name = f"{self.name}_{key[0]}"
        return self._derived[key]

    def _derived_kind(self) -> type["Flat"]:
        return type(self)

    def _pullback(self, wrt: Positions, seeded: Positions) -> Any:
        """The `function` of `cotangent`."""
        raise NotImplementedError

    def _pushforward(self, wrt: Positions) -> Any:
        """The `function` of `tangent`."""
        raise NotImplementedError

    def _with_checksum(self) -> "Flat":
        raise NotImplementedError

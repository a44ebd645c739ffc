"""One run of a driver, with its derivative."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.options import Options
from .._errors import definition_of, refusal
from .._tree.device_arrays import assign_on_device
from .._tree.treedef import flatten
from .._tree.values import copy_tree, is_float_leaf, zeros_like
from .calls import follow
from .inputs import Inputs
from .leaves import Leaves
from .reach import reaches_tracked
from .registry import LOADERS
from .run import Run, call_in
from .tape.memory import FLOATS, is_device_array
from .watch import tracer_for


class Recording:
    """With `tangents`, one for each float leaf of the inputs, it runs in forward mode."""

    def __init__(self, inputs: Sequence[Any], options: Options, tangents: Sequence[Any] | None = None) -> None:
        for load in LOADERS:
            load()
        self.run = Run(tangents is not None, options)
        self._inputs, self._tangents = Inputs(self.run), tangents
        self._blank = [zeros_like(tree) if tangents is None else None for tree in inputs]
        self.copies = list(map(self._inputs.admit, inputs))
        """What the driver has to be given in place of the inputs."""
        self.inputs = self._inputs.leaves
        self._places = [place for place in self.inputs.places if place]
        for place, tangent in zip(self._places, tangents or (), strict=tangents is not None):
            place.set(tangent)
        self.outputs = Leaves()

    def __del__(self) -> None:
        """A run is part of cycles, and its memory cannot wait for the collector."""
        if hasattr(self, "run"):
            self.run.tape.close()

    def call(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        run = self.run
        try:
            result = call_in(run, tracer_for(run), lambda: follow(function)(*args, **keywords))
        except Exception as error:
            if run.failure and error is not run.failure:
                raise run.failure from None
            raise
        finally:
            self._inputs.write_back()
        if run.failure:
            raise run.failure
        return result

    def finish(self, function: Any, outcome: Any, is_kept: bool = False) -> None:
        """Says what the outputs are. `is_kept` is for a reverse sweep that follows other code."""
        run = self.run
        self.outputs = Leaves.of(run.memory, outcome)
        hiding = [leaf for leaf in flatten(outcome)[0] if not is_float_leaf(leaf) and reaches_tracked(run, leaf)]
        if hiding:
            problem = (
                f"the result has differentiated data inside a {type(hiding[0]).__name__}, which irad cannot take apart"
            )
            raise refusal(
                problem, "Return its numbers and arrays in a tuple, dict or dataclass.", definition_of(function)
            )
        if device := run.memory.device:
            device.finish(is_kept)
        if self._tangents is not None:
            run.tape.require_open_path([place and place.get() for place in self.outputs.places])
            run.decisions.check_pushed(self._tangents, self._inputs.values)
            return
        run.tape.ledger.require_room(definition_of(function))
        run.decisions.check_pulled(self._places, self._inputs.values)
        if is_kept:
            run.tape.undo_log.seal()

    def with_originals(self, result: Any) -> Any:
        """A driver may return an argument."""
        if type(result) is tuple:
            return tuple(map(self.with_originals, result))
        return self._inputs.original_of(result)

    def pushed(self) -> list[Any]:
        """The tangent of each float leaf of the outcome."""
        return [place and place.get() for place in self.outputs.places]

    def pull(self, cotangents: Sequence[Any]) -> list[Any]:
        """From one for each float leaf of the outcome, the derivative of each float leaf of the inputs."""
        pairs = zip(self.outputs.places, cotangents, strict=True)
        return self.run.tape.pull([(place, seed) for place, seed in pairs if place and seed is not None], self._places)

    def as_trees(self, derivatives: Sequence[Any]) -> list[Any]:
        return filled(self._blank, derivatives)  # type: ignore[no-any-return]


def filled(model: Any, derivatives: Sequence[Any]) -> Any:
    """A tree like the zeros of `model`, with these in its float leaves."""
    leaves, treedef = flatten(copy_tree(model))
    given = iter(derivatives)
    return treedef.unflatten([_like(leaf, next(given)) if is_float_leaf(leaf) else leaf for leaf in leaves])


def _like(zeros: Any, derivative: Any) -> Any:
    if derivative is None:
        return zeros
    if isinstance(zeros, FLOATS):
        return type(zeros)(np.asarray(derivative).item())
    if is_device_array(zeros):
        assign_on_device(zeros, derivative)
    else:
        zeros[...] = derivative
    return zeros

"""`autodiff` with `BatchDuplicated`: one sweep, with the directions in the lanes of every shadow."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core import types

from .._annotations import BatchDuplicated, Duplicated
from .._core.entries import Entry
from .._core.linearization import linearization_of
from .._core.modes import GivenSeeds, TangentMode
from .._core.options import Options
from .._core.problem import Problem, require_plain_inputs
from .._core.seed_buffer import SeedBuffer, is_ignored, with_zeros
from .._core.shadows import ShadowBuffers, assign
from .._errors import IradError
from .._tree.flat import as_lanes, count_floats, from_flat, lanes_for, to_flat
from .._tree.native import from_native
from .._tree.values import in_order_of, summed, tree_map
from ..passes.interface import Role
from .annotated import Annotated


def autodiff_batch(
    is_forward: bool, function: Any, f: Any, args: Sequence[Any], options: Options, seed: Any
) -> tuple[Any, Any]:
    """What the mode returns, and the result."""
    batch = _Batch(function, directions_of((f, *args)), is_forward, options)
    return batch.push() if is_forward else batch.pull(seed)


def directions_of(args: Sequence[Any]) -> list[list[Any]]:
    """The arguments of each direction by itself."""
    counts = {len(arg.shadows) for arg in args if isinstance(arg, BatchDuplicated)}
    if len(counts) > 1 or 0 in counts or any(isinstance(arg, Duplicated) for arg in args):
        raise IradError("in a batch, every argument with shadows is BatchDuplicated, with the same number of them")
    return [
        [Duplicated(arg.value, arg.shadows[number]) if isinstance(arg, BatchDuplicated) else arg for arg in args]
        for number in range(counts.pop())
    ]


def _entry_for(problem: Problem) -> Entry:
    flat = linearization_of(problem).flat(problem.lanes)
    return flat.tangent() if problem.is_forward else flat.fused()


class _Batch:
    def __init__(self, function: Any, directions: list[list[Any]], is_forward: bool, options: Options) -> None:
        lanes = lanes_for(len(directions))
        mode = TangentMode(lanes) if is_forward else GivenSeeds(lanes)
        self.directions = [Annotated(function, f, args, mode, options) for f, *args in directions]
        self.shadows = [ShadowBuffers(each.problem, each.gathered) for each in self.directions]
        self.call, given = self.directions[0].call, self.directions[0].problem
        self.duplicated = [n for n, role in enumerate(given.roles) if role is Role.DUPLICATED]
        roles = tuple(role if role is Role.CONSTANT else Role.INPUT for role in given.roles)
        self.problem = replace(given, roles=roles)
        require_plain_inputs(self.problem)
        self.inputs = [n for n, role in enumerate(self.problem.input_roles) if role is Role.INPUT]
        self.models = [*self.call.originals, *(variable.value for variable in given.captured)]

    def _with_outputs(self, problem: Problem) -> Problem:
        """Only the arguments that are written have shadows to hand back, or to take as seeds."""
        entry = _entry_for(problem)
        for shadows in self.shadows:
            shadows.check(entry)
        return replace(problem, outputs=tuple(n for n in self.duplicated if n in entry.derivative.written_arguments))

    def push(self) -> tuple[Any, Any]:
        self.problem.require_reachable("the result", self.problem.result_type)
        problem, vectors = self._with_outputs(self.problem), []
        for each in self.directions:
            tangents = [getattr(arg, "shadow", None) for arg in each.gathered] + each.captured_shadows
            vectors.append(to_flat([self.models[n] for n in self.inputs], [tangents[n] for n in self.inputs]))
        result, buffer = _entry_for(problem)(as_lanes(vectors, problem.lanes).ravel(), *self.call.values)
        result, found = from_native(result), []
        for each, numbers in zip(self.directions, buffer.reshape(-1, problem.lanes).T, strict=False):
            tangent, *finals = from_flat([result, *(self.models[n] for n in problem.outputs)], numbers) or [None]
            for position, final in zip(problem.outputs, finals, strict=True):
                assign(each.gathered[position].shadow, final)
            found.append(tangent)
        return tuple(found), result

    def pull(self, seed: Any) -> tuple[Any, Any]:
        buffers = [SeedBuffer(self.problem) for _ in self.directions]
        seeded = {
            tuple(s.add_result(self.problem.result_type, e)) for s, e in zip(buffers, self._seeds(seed), strict=True)
        }
        problem = self._with_outputs(replace(self.problem, seeded=max(seeded, key=len)))
        for buffer, each in zip(buffers, self.directions, strict=True):
            for position in problem.outputs:
                shadow = in_order_of(self.models[position], each.gathered[position].shadow)
                buffer.add(self.call.types[position], shadow, f"`{problem.input_names[position]}`")
        seeds = [buffer.array() for buffer in buffers]
        if (
            len(seeded) > 1
            or len({(each.size, *each[buffers[0].lengths if each.size == seeds[0].size else []]) for each in seeds}) > 1
        ):
            raise problem.refusal("the seeds differ from one another in shape", "Give each that of the result.")
        models = tree_map(lambda leaf: leaf, [self.models[n] for n in self.inputs])  # before the call changes them
        derivatives = np.zeros((count_floats(models), problem.lanes))
        result = _entry_for(problem)(as_lanes(seeds, problem.lanes).ravel(), derivatives.ravel(), *self.call.values)
        entries = [
            self._hand_over(each, problem, dict(zip(self.inputs, from_flat(models, numbers), strict=True)))
            for each, numbers in zip(self.directions, derivatives.T, strict=False)
        ]
        by_argument = zip(*entries, strict=True)
        return tuple(None if found[0] is None else found for found in by_argument), from_native(result)

    def _seeds(self, seed: Any) -> list[Any]:
        count = len(self.directions)
        if seed is None or is_ignored(seed):
            return [1.0 if seed is None and isinstance(self.problem.result_type, types.Float) else seed] * count
        if not isinstance(seed, tuple | list) or len(seed) != count:
            raise self.problem.refusal(f"the seed of this batch is not a tuple of {count}", "Give one per direction.")
        model = next((each for each in seed if not is_ignored(each)), None)
        return [each if model is None else with_zeros(each, model) for each in seed]

    def _hand_over(self, direction: Annotated, problem: Problem, derivatives: dict[int, Any]) -> tuple[Any, ...]:
        for position in self.duplicated:
            shadow, new = direction.gathered[position].shadow, derivatives[position]
            assign(shadow, new if position in problem.outputs else summed(new, shadow))
        found = [derivatives.get(position) for position in range(len(self.models))]
        direction.add_to_captured(found[len(problem.roles) :])
        return direction.entries(found)

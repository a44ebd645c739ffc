"""The usual call of a kernel: on numbers and arrays, whose shadows the native sweeps update where they are.

It copies nothing but what the call overwrites and an earlier step still needs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core import types

from ..._core.linearization import Linearization
from ..._tree.leaves import has_floats
from ...passes.interface import Role
from ..run import Run
from ..tape.places import Place, Region
from ..tape.steps import Step


def is_simple(result_type: Any) -> bool:
    if isinstance(result_type, types.BaseTuple):
        return all(map(is_simple, result_type))
    is_array = isinstance(result_type, types.Array) and not isinstance(result_type.dtype, types.Record)
    return is_array or isinstance(result_type, types.Number | types.Boolean | types.NoneType)


class InPlaceCall:
    def __init__(self, linearization: Linearization, omitted: int) -> None:
        problem, entry = linearization.problem, linearization.forward_in_place()
        self.written = set(entry.derivative.written_arguments)
        self._forward, self._reverse = entry.dispatcher, linearization.reverse().dispatcher
        self._padding = (None,) * omitted
        arrays = [n for n, type in enumerate(problem.argument_types) if isinstance(type, types.Array)]
        self._shadowed = [n for n in arrays if problem.roles[n] is Role.DUPLICATED]
        self._read = [n for n in arrays if n not in self.written]
        self._overwritten = [n for n in arrays if n in self.written]
        self._numbers = [n for n, role in enumerate(problem.roles) if role is Role.INPUT]
        self._no_shadows: list[Any] = [None] * len(problem.roles)
        self._track = _tracker(problem.result_type)

    def __call__(self, run: Run, args: Sequence[Any], regions: Sequence[Any]) -> Any:
        tape, shadows = run.tape, [*self._no_shadows]
        for position in self._overwritten:
            tape.before_write(regions[position], args[position])
        for position in self._shadowed:
            region = regions[position]
            shadows[position] = region.bound_shadow()
            if not region.buffer.is_tracked and position in self.written:
                run.memory.track(args[position])
        for position in self._read:
            region = regions[position]
            if region.buffer.pinned != region.extent:
                tape.pin(region)
        try:
            result, native_tape = self._forward(tuple(shadows), *args, *self._padding)
        except BaseException:
            run.abandon([args[position] for position in self._overwritten])
            raise
        cells = [(n, run.cells[id(args[n])]) for n in self._numbers] if self._numbers else ()
        places = None if result is None else self._track(run.memory.track, result)
        tape.record(KernelStep(self._reverse, native_tape, places, cells, bool(self.written)))
        return result


class KernelStep(Step):
    __slots__ = ("_cells", "_result", "_reverse", "_writes", "native_tape")

    def __init__(
        self, reverse: Any, native_tape: Any, result: Any, cells: Sequence[tuple[int, Place]], writes: bool
    ) -> None:
        self._reverse, self.native_tape, self._result, self._cells = reverse, native_tape, result, cells
        self._writes = writes

    def pull(self) -> None:
        cotangent = None if self._result is None else _taken(self._result)
        if cotangent is None and not self._writes:
            return
        if cotangent is None and self._result is not None:
            cotangent = _zeros(self._result)
        derivatives = self._reverse(self.native_tape, (cotangent,))
        for position, cell in self._cells:
            cell.add(derivatives[position])


def _tracker(result_type: Any) -> Callable[[Callable[[Any], Place], Any], Any]:
    """Gives the places of a result, in its structure, with None for what holds no floats."""
    if not has_floats(result_type):
        return lambda track, result: None
    if not isinstance(result_type, types.BaseTuple):
        return lambda track, result: track(result)
    members = list(map(_tracker, result_type))
    return lambda track, result: tuple(each(track, part) for each, part in zip(members, result, strict=True))


def _taken(places: Any) -> Any:
    """None for zeros. Otherwise its type is always the same, so that one reverse entry serves."""
    if not isinstance(places, tuple):
        cotangent = places.take()
        return np.asarray(cotangent, order="C") if isinstance(cotangent, np.ndarray) else cotangent
    parts = [each and _taken(each) for each in places]
    if all(part is None for part in parts):
        return None
    return tuple(_zeros(each) if part is None else part for each, part in zip(places, parts, strict=True))


def _zeros(places: Any) -> Any:
    if isinstance(places, tuple | None):
        return places and tuple(map(_zeros, places))
    if isinstance(places, Region):
        return np.zeros(places.shape, places.dtype)
    return 0j if places.is_complex else 0.0

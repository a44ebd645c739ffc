"""Any other call of a kernel: on jitclasses, containers or overlapping views, or in forward mode.

The derivatives of its inputs and outputs pass through flat buffers. A written argument is both.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.call import Call
from ..._core.entries import Entry
from ..._core.linearization import Linearization
from ..._functions.captured import current_value
from ..._tree.values import is_float_leaf
from ...passes.interface import Role
from ..frames import refused
from ..leaves import Leaves
from ..native_objects import file_place, leaves_with_slots
from ..opaque import may_hide_data
from ..run import Run, is_float
from ..tape.memory import FLOATS
from ..tape.places import Array, address_of
from ..tape.steps import JointStep
from ..tape.tape import Hope


def first_sweep(linearization: Linearization, is_forward: bool) -> Entry:
    flat = linearization.flat(1)
    return flat.tangent() if is_forward else flat.forward()


class BufferedCall:
    def __init__(self, run: Run, linearization: Linearization) -> None:
        is_forward = run.tape.is_forward
        self._problem, self._entry = linearization.problem, first_sweep(linearization, is_forward)
        self._reverse = None if is_forward else linearization.flat(1).reverse()
        self._written = sorted(self._entry.derivative.written_arguments)
        if self._entry.derivative.has_foreign_effects:
            run.tape.hopes.append(Hope(False))

    def call(self, run: Run, args: Sequence[Any], regions: Sequence[Any]) -> Any:
        problem = self._problem
        call = Call(problem.dispatcher, args, {})
        given = call.originals
        active = [value for value, role in zip(given, problem.roles, strict=True) if role is Role.INPUT]
        captured = [current_value(variable.readers[0], variable.name) for variable in problem.captured]
        inputs = Leaves.of(run.memory, (*active, *captured))
        written = [given[position] for position in self._written]
        before = [leaf for leaf, _, _ in leaves_with_slots(written)]
        arrays = [leaf for leaf in before if isinstance(leaf, np.ndarray)]
        for array in arrays:
            if region := run.memory.guarded(array):
                run.tape.before_write(region, array)
        held = [
            (array, _checksum(array))
            for array in arrays
            if is_float(array) and not any(array is each for each in given)
        ]
        try:
            if self._reverse is None:
                tangents = inputs.flattened([place and place.get() for place in inputs.places])
                result, pushed = self._entry(tangents, *call.values)
            else:
                result, native_tape = self._entry(*call.values)
        except BaseException:
            run.abandon(written)
            raise
        if self._reverse is not None and run.tape.ledger.is_open:
            copied = [leaf for leaf, _, _ in leaves_with_slots(given)] if problem.tape_limit is not None else []
            size = native_tape.footprint + sum(getattr(leaf, "nbytes", 8) for leaf in copied)
            run.tape.count(size, "the tapes of compiled functions")
        outcome = result, *(given[position] for position in problem.outputs)
        outputs = _track(run, outcome, {id(leaf) for leaf in before})
        kept = [n for n, place in enumerate(outputs.places) if place]

        def push(_: list[Any]) -> list[Any]:
            parts = list(outputs.split(pushed))
            return [parts[n] for n in kept]

        def pull(cotangents: list[Any]) -> list[Any]:
            assert self._reverse is not None
            taken = dict(zip(kept, cotangents, strict=True))
            seeds = outputs.flattened([taken.get(n) for n in range(len(outputs.places))])
            return list(inputs.split(self._reverse(native_tape, seeds)))

        run.tape.record(JointStep(inputs.places, [place for place in outputs.places if place], push, pull))
        _block_dropped(run, held, outcome)
        return result


def _track(run: Run, outcome: tuple[Any, ...], old: set[int]) -> Leaves:
    """A number in a tuple or list of Python's that is still the same object has not been written."""
    outputs = Leaves()
    for leaf, slot, holder in leaves_with_slots(outcome):
        if not is_float_leaf(leaf):
            if may_hide_data(leaf) and id(leaf) not in old:
                run.strangers[id(leaf)] = (
                    leaf,
                    refused(f"irad cannot follow a kernel's {type(leaf).__name__} in Python"),
                )
            continue
        place = None if isinstance(leaf, FLOATS) and id(leaf) in old else run.memory.track(leaf)
        outputs.append(leaf, place)
        if slot:
            file_place(run.memory, slot, holder, place)
    return outputs


def _checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8))  # type: ignore[arg-type]


def _block_dropped(run: Run, held: Sequence[tuple[Array, int]], outcome: tuple[Any, ...]) -> None:
    """An array that a container has let go of is no output, though Python may still have it."""
    present = (
        {address_of(leaf) for leaf, _, _ in leaves_with_slots(outcome) if isinstance(leaf, np.ndarray)} if held else ()
    )
    changed = [array for array, checksum in held if address_of(array) not in present and _checksum(array) != checksum]
    if changed:
        problem = (
            "this kernel has written an array and then replaced it in its container, and the old one is used later"
        )
        run.tape.block(list(map(run.memory.track, changed)), refused(problem, "Return that array from the kernel."))

"""The usual call of a kernel: on numbers and arrays, whose shadows the native sweeps update where they are.

It copies nothing but arrays that the reverse sweep reads again, and that are overwritten before then.
"""

import weakref
from collections.abc import Sequence
from functools import reduce
from operator import getitem, itemgetter
from typing import Any

from numba.core import types

from ..._core.in_place import InPlaceEntry
from ...passes.interface import Loan, Role
from ..run import Run
from ..tape.places import Place, Region
from ..tape.spares import SpareShadows
from ..tape.steps import Step
from ..tape.tape import Hope

_hopes: weakref.WeakKeyDictionary[InPlaceEntry, Hope] = weakref.WeakKeyDictionary()


def is_simple(result_type: Any) -> bool:
    if isinstance(result_type, types.BaseTuple):
        return all(map(is_simple, result_type))
    is_array = isinstance(result_type, types.Array) and not isinstance(result_type.dtype, types.Record)
    return is_array or isinstance(result_type, types.Number | types.Boolean | types.NoneType)


class InPlaceCall:
    """For one run. `tracked` are the positions of the arguments that are differentiated ahead of each call."""

    def __init__(self, run: Run, entry: InPlaceEntry, tracked: set[int], omitted: int) -> None:
        problem, derivative = entry.problem, entry.derivative
        self.tape, self._duplicated = run.tape, entry.duplicated
        self.written = set(derivative.written_arguments)
        self._runs_rules = derivative.report.runs_rules
        self.inputs = [n for n, role in enumerate(problem.roles) if role is Role.INPUT]
        self._outputs = [n for n in entry.duplicated if n in self.written]
        self._forward, self.reverse, self._padding = entry.dispatcher, entry.reverse, (None,) * omitted
        arrays = [n for n, type in enumerate(problem.argument_types) if isinstance(type, types.Array)]
        loans = {problem.leaves[number].path[0]: loan for number, loan in derivative.loans.items()}
        self._lent = [
            (n, loan is Loan.CONTENTS and not problem.twins) for n, loan in loans.items() if n not in self.written
        ]
        self._overwritten = [n for n in arrays if n in self.written]
        self._untracked = [n for n in self._outputs if n not in tracked]
        self._exported = [leaf.path for leaf in problem.exported]
        self._numbers = [leaf.path for leaf in entry.numbers]
        has_places = self._untracked or self.inputs or self._numbers or self._exported or self._runs_rules
        singles = [n for n in entry.duplicated if _is_single(problem.argument_types[n])]
        self._read_singles = [n for n in singles if n not in self.written]
        self._has_singles = bool(singles) or any(_is_single(leaf.type) for leaf in problem.exported)
        self._only_updates = not (has_places or run.tape.ledger.is_open)
        # A rule may fail halfway through a reverse sweep, and leave shadows that are not zero.
        self._spares = None if self._runs_rules else run.tape.spares
        # Foreign code, such as MPI's, may not expect a second sweep.
        run.tape.hopes.append(_hopes.setdefault(entry, Hope(not derivative.has_foreign_effects)))

    def call(self, run: Run, args: Sequence[Any], regions: Sequence[Any]) -> Any:
        tape, shadows = self.tape, []
        for position in self._overwritten:
            tape.before_write(regions[position], args[position])
        for position in self._duplicated:
            shadows.append(regions[position].bound or run.memory.bind(regions[position]))
        given = [*args]
        for position, may_copy in self._lent:
            given[position] = tape.undo_log.lend(regions[position], args[position], may_copy)
        spares = self._spares or SpareShadows(run.memory)
        if spares.results:
            spares.collect()
        free_blocks, spares.first = spares.first, 0  # a call that fails may leave the list broken
        try:
            outcome = self._forward(free_blocks, *shadows, *given, *self._padding)
        except BaseException:
            run.abandon([args[position] for position in self._overwritten])
            raise
        if self._only_updates:
            tape.record(KernelStep(((), self, outcome[1], (), (), (), regions if self._has_singles else ())))
        else:
            self._record(run, args, regions, outcome, spares)
        spares.first = outcome[2]
        return outcome[0]

    def _record(
        self, run: Run, args: Sequence[Any], regions: Sequence[Any], outcome: Sequence[Any], spares: SpareShadows
    ) -> None:
        result, native_tape, _, size, *offsets = outcome
        memory, inputs, numbers, arrays = run.memory, [], [], []
        for position in self._untracked:
            memory.track(args[position])
        for position in self.inputs:
            inputs.append(run.cells[id(args[position])])
        for path in self._numbers:
            numbers.append(memory.track(reduce(getitem, path, result)))
        for path, offset in zip(self._exported, offsets, strict=True):
            array = reduce(getitem, path, result)
            if offset and (region := memory.adopt(array, offset)):
                arrays.append(region)
                spares.watch(region, array, (id(self), path))
        exposed = [*numbers, *arrays, *map(regions.__getitem__, self._outputs)] if self._runs_rules else ()
        given = regions if self._has_singles else ()
        self.tape.record(KernelStep((exposed, self, native_tape, inputs, numbers, arrays, given)))
        self.tape.count(size, "the tapes of compiled functions")

    def prepare_shadows(self, given: Sequence[Any], returned: Sequence[Region]) -> None:
        """The reverse sweep only adds to those of the arrays that were read. The others have to be complete."""
        for position in self._read_singles:
            given[position].tally()
        for position in self._outputs:
            if (buffer := given[position].buffer).spilled:
                buffer.settle()
        for region in returned:
            region.buffer.settle()


def _is_single(array_type: Any) -> bool:
    """Records count, as their fields may be."""
    return array_type.dtype in (types.float32, types.complex64) or isinstance(array_type.dtype, types.Record)


_Places = Sequence[Place]


class KernelStep(tuple[_Places, InPlaceCall, Any, _Places, _Places, Sequence[Region], Sequence[Any]], Step):
    """The exposed places, the call, its native tape, and the places of the numbers given, and of what is returned.
    Last come the regions of the arguments, if any array is in single precision.

    As a tuple, it is made without running any Python.
    """

    __slots__ = ()
    exposed = property(itemgetter(0))

    def pull(self) -> None:
        _, call, native_tape, inputs, numbers, arrays, given = self
        if not call.written and _are_unused(numbers, arrays):
            return
        if given:
            call.prepare_shadows(given, arrays)
        cotangents = [number.take() or 0.0 for number in numbers] if numbers else ()
        derivatives = call.reverse(native_tape, call.tape.is_hopeful, *cotangents)
        if inputs:
            for position, cell in zip(call.inputs, inputs, strict=True):
                cell.add(derivatives[position])


def _are_unused(numbers: Sequence[Place], arrays: Sequence[Region]) -> bool:
    return all(region.buffer.is_blank for region in arrays) and all(number.get() is None for number in numbers)

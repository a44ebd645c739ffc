"""From a problem to machine code: capture, differentiate, link."""

import ctypes
import itertools
from dataclasses import dataclass, replace
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from .._errors import definition_of, refusal
from ..passes.errors import Refusal
from ..passes.interface import Report, Request
from ..passes.pipeline import differentiate
from .capture import Capture, capture
from .leaves import Path
from .link import link, runtime_address, target_machine
from .problem import Problem, Seeding
from .root import write_root

_serial_numbers = itertools.count()


@dataclass(frozen=True)
class Adjoint:
    """A native function with the signature of `root`, which runs both sweeps."""

    library: Any
    name: str
    shadowed: frozenset[int]
    """The leaves that need a shadow."""
    written: frozenset[tuple[int, Path]]
    """The leaves, and the paths into them, whose memory may be written."""
    program: Capture
    report: Report
    active_inputs: frozenset[int]
    """The inputs that an output depends on, if a report was asked for."""

    @property
    def address(self) -> int:
        return int(self.library.get_pointer_to_function(self.name))

    @property
    def reverse_address(self) -> int:
        return int(self.library.get_pointer_to_function(self.name + ".reverse"))


@global_compiler_lock
def compile_adjoint(problem: Problem) -> Adjoint:
    name = f"derivative.{next(_serial_numbers)}"
    root = write_root(problem, name)
    program = capture(root.library, problem.captured)
    request = Request(
        name,
        [argument for _, _, argument in root.memories],
        program.externals,
        frozenset(program.opaque),
        release="NRT_decref",
        error_parameter=1,
        fast_math=" ".join(sorted(program.fast_math)),
        reports=problem.reports,
        split=problem.seeding is Seeding.LATER,
    )
    try:
        derivative = differentiate(program.module, request, target_machine())
    except Refusal as error:
        location = error.location or definition_of(problem.dispatcher.py_func)
        raise refusal(error.problem, error.advice, location) from None
    runtime_address("irad_tape_open")
    library = link(name, derivative.text, program.libraries)
    shadowed = frozenset(root.memories[number][0] for number in derivative.shadowed)
    written = frozenset(root.memories[number][:2] for number in derivative.written)
    report = derivative.report
    active = {problem.leaves[root.memories[number][0]].path[0] for number in report.active_arguments}
    inputs = frozenset({*active, *map(int, report.active_inputs)})
    return Adjoint(library, name, shadowed, written, replace(program, module=None), report, inputs)


def tape_counts(adjoint: Adjoint) -> list[int]:
    """The bytes that each entry of the report has taped so far."""
    address = adjoint.library.codegen._engine.get_global_value_address(adjoint.report.counters)
    return list((ctypes.c_int64 * len(adjoint.report.taped)).from_address(address))

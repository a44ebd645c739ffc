"""From a problem to machine code: capture, differentiate, link."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

from numba.core import types
from numba.core.compiler_lock import global_compiler_lock

from .._errors import definition_of, refusal
from ..passes.errors import Refusal
from ..passes.interface import Argument, Request
from ..passes.pipeline import differentiate
from .capture import Capture, capture
from .link import link, runtime_address, target_machine
from .problem import Problem
from .root import write_root

_serial_numbers = itertools.count()


@dataclass(frozen=True)
class Adjoint:
    """A native function with the signature of `root`, which runs both sweeps."""

    library: Any
    address: int
    shadowed: frozenset[int]
    written: frozenset[int]
    program: Capture


@global_compiler_lock
def compile_adjoint(problem: Problem) -> Adjoint:
    name = f"derivative.{next(_serial_numbers)}"
    program = capture(write_root(problem, name))
    request = Request(
        name,
        [Argument(problem.role(leaf), _is_mixed(leaf.type)) for leaf in problem.leaves],
        program.externals,
        frozenset(program.opaque),
        release="NRT_decref",
        error_parameter=1,
        fast_math=" ".join(sorted(program.fast_math)),
    )
    try:
        derivative = differentiate(program.module, request, target_machine())
    except Refusal as error:
        location = error.location or definition_of(problem.dispatcher.py_func)
        raise refusal(error.problem, error.advice, location) from None
    runtime_address("irad_tape_open")
    library = link(name, derivative.text, program.libraries)
    address = library.get_pointer_to_function(name)
    return Adjoint(library, address, derivative.shadowed, derivative.written, replace(program, module=None))


def _is_mixed(type: Any) -> bool:
    return isinstance(getattr(type, "dtype", None), types.Record)

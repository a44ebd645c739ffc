"""Derivatives through numba-mpi. Importing that starts MPI, so nothing here loads before the user's code has."""

import importlib
import sys
from collections.abc import Iterable
from typing import Any

from .._compat.compiled import compiled_into
from .._core.problem import Problem
from .._errors import definition_of, refusal
from .._functions.captured import source_of

PREFIX = "mpi."
"""Of the symbols through which compiled code communicates."""
_LOCAL_MODULES = tuple(f"numba_mpi.api.{name}" for name in ("rank", "size", "wtime", "initialized", "query_thread"))


def before_return(context: Any, builder: Any) -> None:
    """For the end of every root function, which is written before anything is captured."""
    if "numba_mpi" in sys.modules:
        importlib.import_module(".functions", __name__)
        importlib.import_module(".primitives", __name__).require_nothing_pending(context, builder)


def refuse_checkpoints(problem: Problem, externals: Iterable[str]) -> None:
    """As the derivative compiles, so that every rank stops before any has sent a message."""
    if problem.tape_limit is not None and any(name.startswith(PREFIX) for name in externals):
        raise problem.refusal(
            "tape_limit runs loops again, which one rank cannot do alone in a function that communicates through MPI",
            "Leave out tape_limit. To bound the memory, save the state every so many steps, and apply irad.vjp to one "
            "such stretch at a time, from the last to the first.",
        )


def refuse_local_sweeps(dispatcher: Any, transform: str) -> None:
    if "numba_mpi" not in sys.modules or sys.modules["numba_mpi"].size() == 1:
        return
    callees = compiled_into(overload.library for overload in dispatcher.overloads.values())
    modules = {callee.py_func.__module__ or "" for callee in callees}
    if any(module.startswith("numba_mpi.api.") and module not in _LOCAL_MODULES for module in modules):
        raise refusal(
            f"this function communicates through MPI, and {transform} would choose its runs by one rank's sizes",
            "Call jvp or vjp on every rank, once for each direction.",
            definition_of(source_of(dispatcher)),
        )

"""Derivatives through numba-mpi. Importing that starts MPI, so nothing here loads before the user's code has."""

import importlib
import sys
from collections.abc import Iterable
from typing import Any

from .._numba.problem import Problem

PREFIX = "mpi."
"""Of the symbols through which compiled code communicates."""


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

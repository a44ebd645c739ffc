"""Derivatives through numba-mpi. Importing that starts MPI, so nothing here loads before the user's code has."""

import importlib
import sys
from typing import Any


def before_return(context: Any, builder: Any) -> None:
    """For the end of every root function, which is written before anything is captured."""
    if "numba_mpi" in sys.modules:
        importlib.import_module(".functions", __name__)
        importlib.import_module(".primitives", __name__).require_nothing_pending(context, builder)

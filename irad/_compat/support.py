"""What irad needs of the Numba that it runs on, and how a fault of its own is reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba.core import errors

from .._errors import IradError, definition_of, refusal
from ..passes.errors import Refusal
from .interrupts import safe_interrupts

TESTED_SERIES = ((0, 65), (0, 66), (0, 67), (0, 68))


def require_jit() -> None:
    if numba.config.DISABLE_JIT:
        raise IradError("irad differentiates compiled code, and NUMBA_DISABLE_JIT turns compilation off. Unset it.")


@contextmanager
def faults_refused(function: Any) -> Iterator[None]:
    """Surrounds a compilation, and words the refusals of the passes.

    Whatever else goes wrong between capture and link-back is no fault of the user's, whose code has compiled.
    """
    try:
        with safe_interrupts():
            yield
    except Refusal as error:
        raise refusal(error.problem, error.advice, error.location or definition_of(function)) from None
    except (IradError, errors.NumbaError, MemoryError):
        raise
    except Exception as error:
        if numba.version_info.short not in TESTED_SERIES:
            series = ".".join(map(str, TESTED_SERIES[-1]))
            problem = f"irad cannot follow the code that Numba {numba.__version__} generates"
            advice = f"It is tested with Numba {series}: pip install 'numba=={series}.*'"
        else:
            problem = f"irad failed on this function with an internal {type(error).__name__}"
            advice = "Please report it. Meanwhile, a rule from @irad.defvjp keeps irad out of the function that has it."
        raise refusal(problem, advice, definition_of(function)) from error

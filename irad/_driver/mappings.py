"""Differentiated data in a mapped file or in shared memory, where others can read it with no hook running.

Keeping it there is fine. To come back, it has to be read through the file's name, or the driver has to wait for another
process, and those are refused.
"""

import contextlib
import io
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from .frames import GIVE_A_RULE, refused
from .run import Run, is_float


def require_unshared(run: Run) -> None:
    """Call it ahead of what starts another process, or may wait for one."""
    if any(buffer.is_tracked for buffer in run.memory.mapped):
        problem = (
            "differentiated data has been written to a mapped file or to shared memory, and another process may "
            "answer with it here, where irad cannot follow it"
        )
        raise run.fail(refused(problem, f"Keep that data in an ordinary array. {GIVE_A_RULE}"))


def block_if_reopened(run: Run, args: Iterable[Any], result: Any) -> None:
    """For a call that is not followed. An array that it reads from such a file is a dead end."""
    paths = [path for buffer, path in run.memory.mapped.items() if buffer.is_tracked and path]
    if not any(_is_file(value, path) for path in paths for value in args):
        return
    problem = "this reads a file to which differentiated data has been written through a mapping"
    error = refused(problem, "Read it from the array that was written, or write irad.stop_gradient(value) there.")
    if isinstance(result, np.ndarray) and is_float(result):
        run.tape.block([run.memory.track(result)], error)
    elif isinstance(result, bytes) or (isinstance(result, io.IOBase) and result.readable()):
        raise run.fail(error)


def _is_file(value: Any, path: str) -> bool:
    name = getattr(value, "name", None) if isinstance(value, io.IOBase) else value
    with contextlib.suppress(OSError, ValueError):
        return isinstance(name, str | os.PathLike) and os.path.samefile(name, path)
    return False

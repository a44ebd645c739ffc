"""Finds the user's line among the running frames."""

import sys
from collections.abc import Iterator
from types import FrameType

from .._capture.references import is_library
from .._errors import IradError, refusal
from ..passes.ir.ops import Location
from .code.sites import sites_of

_MOST_CALLERS = 8

GIVE_A_RULE = (
    "Put that call in a Python function with a rule (@irad.defvjp, @irad.defjvp, or @irad.defroot for a solver), "
    "or pass irad.stop_gradient(value) if no derivative is wanted through it."
)


def followed_frames() -> Iterator[FrameType]:
    """Those that run rewritten code, from the innermost on."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if sites_of(frame.f_code):
            yield frame
        frame = frame.f_back


def here() -> Location | None:
    frames = [frame for frame in followed_frames() if not is_library(frame.f_globals)][:_MOST_CALLERS]
    location = None
    for frame in reversed(frames):
        location = Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, location)
    return location


def refused(problem: str, advice: str = GIVE_A_RULE) -> IradError:
    return refusal(problem, advice, here())


def name_of(function: object) -> str:
    if isinstance(function, str):
        return function
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    if isinstance(name, str) and name.startswith("pybind11_"):
        name = name.rpartition(".")[2]
    module = getattr(function, "__module__", None)
    if not isinstance(name, str):
        return f"an object of type {type(function).__name__}"
    return f"{module}.{name}" if isinstance(module, str) and module not in ("builtins", "__main__") else name

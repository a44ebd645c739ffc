"""irad's exception, and the wording of refusals."""

import linecache
import os

from .passes.ir.ops import Location


class IradError(Exception):
    """irad refuses to give a derivative that could be wrong. The message says why, and what to do."""

    __module__ = "irad"


class MissingRuleError(IradError):
    """A function has a rule for the other mode only."""


def refusal(problem: str, advice: str, location: Location | None, kind: type[IradError] = IradError) -> IradError:
    """An error that shows the user's line, and the calls that lead to it."""
    trace: list[str] = []
    while location is not None:
        place = f"{_short_path(location.file)}:{location.line}, in {location.function.rpartition('.')[2]}"
        trace.append(f"  called from {place}" if trace else f"  {place}")
        if source := linecache.getline(location.file, location.line).strip():
            trace.append(f"      {source}")
        location = location.caller
    return kind("\n\n".join(filter(None, [problem, "\n".join(trace), advice])))


def definition_of(function: object) -> Location | None:
    code = getattr(function, "__code__", None)
    return code and Location(code.co_filename, code.co_firstlineno, code.co_name)


def _short_path(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))

"""What compiled code has taken from Python's side, and would be wrong to keep using once it changes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from .._errors import IradError


@dataclass(frozen=True)
class Watch:
    holds: Callable[[], bool]
    """It goes on holding for as long as nothing in `objects` or `arrays` changes, which native code can check."""
    objects: Sequence[Any]
    """Such as cells and the dicts of modules."""
    arrays: Sequence[Any] = ()
    """Those whose contents matter."""


class OtherResultType(IradError):
    def __init__(self, derivative: Any) -> None:
        self.derivative = derivative
        super().__init__(
            f"{derivative!r} now returns another type than when a compiled function that calls it was compiled, since "
            "a variable or a callee has changed. Call .recompile() on that function, and on those that call it."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return IradError, self.args


_open: list[list[Watch]] = []


@contextmanager
def compilation() -> Iterator[list[Watch]]:
    """Collects what is noted inside. It also marks refusals as having come before anything ran."""
    with global_compiler_lock:
        watches: list[Watch] = []
        _open.append(watches)
        try:
            yield watches
        except IradError as error:
            mark_harmless(error)
            raise
        finally:
            _open.pop()


@global_compiler_lock
def note(*watches: Watch) -> None:
    if _open:
        _open[-1] += [watch for watch in watches if not any(watch is known for known in _open[-1])]


def mark_harmless(error: Exception, is_so: bool = True) -> None:
    """A call that has failed in this way has had no effect, and so may be tried again."""
    vars(error)["_irad_harmless"] = is_so


def is_harmless(error: Exception) -> bool:
    return bool(vars(error).get("_irad_harmless"))

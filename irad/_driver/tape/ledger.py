"""Counts what a tape keeps for its reverse sweep, and holds that to the `tape_limit`."""

from collections.abc import Callable

from ..._errors import refusal
from ...passes.ir.ops import Location
from ..frames import refused

_GRACE = 1 << 27
"""By so many bytes a run may pass its limit, so that the refusal at its end can say what limit would do."""
_ADVICE = (
    "Raise the limit. A driver runs only once, so irad can checkpoint only calls of compiled functions that write "
    "their results into arguments, and the loops inside compiled functions."
)


class Ledger:
    def __init__(self, limit: int | None) -> None:
        self.limit, self.total = limit, 0
        self.is_open = limit is not None
        """Whether anyone reads it. If not, what runs for every kernel call does not count."""
        self.observer: Callable[[int, str], None] | None = None
        """Hears of each step, and of the bytes that are kept and why."""

    def count(self, count: int, reason: str) -> None:
        self.total += count
        if self.observer:
            self.observer(count, reason)
        if self.limit is not None and self.total > self.limit + _GRACE:
            raise refused(
                f"tape_limit is {self.limit:,} bytes, but this driver has to keep {self.total:,} by here", _ADVICE
            )

    def require_room(self, location: Location | None) -> None:
        if self.limit is not None and self.total > self.limit:
            problem = f"tape_limit is {self.limit:,} bytes, but this driver has to keep {self.total:,}"
            raise refusal(problem, _ADVICE, location)

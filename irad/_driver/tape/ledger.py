"""Counts what a tape keeps for its reverse sweep."""

from collections.abc import Callable


class Ledger:
    def __init__(self) -> None:
        self.total = 0
        self.is_open = False
        """Whether anyone reads it. If not, callers on the way of every kernel call spare themselves the counting."""
        self.observer: Callable[[int, str], None] | None = None
        """Hears of each step, and of the bytes that are kept and why."""

    def count(self, count: int, reason: str) -> None:
        self.total += count
        if self.observer:
            self.observer(count, reason)

"""Recognises a search by the way in which one comparison, made again and again, closes in on a point."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

_SHRINKAGE = 100
_LONGEST_DECAY = 1e4
"""A decay to zero also stays on one side. Its slope exceeds its gap by the number of its steps."""
_WINDOWS = (2, 5), (6, 4), (24, 4)
"""The comparisons in a block, and the blocks over which the largest gap has to keep shrinking."""
_HALVINGS = 16


class Gaps:
    def __init__(self) -> None:
        self._series: deque[tuple[float, int]] = deque(maxlen=max(size * count for size, count in _WINDOWS))
        self._has_tied = False

    def note_tie(self) -> None:
        """Of some entries of an array, whose largest gap does not show it."""
        self._has_tied = True

    def allowance(self, gap: float, outcome: int, entries: int, is_in_loop: bool) -> float:
        """The slope that gaps may have which shrink steadily towards a point where the outcome changes. Else 0."""
        series = self._series
        series.append((gap, outcome))
        # Outside a loop it takes more evidence, as the gaps on the way down a tree shrink too.
        for number, (size, count) in enumerate(_WINDOWS if is_in_loop else _WINDOWS[1:]):
            length = size * count
            if len(series) < length or not 0 < gap * _SHRINKAGE < max(series[-length][0], series[1 - length][0]):
                continue
            gaps, outcomes = zip(*list(series)[-length:], strict=True)
            peaks = [max(gaps[start : start + size]) for start in range(0, length, size)]
            is_steady = all(later < earlier for earlier, later in pairwise(peaks)) and peaks[-1] * _SHRINKAGE < peaks[0]
            if not (is_steady and math.isfinite(peaks[0])):
                continue
            if sum(a != b for a, b in pairwise(outcomes)) >= 2:
                closest = min(series)
                series.clear()
                series.append(closest)  # it may have hit the answer
                return _SHRINKAGE * float(peaks[-1])
            if number == 0 and self._has_hit():
                return _LONGEST_DECAY * math.sqrt(entries) * gap
        return 0.0

    def _has_hit(self) -> bool:
        """After a trial point has hit the answer, as a midpoint does 0.5, all later ones lie on one side."""
        last_gap, last_outcome = self._series[-1]
        hits = (gap == 0 or (gap <= last_gap and outcome != last_outcome) for gap, outcome in self._series)
        return self._has_tied or any(hits)


class Bracket:
    """The numbers that a kernel was last given for each verdict. A search brings the two together."""

    def __init__(self) -> None:
        self._ends: dict[bool, list[Any]] = {}
        self._widths: deque[float] = deque(maxlen=_HALVINGS)

    def closes(self, args: Sequence[Any], verdict: bool) -> bool:
        self._ends[verdict] = [float(value) for value in args if isinstance(value, float | np.floating)]
        if len(self._ends) < 2:
            return False
        widths = self._widths
        widths.append(max((abs(a - b) for a, b in zip(*self._ends.values(), strict=False)), default=0))
        has_shrunk = len(widths) == _HALVINGS and widths[-1] * _SHRINKAGE < widths[0]
        if is_closed := has_shrunk and all(later < earlier for earlier, later in pairwise(widths)):
            widths.clear()
        return is_closed

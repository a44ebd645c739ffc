"""Binomial checkpointing (Griewank, 1992), in segments.

With `s` snapshots, the first included, and no segment run more than `r` times untaped, `C(s + r, s)` can be reversed.
"""

from numba.extending import register_jitable

# Python calls these for a tape of kernel calls, and the compiled runtime for a loop.
_shared = register_jitable(_nrt=False, error_model="numpy")


@_shared
def repetitions(segments: int, snapshots: int) -> int:
    if snapshots == 1:
        return segments - 1
    count, reach = 0, 1.0
    while reach < segments:
        count += 1
        reach = reach * (snapshots + count) / count
    return count


@_shared
def advance(segments: int, snapshots: int) -> int:
    """How many to run, from a snapshot, before taking the next. This choice runs the fewest in all."""
    snapshots = min(snapshots, segments)
    if snapshots == 1:
        return segments - 1
    ahead = behind = 1.0  # what one repetition less reaches, with all the snapshots and with one less
    for count in range(1, repetitions(segments, snapshots)):
        ahead = ahead * (snapshots + count) / count
        behind = behind * (snapshots - 1 + count) / count
    return int(min(ahead, segments - behind))


@_shared
def snapshots_for(segments: int, most_repetitions: int) -> int:
    """The binomial coefficient is symmetric, so the two change places."""
    return max(repetitions(segments, most_repetitions), 1)

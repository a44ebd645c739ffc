"""How generated code and the front end's checkpointing runtime talk.

Each function `irad_checkpoint_NAME` takes the tape first, then words, and returns a word. Those marked * return zero
if memory ran out.

    open*(limit, segment bytes, patience, site, govern)   `site` is blamed for what no chosen loop stores
    turn*()                                       between the sweeps; fails if the limit cannot be met
    allocate*(bytes, tags, traits)                a handle from the pool, the same one in every replay
    shadow*(handle)                               its shadow
    watch*(address, bytes, tags)                  other memory that snapshots may need
    watch_cell*(address)                          a shadow pointer that is about to be stored
    may_act(loops, handle)                        false in a replay of one of `loops`, unless the handle is the pool's
    stored_bytes()                                the bytes stored in the current segment, or outside all
    is_due(loop, stored on entry, tag, index, iterations or zero)   whether a segment ends, or the first begins
    begin*(variable bytes, all bytes, tag, iterations or zero, site)   a `loop`: a record with the `Word`s below
    cut*(loop)                                    starts a segment of the first pass, its variables being in the record
    finish(loop, iterations)                          ends the first pass
    next*(loop)                                   the `Action` for the segment whose variables it puts in the record
"""

from enum import IntEnum, IntFlag

PREFIX = "irad_checkpoint_"
WORD = 8

MOST_LOOPS = 31
"""Each has two bits in the `tags` of memory: its own `tag` for the first snapshot, and the next one for all others."""
FINAL = 1 << 2 * MOST_LOOPS
"""The tag of memory that has to end as the forward sweep left it."""
AT_ONCE = -1
"""In place of the bytes stored on entry, for a loop that has no iterations ahead of its first segment."""


class Word(IntEnum):
    EARLIER = 0  # the record of the last iteration that was taped at once
    STOP = 1  # the index that the reverse sweep has come down to
    INDEX = 2  # from here on, snapshots include the words
    CHECKSUM = 3
    VARIABLES = 4  # then come the values that the loop takes from outside


class Action(IntEnum):
    NONE = 1
    ADVANCE = 2
    RECORD = 3


class Traits(IntFlag):
    KEPT = 1  # the reverse sweep or a replay reads it, perhaps after the program has let go of it
    REPEATED = 2  # in a loop, so that keeping it counts towards the limit
    SHADOWED = 4
    WIDE = 8  # its shadow is twice as large

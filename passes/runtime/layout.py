"""The records of the runtime that provides tapes and shadows. Each field is one word, and a member is its number.

The `.ll` files spell a field as `$Tape.cursor`, and the words of a whole record as `$Tape.words`.
"""

from enum import IntEnum, auto

WORD = 8
BLOCK_HEADER = 64
"""The bytes from a `Block` to the memory that it starts with."""


class Record(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count

    @property
    def offset(self) -> int:
        return WORD * self


class Tape(Record):
    CURSOR = auto()
    END = auto()  # of the current chunk
    CHUNK = auto()  # the current one
    FIRST_CHUNK = auto()
    EARLIER_BYTES = auto()  # taped in earlier chunks, less those given to shadows
    # A mark is a copy of the fields above.
    CAPACITY = auto()  # the bytes in all chunks
    LIVE_BLOCKS = auto()  # those whose allocation may be in use
    FREE_BLOCKS = auto()
    KEPT_BLOCKS = auto()  # those that only keep an allocation alive
    LIVE_COUNT = auto()
    COLLECT_AT = auto()  # the count at which to search all live blocks
    # A checkpoint's position is a copy of the fields above.
    RELEASE = auto()  # the function that drops a reference
    FRAME = auto()  # that of a forward sweep which waits for its reverse sweep
    ERROR = auto()  # where to report one
    PEAK = auto()  # the most that was taped before a rewind
    ARENA = auto()  # for the tape of a thread, the tape that its chunks are cut from
    LOCK = auto()  # held while a thread uses this tape as its arena
    HELD = auto()  # the bytes of shadows, and of allocations kept alive
    CHARGED = auto()  # the same as if no shadow were reused, and so alike on any number of threads
    UNCHECKED = auto()  # the bytes taken since the memory available was looked up
    ALLOWANCE = auto()  # how many may be taken until the next time
    SCARCITY = auto()  # nonzero if memory was scarce, so that the chunks must not wait in the pool
    GOVERNOR = auto()  # under a limit, `i64 (ptr, i64 bytes)`: allows growth by returning a chunk size; -1 ends the run
    RUN = auto()  # its first argument
    LIMIT = auto()  # this and the next two say why the limit was not met, as in a `Shortage`
    ENOUGH = auto()
    CULPRIT = auto()
    FILL = auto()  # in a derivative that uses threads, `void (ptr, i8, i64)`: their `memset`
    IS_HOPEFUL = auto()  # 1 while a reverse sweep may do without strong zeros
    LEDGERS = auto()  # the innermost that is open
    STRIDE_BITS = auto()  # the union of those in the strides of the arrays that a ledger may meet
    NEXT = auto()  # in the pool, a tape that waits in the same slot
    # The fields below outlast a call, since they are slow to find.
    STACK_FLOOR = auto()  # the lowest address that a frame may have on the stack where the tape was last used
    STACK_DEPTH = auto()  # the bytes of that stack above it


class Chunk(Record):
    """The memory follows these fields."""

    NEXT = auto()
    SIZE = auto()


class Block(Record):
    """The shadow of an allocation. It serves as the shadow of the handle too."""

    NEXT = auto()
    HANDLE = auto()
    SIZE = auto()
    DATA = auto()  # where a handle has its own
    REFERENCES = auto()  # the allocation's count once the program is done with it
    SHARERS = auto()  # the earlier allocations that have had this shadow
    TANGENT = auto()  # the block in which an outer forward sweep keeps the tangent of this one


class Handle(Record):
    """A counted allocation, as in Numba's `nrt.cpp`."""

    REFERENCES = auto()
    DESTRUCTOR = auto()
    OWNER = auto()
    DATA = auto()
    SIZE = auto()


class Ledger(Record):
    """The float64 sums of one class of float32 shadows."""

    NEXT = auto()
    NUMBER = auto()
    ACCOUNTS = auto()
    SLOTS = auto()  # a power of two
    USED = auto()


class Account(Record):
    """One shadow in a ledger."""

    START = auto()
    ENTRIES = auto()  # zero in an empty slot
    TALLIES = auto()  # since the last spill
    CREDIT = auto()  # the entries whose spilling those have paid for
    WIDE = auto()  # its buffer, from the first spill on


class Batch(Record):
    """The rank-one updates of one matrix that wait to be applied. It starts as zeros."""

    COUNT = auto()
    STREAK = auto()  # how many updates in a row have been like the one before
    MEMORY = auto()
    ROOM = auto()  # the words for each `Update` there
    LOW = auto()  # the least `Update.START`
    HIGH = auto()  # the greatest `Update.STOP`
    IS_RECURRENT = auto()  # 1 once the loop has asked for a product that was waiting
    # The fields below describe the last update that was offered.
    START = auto()
    STOP = auto()
    ROWS = auto()
    STRIDE = auto()  # the bytes from row to row
    DISTANCE = auto()  # the bytes from a row of the shadow to that of the matrix itself, or zero if that is not read


class Update(Record):
    """One of a `Batch`. A weight for each row follows these fields, and then the vector."""

    START = auto()  # the addresses between which it adds to the first row
    STOP = auto()
    TARGET = auto()  # where to add the product of the matrix and the vector
    STEP = auto()  # the bytes from entry to entry there


RECORDS: tuple[type[Record], ...] = (Tape, Chunk, Block, Handle, Ledger, Account, Batch, Update)

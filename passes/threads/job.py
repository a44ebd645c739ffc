"""The records through which generated code and `runtime` talk, in words of eight bytes."""

from enum import IntEnum, IntFlag

from ..ir.builder import Builder
from ..ir.ops import Var
from ..ir.types import Type
from ..ir.values import Value

WORD = 8


class Job(IntEnum):
    """One launch. The values that the loop takes from outside follow from `INPUTS` on."""

    KERNEL = 0
    ATOMIC_KERNEL = 1
    INSPECTOR = 2
    NEEDS = 3
    ITERATIONS = 4
    WORK = 5
    INSPECTED_ITERATIONS = 6
    FOOTPRINTS = 7
    SLOT_BYTES = 8
    OUTCOME = 9
    SLOTS = 10
    BLOCKS = 11
    INPUTS = 18


class Needs(IntFlag):
    TAPE = 1
    OWN_POOL = 2  # a tape of its own even on one thread
    ALLOCATOR = 4


class Slot(IntEnum):
    """One block of iterations. Its footprints follow from `FOOTPRINTS` on, and then what the kernel gives back."""

    STATUS = 0
    START = 1
    ITERATIONS = 2
    EXIT = 3
    FOOTPRINTS = 4


class FootprintField(IntEnum):
    """A footprint of one block."""

    LOW = 0
    HIGH = 1
    USE = 2
    SHIFT = 3  # from an address to its place in a private buffer
    WINDOW_LOW = 4  # every address lies in the window, or whole periods away from it
    WINDOW_HIGH = 5
    LEAST_PERIOD = 6
    MOST_PERIOD = 7


class Usage(IntFlag):
    READS = 0
    WRITES = 1
    ADDS = 2
    SINGLE = 4  # its floats have 32 bits
    PINNED = 8  # it cannot move to a private buffer


def footprint_word(footprint: int, field: int = 0) -> int:
    return Slot.FOOTPRINTS + footprint * len(FootprintField) + field


def words_for(type: Type) -> int:
    return -(-type.size // WORD)


def read(builder: Builder, type: Type, record: Value, word: int) -> Var:
    return builder.load(type, builder.offset(record, word * WORD), alignment=WORD)


def write(builder: Builder, value: Value, record: Value, word: int) -> None:
    builder.store(value, builder.offset(record, word * WORD), alignment=WORD)

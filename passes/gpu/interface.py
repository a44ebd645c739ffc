"""What a CUDA front end tells the compiler beyond `passes.interface`, and what it gets back.

The root of a kernel ends with the parameters of `Controls`. Its code may hold NVVM intrinsics, and these calls:

    ptr  irad.gpu.shared.LAYOUT.BYTES.NAME()         a block's shared array; BYTES is 0 for the dynamic one
    i32  irad.gpu.dynamic_bytes()                    the dynamic shared memory that the user asked for
    void irad.gpu.barrier()
    i32  irad.gpu.count(i1)                          a barrier that counts the threads that pass true
    T    irad.gpu.shuffle.MODE.T(i32 mask, T, i32)   MODE is idx, up, down or bfly
    T    irad.gpu.atomic.KIND.T(ptr, T)              of floats; KIND is add, max, min, nanmax or nanmin
    float irad.gpu.half.widen(i16)                   from the bits of a float16
    i16  irad.gpu.half.narrow.T(T)                   to them
    {T…} irad.gpu.rule.N(...)                        after a call of a function that has a rule; see `rules`
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntFlag, auto
from typing import Generic, NamedTuple, TypeVar

from ..errors import Refusal
from ..interface import Argument, Report
from ..ir.ops import Location, Module
from ..ir.types import Type, round_up
from .premises import Premise

SHARED, SHUFFLE, ATOMIC = "irad.gpu.shared.", "irad.gpu.shuffle.", "irad.gpu.atomic."
BARRIER, COUNT, DYNAMIC_BYTES = "irad.gpu.barrier", "irad.gpu.count", "irad.gpu.dynamic_bytes"
WIDEN, NARROW = "irad.gpu.half.widen", "irad.gpu.half.narrow."
RULE = "irad.gpu.rule."
PRINT = "vprintf"
WARP = 32
MOST_IN_BLOCK = 1024
LARGEST_GRID = (2**31 - 1, 65_535, 65_535)
WITH_ALL_REGISTERS = 256  # the largest block in which a thread can have all 255
TAPE_WORD = 8
"""A row of the tape holds this many bytes for each thread."""
SHARED_ALIGNMENT = 128

T = TypeVar("T")


class Controls(NamedTuple, Generic[T]):
    """All are 64 bits wide."""

    dynamic_bytes: T
    tape: T
    tape_rows: T
    report: T
    """Points to a zeroed `DeviceReport`."""
    options: T
    gather: T
    """The number of the gather to run in place of the kernel, counted from one, or zero."""


class DeviceReport(NamedTuple):
    """What a launch tells the host, in words of 64 bits."""

    rows: int
    """Those that the tape would have needed."""
    status: int
    """That of an exception."""
    stray: int
    """The number of an access out of bounds, counted from one, or minus that of a refused decision."""


class LaunchOptions(IntFlag):
    NONE = 0
    QUIET = 1  # print nothing
    FORWARD_ONLY = 2


class Purpose(Enum):
    PLAIN = auto()  # a kernel as it is
    KERNEL = auto()  # a kernel with its tangents, or followed by its reverse sweep
    FUNCTION = auto()  # the same for a device function, which has no `Controls`
    THREAD = auto()  # one thread of a kernel with its tangents, only for another derivative to be taken of

    @property
    def is_launched(self) -> bool:
        """Whether the root has `Controls`."""
        return self in (Purpose.PLAIN, Purpose.KERNEL)


@dataclass(frozen=True)
class Geometry:
    """What the code may assume of its launches."""

    rank: int | None = None
    """The grid and block have extent 1 along later axes. None stands for the axes that the kernel reads."""
    block: tuple[int, ...] | None = None
    most_threads: int | None = None
    """In a block whose shape is not known."""

    def widened(self) -> "Geometry":
        """For all blocks that leave a thread about as many registers."""
        is_small = self.block is not None and math.prod(self.block) <= WITH_ALL_REGISTERS
        return Geometry(self.rank, most_threads=WITH_ALL_REGISTERS if is_small else MOST_IN_BLOCK)


@dataclass(frozen=True)
class ArrayLayout:
    """In terms of the root's parameters, by position. The entries of an active array never overlap."""

    data: int
    itemsize: int
    steps: tuple[tuple[int, tuple[int, ...]], ...]
    """The stride of each axis as a number times some parameters, those with the most parameters first."""
    extents: tuple[int | None, ...]
    """None for an axis whose indices lead to different entries whatever they are."""
    count: int
    strided: tuple[tuple[int, int], ...] = ()
    """The extent and stride of each axis, unless the array is contiguous."""


@dataclass(frozen=True)
class RulePart:
    """The root of a device function that takes a marker's operands, seeds, null shadows, and where to return.

    In reverse mode, seeds count the marker's results and targets its operands. In forward mode it is the other way.
    """

    root: str
    seeds: tuple[int | None, ...]
    """None stands for a null pointer."""
    shadows: int
    result: Type
    targets: tuple[int | None, ...]
    """For each scalar of the result, whose derivative it is."""


@dataclass(frozen=True)
class RuledCall:
    arrays: tuple[int, ...]
    """The marker's operands that point to them."""
    writes_arguments: bool
    parts: Callable[[bool, Collection[int], Location | None], Sequence[RulePart]]
    """Compiles what is needed, given whether the mode is forward, the active operands and the line of the call."""


@dataclass(frozen=True)
class DeviceRequest:
    root: str
    purpose: Purpose
    arguments: tuple[Argument, ...]
    geometry: Geometry = Geometry()
    layouts: tuple[ArrayLayout, ...] = ()
    may_assume: bool = False
    """Whether the code may rest on premises."""
    may_gather_sums: bool = False
    """Whether it may also rest on `DeviceCode.premises_of_sums`."""
    fast_math: bool = False
    forward: bool = False
    traceable: bool = False
    """Whether the code, that of a device function or a thread, is for another derivative to be taken of."""
    packed: frozenset[int] = frozenset()
    """The arguments whose numbers may be misaligned."""
    halves: frozenset[int] = frozenset()
    """The arrays of float16."""
    ruled_calls: Mapping[str, RuledCall] = field(default_factory=dict)
    """By the name of their marker."""
    follow_path: bool = False


class TapeKind(Enum):
    NONE = auto()  # or small enough for registers and local memory
    PREDICTABLE = auto()  # its size follows from the launch shape, array shapes and scalar arguments
    DATA_DEPENDENT = auto()


@dataclass(frozen=True)
class SharedLayout:
    """Dynamic shared memory holds scratch, the shadows of static arrays, the user's array, then its shadow."""

    static_bytes: int = 0
    shadow_bytes: int = 0
    shadows_dynamic: bool = False

    def dynamic_bytes(self, requested: int) -> int:
        padded = -(-requested // SHARED_ALIGNMENT) * SHARED_ALIGNMENT
        return self.shadow_bytes + (2 * padded if self.shadows_dynamic else requested)


@dataclass(frozen=True, eq=False)
class DeviceCode:
    """A module for the NVPTX target or the emulator, and what its launcher has to know. Numbers are of arguments."""

    request: DeviceRequest
    module: Module
    shadowed: frozenset[int]
    widened: frozenset[int]
    """The arrays of float16 whose shadows have to be of float32, with twice the strides."""
    written: frozenset[int]
    settled: frozenset[int]
    """Targets of atomic maxima and minima, which must hold their final contents when the kernel starts."""
    tape: TapeKind
    shared: SharedLayout
    depends_on_order: bool
    """Whether the result of an atomic operation is used, so that two runs may differ by more than rounding."""
    has_fences: bool
    """Whether the user's code has any."""
    premises: frozenset[Premise]
    """What a launch has to meet."""
    premises_of_sums: frozenset[Premise]
    """Likewise, for the sums that it gathers."""
    checked: tuple[Location | None, ...]
    """The line of each access that is checked against its array's extent."""
    refusals: tuple[Refusal, ...]
    """Those of decisions, which a launch may report."""
    indexes_by_data: bool
    """Or decides by it. If not, launches with the same shapes and scalars all report the same."""
    report: Report
    """Only its account of what is active is filled in."""
    gathers: tuple[tuple[int, ...], ...]
    """The launches that come first, each with so many more threads along each axis."""

    def gather_grids(self, grid: Sequence[int], block: Sequence[int]) -> list[tuple[int, ...]]:
        axes = [zip(grid, block, (*margins, 0, 0, 0), strict=False) for margins in self.gathers]
        return [tuple(blocks + math.ceil(margin / threads) for blocks, threads, margin in each) for each in axes]

    @property
    def parameter_bytes(self) -> int:
        end = 0
        for param in self.module.graphs[self.request.root].params:
            end = round_up(end, param.type.size) + param.type.size
        return end

    @property
    def local_bytes(self) -> int:
        """At most, for each thread."""
        return sum(op.element.size for op in self.module.graphs[self.request.root].walk() if op.opcode == "alloca")

    @property
    def prints(self) -> bool:
        return PRINT in self.module.declarations

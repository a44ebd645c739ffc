"""What a front end tells the compiler, and what it gets back.

The front end writes a root function that returns an i32 status, and marks what to differentiate by calls:

    ptr  irad.argument(ptr data, ptr shadow, i64 n)   memory that `Request.arguments[n]` describes
    T    irad.input.T.LABEL(T x, ptr gradient)        an input; its derivative is added to `gradient`
    void irad.output.T(T y, ptr seed)                 an output; its cotangent is read from `seed`, or is `seed` if a T
    void irad.export(ptr data, ptr cell)              memory that is an output; its shadow, or null, is put in `cell`
    void irad.rule.NAME(...)                          nothing, but an external of that name can give it an adjoint
    void irad.keep(ptr handle)                        keeps an allocation alive until the reverse sweep ends
    void irad.succeed()                               the end of a run without an error

These calls keep LLVM from folds that preserve values but not derivatives, and say what IR alone does not:

    i1   irad.compare.PREDICATE.T(T, T)               `fcmp`, hidden; with `.guard`, it only checks a divisor
    T    irad.math.SYMBOL(T, ...)                     a function of the derivative table, hidden
    ptr  irad.data.LAYOUT(ptr handle)                 the memory of an allocation; LAYOUT is `uniform` or `mixed`
    ptr  irad.constant(ptr data, i64 low, i64 bytes)  read-only memory at a fixed address, from `data + low` on
    ptr  irad.snapshot(ptr data, i64 bytes)           memory that still has these contents in the reverse sweep
    ptr  irad.opaque(ptr)                             a pointer that never leads to floats
    ptr  irad.environment(i64 bytes)                  memory of the root's that every function can reach
    ptr  irad.environment.NAME(i64 bytes)             more such memory, apart from that
    ptr  irad.pun(ptr)                                memory that is also used with another type
    ptr  irad.field(ptr, i64 n)                       an address that only those with the same number can equal

These describe arrays, for the checks of bounds. Each takes `(ptr data, i64 itemsize, i64 shape..., i64 strides...)`:

    void irad.view.COUNT      all that `data` may reach, if it is an argument's or is loaded from memory
    void irad.reach.COUNT     an array that is stored in memory or passed to shut code, and has to be valid as a whole

`COUNT` is that of the numbers after `itemsize`. An argument's view may end in one more: 1 if the caller has put a copy
with other strides in its place. With `.FUNCTION` after the count, the marker is defined as empty, and vanishes if that
function is inlined.

These describe memory that other code manages. Each returns its last operand, or does nothing:

    ptr  irad.claim(i64 bytes, ptr)                   new memory, which is there
    ptr  irad.adopt(i64 bytes, ptr handle)            a new handle, whose data may be resized
    ptr  irad.adopt.shadow(i64 bytes, ptr handle)     the same, from the pool of shadows of an inner derivative
    ptr  irad.resized(ptr handle, i64 bytes, ptr)     its data has moved to memory of that size
    ptr  irad.data.at(ptr handle, ptr data)           where its data is now
    void irad.note.T(T value, ptr)                    that code stores, or has stored, this value there

In forward mode an input's tangent is read from `gradient`, or is that if a T, and an output's is stored to `seed`.
The shadow of an argument may be `ptr irad.scratch(i64 bytes)`, or for a handle `ptr irad.block(i64 bytes)`.
An allocator's handle points to a reference count, and has its data pointer and size at `HANDLE_DATA` and `HANDLE_SIZE`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from .ir.builder import Builder
from .ir.memory import Access
from .ir.ops import Location, Module, Op
from .ir.values import Value
from .runtime.layout import Record

HANDLE_DATA, HANDLE_SIZE = 24, 32
EXTENT, RANDOM_EXTENT = "irad.extent", "irad.extent.random"
"""`void (ptr data, i64 low, i64 bytes)`: for checkpoints, all that may be written of an argument, or of a generator."""
OUT_OF_MEMORY = -100
"""The status of a derivative that found no room for its tape."""
OUT_OF_STACK = -101
"""That of one whose recursion was about to overflow the stack."""
OUT_OF_BOUNDS = 100
"""That of one which has refused an access, and stored an error from `Runtime.error_at` through its error parameter."""
LOGGER = ".logger"
"""In the name of foreign code that may remember what it is given, but writes no array."""
JOIN_SETS = "irad_join_sets"
"""`i32 (i32, i32)`: the union of two sets of inputs, each known by a number. Zero is the empty set."""
MOST_EDGES = 32
"""Of one node in a `Structure.GRAPH`."""


class Structure(Enum):
    """What forward mode propagates in place of numbers, to find a sparsity pattern."""

    SETS = auto()
    DIGEST = auto()  # a hash of how the sets would be joined, which tells cheaply whether they have changed
    GRAPH = auto()  # the nodes of a graph whose edges have slopes, which gives the entries too


class GraphField(Record):
    """The words that the root's last parameter points to, for `Structure.GRAPH`.

    Past the room the counts go on, and each array is written only just beyond it: by one node, or `MOST_EDGES` edges.
    """

    ENDS = auto()  # an i32 array: where the edges of each node end
    SOURCES = auto()  # an i32 array: the number of the node that each edge comes from, less one
    SLOPES = auto()  # a double array
    INPUTS = auto()  # how many nodes are inputs, and so in no array
    NODES = auto()  # on entry how many have room, and afterwards how many there are
    EDGES = auto()  # likewise
    IS_MATRIX = auto()  # afterwards, whether the edges of each node come from inputs, in ascending order


class Role(Enum):
    CONSTANT = auto()
    INPUT = auto()  # the derivative with respect to its initial contents is wanted
    DUPLICATED = auto()  # as INPUT, and its final contents are an output


@dataclass(frozen=True)
class Argument:
    """Memory that no other argument writes. `mixed` memory holds integers or pointers beside floats.

    `transient` memory may move or be freed, so the reverse sweep cannot read it.
    """

    role: Role
    mixed: bool = False
    transient: bool = False
    uncleared: tuple[int, int, int] | None = None
    """To have the shadow cleared: the root's parameters with its address and element count, and the itemsize."""


class Effect(Enum):
    """What a known external function does."""

    ALLOCATES = auto()  # returns a new handle; its first argument is the size
    ALLOCATES_RESIZABLE = auto()
    ALLOCATES_RAW = auto()  # as `malloc`
    RESIZES = auto()  # (handle, size): moves the contents to new memory, and returns that
    REPLACES = auto()  # (handle, size): gives the handle new, empty memory, and returns that
    PRIVATE_STATE = auto()  # returns memory of its own, into which the program puts nothing active
    INERT = auto()  # passes on no derivative, and writes only through the arguments in `writes`
    DIFFERENTIABLE = auto()  # its float results and `writes` depend on its float arguments and `reads`


class ReplayPolicy(Enum):
    """What becomes of a call when a checkpointed loop is replayed."""

    NEVER = auto()  # it may have effects, so the loop cannot be checkpointed
    RUNS = auto()
    DRAWS = auto()  # it runs, and advances a generator whose extent is marked
    DRAWS_UNSEEN = auto()  # the same for any of `Runtime.random_states`
    SKIPPED = auto()  # it returns zero


class Sweep(Protocol):
    """A derivative in either mode, as it is being written."""

    builder: Builder
    request: "Request"

    def shadow(self, pointer: Value) -> tuple[Value, Access] | None:
        """The shadow of one of `reads` or `writes`, unless its memory is inactive."""


class ReverseSweep(Sweep, Protocol):
    """It may use any value of its forward sweep."""

    def cotangent(self, result: Value) -> Value: ...

    def add_cotangent(self, operand: Value, amount: Value) -> None:
        """Does nothing if the operand is inactive."""


class TangentSweep(Sweep, Protocol):
    def tangent(self, operand: Value) -> Value: ...

    def set_tangent(self, result: Value, tangent: Value) -> None: ...


class TrialMemory(Protocol):
    """That of a trial: a run of the function at compile time, on small arrays of made-up numbers."""

    def allocate(self) -> int:
        """The address of a new block, of any size."""

    def load(self, address: int, is_float: bool) -> float: ...

    def store(self, address: int, value: float) -> None: ...

    def copy(self, target: int, source: int, size: int) -> None: ...

    def put(self, slot: int, scalars: Sequence[float]) -> None:
        """Fills a slot on the stack with all the scalars of its type."""


Imitation = Callable[[Sequence[Sequence[float]], TrialMemory], float]
"""What a call does in a trial, given the scalars of each argument. Raises `ArithmeticError` where the call fails."""


@dataclass(frozen=True)
class Guess:
    """An imitation that knows nothing of its function."""

    imitation: Imitation

    def __call__(self, args: Sequence[Sequence[float]], memory: TrialMemory) -> float:
        return self.imitation(args, memory)


TRIAL_LENGTH = 3
"""That of each axis in a trial."""


@dataclass(frozen=True)
class External:
    """Positions count from the call's first argument."""

    effect: Effect
    writes: tuple[int, ...] = ()
    reads: tuple[int, ...] = ()
    adjoint: Callable[[Op, ReverseSweep], None] | None = None
    """Runs in the reverse sweep if the call is active or writes active memory. For an inert call, always."""
    tangent: Callable[[Op, TangentSweep], None] | None = None
    """The same for forward mode, where it runs right after the call."""
    is_for_all_orders: bool = True
    """Whether an `irad.rule` marker stays in a traceable derivative."""
    is_remote: bool = False
    """Whether it talks to other processes, whose derivatives rely on its own. That makes it an input and an output."""
    replay_policy: ReplayPolicy | Callable[[], ReplayPolicy] = ReplayPolicy.NEVER
    is_output: bool = False
    """Whether what it reads counts as reaching the result."""
    rereads: tuple[int, ...] = ()
    """Cells that hold pointers. Its adjoint reads what those lead to in place, so that must not change meanwhile."""
    singles: tuple[int, ...] = ()
    """Those of `reads` that lead to float32, whose cotangents may have to be summed in float64."""
    gives_shadows: bool = False
    """Whether it allocates the pooled shadows of an inner derivative, whose tangents can be pooled along with them."""
    knows: Callable[[Module], Value] | None = None
    """Of a marker on the line of a foreign call: a cell with an `i64 (ptr, i64 bytes)`, nonzero if it can get there."""
    evaluate: Callable[[Callable[[int], float]], float] | None = None
    """For samples at compile time: the one float that it writes, given the number at each position."""
    imitation: Imitation | None = None
    is_sum: bool = False
    """Whether it only adds its second argument to the float at its first, as an atomic does."""
    keeps_items: bool = False
    """Whether it is a function of a list or dict in foreign memory, which moves items without looking into them."""
    keys: tuple[int, ...] = ()
    """Those of its pointers that it does look into."""
    lends_items: bool = False
    """Whether it hands out a dict's items by ways that no marker describes."""
    probe: "Callable[[Op, Builder, Mapping[Value, Value]], tuple[Op, External]] | None" = None
    """Writes and describes a plain call that pushes a tangent through it, given the twins of its pointers."""


@dataclass(frozen=True)
class Runtime:
    """How the front end's code manages memory, draws random numbers and reports errors."""

    retain: str = "retain"
    release: str = "free"
    """The functions that add and drop a reference to a handle."""
    bookkeeping: frozenset[str] = frozenset()
    """The externals that only manage memory: they read no floats, and leave no trace."""
    plain_allocators: frozenset[str] = frozenset()
    """Those whose handles have no destructor."""
    allocator: str = ""
    """One of those that takes only a size, for memory that the passes add to the program."""
    library: tuple[str, ...] = ()
    """The folders of the front end's own rules, whose decisions are known not to hide a derivative."""
    random_states: tuple[tuple[str, int], ...] = ()
    """The functions that give the address of a generator's state, and its size."""
    error_parameter: int = 0
    """The root's pointer parameter that `tape.error` gives to adjoints."""
    error_at: Callable[[Module, str, str, Location | None], Value] | None = None
    """Adds a refusal to the module, from a problem and advice, and gives its address. If None, nothing is checked."""


@dataclass(frozen=True)
class Fused:
    """Reverse mode, with both sweeps in one call."""

    lanes: int = 1


@dataclass(frozen=True)
class Split:
    """Reverse mode, whose reverse sweep is a function of its own, to be called later and any number of times."""

    lanes: int = 1
    lends_arguments: bool = False
    """Whether the arguments that the function does not write keep their contents and their place until then.

    The caller then lends free shadows too: their list, or null, starts in the cell that gets the tape's address.
    """


@dataclass(frozen=True)
class Tangent:
    """Forward mode."""

    lanes: int = 1


@dataclass(frozen=True)
class Sparsity:
    """Forward mode, with sets of inputs in place of numbers."""

    structure: Structure


Mode = Fused | Split | Tangent | Sparsity


class Goal(Enum):
    """What the caller will do with the derivative. With strong zeros, zero times infinity or NaN is zero."""

    RUN = auto()  # run it once, so it has strong zeros
    # Run it, and on a NaN one compiled for RUN. If the program is repeatable, only inner derivatives get strong zeros.
    TRY = auto()
    TRY_ALL = auto()  # the same, where a NaN of an inner derivative cannot go unseen, so that they get none either
    # Run it once, but try its reverse sweep without strong zeros, which it leaves out under `Tape.IS_HOPEFUL`.
    TRY_SWEEP = auto()
    EXPLAIN = auto()  # as RUN, and read the `Report`, for which a run counts what it tapes
    TRACE = auto()  # differentiate it again, which takes the pipeline of `traceable`


@dataclass(frozen=True)
class Request:
    root: str
    arguments: Sequence[Argument] = ()
    externals: Mapping[str, External] = field(default_factory=dict)
    opaque: frozenset[str] = frozenset()
    """Functions of the module to treat as foreign code."""
    mode: Mode = Fused()
    goal: Goal = Goal.RUN
    runtime: Runtime = Runtime()
    fast_math: str = ""
    """The flags to restore where the front end has left only `contract`."""
    keeps_result: bool = True
    """Whether the caller reads the floats that the root stores through its first parameter."""
    follow_path: bool = False
    """Whether to differentiate the path that ran as it stands, even where a decision on it hides the derivative."""
    trial_sizes: Mapping[int, int] = field(default_factory=dict)
    """For a trial, the root's parameters that describe arrays, by position. Other integers are `TRIAL_LENGTH`."""

    @property
    def forward(self) -> bool:
        return isinstance(self.mode, Tangent | Sparsity)

    @property
    def split(self) -> bool:
        return isinstance(self.mode, Split)

    @property
    def lanes(self) -> int:
        """The number of directions, a power of two. Each shadow, tangent and seed has so many floats for each one."""
        return 1 if isinstance(self.mode, Sparsity) else self.mode.lanes

    @property
    def structure(self) -> Structure | None:
        return self.mode.structure if isinstance(self.mode, Sparsity) else None

    @property
    def has_numbers(self) -> bool:
        """Whether it computes a derivative, and not only where that is zero."""
        return self.structure in (None, Structure.GRAPH)

    @property
    def traceable(self) -> bool:
        return self.goal is Goal.TRACE

    @property
    def reports(self) -> bool:
        return self.goal is Goal.EXPLAIN

    @property
    def may_repeat(self) -> bool:
        return self.goal in (Goal.TRY, Goal.TRY_ALL)


class Loan(Enum):
    """What has to stay as it is until a reverse sweep."""

    ITSELF = auto()
    CONTENTS = auto()  # the function cannot tell the array from a copy


@dataclass
class Report:
    active: set[Location] = field(default_factory=set)
    active_inputs: set[str] = field(default_factory=set)
    """The labels of the `irad.input` markers that an output depends on."""
    active_arguments: set[int] = field(default_factory=set)
    taped: list[tuple[Location | None, str]] = field(default_factory=list)
    """Where and why something is saved. A run adds the bytes of each entry to its place in the array `counters`."""
    counters: str = ""
    decisions: dict[Location, str] = field(default_factory=dict)
    """The decisions that may hide a derivative, and what is done about each."""
    runs_rules: bool = False
    """Whether the derivative passes through an external."""
    marks_nans: set[int] = field(default_factory=set)
    """The arguments whose shadow starts with a NaN if any term that went into it is not finite."""
    loans: dict[int, Loan] = field(default_factory=dict)
    """Of the arguments that are lent to a split derivative, those that it needs."""


@dataclass(frozen=True)
class Derivative:
    """A module whose root also runs the reverse sweep, and what its caller has to know about the arguments."""

    text: str
    shadowed: frozenset[int]
    written: frozenset[int]
    report: Report
    has_strong_zeros: bool
    is_repeatable: bool
    calls_foreign_code: bool
    has_foreign_effects: bool
    """Whether some of that code is outside the functions with rules, which depend on their arguments alone."""
    externals: Mapping[str, External]
    """Of a traceable derivative: what the next one has to know about the calls that it makes for its memory."""

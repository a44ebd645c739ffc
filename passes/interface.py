"""What a front end tells the compiler, and what it gets back.

The front end writes a root function that returns an i32 status, and marks what to differentiate by calls:

    ptr  irad.argument(ptr data, ptr shadow, i64 n)   memory that `Request.arguments[n]` describes
    T    irad.input.T(T x, ptr gradient)              an input; its derivative is added to `gradient`
    void irad.output.T(T y, ptr seed)                 an output; its cotangent is read from `seed`, or is `seed` if a T
    void irad.rule.NAME(...)                          nothing, but an external of that name can give it an adjoint
    void irad.keep(ptr handle)                        keeps an allocation alive until the reverse sweep ends
    void irad.succeed()                               the end of a run without an error

These calls keep LLVM from folds that preserve values but not derivatives, and say what IR alone does not:

    i1   irad.compare.PREDICATE.T(T, T)               `fcmp`, hidden
    T    irad.math.SYMBOL(T, ...)                     a function of the derivative table, hidden
    ptr  irad.data.LAYOUT(ptr handle)                 the memory of an allocation; LAYOUT is `uniform` or `mixed`
    ptr  irad.constant(ptr data, i64 low, i64 bytes)  read-only memory at a fixed address, from `data + low` on
    ptr  irad.snapshot(ptr data, i64 bytes)           memory that still has these contents in the reverse sweep
    ptr  irad.opaque(ptr)                             a pointer that never leads to floats
    ptr  irad.pun(ptr)                                memory that is also used with another type

A handle points to a reference count, and has its data pointer `HANDLE_DATA` bytes in.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from .analysis.memory import Access
from .ir.builder import Builder
from .ir.ops import Op
from .ir.values import Value

HANDLE_DATA = 24
OUT_OF_MEMORY = -100
"""The status of a derivative that found no room for its tape."""


class Role(Enum):
    CONSTANT = auto()
    INPUT = auto()  # the derivative with respect to its initial contents is wanted
    DUPLICATED = auto()  # as INPUT, and its final contents are an output


@dataclass(frozen=True)
class Argument:
    """Memory that no other argument writes. `mixed` memory holds integers or pointers beside floats."""

    role: Role
    mixed: bool = False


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


class Sweep(Protocol):
    """The reverse sweep, as it is being written. Any value of the forward sweep may be used in it."""

    builder: Builder

    def take(self, result: Value) -> Value:
        """The cotangent of a float."""

    def give(self, operand: Value, amount: Value) -> None:
        """Adds to the cotangent of a float, if it is active."""

    def shadow(self, pointer: Value) -> tuple[Value, Access] | None:
        """The shadow of one of `reads` or `writes`, unless its memory is inactive."""


@dataclass(frozen=True)
class External:
    """Positions count from the call's first argument."""

    effect: Effect
    writes: tuple[int, ...] = ()
    reads: tuple[int, ...] = ()
    adjoint: Callable[[Op, Sweep], None] | None = None
    """Runs in the reverse sweep if the call is active or writes active memory. For an inert call, always."""


@dataclass(frozen=True)
class Request:
    root: str
    arguments: Sequence[Argument] = ()
    externals: Mapping[str, External] = field(default_factory=dict)
    opaque: frozenset[str] = frozenset()
    """Functions of the module to treat as foreign code."""
    release: str = "free"
    """The function that drops a reference to a handle."""
    error_parameter: int = 0
    """The root's pointer parameter that `tape.error` gives to adjoints."""
    fast_math: str = ""
    """The flags to restore where the front end has left only `contract`."""
    split: bool = False
    """Whether the reverse sweep is a function of its own, to be called later and any number of times."""
    sweep_may_write: bool = True
    """Whether the reverse sweep may restore earlier contents of the program's private memory."""
    guarded: bool = True
    """Whether zero times infinity or NaN is zero in the reverse sweep. If not, a result without NaN is the same."""


@dataclass(frozen=True)
class Derivative:
    """A module whose root also runs the reverse sweep, and what its caller has to know about the arguments."""

    text: str
    shadowed: frozenset[int]
    written: frozenset[int]

"""The functions under differentiation: the root, and the callees that were not inlined into it."""

from dataclasses import dataclass, field

from .interface import External, Request
from .ir.memory import Memory
from .ir.ops import Function, Module, Op, Region, Var
from .ir.values import Value


@dataclass(eq=False)
class Program:
    module: Module
    request: Request
    functions: list[Function] = field(default_factory=list)
    wide_cotangents: set[Value] = field(default_factory=set)
    """The float32 values whose cotangents are to be summed in float64."""
    wide_shadows: set[Memory] = field(default_factory=set)
    """The float32 memory whose shadow holds float64, and so is twice as large."""
    has_strong_zeros: bool = True
    """Whether zero times infinity or NaN is zero in its derivative. If not, a result without NaN is the same."""
    nan_sites: list[object] | None = None
    """If it is to tell where its NaNs begin, the places that are watched."""
    is_nested: bool | None = None
    """Whether it is a part of a higher derivative, once that has been asked."""
    is_lowered: bool = False
    """Whether the module's graphs have taken the place of the functions."""

    @property
    def root(self) -> Function:
        return self.functions[0]

    def walk(self) -> list[Op]:
        return [op for function in self.functions for op in function.body.walk()]

    def external(self, op: Op) -> External | None:
        return self.request.externals.get(op.callee or "")


@dataclass(eq=False)
class Sweeps:
    """A function whose body goes on, after `turn`, with its own reverse sweep."""

    function: Function
    turn: Op
    """Its operands are what the forward sweep returns."""
    mirrors: dict[Region, Region]
    adjoint: Function | None
    """Where the reverse sweep goes if it runs in a call of its own. It takes a frame that the forward sweep returns,
    and gives the derivatives of the parameters."""
    is_iteration: bool = False
    """Whether the function is only the body of a loop, which reverses each of its iterations by itself."""
    repeated: dict[Var, Var] = field(default_factory=dict)
    """The function's parameters that `adjoint` is given too, and its own for each."""

"""Operations and their results, and the two forms that hold them: control-flow graphs, and trees of regions.

A graph (`Graph`, `Block`) is LLVM's own form. The passes work on trees (`Function`, `Region`), where a value is
visible only after its definition, in its own region and those inside it. `operations` has the table of opcodes.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .memory import Access, Memory
from .operations import OPERATIONS, POSITIONS, Definition
from .types import VOID, Type
from .values import Const, Value


@dataclass(frozen=True)
class Location:
    """A source line, and the line that called it."""

    file: str
    line: int
    function: str
    caller: "Location | None" = None


@dataclass(frozen=True)
class CallAbi:
    """What a call must repeat of its original spelling."""

    convention: str = ""
    result_attributes: str = ""
    argument_attributes: tuple[str, ...] = ()
    variadic_type: str = ""
    attributes: str = ""


class Var(Value):
    """The result of `op`, or a parameter of a region or function when `op` is None."""

    __slots__ = ("op",)

    def __init__(self, type: Type, op: "Op | None" = None) -> None:
        self.type = type
        self.op = op


class Carried(NamedTuple):
    """A variable of a loop."""

    initial: Value
    param: Var
    following: Value
    final: Var


class _Operand:
    """The operand of an `Op` that has this attribute's name in the table."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.positions = POSITIONS[name]

    def __get__(self, op: "Op", owner: type | None = None) -> Value:
        try:
            return op.args[self.positions[op.opcode]]
        except KeyError:
            raise AttributeError(f"{op.opcode} has no operand `{self.name}`") from None

    def __set__(self, op: "Op", value: Value) -> None:
        op.args[self.positions[op.opcode]] = value


class Op:
    """The table says which operands and attributes an opcode has. `vars(op)` holds the attributes that are set."""

    __slots__ = ("__dict__", "access", "args", "flags", "location", "opcode", "regions", "results")

    address = _Operand()
    aggregate = _Operand()
    base = _Operand()
    byte = _Operand()
    chosen = _Operand()
    condition = _Operand()
    count = _Operand()
    handle = _Operand()
    index = _Operand()
    left = _Operand()
    low = _Operand()
    otherwise = _Operand()
    right = _Operand()
    seed = _Operand()
    shadow = _Operand()
    size = _Operand()
    status = _Operand()
    target = _Operand()
    value = _Operand()

    # Attributes of computations.
    predicate: str
    is_zero_check = False  # the comparison only checks a divisor
    is_seam = False  # it only chooses between formulas for one function, so it need not be exact
    is_suspicion = False  # the value stands ahead of a loop, whose checks of bounds cannot fail unless it holds
    function: str  # in the table of derivatives
    symbol: str | None = None  # what computes that function, if not the usual
    path: tuple[int, ...]  # of a member in an aggregate

    # Of memory.
    element: Type
    stride: int
    alignment = 0  # zero for that of the type
    modifiers = ""  # such as `atomic` and `volatile`
    ordering = ""
    operator: str  # of an atomic update
    is_noted = False  # other code carries out this store

    # Of control flow and calls.
    targets: list["Block"]
    predecessors: list["Block"]
    cell: "Cell"
    is_repeat = False  # the first arm only loads again what has been loaded before, and so needs no check of bounds
    is_mirror = False  # the branch is the reverse of another, so its results are cotangents
    parallel: Any = None  # the `threads.marks.Parallel` of a loop that may run on threads
    is_cold = False  # the loop is not worth optimising, as a fallback is not; the first arm seldom runs
    is_masked = False  # its last vector is to be masked, which leaves no scalar iterations
    is_interleaved = False  # it is to take two vectors at a time, whose latencies then overlap
    is_independent = False  # no iteration touches what another writes
    is_turned = False  # the outer loop of a reverse sweep runs in the order of its original
    vector_lanes = 0  # how many its vectors are to have, if that is not left to LLVM, which may then reorder its sums
    is_one_pass = False  # each iteration of the sum is reversed at its own end, from the `output` markers there
    error_path: "Graph"
    invoked: "Function"
    abi: CallAbi
    is_held = False  # the call acquires a reference, which a refusal has to drop
    is_serial = False  # an atomic of a kernel, whose tangent is updated under a lock

    # Of markers.
    number: int  # in `Request.arguments`, or of a ledger
    label = ""
    layout = ""  # `uniform` if the memory holds values of one type

    # Of shadows and the tape.
    is_pooled = False  # the shadow passes to a later allocation once this one is freed
    is_kept = False  # the tape holds a reference to the allocation
    record_bytes: int
    is_frame = False  # the reservation stands ahead of a counted loop, for all its iterations
    routine: str
    is_fallible = False  # the routine answers zero if memory ran out
    original: "Op"  # in the forward sweep
    accesses: tuple["Op", ...]  # loads, stores and calls
    memories: frozenset[Memory]
    long_sum: "LongSum | None" = None
    is_seeded = False  # whether the caller's shadow starts with cotangents in it

    def __init__(
        self,
        opcode: str,
        args: Iterable[Value] = (),
        types: Iterable[Type] = (),
        *,
        flags: str = "",
        regions: Sequence["Region"] = (),
        access: Access | None = None,
        location: Location | None = None,
        **attributes: Any,
    ) -> None:
        self.opcode = opcode
        self.args = list(args)
        self.results = [Var(type, self) for type in types if type is not VOID]
        self.flags = flags
        self.regions = regions
        self.access = access
        self.location = location
        self.__dict__ = attributes

    @property
    def operation(self) -> Definition:
        return OPERATIONS[self.opcode]

    @property
    def rest(self) -> list[Value]:
        """The operands after those with names."""
        return self.args[len(OPERATIONS[self.opcode].operands) :]

    arguments = rest
    """Those of a call."""

    @property
    def result(self) -> Var:
        return self.results[0]

    @property
    def body(self) -> "Region":
        return self.regions[0]

    @property
    def callee(self) -> str | None:
        target = self.args[0] if self.opcode in ("call", "pure_call") else None
        return target.symbol if isinstance(target, Const) else None

    @property
    def accessed_type(self) -> Type:
        """Of what is loaded or stored."""
        return self.result.type if self.results else self.value.type

    @property
    def is_plain(self) -> bool:
        """Whether an access is neither atomic, volatile nor only noted."""
        return not (self.modifiers or self.is_noted)

    @property
    def loop_index(self) -> Var:
        return self.body.params[0]

    def add_result(self, type: Type) -> Var:
        self.results.append(Var(type, self))
        return self.results[-1]

    def take_results(self, results: Iterable[Var]) -> None:
        """Defines the variables of another operation from now on, so that their users need no change."""
        self.results = list(results)
        for result in self.results:
            result.op = self

    def carried(self) -> Iterator[Carried]:
        body = self.body
        return map(Carried._make, zip(self.args[1:], body.params[1:], body.yields[1:], self.results[1:], strict=True))

    def carry(self, initial: Value) -> tuple[Var, Var]:
        """Give a loop one more variable, as parameter and final value. The caller yields its next value."""
        self.args.append(initial)
        self.body.params.append(Var(initial.type))
        return self.body.params[-1], self.add_result(initial.type)

    def become(self, opcode: str, args: Iterable[Value], **attributes: Any) -> None:
        """Turns into another operation, with the same results, flags, access and location."""
        self.opcode = opcode
        self.args = list(args)
        self.__dict__ = attributes

    def copy(self, args: Iterable[Value], regions: Sequence["Region"] = ()) -> "Op":
        types = [result.type for result in self.results]
        copy = Op(
            self.opcode, args, types, flags=self.flags, regions=regions, access=self.access, location=self.location
        )
        copy.__dict__.update(self.__dict__)
        return copy


@dataclass(frozen=True, eq=False)
class LongSum:
    """What a `widen` has in common with the accumulations that it concerns."""

    access: Access
    outer: "LongSum | None"
    """That of a loop further out, which takes what this one would add to the shadow."""


@dataclass(eq=False)
class Region:
    params: list[Var] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)

    def walk(self) -> list[Op]:
        """Every operation inside, in program order, each before those that it contains."""
        found: list[Op] = []
        pending = self.ops[::-1]
        while pending:
            op = pending.pop()
            found.append(op)
            for region in reversed(op.regions):
                pending += region.ops[::-1]
        return found

    def regions(self) -> list["Region"]:
        """This region and all inside it, outer ones first."""
        return [self, *(region for op in self.walk() for region in op.regions)]

    def detach(self) -> list[Op]:
        """Empties the region, for a pass that moves most of its operations. Others use a `Rewriter`."""
        ops, self.ops = self.ops, []
        return ops


@dataclass(eq=False)
class Function:
    name: str
    body: Region
    is_kept_apart: bool = False  # LLVM may not inline it


@dataclass(eq=False)
class Cell:
    """A mutable variable. It starts afresh in the innermost region that holds all its uses, unless `persistent`."""

    initial: Value
    persistent: bool = False


@dataclass(eq=False)
class Block:
    """A basic block."""

    ops: list[Op] = field(default_factory=list)

    @property
    def successors(self) -> list["Block"]:
        last = self.ops[-1]
        return list(last.targets) if last.opcode in ("br", "switch") else []

    @property
    def phis(self) -> list[Op]:
        return [op for op in self.ops if op.opcode == "phi"]


@dataclass(eq=False)
class Graph:
    name: str
    result: Type
    params: list[Var]
    blocks: list[Block]
    linkage: str = ""
    attributes: str = ""

    def walk(self) -> list[Op]:
        return [op for block in self.blocks for op in block.ops]


@dataclass(frozen=True)
class Declaration:
    text: str
    pure: bool = False


@dataclass(frozen=True)
class Global:
    text: str
    type: Type
    constant: bool


@dataclass(eq=False)
class Module:
    header: list[str] = field(default_factory=list)  # the target, and named types
    globals: dict[str, Global] = field(default_factory=dict)
    declarations: dict[str, Declaration] = field(default_factory=dict)
    graphs: dict[str, Graph] = field(default_factory=dict)
    metadata: list[str] = field(default_factory=list)


def definition(value: Value, *opcodes: str) -> Op | None:
    """The operation that defines `value`, if it has one of these opcodes."""
    op = value.op if isinstance(value, Var) else None
    return op if op is not None and op.opcode in opcodes else None

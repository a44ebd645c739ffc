"""Operations, and the two forms that hold them: control-flow graphs, and trees of regions.

A graph (`Graph`, `Block`) is LLVM's own form. The passes work on trees (`Function`, `Region`), where a value is
visible only after its definition, in its own region and those inside it. Trees add these operations:

    if      args [condition]; two regions, whose yields become the results
    for     args [count >= 1, *initial]; the body takes [index, *carried] and yields [true, *next];
            results [count, *final]; a `payload` says that it may run on threads
    while   as `for`, with an undefined count: the body runs until its first yield is false
    exit    args [condition, *inputs]: if it holds, leave the program through the graph in `payload`
    invoke  a call of the `Function` in `payload`
    offset  args [pointer, index]: the pointer moved by `index * scale` bytes
    math    the function `name` of the derivative table, computed by the symbol in `payload` if there is one
    get/set read and write the mutable `Cell` in `payload`, until `promote` removes them

`interface` lists the operations that a front end plants, and `transform.tape` those of the tape.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .types import VOID, Type
from .values import Const, Value, Var

if TYPE_CHECKING:
    from .memory import Access

FLOAT_ARITHMETIC = frozenset({"fadd", "fsub", "fmul", "fdiv", "frem", "fneg"})
INT_DIVISIONS = frozenset({"sdiv", "udiv", "srem", "urem"})
INT_ARITHMETIC = frozenset({"add", "sub", "mul", "shl", "lshr", "ashr", "and", "or", "xor"}) | INT_DIVISIONS
CASTS = frozenset(
    {"trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"}
    | {"ptrtoint", "inttoptr", "bitcast", "addrspacecast"}
)
VECTOR_OPS = frozenset({"extractelement", "insertelement", "shufflevector"})
LOOPS = frozenset({"for", "while"})
NOTED = "noted"  # the name of a store that other code carries out
FRAME = "frame"  # the name of the reservation ahead of a counted loop
MARKERS = frozenset({"argument", "constant", "opaque", "pun", "field"})  # each returns its first operand
PURE = (
    FLOAT_ARITHMETIC
    | INT_ARITHMETIC
    | CASTS
    | VECTOR_OPS
    | {"icmp", "fcmp", "select", "freeze", "offset", "math", "extractvalue", "insertvalue", "pure_call"}
)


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


class Op:
    __slots__ = ("access", "args", "flags", "location", "name", "opcode", "payload", "regions", "results", "scale")

    def __init__(
        self,
        opcode: str,
        args: Iterable[Value] = (),
        types: Iterable[Type] = (),
        *,
        name: str = "",
        flags: str = "",
        scale: int = 0,
        payload: Any = None,
        regions: Sequence["Region"] = (),
        access: "Access | None" = None,
        location: Location | None = None,
    ) -> None:
        self.opcode = opcode
        self.args = list(args)
        self.results = [Var(type, self) for type in types if type is not VOID]
        self.name = name  # a predicate, a math function or an atomic operation
        self.flags = flags
        self.scale = scale  # the stride of an offset, or the alignment of a memory operation
        self.payload = payload
        self.regions = regions
        self.access = access
        self.location = location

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

    def add_result(self, type: Type) -> Var:
        self.results.append(Var(type, self))
        return self.results[-1]

    def carried(self) -> Iterator[tuple[Value, Var, Value, Var]]:
        """A loop's variables, each as its initial value, parameter, next value and final value."""
        return zip(self.args[1:], self.body.params[1:], self.body.yields[1:], self.results[1:], strict=True)

    def carry(self, initial: Value) -> tuple[Var, Var]:
        """Give a loop one more variable, as parameter and final value. The caller yields its next value."""
        self.args.append(initial)
        self.body.params.append(Var(initial.type))
        return self.body.params[-1], self.add_result(initial.type)

    def copy(self, args: Iterable[Value], regions: Sequence["Region"] = ()) -> "Op":
        return Op(
            self.opcode,
            args,
            [result.type for result in self.results],
            name=self.name,
            flags=self.flags,
            scale=self.scale,
            payload=self.payload,
            regions=regions,
            access=self.access,
            location=self.location,
        )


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


@dataclass(eq=False)
class Function:
    name: str
    body: Region


@dataclass(eq=False)
class Cell:
    """A mutable variable. It starts afresh in the innermost region that holds all its uses, unless `persistent`."""

    initial: Value
    persistent: bool = False


@dataclass(eq=False)
class Block:
    """A basic block. The payload of a `phi` lists its predecessors, and that of a `br` or `switch` its targets."""

    ops: list[Op] = field(default_factory=list)

    @property
    def successors(self) -> list["Block"]:
        last = self.ops[-1]
        return list(last.payload) if last.opcode in ("br", "switch") else []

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

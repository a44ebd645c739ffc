"""The table of operations: the operands, attributes and traits of each. The verifier rejects what is not here.

An operand's name is a property of `Op`, as in `store.address`. `NAME?` is optional, and `*rest` stands for any number
more. An attribute is a keyword of `Op`, which gives its type and meaning.
"""

from collections import defaultdict
from dataclasses import dataclass
from enum import Flag, auto


class Trait(Flag):
    NONE = 0
    PURE = auto()  # its result depends on its operands alone, so it may be shared, moved or computed again
    REMOVABLE = auto()  # it need not run if its results are unused
    READS = auto()  # the memory at its `address`
    WRITES = auto()


@dataclass(frozen=True)
class Definition:
    """A row of the table."""

    operands: tuple[str, ...]
    required: int
    """How many of the operands are always there."""
    is_variadic: bool
    attributes: tuple[str, ...]
    regions: int
    linear_in: tuple[str, ...]
    """The operands in which the result is linear, up to rounding. They need no tape, and have the slope 1 or -1."""


OPERATIONS: dict[str, Definition] = {}
POSITIONS: dict[str, dict[str, int]] = defaultdict(dict)
"""For the name of an operand, its position in each operation that has it."""
PURE: set[str] = set()
REMOVABLE: set[str] = set()
READS: set[str] = set()
WRITES: set[str] = set()
_MEMBERS = {
    Trait.PURE: PURE,
    Trait.PURE | Trait.REMOVABLE: REMOVABLE,
    Trait.READS: READS,
    Trait.WRITES: WRITES,
}


def define(
    opcodes: str,
    operands: str = "",
    attributes: str = "",
    traits: Trait = Trait.NONE,
    *,
    regions: int = 0,
    linear_in: str = "",
) -> frozenset[str]:
    """Adds operations of one shape to the table, and returns their opcodes. Each string is a list of words."""
    words = [word for word in operands.split() if word != "*rest"]
    operation = Definition(
        operands=tuple(word.removesuffix("?") for word in words),
        required=sum(not word.endswith("?") for word in words),
        is_variadic="*rest" in operands,
        attributes=tuple(attributes.split()),
        regions=regions,
        linear_in=tuple(linear_in.split()),
    )
    for opcode in opcodes.split():
        if OPERATIONS.setdefault(opcode, operation) != operation:
            raise ValueError(f"the operation {opcode} is defined twice")
        for position, name in enumerate(operation.operands):
            POSITIONS[name][opcode] = position
        for trait, members in _MEMBERS.items():
            if trait & traits:
                members.add(opcode)
    return frozenset(opcodes.split())


_PURE, _REMOVABLE, _READS, _WRITES = Trait.PURE, Trait.REMOVABLE, Trait.READS, Trait.WRITES

# LLVM's own instructions.
FLOAT_ARITHMETIC = (
    define("fadd fsub", "left right", traits=_PURE, linear_in="left right")
    | define("fmul fdiv frem", "left right", traits=_PURE)
    | define("fneg", "value", traits=_PURE, linear_in="value")
)
INT_DIVISIONS = define("sdiv udiv srem urem", "left right", traits=_PURE)
INT_ARITHMETIC = define("add sub mul shl lshr ashr and or xor", "left right", traits=_PURE) | INT_DIVISIONS
CASTS = (
    define("fptrunc fpext", "value", traits=_PURE, linear_in="value")
    | define("trunc zext sext fptoui fptosi uitofp sitofp", "value", traits=_PURE)
    | define("ptrtoint inttoptr bitcast addrspacecast", "value", traits=_PURE)
)
VECTOR_OPS = (
    define("extractelement", "aggregate index", traits=_PURE)
    | define("insertelement", "aggregate value index", traits=_PURE)
    | define("shufflevector", "left right mask", traits=_PURE)
)
define("icmp", "left right", "predicate", _PURE)
define("fcmp", "left right", "predicate is_zero_check is_seam", _PURE)
define("select", "condition chosen otherwise", traits=_PURE, linear_in="chosen otherwise")
define("freeze", "value", "is_suspicion", _PURE, linear_in="value")
define("extractvalue", "aggregate", "path", _PURE)
define("insertvalue", "aggregate value", "path", _PURE)
define("alloca", "count", "element alignment", _REMOVABLE)
define("load", "address", "alignment modifiers ordering", _READS | _REMOVABLE)
define("store", "value address", "alignment modifiers ordering is_noted", _WRITES)
define("atomicrmw", "address value", "operator alignment modifiers ordering", _READS | _WRITES)
define("cmpxchg", "address expected value", "alignment modifiers ordering", _READS | _WRITES)
define("fence", "", "modifiers ordering")
define("call", "target *rest", "abi is_held is_serial")

# Those that only graphs have.
define("getelementptr", "base *rest", "element")
define("phi", "*rest", "predecessors")
define("br", "condition?", "targets")
define("switch", "value *rest", "targets")  # the first target is the default, and the others go with `rest`
define("ret", "value?")
define("unreachable")

# Control flow in trees. The yields of the region that ran become the results of an `if`.
define("if", "condition", "is_repeat is_mirror is_cold", _REMOVABLE, regions=2)
# The body takes [index, *carried], starting from `rest`, and yields [again, *next]. The results are [count, *final].
# A `for` runs `count >= 1` times. A `while` has an undefined count, and runs until `again` is false.
LOOPS = define(
    "for while",
    "count *rest",
    "parallel is_cold is_masked is_interleaved is_independent is_turned vector_lanes is_one_pass",
    _REMOVABLE,
    regions=1,
)
define("exit", "condition *rest", "error_path")  # if the condition holds, leaves through that graph, which gets `rest`
define("check", "status")  # ends the sweep with that status, unless it is zero
define("invoke", "*rest", "invoked")  # a call of another tree

# Computation in trees.
define("offset", "base index", "stride", _PURE)  # base + index * stride, in bytes
define("math", "value *rest", "function symbol", _PURE)  # a function of the table of derivatives
define("pure_call", "target *rest", "abi", _PURE)
define("fill", "address byte size", traits=_WRITES)
define("get", "", "cell")  # `get` and `set` last until `promote`
define("set", "value", "cell")

# What a front end plants, as `interface` describes it. Each of the MARKERS returns its base.
MARKERS = (
    define("argument", "base shadow?", "number", _REMOVABLE)
    | define("constant", "base low size", traits=_REMOVABLE)
    | define("opaque pun", "base", traits=_REMOVABLE)
    | define("field", "base index", traits=_REMOVABLE)
)
define("data", "base moved?", "layout", _REMOVABLE)  # the memory of the handle `base`, which is at `moved` if known
define("input", "value seed", "label", linear_in="value")
define("output", "value seed")
define("export", "base target")  # the memory at `base` is an output, and its shadow's address is stored at `target`
define("snapshot", "address size", traits=_READS | _REMOVABLE)
define("view reach", "base size *rest")  # an array whose items have this size, then its shape, strides and `copy_flag`

# The reverse sweep.
define("turn", "*rest")  # where the reverse sweep starts; the forward sweep returns `rest`
define("accumulate", "value address", "alignment long_sum", _READS | _WRITES)  # *address += value
define("undo", "address", "original")  # where to restore what the original store overwrote, should the plan want it
# After a loop whose `accesses` go through `base`, with [position, size, is wanted, is allowed] of a float64 buffer.
define("long_sum", "base *rest", "accesses memories")
define("widen", "base size is_wanted is_allowed", "long_sum")  # the same ahead of the loop's mirror, for the shadow
define("spill", "", "long_sum")  # after the adjoint of a call that has added to that shadow
define("settle", "value base", "long_sum")  # ahead of the adjoint of a store, whose shadow at `base` is like `value`
# The float64 shadow at `base` stands in for the caller's, of an argument with the size and the axes of a `view`.
define("wide_shadow", "base shadow size *rest", "memories is_seeded")
# After reads through `base`, with [position, size, loads], and around the loop or call that keeps their ledger.
define("tally", "base *rest", "number memories")
define("scope", "", "routine number memories")
define("ledger", "*rest", "routine memories")  # what those become: a call of the runtime, on the shadows of `memories`

# Forward mode. A new node of the linearised graph, from the source and the slope of each of its edges in turn.
define("graph.node", "*rest", traits=_REMOVABLE)

# Shadows. All their memory starts as zeros.
define("shadow.allocate", "handle size", "is_pooled is_kept")  # the handle of the shadow of an allocation
define("shadow.block", "size", traits=_REMOVABLE)  # the same, for a handle that the program did not allocate
define("shadow.tangent", "handle size")  # the same, for an inner derivative's shadow, and reused along with that
define("shadow.scratch", "size", traits=_REMOVABLE)  # memory that lasts until the end of the reverse sweep
define("shadow.clear", "handle")
define("shadow.resize", "handle size copies")  # its new data
define("shadow.unresize shadow.reresize", "base")  # moves that data back to where it was, and forth again

# The tape.
define("tape.reserve", "count", "record_bytes is_frame")  # room for so many records
define("tape.store", "value address", traits=_WRITES)
define("tape.load", "address", traits=_READS | _REMOVABLE)
define("tape.copy", "address source size", traits=_WRITES)
define("tape.mark", traits=_REMOVABLE)  # the tape's position
define("tape.rewind", "position")  # gives up all that was reserved since
define("tape.keep", "handle")  # keeps an allocation alive until the reverse sweep ends
define("tape.error", traits=_REMOVABLE)  # the pointer through which the running call reports an error
define("tape.is_hopeful", traits=_REMOVABLE)  # whether this reverse sweep may do without strong zeros
define("tape.call", "*rest", "routine is_fallible is_held")  # of a function of the runtime, which also gets the tape
define("tape.launch", "job")  # runs a loop on threads
define("tape.fill_with", "target")  # the function that clears shadows on threads
define("tape.forget")  # of the pooled shadows

# Kernels, as `gpu` describes them.
define("gpu.shared gpu.turn gpu.wait")
define("gpu.strayed gpu.pin", "value")
define("gpu.offer", "value tangent address shadow")
define("gpu.claim", "value address shadow")
define("gpu.unshuffle", "mask value lane", "original")

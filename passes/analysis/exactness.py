"""Which float arithmetic has to match a plain call bit for bit."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from ..ir.memory import Memory
from ..ir.operations import PURE
from ..ir.ops import Op, definition
from ..ir.values import Value
from ..program import Program
from .cfg import reverse_postorder
from .flow import moves
from .points_to import PointsTo

ZERO_CHECK = "zero check"
"""The payload of a comparison that only guards a division."""
_JUMPS = frozenset({"fabs", "copysign", "floor", "ceil", "trunc", "round", "roundeven", "rint", "nearbyint"})


def is_zero_check(condition: Value) -> bool:
    if either := definition(condition, "or"):
        return all(map(is_zero_check, either.args))
    test = definition(condition, "fcmp")
    return test is not None and test.is_zero_check


def observed_memory(program: Program, points_to: PointsTo) -> frozenset[Memory]:
    """What the caller, or code that the passes do not follow, can read."""
    calls = [op for op in program.walk() if op.opcode in ("call", "exit", "snapshot", "atomicrmw", "cmpxchg")]
    passed = [m for op in calls if not _only_counts(op, program) for arg in op.args for m in points_to(arg)]
    return points_to.escaping() | points_to.reachable(passed)


def _only_counts(op: Op, program: Program) -> bool:
    if op.opcode != "exit":
        return op.callee in program.request.runtime.bookkeeping
    ops = [inner for block in op.payload.blocks for inner in block.ops]
    return not any(each.results and each.result.type.holds_floats for each in ops) and all(
        each.callee in program.request.runtime.bookkeeping for each in ops if each.opcode == "call"
    )


def exact_values(program: Program, points_to: PointsTo, wanted: Iterable[Hashable]) -> set[Hashable]:
    """All that flows into the `wanted` values and memories, a call, an integer, a jump, or a comparison in the source.

    Maxima, minima and checks for a zero divisor compare floats too, but are left to `singularities`.
    """
    sources: dict[Hashable, list[Hashable]] = defaultdict(list)
    roots: list[Hashable] = [*wanted]
    ops = program.walk()
    choices = {op.args[0] for op in ops if op.opcode == "math" and op.function == "extremum"}
    for op in ops:
        for source, target in moves(op):
            sources[target].append(source)
        if op.opcode == "load" and op.access:
            sources[op.result] += [*op.access.memories]
            roots += [] if op.result.type.is_float else [m for m in op.access.memories if m.punned]
            roots.append(op.args[0])
        elif op.opcode == "store" and op.access:
            for memory in op.access.memories if op.args[0].type.is_float else ():
                sources[memory].append(op.args[0])
            roots += op.args[op.args[0].type.is_float :]
        elif op.opcode in PURE or op.opcode == "input":
            is_guard = op.opcode == "fcmp" and op.is_zero_check
            sources[op.result] += [] if is_guard else op.args
            if op.opcode in ("frem", "fptosi", "fptoui") or (op.opcode == "math" and op.function in _JUMPS):
                roots += op.args
            if op.opcode == "select" and op.result not in choices and op.result.type.is_float:
                roots.append(op.args[0])
        elif op.regions:
            roots += [op.args[0], *op.body.yields[: op.opcode == "while"]]
        elif op.opcode not in ("output", "invoke"):
            roots += op.args
    return set(reverse_postorder(roots, sources.__getitem__))

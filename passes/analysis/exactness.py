"""Which float arithmetic has to match a plain call bit for bit."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from ..ir.memory import Memory
from ..ir.operations import LOOPS, PURE
from ..ir.ops import Op, definition
from ..ir.values import Value
from ..program import Program
from .cfg import reverse_postorder
from .flow import moves
from .points_to import PointsTo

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
    ops = op.error_path.walk()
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
    choices = {op.value for op in ops if op.opcode == "math" and op.function == "extremum"}
    for op in ops:
        for source, target in moves(op):
            sources[target].append(source)
        if op.opcode == "load" and op.access:
            sources[op.result] += [*op.access.memories]
            if not op.result.type.is_float:
                roots += [memory for memory in op.access.memories if memory.punned]
            roots.append(op.address)
        elif op.opcode == "store" and op.access:
            if op.value.type.is_float:
                for memory in op.access.memories:
                    sources[memory].append(op.value)
            else:
                roots.append(op.value)
            roots.append(op.address)
        elif op.opcode in PURE or op.opcode == "input":
            if not op.is_zero_check:
                sources[op.result] += op.args
            if op.opcode in ("frem", "fptosi", "fptoui") or (op.opcode == "math" and op.function in _JUMPS):
                roots += op.args
            if op.opcode == "select" and op.result not in choices and op.result.type.is_float:
                roots.append(op.condition)
        elif op.opcode == "if":
            roots.append(op.condition)
        elif op.opcode in LOOPS:
            roots += [op.count, op.body.yields[0]]
        elif op.opcode not in ("output", "invoke"):
            roots += op.args
    return set(reverse_postorder(roots, sources.__getitem__))

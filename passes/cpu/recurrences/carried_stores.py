"""Store-to-load forwarding across iterations: a recurrence that goes through memory gets a variable.

    for j in range(n):                              d = du[i, n]
        d = du[i, n - j]                            for j in range(n):
        du[i, n - j - 1] += w * d           =>          du[i - 1, n - j] += w * d
        du[i - 1, n - j] += w * d                       du[i, n - j - 1] = d = du[i, n - j - 1] + w * d

A sweep in place, as in Gauss-Seidel, otherwise waits in each iteration for a store to reach a load. LLVM does this only
where no other row of the array is written.

The load and the write run in every iteration, and no other write comes to their entry in between. Where that rests on
the distance of two rows, the loop is versioned on a test of it. The loop has no exit, so its first load is made anyway.
"""

from ...analysis.addresses import AccessPattern, sources
from ...analysis.polynomials import Polynomial
from ...codegen.instructions import SUM_FLAGS
from ...ir.operations import PURE, WRITES
from ...ir.ops import Op, Region
from ...ir.values import TRUE, Value
from ...loops.bodies import version_loop
from ...loops.inner_loops import InnerLoop, for_each_inner_loop
from ...loops.noalias import may_alias
from ..vectors.straight import ACCESSES

_MOST_ACCESSES = 64


def forward_across_iterations(body: Region) -> None:
    for_each_inner_loop(body, _forward)


def _forward(loop: InnerLoop) -> None:
    accesses = [op for op in loop.inside if op.opcode in ACCESSES]
    if len(accesses) > _MOST_ACCESSES or not all(op.is_plain for op in accesses):
        return
    if any(op.opcode not in PURE and op.opcode not in ("if", *ACCESSES) for op in loop.inside):
        return
    patterns = {op: pattern for op in accesses if (pattern := loop.pattern(op))}
    chains: dict[Op, Op] = {}
    gaps: list[Polynomial] = []
    for load in (op for op in loop.op.body.ops if op.opcode == "load" and op in patterns):
        if (write := _write_for(load, loop, patterns)) and write not in chains.values():
            needed = _gaps_to_test(load, write, accesses, patterns)
            if needed is not None:
                chains[load] = write
                gaps += needed
    if not chains:
        return
    widest = max(pattern.width for pattern in patterns.values())
    target = version_loop(loop.op, _are_wide(loop, gaps, widest)) if gaps else loop.op
    for load, write in chains.items():
        _carry(loop, target, load, write, patterns[load])


def _write_for(load: Op, loop: InnerLoop, patterns: dict[Op, AccessPattern]) -> Op | None:
    """The last one that puts a function of what is loaded where the load goes next."""
    if abs(loop.stride(load) or 0) < load.result.type.size:
        return None
    for op in reversed(loop.op.body.ops):
        if op.opcode in ("store", "accumulate") and op in patterns and patterns[load].shift_to(patterns[op]) == (1,):
            is_recurrence = load.result in sources(op.value, within=loop.varying)
            return op if is_recurrence and op.value.type is load.result.type else None
    return None


def _gaps_to_test(
    load: Op, write: Op, accesses: list[Op], patterns: dict[Op, AccessPattern]
) -> list[Polynomial] | None:
    """The unknown distances from the entry to the writes in between. None if one of them may meet it in any case."""
    between = [(write, op) for op in accesses[accesses.index(write) + 1 :]]
    between += [(load, op) for op in accesses[: accesses.index(load)]]
    gaps = []
    for own, other in between:
        if other.opcode not in WRITES or not may_alias(own, other):
            continue
        distance = patterns[own].distance_to(patterns[other]) if other in patterns else None
        if distance is None:
            return None
        if distance.terms:
            gaps.append(distance)
        elif -patterns[other].width < distance.constant < patterns[own].width:
            return None
    return gaps


def _are_wide(loop: InnerLoop, gaps: list[Polynomial], width: int) -> Value:
    builder = loop.before
    are_wide: Value = TRUE
    for gap in dict.fromkeys(gaps):
        is_wide = builder.compare("uge", (gap + (width - 1)).build(builder), 2 * width - 1)
        are_wide = builder.value("and", [are_wide, is_wide])
    return are_wide


def _carry(loop: InnerLoop, target: Op, load: Op, write: Op, pattern: AccessPattern) -> None:
    first = load.copy([pattern.address(Polynomial()).build(loop.before)])
    loop.before.ops.append(first)
    if write.opcode == "accumulate":
        builder = loop.rewriter.before(write)
        old = builder.load(write.value.type, write.address, alignment=write.alignment, access=write.access)
        total = builder.value("fadd", [old, write.value], flags=SUM_FLAGS)
        write.become("store", [total, write.address], alignment=write.alignment)
    carried, _ = target.carry(first.result)
    target.body.yields.append(write.value)
    loop.rewriter.replace(load, carried)

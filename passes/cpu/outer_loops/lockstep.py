"""Outer-loop vectorisation: several iterations of a sum run in lockstep, each in one lane of the vectors.

    for i in range(n):                          for i in range(0, n, 8):
        for j in range(m):                          for j in range(m):
            w[j] = x[i, j] - c[j]       =>              w[j, :] = x[i : i + 8, j] - c[j]
        ...                                         ...
            dc[j] -= dw[j]                              dc[j] -= sum(dw[j, :])

A product of a shared matrix with each sample's vector so becomes a product of matrices, which loads each entry, and
updates its shadow, once for eight samples. Short inner loops and recurrences, as along a path, get full vectors.

It takes the loops of `one_pass`, whose iterations share only their sums, memory that nothing writes, and shadows
that are only added to. Each lane gets its own scratch arrays and tape, and does the same arithmetic as before. A sum
whose rounding matters takes the lanes' terms in order. `independence` checks all this, `variance` finds what the
lanes have in common, and `widen` writes the new loop.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import partial

from ...analysis.addresses import sources
from ...analysis.effects import touched
from ...analysis.plan import is_exact_call
from ...analysis.polynomials import Polynomials
from ...analysis.reductions import Reductions
from ...analysis.tree import Tree
from ...calculus.partials import FIRST_OPERAND
from ...ir.builder import Builder
from ...ir.memory import Memory
from ...ir.operations import LOOPS
from ...ir.ops import Op, Region
from ...ir.rewrite import Rewriter
from ...ir.types import PTR
from ...ir.values import Value, i64, integer_of
from ...loops.bodies import is_innermost
from ...loops.inner_loops import InnerLoop
from ...loops.repeats import Repeats
from ...program import Program
from ..vectors.straight import ACCESSES, is_straight
from .groups import count_groups, run_groups_first
from .independence import find_independence
from .variance import EXACT_IN_VECTORS, LANES, Form, Variance
from .widen import Widener

_MOST_PRIVATE_BYTES = 1 << 16  # of one lane, so that all of them stay in the cache
_MOST_OPERATIONS = 4000  # in the wide loop, for the sake of compile time

# Times, in units of one scalar instruction, with vectors of four floats.
_FLOATS_PER_VECTOR = 4
_USUAL_ITERATIONS = 16
_START_OF_VECTOR_LOOP = 10
_IN_LOCKSTEP = {Form.ONCE: 1, Form.VECTOR: LANES / _FLOATS_PER_VECTOR, Form.SUMMED: 6, Form.EACH: 1.5 * LANES}
_WORTH_IT = 0.85


@dataclass(frozen=True)
class ScratchArrays:
    """Of each loop that `loops.scratch` has found to fill them before it reads them."""

    by_loop: Mapping[Op, Set[Memory]]

    @staticmethod
    def of(replayable: Set[Op]) -> "ScratchArrays":
        def written(loop: Op) -> set[Memory]:
            return {memory for op in loop.body.walk() if op.opcode == "store" for memory in touched(op)}

        return ScratchArrays({loop: written(loop) for loop in replayable})


def run_sums_in_lockstep(program: Program, scratch: ScratchArrays) -> None:
    body = program.root.body
    sums = [op for op in body.walk() if op.opcode == "for" and op.is_one_pass and not (op.is_cold or is_innermost(op))]
    if not sums:
        return
    tree = Tree(body)
    with Rewriter(body) as rewriter:
        for loop in sums:
            if tree.loops_around(tree.region[loop]):
                continue
            if independence := find_independence(loop, scratch.by_loop.get(loop, set()), program):
                variance = Variance(loop, independence)
                if variance.allows_lockstep() and _gains(variance):
                    _split(variance, program, tree, rewriter.before(loop))


def _split(variance: Variance, program: Program, tree: Tree, builder: Builder) -> None:
    loop = variance.loop
    fits = builder.compare("ule", _private_bytes(variance, tree, builder), _MOST_PRIVATE_BYTES)
    groups = count_groups(loop, builder, LANES, fits)
    has_groups = builder.compare("ne", groups, 0)
    entries: dict[Value, Value] = {}
    for array in variance.independence.arrays:
        wide = builder.value(
            "shadow.scratch", [builder.select(has_groups, builder.mul(array.size, LANES), i64(0))], PTR
        )
        entries |= {pointer: builder.offset(wide, at.build(builder), LANES) for pointer, at in array.entries.items()}
    for rewind in [op for op in loop.body.walk() if op.opcode == "tape.rewind"]:  # it must spare those arrays
        rewind.args = [builder.value("tape.mark", [], PTR)]

    widener = Widener(variance, program.module, builder, entries)
    run_groups_first(loop, builder, groups, LANES, partial(widener.write_loop, groups))


def _private_bytes(variance: Variance, tree: Tree, builder: Builder) -> Value:
    """An estimate for one iteration."""
    loop = variance.loop
    repeats = Repeats(tree, loop, builder)
    total: Value = i64(0)
    for array in variance.independence.arrays:
        total = builder.add(total, array.size)
    for op in loop.body.walk():
        if op.opcode == "tape.store":
            times = repeats.iterations(tree.loops_around(tree.region[op], loop.body))
            total = builder.add(total, builder.mul(times, op.value.type.size))
    return total


def _gains(variance: Variance) -> bool:
    loop = variance.loop
    size = sum(LANES if op in variance or variance.form_of(op) is Form.EACH else 1 for op in loop.body.walk())
    return size <= _MOST_OPERATIONS and _time_in_lockstep(loop.body, variance) < _WORTH_IT * LANES * _time(loop.body)


def _cost(op: Op) -> float:
    """Indices and addresses count for nothing, as they mostly fold into the accesses."""
    if op.opcode == "math" and op.function not in FIRST_OPERAND:
        return 2 if op.function in EXACT_IN_VECTORS else 30 if is_exact_call(op) else 15
    if op.opcode in ACCESSES or op.opcode == "exit":
        return 1
    return sum(4 if op.opcode == "fdiv" else 1 for result in op.results if result.type.is_float)


def _runs(op: Op) -> float:
    """How often each of its regions does."""
    if op.opcode not in LOOPS:
        return 0.5
    return 0 if op.is_cold else integer_of(op.count) or _USUAL_ITERATIONS


def _time(region: Region, uses_vectors: bool = True) -> float:
    total = 0.0
    for op in region.ops:
        if not op.regions:
            total += _cost(op)
            continue
        time = _runs(op) * sum(_time(inner, uses_vectors) for inner in op.regions)
        total += _START_OF_VECTOR_LOOP + time / _FLOATS_PER_VECTOR if uses_vectors and _vectorizes(op) else time
    return total


def _time_in_lockstep(region: Region, variance: Variance) -> float:
    total = 0.0
    for op in region.ops:
        form = variance.form_of(op)
        if not op.regions:
            total += _cost(op) * (LANES if op.opcode == "math" and form is Form.EACH else _IN_LOCKSTEP[form])
        elif form is Form.EACH:
            total += _IN_LOCKSTEP[form] * _time(Region([], [op]), uses_vectors=False)
        else:
            total += _runs(op) * sum(_time_in_lockstep(inner, variance) for inner in op.regions)
    return total


def _vectorizes(op: Op) -> bool:
    """Whether LLVM is likely to vectorise the loop as it is."""
    if op.opcode != "for" or op.is_cold or not is_innermost(op):
        return False
    loop = InnerLoop(op, Rewriter(op.body), Polynomials())
    reductions = Reductions(op)
    has_strides = all(loop.stride(each) is not None for each in loop.inside if each.opcode in ACCESSES)
    others = [each for each in op.carried() if not reductions.is_reassociable(each.param)]
    # The queue of a stencil's partial sums only hands values on.
    has_cycle = any(each.param in sources(each.following, within=loop.varying) for each in others)
    return has_strides and is_straight(loop) and not has_cycle

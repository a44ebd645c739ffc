"""Marks the long sums of a program, for `ad/wide_sums.py` to make in float64.

Those of values get a float64 variable in the reverse sweep. Those of memory get a buffer if one array is known ahead
of their loop, and otherwise a place in a ledger. What a loop rewrites gets a float64 shadow in place of its own.
"""

from ...analysis.activity import analyze_activity
from ...analysis.cfg import reverse_postorder
from ...analysis.points_to import PointsTo
from ...analysis.tree import Tree
from ...bounds.extents import trace_extents
from ...ir.operations import LOOPS
from ...ir.ops import definition
from ...ir.rewrite import Rewriter, erase_all
from ...ir.types import F32
from ...ir.values import Value
from ...loops.bodies import free_variables
from ...program import Program
from .buffers import Buffers
from .fields import hoist_fields
from .ledgers import Ledgers
from .reads import Reads
from .states import widen_states
from .wide_shadows import WideShadows


def mark_long_sums(program: Program, points_to: PointsTo) -> None:
    if not any(op.opcode == "fpext" for op in program.walk()):
        return
    reads = Reads(program, points_to, analyze_activity(program, points_to))
    hoist_fields(reads)
    _widen_shadows(reads)
    for loop in (op for op in program.walk() if op.opcode in LOOPS):
        outer = (each for each in free_variables(loop) if each.type is F32)
        program.wide_cotangents.update(filter(reads.feeding(loop).__contains__, outer))
        for variable in loop.carried():
            is_summed = variable.param.type is F32 and variable.param in reads.feeding(loop)
            if is_summed and (way := _unchanged(variable.following, variable.param)):
                program.wide_cotangents.update([*way, variable.final])
    # An outer derivative could not see what the runtime moves.
    markers: list[Buffers | Ledgers] = [Buffers(reads), *([] if program.request.traceable else [Ledgers(reads)])]
    owners = {mark: marker for marker in markers for mark in marker.plant()}
    if not owners:
        return
    for function, touches in trace_extents(program, points_to, set(owners)).items():
        tree = Tree(function.body)
        with Rewriter(function.body) as rewriter:
            for touch in touches:
                builder = rewriter.before(touch.op)
                touch.op.args += [touch.extent.position.build(builder), touch.extent.size]
                owners[touch.op].complete(touch.op, tree, builder)
    for function in program.functions:
        erase_all(function.body, lambda op: op in owners and not op.rest)  # those of unknown extent


def _widen_shadows(reads: Reads) -> None:
    """Also in place of a ledger, in a derivative that is to be differentiated again."""
    shadows = WideShadows(reads)
    widen_states(reads, shadows)
    if reads.program.request.traceable:
        ledgers = Ledgers(reads)
        for function in reads.program.functions:
            for read, _ in ledgers.long_reads(function, Tree(function.body)):
                shadows.add(reads.points_to(read.base))
    shadows.provide()


def _unchanged(value: Value, source: Value) -> set[Value]:
    """The values through which branches may pass `source` on to `value` as it is, with these two."""

    def arms(merged: Value) -> list[Value]:
        if choice := definition(merged, "select"):
            return [choice.chosen, choice.otherwise]
        branch = definition(merged, "if")
        pairs = (
            (pair for arm in branch.regions for pair in zip(branch.results, arm.yields, strict=True)) if branch else ()
        )
        return [given for result, given in pairs if result is merged]

    found: set[Value] = set()
    for each in reversed(reverse_postorder([value], arms)):
        if each is source or not found.isdisjoint(arms(each)):
            found.add(each)
    return found

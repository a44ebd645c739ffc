"""What a derivative does, line by line, for people."""

from ..analysis.activity import Activity
from ..analysis.plan import recomputation_cost
from ..analysis.points_to import PointsTo
from ..interface import Report
from ..ir.operations import PURE
from ..ir.ops import Global, Op, Var, definition
from ..ir.rewrite import Rewriter
from ..ir.types import BOOL, I64, array
from ..ir.values import Value, i64, quote, symbol
from ..program import Program

_CHEAP = 50


def note_activity(report: Report, program: Program, points_to: PointsTo, activity: Activity) -> None:
    for op in program.walk():
        is_active = op in activity or any(result in activity for result in op.results)
        if op.location and not op.regions and (is_active or (op.opcode == "store" and op.value in activity)):
            report.active.add(op.location)
        if op.opcode == "input" and is_active:
            report.active_inputs.add(op.label)
        if op.opcode == "argument" and any(memory in activity for memory in points_to(op.result)):
            report.active_arguments.add(op.number)


def count_tape(report: Report, program: Program) -> None:
    report.counters = program.root.name + ".counters"
    for function in program.functions:
        with Rewriter(function.body) as rewriter:
            for op in (op for region in function.body.regions() for op in region.ops):
                if entry := _entry(op):
                    size, reason = entry
                    builder = rewriter.after(op)
                    counter = builder.offset(symbol(report.counters), len(report.taped), I64.size)
                    builder.store(builder.add(builder.load(I64, counter), size), counter)
                    report.taped.append((op.location, reason))
    type = array(I64, len(report.taped) + 1)
    text = f"@{quote(report.counters)} = global {type} zeroinitializer"
    program.module.globals[report.counters] = Global(text, type, constant=False)


def _entry(op: Op) -> tuple[Value, str] | None:
    """The bytes that `op` adds to the tape, and why."""
    if op.opcode == "tape.copy":
        return op.size, "an array that a rule needs is overwritten later"
    if op.opcode == "tape.keep" and (allocation := definition(op.handle, "call")):
        return allocation.arguments[0], "this array is kept, to be read again"
    return (i64(op.value.type.size), _reason(op.value)) if op.opcode == "tape.store" else None


def _reason(value: Value) -> str:
    op = value.op if isinstance(value, Var) else None
    if value.type is BOOL:
        return "which way a branch went"
    if value.type.is_pointer:
        return "an address that changes"
    if op is None:
        return "a variable that changes from iteration to iteration"
    if op.opcode == "load":
        return "memory that is overwritten later"
    if op.opcode not in PURE:
        return "the outcome of a loop, a branch or a call"
    if recomputation_cost(op) > _CHEAP:
        return "dearer to recompute than to save"
    return "smaller than what it is computed from"

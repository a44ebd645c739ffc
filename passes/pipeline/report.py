"""What a derivative does, line by line, for people."""

from ..analysis.activity import Activity
from ..analysis.plan import recomputation_cost
from ..analysis.points_to import PointsTo
from ..interface import Report
from ..ir.builder import Builder
from ..ir.operations import PURE
from ..ir.ops import Global, Op, Var
from ..ir.types import BOOL, I64, array
from ..ir.values import Value, i64, quote, symbol
from ..program import Program


def note_activity(report: Report, program: Program, points_to: PointsTo, activity: Activity) -> None:
    for op in program.walk():
        is_active = op in activity or any(result in activity for result in op.results)
        if op.location and not op.regions and (is_active or (op.opcode == "store" and op.args[0] in activity)):
            report.active.add(op.location)
        if op.opcode == "input" and is_active:
            report.active_inputs.add(op.name)
        if op.opcode == "argument" and any(memory in activity for memory in points_to(op.result)):
            report.active_arguments.add(op.payload)


def count_tape(report: Report, program: Program) -> None:
    report.counters = program.root.name + ".counters"
    for function in program.functions:
        for region in function.body.regions():
            ops, region.ops = region.ops, []
            for op in ops:
                region.ops.append(op)
                if entry := _entry(op):
                    builder = Builder(region.ops)
                    counter = builder.offset(symbol(report.counters), len(report.taped), I64.size)
                    builder.store(builder.add(builder.load(I64, counter), entry[0]), counter)
                    report.taped.append((op.location, entry[1]))
    type = array(I64, len(report.taped) + 1)
    text = f"@{quote(report.counters)} = global {type} zeroinitializer"
    program.module.globals[report.counters] = Global(text, type, constant=False)


def _entry(op: Op) -> tuple[Value, str] | None:
    if op.opcode == "tape.copy":
        return op.args[2], "an array that a rule needs is overwritten later"
    if op.opcode == "tape.keep" and isinstance(handle := op.args[0], Var) and handle.op and handle.op.opcode == "call":
        return handle.op.args[1], "this array is kept, to be read again"
    return (i64(op.args[0].type.size), _reason(op.args[0])) if op.opcode == "tape.store" else None


def _reason(value: Value) -> str:
    op = value.op if isinstance(value, Var) else None
    if value.type is BOOL:
        return "which way a branch went"
    if value.type.is_pointer:
        return "an address that changes"
    if op is None:
        return "a variable that changes from round to round"
    if op.opcode == "load":
        return "memory that is overwritten later"
    if op.opcode not in PURE:
        return "the outcome of a loop, a branch or a call"
    return (
        "dearer to recompute than to save" if recomputation_cost(op) > 50 else "smaller than what it is computed from"
    )

"""Reports to a search the closest comparison that a function has made for it, where that cannot be inlined.

Each function on the way gains a parameter: the address of a record with the least gap so far, and its derivative.
"""

import math

from ..calculus.formula import Term, where
from ..ir.builder import Builder
from ..ir.ops import Function, Op, Var, definition
from ..ir.rewrite import Rewriter
from ..ir.types import F64, PTR, array
from ..ir.values import Value, const, i64
from .gaps import ROUNDING, Gap
from .probe import Probe
from .suspects.dependences import LoopScope, with_callees
from .terms import all_of


def relay(gaps: list[tuple[Op, Gap]], scope: LoopScope, probe: Probe) -> dict[Op, Value]:
    """Each gap comes with the operation after which it is known. Gives the record of each call in the loop."""
    dependences = scope.dependences
    tree = dependences.tree(scope.loop)
    calls = [op for op in dependences.program.walk() if op.opcode == "invoke"]
    calls = [op for op in calls if not {place for place, _ in gaps}.isdisjoint(with_callees(op))]
    params = {op.invoked: Var(PTR) for op in calls}
    records: dict[Op, Value] = {}
    for function in dependences.program.functions if gaps else ():
        here = set(function.body.walk())
        with Rewriter(function.body) as rewriter:
            for call in (op for op in calls if op in here):
                if function not in params or tree.contains(scope.loop, call):
                    records[call] = _new_record(call, function, rewriter)
                call.args.append(records.get(call) or params[function])
            for place, gap in (each for each in gaps if each[0] in here):
                _report(gap, probe, rewriter.after(place), params[function])
    for function, param in params.items():
        function.body.params.append(param)
    return {call: record for call, record in records.items() if tree.contains(scope.loop, call)}


def read_record(builder: Builder, record: Value) -> tuple[Term, Term]:
    size, derivative = (Term(builder.load(F64, field), builder) for field in _fields(builder, record))
    return size, derivative


def _fields(builder: Builder, record: Value) -> tuple[Value, Value]:
    return record, builder.offset(record, F64.size)


def _new_record(call: Op, function: Function, rewriter: Rewriter) -> Value:
    """Beside the slot of the call's result, so that each thread has its own."""
    slot = definition(call.args[0], "alloca")
    place = rewriter.after(slot) if slot else rewriter.at_start(function.body)
    record = place.op("alloca", [i64(1)], [PTR], element=array(F64, 2), alignment=F64.size).result
    builder = rewriter.before(call)
    for field, initial in zip(_fields(builder, record), (math.inf, 0), strict=True):
        builder.store(const(F64, initial), field)
    return record


def _report(gap: Gap, probe: Probe, builder: Builder, record: Value) -> None:
    new, old = (gap.size(builder), gap.derivative(builder, probe, ROUNDING)), read_record(builder, record)
    is_closer = all_of(new[0] > 0, new[0] < old[0])
    for field, chosen, otherwise in zip(_fields(builder, record), new, old, strict=True):
        builder.store(where(is_closer, chosen, otherwise).value, field)
